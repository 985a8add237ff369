"""Runs any Hugging Face transformer once per text, and derives all seven of the paper's poolings from the result."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from claimwatch.models.classifiers.dataset import StatusCallback
from claimwatch.models.nn.arrays import FloatArray, IndexArray, NamedArrays
from claimwatch.models.nn.devices import get_default_device
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.transformer_encoder import encode_in_batches, guard_encoder_loading, mask_links_and_mentions
from claimwatch.models.topics.config import Pooling, TextEncoder

_POOLED_LAYER_COUNT = 4
LAST_MEAN_INDEX = _POOLED_LAYER_COUNT - 1
"""The index of the last layer's mean on axis 1 of the result of `LayerEncoder.forward`."""
_MAX_BATCH_TOKENS = 2048
_TEXTS_PER_CHECKPOINT = 1024
_MAX_CHARACTERS_PER_TOKEN = 16


def pool_layers(layer_vectors: FloatArray, pooling: Pooling) -> FloatArray:
    """Reduce the result of `LayerEncoder.encode_texts` to one vector per text.

    Pooling over tokens is linear, so summing the layers after it equals summing them before.
    """
    means, cls_vectors = layer_vectors[:, :_POOLED_LAYER_COUNT], layer_vectors[:, _POOLED_LAYER_COUNT:-1]
    single_vectors = {"pooler": layer_vectors[:, -1], "last-mean": means[:, -1], "second-last-mean": means[:, -2]}
    if pooling in single_vectors:
        return np.ascontiguousarray(single_vectors[pooling])
    layers = means if pooling.endswith("mean") else cls_vectors
    if pooling.startswith("sum"):
        return np.ascontiguousarray(layers.sum(1))
    return np.ascontiguousarray(layers.reshape(len(layers), _POOLED_LAYER_COUNT * layers.shape[2]))


class LayerEncoder:
    """The model is downloaded on first use, and custom code in it is never run. Not thread-safe."""

    def __init__(self, config: TextEncoder, bf16: bool = False) -> None:
        import transformers

        options = {"revision": config.revision, "trust_remote_code": False}
        with guard_encoder_loading(config.name):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(config.name, **options)
            self.model, loading_info = transformers.AutoModel.from_pretrained(
                config.name, dtype=torch.float32, output_loading_info=True, **options
            )
        model_config = self.model.config
        if model_config.is_encoder_decoder:
            self.model = self.model.get_encoder()
        self.device = torch.device(get_default_device())
        self.model.to(self.device).eval()
        self.width: int = model_config.hidden_size
        self._has_pooler = not any("pooler" in key for key in loading_info["missing_keys"])
        self._bf16 = bf16
        self._max_tokens = min(config.tokens, self._tokenizer.model_max_length)
        name = str(Path(config.name).resolve()) if Path(config.name).is_dir() else config.name
        revision = getattr(model_config, "_commit_hash", None) or config.revision
        self.pinned_config = TextEncoder(name, revision, config.tokens)
        """`config`, with the loaded revision or the absolute path."""

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        truncated = (text[: self._max_tokens * _MAX_CHARACTERS_PER_TOKEN] for text in texts)
        masked = [mask_links_and_mentions(text, merge_mentions=True).strip() or "." for text in truncated]
        return self._tokenizer(masked, truncation=True, max_length=self._max_tokens)["input_ids"] if masked else []

    def forward(self, token_ids: Sequence[Sequence[int]]) -> Tensor:
        """Return [text_count, 9, width]: the means of the last four layers, their CLS vectors, and the pooler output.

        If the checkpoint has no trained pooler, the last layer's CLS vector replaces its output.
        """
        rows = [torch.tensor(row) for row in token_ids]
        input_ids = torch.nn.utils.rnn.pad_sequence(rows, True, self._tokenizer.pad_token_id or 0).to(self.device)
        mask = (torch.arange(input_ids.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):
            output = self.model(input_ids=input_ids, attention_mask=mask.long(), output_hidden_states=True)
        # A model with fewer layers is padded with its embedding layer.
        states = (output.hidden_states[:1] * _POOLED_LAYER_COUNT + output.hidden_states)[-_POOLED_LAYER_COUNT:]
        token_weights = (mask / mask.sum(1, keepdim=True))[:, None]
        means = [(token_weights @ state.float())[:, 0] for state in states]
        cls_vectors = [state[:, 0].float() for state in states]
        pooler_output = getattr(output, "pooler_output", None) if self._has_pooler else None
        return torch.stack(
            [*means, *cls_vectors, cls_vectors[-1] if pooler_output is None else pooler_output.float()], 1
        )

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> FloatArray:
        """Tokenize `texts`, and return the result of `forward`, computed in batches."""
        if not texts:
            return np.empty((0, 2 * _POOLED_LAYER_COUNT + 1, self.width), np.float32)
        token_ids = self.tokenize_texts(texts)

        def encode_batch(rows: IndexArray) -> Tensor:
            return self.forward([token_ids[row] for row in rows]).float().cpu()

        token_counts = np.array(list(map(len, token_ids)))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bf16):  # Caches the cast weights.
            return encode_in_batches(encode_batch, token_counts, _MAX_BATCH_TOKENS, mix_lengths=True).numpy()

    def encode_with_cache(
        self, texts: Sequence[str], cache_directory: Path | None, report: StatusCallback
    ) -> FloatArray:
        """Run `encode_texts` with progress reports. If `cache_directory` is given, results are cached in it."""
        results = []
        for start in range(0, len(texts), _TEXTS_PER_CHECKPOINT):
            report(f"encoding: {start:,} of {len(texts):,} texts")
            chunk = list(texts[start : start + _TEXTS_PER_CHECKPOINT])

            def encode_chunk(chunk: list[str] = chunk) -> NamedArrays:
                return {"layers": self.encode_texts(chunk)}

            if cache_directory:
                cache_key = [self.pinned_config, self._bf16, chunk]
                results.append(CheckpointCache(cache_directory).load_or_compute(cache_key, encode_chunk)["layers"])
            else:
                results.append(self.encode_texts(chunk))
        return np.concatenate(results) if results else self.encode_texts([])
