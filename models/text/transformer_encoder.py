"""Loading pretrained transformers, batching texts by length, and the encoder of the rumour model."""

import json
import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from claimwatch.models.nn.arrays import FloatArray, IndexArray
from claimwatch.models.nn.config import Encoder
from claimwatch.models.nn.devices import run_with_oom_retry
from claimwatch.models.text.static_embeddings import strip_leading_mentions
from claimwatch.schemas.errors import ClaimwatchError

MAX_TOKENS = 95
_PADDING_MULTIPLE = 4
_MAX_BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_TOKENIZER_BATCH_SIZE = 2048
_LINK = re.compile(r"https?://\S+")
_MENTION = re.compile(r"@\w+")
_MENTION_SEQUENCE = re.compile(r"@\w+(?:\s+@\w+)*")

_LOGGING_LOCK = threading.RLock()
"""Overlapping `silence_transformers` blocks in two threads would restore each other's temporary settings."""


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress the warnings and progress bars of transformers and huggingface_hub, and restore them on exit."""
    import huggingface_hub.utils
    import transformers

    hub: Any = huggingface_hub.utils  # Both modules are untyped.
    logging: Any = transformers.logging
    with _LOGGING_LOCK:
        log_level = logging.get_logger().level
        were_bars_enabled, were_hub_bars_disabled = logging.is_progress_bar_enabled(), hub.are_progress_bars_disabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()  # This and `enable_progress_bar` also switch the hub's bars.
        try:
            yield
        finally:
            logging.set_verbosity(log_level)
            if were_bars_enabled:
                logging.enable_progress_bar()
            if hub.are_progress_bars_disabled() != were_hub_bars_disabled:
                (hub.disable_progress_bars if were_hub_bars_disabled else hub.enable_progress_bars)()


@contextmanager
def guard_encoder_loading(name: str) -> Iterator[None]:
    """Load the encoder `name` in this block: silently, and without advancing torch's global random generator.

    Raises:
        ClaimwatchError: The block raised any exception.
    """
    with silence_transformers(), torch.random.fork_rng(devices=[]):
        try:
            yield
        except Exception as error:  # The hub client, transformers and each file format have their own exceptions.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise ClaimwatchError(
                f'Cannot load the encoder "{name}": {cause} '
                "Check its name, and that huggingface.co (or HF_ENDPOINT) is reachable for the first download."
            ) from error


def mask_links_and_mentions(text: str, *, merge_mentions: bool) -> str:
    """Replace each link by "http" and each mention by "@user"; with `merge_mentions`, consecutive mentions by one.

    Stored bundles depend on the choice: topic bundles are trained with `merge_mentions`, and rumour bundles without.
    """
    return (_MENTION_SEQUENCE if merge_mentions else _MENTION).sub("@user", _LINK.sub("http", text))


def encode_in_batches(
    encode_batch: Callable[[IndexArray], Tensor], token_counts: IndexArray, max_batch_tokens: int, *, mix_lengths: bool
) -> Tensor:
    """Return one row per text, in input order. A batch that runs out of memory is retried in halves.

    Args:
        encode_batch: Maps text indices to one row per index. The first index has the highest token count.
        token_counts: The positive token count of each text. There must be at least one text.
        max_batch_tokens: The limit of a batch's size times its highest token count. A longer text is a batch of one.
        mix_lengths: Fill batches with texts of similar length. If false, a batch's texts have equal token counts.
    """
    iter_batches = _iter_sorted_batches if mix_lengths else _iter_equal_length_batches
    batches = list(iter_batches(token_counts, max_batch_tokens))
    return torch.cat([run_with_oom_retry(encode_batch, batch) for batch in batches])[np.concatenate(batches).argsort()]


def _iter_sorted_batches(token_counts: IndexArray, max_batch_tokens: int) -> Iterator[IndexArray]:
    order, start = np.argsort(-token_counts, kind="stable"), 0
    while start < len(order):
        batch_size = max(1, max_batch_tokens // token_counts[order[start]])
        yield order[start : start + batch_size]
        start += batch_size


def _iter_equal_length_batches(token_counts: IndexArray, max_batch_tokens: int) -> Iterator[IndexArray]:
    for token_count in np.unique(token_counts).tolist():
        indices = np.flatnonzero(token_counts == token_count)
        yield from np.array_split(indices, math.ceil(len(indices) / max(1, max_batch_tokens // token_count)))


def select_dtype(device: str) -> torch.dtype:
    """Return bfloat16 only for a CPU that supports it. A GPU selects kernels by batch size, which shows in 16 bits."""
    return torch.bfloat16 if device == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


class TransformerEncoder:
    """A sentence-transformers model, run so that a text's vector does not depend on the other texts in the batch.

    Each text is padded to a length that depends only on its own. On a CPU with bfloat16 instructions, the vectors are
    then bit-identical in any batch; elsewhere the model runs in float32. The model is downloaded on first use, and
    custom code in it is never run.
    """

    def __init__(self, config: Encoder, device: str, *, bfloat16: bool = True) -> None:
        from sentence_transformers import SentenceTransformer

        with guard_encoder_loading(config.name):
            _reject_custom_code(Path(config.name))
            self._model = SentenceTransformer(
                config.name,
                revision=config.revision,
                device=device,
                trust_remote_code=False,
                config_kwargs={"output_hidden_states": True} if config.taps else None,
            )
        model_config = getattr(self._model.transformers_model, "config", None)
        if max(config.taps, default=0) > (layer_count := getattr(model_config, "num_hidden_layers", 0)):
            raise ClaimwatchError(
                f'encoder.taps includes layer {max(config.taps)}, but the encoder "{config.name}" has {layer_count} '
                "layers. Correct encoder.taps."
            )
        self.revision: str | None = getattr(model_config, "_commit_hash", None)
        """The commit that was loaded, if the model came from the hub."""
        self._model.to(select_dtype(device) if bfloat16 else torch.float32).eval()
        if self._model.transformers_model is not None:
            self._model.max_seq_length = min(self._model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
            self._model.tokenizer.padding_side = "right"
        self._config, self._device = config, torch.device(device)
        self._tokenizer_lock = threading.Lock()  # Tokenizers are not thread-safe.

    def get_vocabulary(self) -> list[str]:
        """Return the tokenizer's tokens as text, in the order of their ids."""
        tokenizer = self._model.tokenizer
        with silence_transformers():
            return [tokenizer.decode([token_id]).strip() for token_id in sorted(tokenizer.get_vocab().values())]

    def encode_posts(self, texts: Sequence[str]) -> FloatArray:
        """Like `encode_texts`, after masking links and mentions and adding the encoder's prompt."""
        masked_texts = (mask_links_and_mentions(strip_leading_mentions(text), merge_mentions=False) for text in texts)
        return self.encode_texts([self._config.prompt + " ".join(text.split()) for text in masked_texts])

    def encode_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return [text_count, width], with rows of unit length. `texts` must not be empty."""
        chunks = [
            self._encode_chunk(texts[start : start + _TOKENIZER_BATCH_SIZE])
            for start in range(0, len(texts), _TOKENIZER_BATCH_SIZE)
        ]
        return np.asarray(functional.normalize(torch.cat(chunks)).cpu())

    @torch.inference_mode()
    def _encode_chunk(self, texts: Sequence[str]) -> Tensor:
        with self._tokenizer_lock:
            features = dict(self._model.preprocess(list(texts)))
        if "attention_mask" not in features:  # A static embedding model, which has no padding.
            return self._run_model(features)
        mask = features["attention_mask"]
        padded_lengths = (mask.sum(1).numpy() // _PADDING_MULTIPLE + 1) * _PADDING_MULTIPLE
        token_features = {
            key: functional.pad(value, (0, _PADDING_MULTIPLE))
            for key, value in features.items()
            if isinstance(value, Tensor) and value.shape == mask.shape
        }

        def encode_batch(indices: IndexArray) -> Tensor:
            length = padded_lengths[indices[0]]
            return self._run_model(features | {key: value[indices, :length] for key, value in token_features.items()})

        max_batch_tokens = _MAX_BATCH_TOKENS.get(self._device.type, _MAX_BATCH_TOKENS["cpu"])
        return encode_in_batches(encode_batch, padded_lengths, max_batch_tokens, mix_lengths=False)

    def _run_model(self, features: dict[str, Any]) -> Tensor:
        output = self._model(
            {key: value.to(self._device) if isinstance(value, Tensor) else value for key, value in features.items()}
        )
        if not self._config.taps:
            vectors: Tensor = output["sentence_embedding"].float()
            return vectors
        mask = output["attention_mask"][..., None]
        layer_sums = [(output["all_layer_embeddings"][index].float() * mask).sum(1) for index in self._config.taps]
        return torch.cat([functional.normalize(layer_sum) for layer_sum in layer_sums], 1)


def _reject_custom_code(directory: Path) -> None:
    """Raise ValueError for a custom module: some versions of sentence-transformers trust any local directory."""
    if (modules_path := directory / "modules.json").is_file():
        for module in json.loads(modules_path.read_bytes()):
            if not module["type"].startswith("sentence_transformers."):
                raise ValueError(f"modules.json asks to run code of its own ({module['type']}).")
