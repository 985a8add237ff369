"""The training loop of both claim networks."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from claimwatch.models.nn.arrays import DoubleArray, IndexArray
from claimwatch.models.nn.claim_config import ClaimRecipe
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.subword_tokenizer import TokenizedTexts

_MIN_STEPS = 100
"""A small data set gets more epochs, to reach this step count."""
_WARMUP_FRACTION = 0.06
_BATCHES_PER_POOL = 16


def fit_network(
    network: nn.Module,
    texts: TokenizedTexts,
    targets: DoubleArray,
    weights: DoubleArray,
    recipe: ClaimRecipe,
    cache: CheckpointCache,
) -> None:
    """Minimise the weighted cross-entropy to the probabilities `targets`, with linear warm-up and decay."""
    steps_per_epoch = math.ceil(len(targets) / recipe.batch)
    epoch_count = max(recipe.epochs, math.ceil(_MIN_STEPS / steps_per_epoch))
    step_count, rng = epoch_count * steps_per_epoch, np.random.default_rng(recipe.seed)
    parameters = [parameter for parameter in network.to(cache.device).parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, recipe.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (_WARMUP_FRACTION * step_count), 1 - step / step_count)
    )
    target_tensor, weight_tensor = (torch.from_numpy(array).float().to(cache.device) for array in (targets, weights))
    batches = (rows for _ in range(epoch_count) for rows in _iter_batches(texts.lengths, recipe.batch, rng))
    mean_loss = math.log(2)
    for step, rows in enumerate(batches, 1):
        logits = network(texts.select_rows(rows))
        loss = functional.binary_cross_entropy_with_logits(logits, target_tensor[rows], weight_tensor[rows])
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()
        mean_loss += (loss.item() - mean_loss) / min(step, 100)
        cache.report_progress(f"step {step:,} of {step_count:,}, loss {mean_loss:.3f}")


def _iter_batches(lengths: IndexArray, batch_size: int, rng: np.random.Generator) -> Iterator[IndexArray]:
    """Yield one epoch in random order. A batch has texts of similar length, which minimises padding."""
    order, pool_size = rng.permutation(len(lengths)), batch_size * _BATCHES_PER_POOL
    for pool in np.split(order, range(pool_size, len(order), pool_size)):
        batches = np.split(pool[np.argsort(lengths[pool], kind="stable")], range(batch_size, len(pool), batch_size))
        yield from (batches[index] for index in rng.permutation(len(batches)))
