"""Training options of author models. Struct fields are keys of `bundle.json`. Does not import torch."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Method = Literal["blend", "no-graph", "paper"]
SubgraphType = Literal["complete", "direct", "2hops", "1radius"]
Repair = Literal["undirected", "self-loops"]
InputType = Literal["profile", "random", "structure"]
Convolution = Literal["sage-pool", "graph-conv", "sage-mean"]
METHODS: tuple[Method, ...] = get_args(Method)
SUBGRAPH_TYPES: tuple[SubgraphType, ...] = get_args(SubgraphType)
REPAIRS: tuple[Repair, ...] = get_args(Repair)
INPUT_TYPES: tuple[InputType, ...] = get_args(InputType)
CONVOLUTIONS: tuple[Convolution, ...] = get_args(Convolution)

AUTHOR_WIDTH = 10
"""The width of the network's vector for a user, as in the paper."""


class Network(Struct, frozen=True, forbid_unknown_fields=True):
    """A graph network's architecture, and the subgraph that it reads."""

    graph: SubgraphType
    repair: Repair
    """Which edges are added for users with no incoming edge: reverse edges or self-loops, as in the paper."""
    features: InputType
    convolution: Convolution
    layers: Annotated[int, Meta(ge=1, le=10)]
    class_weights: bool


PAPER_NETWORK = Network("direct", "self-loops", "random", "sage-pool", 10, class_weights=False)
"""The configuration that the paper reports."""
DEFAULT_NETWORK = Network("complete", "undirected", "structure", "sage-mean", 2, class_weights=True)


class AuthorRecipe(Struct, frozen=True, forbid_unknown_fields=True):
    method: Method = "blend"
    """`paper` is the network alone, `blend` adds a linear model, and `no-graph` is that model without edge features."""
    network: Network = DEFAULT_NETWORK
    text: bool = True
    """Use the authors' texts, if the data has them."""
    seed: int = 0
