"""The recorded outputs of the DGL reference. To record them again, which needs uv and Python 3.11:

python -m tests.models.nn.dgl_fixture
"""

import json
from pathlib import Path

import msgspec
from safetensors import safe_open
from safetensors.torch import load_file

from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.nn.samgat import SAMGAT
from tests.models.samples import ARCHITECTURES, TREES, create_network, sample_inputs

FIXTURE_PATH = Path(__file__).with_name("dgl_outputs.safetensors")
FIXTURE_TREES = [*TREES, [-1] + [0] * 300]
CASES = {f"samgat:{name}": (SAMGAT, architecture) for name, architecture in ARCHITECTURES.items()} | {
    f"gat:{name}": (PlainGAT, ARCHITECTURES[name]) for name in ("default", "layers=1", "layers=3")
}


def load_case(name):
    """Return the case's network with the recorded weights, the recorded inputs, and DGL's logits."""
    network_class, architecture = CASES[name]
    with safe_open(FIXTURE_PATH, "pt") as file:
        recorded_architecture = json.loads(file.metadata()["cases"])[name]["architecture"]
    assert recorded_architecture == msgspec.to_builtins(architecture), f"Record {FIXTURE_PATH.name} again."
    tensors, network = load_file(FIXTURE_PATH), create_network(architecture, network_class=network_class)
    network.load_state_dict({key: tensors[f"weights/{name}/{key}"] for key in network.state_dict()})
    return network, tensors["inputs"], tensors[f"logits/{name}"]


def main():
    from benchmarks.dgl_client import DGLClient

    networks = {
        name: create_network(architecture, network_class=network_class)
        for name, (network_class, architecture) in CASES.items()
    }
    with DGLClient() as client:
        client.set_cases(networks, sample_inputs(sum(map(len, FIXTURE_TREES))), FIXTURE_TREES)
        client.record_logits(FIXTURE_PATH)


if __name__ == "__main__":
    main()
