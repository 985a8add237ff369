# /// script
# requires-python = ">=3.11,<3.12"
# dependencies = [
#     "dgl==1.1.3",
#     "safetensors==0.8.0",
#     "sentence-transformers==6.3.0",
#     "torch==2.16.0",
# ]
# ///
"""SAMGAT and a plain GAT in DGL: the independent reference that claimwatch is tested and timed against.

    uv run --script benchmarks/dgl_reference.py

DGL 1.1.3 has no build past Python 3.11, and DGL 2 does not import with current torch, so this script has its own
environment and imports nothing from claimwatch. It runs on the CPU. Its two cut-offs (equations 14 and 27) are the
paper's step functions; claimwatch's are steep ramps.

Each line of standard input is a JSON request: `{"operation": NAME, ...}`, with the name and the keyword arguments of a
function in `OPERATIONS`. Each result is one line of JSON on standard output. `benchmarks.dgl_client` is the client.

A case file is a safetensors file that contains:

    metadata "cases"    JSON: {case name: {"network": "samgat" or "gat", "architecture": {...}}}
    weights/CASE/KEY    the state dict of each case
    inputs              [node_count, input_width], tree after tree
    parents             [node_count]: the parent's index within the tree; -1 for the claim, which is first
    tree_sizes          [tree_count]
"""

import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

os.environ.setdefault("DGLBACKEND", "pytorch")  # Otherwise DGL writes a file into the home directory.

import dgl
import dgl.function as fn
from dgl.nn import GATConv

Graph = Any
ParentLists = Sequence[Sequence[int]]

NEGATIVE_SLOPE = 0.2
TREE_BATCH_SIZE = 120
"""The paper's batch size. DGL is faster in batches of this size than in one large batch."""


def build_graph(trees: ParentLists) -> Graph:
    """Return one batched graph, with reply edges in both directions and a self-loop on each node."""
    graphs = []
    for tree in trees:
        parents, nodes = torch.tensor(tree[1:], dtype=torch.int64), torch.arange(len(tree))
        edges = torch.cat([nodes, nodes[1:], parents]), torch.cat([nodes, parents, nodes[1:]])
        graphs.append(dgl.graph(edges, num_nodes=len(tree)))
    return dgl.batch(graphs)


def rank_edges(scores: Tensor, graph: Graph) -> Tensor:
    """Return each edge's rank among its target's incoming edges, 0 for the highest score: [edge_count, head_count].

    Two sorts are much faster than DGL's degree bucketing.
    """
    targets, degrees = graph.edges()[1], graph.in_degrees()
    score_order = scores.argsort(dim=0, descending=True)
    sorted_targets, target_order = targets[score_order].sort(dim=0, stable=True)
    ranks = torch.arange(len(targets))[:, None] - (degrees.cumsum(0) - degrees)[sorted_targets]
    return torch.empty_like(ranks).scatter_(0, score_order.gather(0, target_order), ranks)


class Network:
    """Maps node vectors [node_count, input_width] and parent lists to logits [tree_count, class_count]."""

    def __init__(self, weights: dict[str, Tensor], architecture: dict[str, Any]) -> None:
        self.weights, self.architecture = weights, architecture

    def __call__(self, h: Tensor, trees: ParentLists) -> Tensor:
        graph = build_graph(trees)
        for layer_index in range(self.architecture["layers"]):
            h = self.apply_layer(f"layers.{layer_index}", h, graph)
        return self.apply_linear("classifier", self.pool_nodes(h, graph))

    def apply_linear(self, name: str, h: Tensor) -> Tensor:
        return functional.linear(h, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def apply_layer(self, name: str, h: Tensor, graph: Graph) -> Any:
        raise NotImplementedError

    def pool_nodes(self, h: Tensor, graph: Graph) -> Any:
        raise NotImplementedError


class SAMGAT(Network):
    """SAMGAT in evaluation mode, so without DropKey. The comments are the paper's equation numbers."""

    def apply_layer(self, name: str, h: Tensor, graph: Graph) -> Any:
        architecture, a = self.architecture, self.weights[f"{name}.a"]
        graph.ndata["wh"] = wh = self.apply_linear(f"{name}.project", h).view(len(h), *a.shape)
        if architecture["dynamic"]:
            additive_scores = (functional.leaky_relu(dgl.ops.u_add_v(graph, wh, wh), NEGATIVE_SLOPE) * a).sum(-1)  # 10
            scores = additive_scores * dgl.ops.u_dot_v(graph, wh, wh).squeeze(-1).sigmoid()  # 9, 11
        else:
            source_scores, target_scores = (wh * self.weights[f"{name}.a_source"]).sum(-1), (wh * a).sum(-1)
            scores = functional.leaky_relu(dgl.ops.u_add_v(graph, source_scores, target_scores), NEGATIVE_SLOPE)  # 8
        alpha = dgl.ops.edge_softmax(graph, scores)  # 13
        if architecture["p_a"]:
            alpha = alpha * (rank_edges(scores, graph) < architecture["p_a"])  # 14
        graph.edata["alpha"] = alpha[..., None]
        graph.update_all(fn.u_mul_e("wh", "alpha", "message"), fn.sum("message", "total"))
        total = graph.ndata["total"]
        if architecture["cardinality"]:
            neighbour_counts = graph.in_degrees().clamp(max=architecture["max_cardinality"])[:, None, None]
            total = total + self.weights[f"{name}.w"] * neighbour_counts * dgl.ops.copy_u_mean(graph, wh)  # 15
        c = self.weights.get(f"{name}.c")
        return (total.mean(1) if c is None else (total * c[:, None]).sum(1)).relu()  # 5, 6

    def pool_nodes(self, h: Tensor, graph: Graph) -> Any:
        sizes = graph.batch_num_nodes()
        h_c = dgl.broadcast_nodes(graph, h[sizes.cumsum(0) - sizes])
        if self.architecture["post_attention"]:
            gate = (self.apply_linear("w_g", h) + self.apply_linear("u_g", h_c)).sigmoid()  # 21
            h = gate * h_c + (1 - gate) * h  # 22
        graph.ndata["h"] = h
        if not self.architecture["event_attention"]:
            return dgl.mean_nodes(graph, "h")  # 7
        graph.ndata["b"] = self.apply_linear("fc", torch.cat([h_c, h], 1)).tanh()  # 23, 24
        beta = dgl.softmax_nodes(graph, "b")  # 25
        q = dgl.broadcast_nodes(graph, (0.5 / sizes[:, None]).clamp(max=self.architecture["q"]))
        graph.ndata["beta"] = beta * (beta > q)  # 27
        return dgl.sum_nodes(graph, "h", "beta")  # 26


class PlainGAT(Network):
    """DGL's own `GATConv` layers, with averaged heads and mean pooling."""

    def apply_layer(self, name: str, h: Tensor, graph: Graph) -> Any:
        layer = GATConv(h.shape[1], self.architecture["width"], self.architecture["heads"]).to(h.dtype)
        layer.load_state_dict({key: self.weights[f"{name}.{key}"] for key in layer.state_dict()})
        return layer(graph, h).mean(1).relu()

    def pool_nodes(self, h: Tensor, graph: Graph) -> Any:
        return dgl.ops.segment_reduce(graph.batch_num_nodes(), h, "mean")


NETWORK_CLASSES = {"samgat": SAMGAT, "gat": PlainGAT}


class CaseFile(NamedTuple):
    networks: dict[str, Network]
    inputs: Tensor
    trees: list[list[int]]


def read_metadata(path: str) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return dict(file.metadata())


def read_case_file(path: str) -> CaseFile:
    tensors, networks = {key: tensor.clone() for key, tensor in load_file(path).items()}, {}
    for name, case in json.loads(read_metadata(path)["cases"]).items():
        prefix = f"weights/{name}/"
        weights = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        networks[name] = NETWORK_CLASSES[case["network"]](weights, case["architecture"])
    trees = [tree.tolist() for tree in torch.split(tensors["parents"], tensors["tree_sizes"].tolist())]
    return CaseFile(networks, tensors["inputs"], trees)


def predict_in_batches(network: Network, inputs: Tensor, trees: ParentLists) -> Tensor:
    batches = [trees[start : start + TREE_BATCH_SIZE] for start in range(0, len(trees), TREE_BATCH_SIZE)]
    batch_inputs = torch.split(inputs, [sum(map(len, batch)) for batch in batches])
    return torch.cat(list(map(network, batch_inputs, batches)))


def record_logits(case_path: str, output_path: str) -> None:
    """Copy the case file to `output_path`, with the tensor `logits/CASE` added for each case."""
    networks, inputs, trees = read_case_file(case_path)
    logits = {f"logits/{name}": predict_in_batches(network, inputs, trees) for name, network in networks.items()}
    save_file(load_file(case_path) | logits, output_path, read_metadata(case_path))


def time_forward(case_path: str, call_count: int) -> float:
    """Return the mean CPU seconds of `call_count` forward passes on one thread, including graph construction."""
    networks, inputs, trees = read_case_file(case_path)
    (network,) = networks.values()
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    predict_in_batches(network, inputs, trees)  # Warm-up.
    start_time = time.process_time()
    for _ in range(call_count):
        predict_in_batches(network, inputs, trees)
    elapsed_seconds = time.process_time() - start_time
    torch.set_num_threads(thread_count)
    return elapsed_seconds / call_count


@functools.cache
def load_encoder(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(name, device="cpu")
    encoder.encode(["A first call is slow."])
    return encoder


def time_baseline(case_path: str, threads_path: str, encoder_name: str) -> float:
    """Return the wall-clock seconds to encode each post once and to score each snapshot, on all cores.

    `threads_path` is a JSON list of threads, each with `texts`, `parents` and `snapshot_sizes`.
    """
    (network,) = read_case_file(case_path).networks.values()
    threads, encoder = json.loads(Path(threads_path).read_bytes()), load_encoder(encoder_name)
    start_time = time.monotonic()
    vectors = torch.from_numpy(encoder.encode([text for thread in threads for text in thread["texts"]]))
    snapshots = (
        (thread_vectors[:size], [parent if parent < size else 0 for parent in thread["parents"][:size]])
        for thread, thread_vectors in zip(
            threads, torch.split(vectors, [len(thread["texts"]) for thread in threads]), strict=True
        )
        for size in thread["snapshot_sizes"]
    )
    while batch := list(itertools.islice(snapshots, TREE_BATCH_SIZE)):
        network(torch.cat([inputs for inputs, _ in batch]), [parents for _, parents in batch]).softmax(1)
    return time.monotonic() - start_time


OPERATIONS: dict[str, Callable[..., float | None]] = {
    "record_logits": record_logits,
    "time_forward": time_forward,
    "time_baseline": time_baseline,
}


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        with torch.inference_mode(), redirect_stdout(sys.stderr):
            result = OPERATIONS[request.pop("operation")](**request)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
