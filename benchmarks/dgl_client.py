"""Client of `dgl_reference.py`, which runs as a subprocess in an environment that uv creates on first use."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from safetensors.torch import save_file
from torch import Tensor

from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.nn.samgat import SAMGAT

SCRIPT_PATH = Path(__file__).with_name("dgl_reference.py")


def find_uv() -> str:
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if (executable := shutil.which("uv", path=search_path)) is None:
        raise RuntimeError(
            f"{SCRIPT_PATH.name} needs uv, which is not next to {sys.executable} or on PATH. Install uv."
        )
    return executable


class DGLClient:
    """Runs one request at a time. The subprocess ends on `close`, or when the client is garbage-collected."""

    def __init__(self) -> None:
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            command = [find_uv(), "run", "--quiet", "--script", str(SCRIPT_PATH)]
            self._process = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            self._finalizer = weakref.finalize(self, stack.pop_all().close)
        self._case_path = self._directory / "cases.safetensors"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    def set_cases(
        self, networks: Mapping[str, SAMGAT | PlainGAT], inputs: Tensor, trees: Sequence[Sequence[int]]
    ) -> None:
        """Write the case file that later requests read. `inputs` has one row per node of `trees` (parent lists)."""
        tensors = {
            "inputs": inputs,
            "parents": torch.tensor([parent for tree in trees for parent in tree], dtype=torch.int64),
            "tree_sizes": torch.tensor([len(tree) for tree in trees], dtype=torch.int64),
        }
        cases = {}
        for name, network in networks.items():
            tensors |= {f"weights/{name}/{key}": tensor for key, tensor in network.state_dict().items()}
            network_type = "samgat" if isinstance(network, SAMGAT) else "gat"
            cases[name] = {"network": network_type, "architecture": network.architecture}
        save_file(tensors, self._case_path, {"cases": msgspec.json.encode(cases).decode()})

    def record_logits(self, output_path: Path) -> None:
        """Copy the case file to `output_path`, with DGL's result for each case added as `logits/CASE`."""
        self._send_request("record_logits", output_path=str(output_path))

    def time_forward(self, call_count: int) -> float:
        """Return the mean CPU seconds of `call_count` forward passes of the only case, on one thread."""
        return float(self._send_request("time_forward", call_count=call_count))

    def time_baseline(self, threads: Sequence[Mapping[str, object]], encoder_name: str) -> float:
        """Return the seconds to encode and score `threads`, each with `texts`, `parents` and `snapshot_sizes`."""
        threads_path = self._directory / "threads.json"
        threads_path.write_text(json.dumps(threads))
        return float(self._send_request("time_baseline", threads_path=str(threads_path), encoder_name=encoder_name))

    def _send_request(self, operation: str, **arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        request = {"operation": operation, "case_path": str(self._case_path), **arguments}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (response := self._process.stdout.readline()):
            raise RuntimeError(f"{SCRIPT_PATH.name} exited with status {self._process.wait()} during {operation}.")
        return json.loads(response)
