"""Texts, trees and networks that several test modules share. Imports only torch and `claimwatch.models`."""

import torch
from msgspec.structs import replace

from claimwatch.models.nn.config import Architecture
from claimwatch.models.nn.samgat import SAMGAT

CLAIM = "Hearing that the harbour bridge has been closed after a crash"
DOUBTING_REPLIES = ["Is this confirmed? Source?", "That's not true, the council denied it", "Any evidence for this?"]
NEUTRAL_REPLIES = ["Stay safe everyone", "So sad", "I love that town"]

INPUT_WIDTH = 5
SMALL_ARCHITECTURE = Architecture(heads=3, width=4, p_a=3, q=0.06)
_OVERRIDES = {
    "weighted_heads": [False],
    "dynamic": [False],
    "p_a": [0],
    "cardinality": [False],
    "post_attention": [False],
    "event_attention": [False],
    "q": [0.0],
    "layers": [1, 3],
}
ARCHITECTURES = {"default": SMALL_ARCHITECTURE} | {
    f"{field}={value}": replace(SMALL_ARCHITECTURE, **{field: value})
    for field, values in _OVERRIDES.items()
    for value in values
}
"""`SMALL_ARCHITECTURE`, and a variant for each of its switches."""
TREES = [[-1], [-1, 0], [-1, 0, 0, 0, 0, 0, 0, 1], [-1, 0, 1, 2, 3], [-1, 2, 0, 2, 2, 2, 2, 0]]


def create_network(architecture, seed=0, network_class=SAMGAT):
    """Return a float64 network in evaluation mode, with normally distributed weights."""
    torch.manual_seed(seed)
    network = network_class(INPUT_WIDTH, 2, architecture).double().eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(0, 0.6)
    return network


def sample_inputs(node_count):
    return torch.randn(node_count, INPUT_WIDTH, dtype=torch.float64)
