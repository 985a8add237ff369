"""Device selection, and recovery from out-of-memory errors."""

from collections.abc import Callable

import torch
from torch import Tensor

from claimwatch.models.nn.arrays import IndexArray


def get_default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def run_with_oom_retry(run_batch: Callable[[IndexArray], Tensor], indices: IndexArray) -> Tensor:
    """Return `run_batch(indices)`, which has one row per index.

    On an out-of-memory error the batch is split in half, recursively. The error is raised if a single index fails.
    """
    try:
        return run_batch(indices)
    except (MemoryError, RuntimeError) as error:
        # Only the GPU allocator has a dedicated exception class.
        is_oom = isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)
        if len(indices) == 1 or not is_oom:
            raise
    # Retry outside the handler, whose traceback would keep the failed batch's tensors alive.
    middle = len(indices) // 2
    return torch.cat([run_with_oom_retry(run_batch, indices[:middle]), run_with_oom_retry(run_batch, indices[middle:])])
