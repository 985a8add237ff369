"""The two networks that map a claim's tokens to one logit. Attribute names are tensor keys in bundles."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from claimwatch.models.nn.arrays import DoubleArray, IndexArray, NamedArrays
from claimwatch.models.nn.claim_config import ClaimRecipe
from claimwatch.models.nn.config import Encoder
from claimwatch.models.nn.low_rank import add_adapters
from claimwatch.models.text.subword_tokenizer import TokenizedTexts
from claimwatch.models.text.transformer_encoder import encode_in_batches, guard_encoder_loading

_MAX_BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_HIDDEN_WIDTH = 256
_DROPOUT = 0.2


def load_pretrained_encoder(config: Encoder) -> Any:
    """Return the frozen transformers model in `config`, without dropout. Custom code in it is never run."""
    from transformers import AutoModel

    with guard_encoder_loading(config.name):
        model = AutoModel.from_pretrained(
            config.name, revision=config.revision, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )
    return model.requires_grad_(False).eval()


def load_tokenizer_json(config: Encoder) -> str:
    """Return the `tokenizer.json` of the encoder in `config`."""
    from huggingface_hub import hf_hub_download

    with guard_encoder_loading(config.name):
        if Path(config.name).is_dir():
            return Path(config.name, "tokenizer.json").read_text(encoding="utf-8")
        return Path(hf_hub_download(config.name, "tokenizer.json", revision=config.revision)).read_text("utf-8")


class AdapterNetwork(nn.Module):
    """A frozen encoder with low-rank adapters in its last layers, mean pooling and a linear classifier."""

    def __init__(self, recipe: ClaimRecipe) -> None:
        super().__init__()
        self.encoder = load_pretrained_encoder(recipe.encoder)
        layers = next(module for module in self.encoder.modules() if isinstance(module, nn.ModuleList))
        add_adapters(layers[-recipe.adapted_layers :], recipe.rank)
        self.classifier = nn.Linear(self.encoder.config.hidden_size, 1)

    def forward(self, texts: TokenizedTexts) -> Tensor:
        """Return [text_count]. Each text is padded to the longest."""
        device = self.classifier.weight.device
        mask = np.arange(texts.lengths.max()) < texts.lengths[:, None]
        padded_ids = np.full(mask.shape, self.encoder.config.pad_token_id or 0)
        padded_ids[mask] = texts.ids
        ids, weights = torch.from_numpy(padded_ids).to(device), torch.from_numpy(mask).to(device)
        states = self.encoder(input_ids=ids, attention_mask=weights).last_hidden_state
        logits: Tensor = self.classifier((states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True))
        return logits[:, 0]

    @torch.inference_mode()
    def compute_logits(self, texts: TokenizedTexts) -> DoubleArray:
        """Run in batches of similar length. In float32, other texts in a batch change a logit by under 1e-4."""
        max_batch_tokens = _MAX_BATCH_TOKENS.get(self.classifier.weight.device.type, _MAX_BATCH_TOKENS["cpu"])
        logits = encode_in_batches(
            lambda rows: self(texts.select_rows(rows)), texts.lengths, max_batch_tokens, mix_lengths=True
        )
        return logits.double().cpu().numpy()


class PooledClassifier(nn.Module):
    """One hidden layer over the mean and the maximum of a text's token vectors, and the vector of its first word."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(_DROPOUT), nn.Linear(3 * width, _HIDDEN_WIDTH), nn.GELU(), nn.Linear(_HIDDEN_WIDTH, 1)
        )

    def forward(self, table: Tensor, rows: IndexArray, lengths: IndexArray) -> Tensor:
        """`rows` has each token's row in `table`, text after text. A text's first token is the start marker."""
        starts = np.cumsum(lengths) - lengths
        first_rows = rows[starts + (lengths > 1)]
        indices, offsets, first_indices = (torch.from_numpy(x).to(table.device) for x in (rows, starts, first_rows))
        pooled = [functional.embedding_bag(indices, table, offsets, mode=mode) for mode in ("mean", "max")]
        logits: Tensor = self.layers(torch.cat([*pooled, table[first_indices]], 1))
        return logits[:, 0]


class StaticNetwork(nn.Module):
    """A table of token vectors and a `PooledClassifier`, from the tensors that `StaticStudent.to_arrays` returns."""

    def __init__(self, arrays: NamedArrays, vocabulary_size: int) -> None:
        super().__init__()
        vectors = np.vstack([arrays["table.vectors"], np.zeros_like(arrays["table.vectors"][:1])])
        self.table = nn.Buffer(torch.from_numpy(vectors * arrays["table.scales"]), persistent=False)
        self.rows_by_id = np.full(vocabulary_size, len(vectors) - 1)  # A token without a vector gets the zero row.
        self.rows_by_id[arrays["table.ids"]] = np.arange(len(vectors) - 1)
        self.classifier = PooledClassifier(vectors.shape[1])
        load_trainable_arrays(self, arrays)

    @torch.inference_mode()
    def compute_logits(self, texts: TokenizedTexts) -> DoubleArray:
        logits: Tensor = self.classifier(self.table, self.rows_by_id[texts.ids], texts.lengths)
        return logits.double().cpu().numpy()


class StaticStudent(nn.Module):
    """The trainable form of `StaticNetwork`: each token's vector is a function of the encoder's input embedding.

    All tokens share that function, so what it learns from one language applies to the similar tokens of others. With
    a `base`, the function reads the base's vectors and is added to them, so the encoder is not downloaded.
    """

    def __init__(self, recipe: ClaimRecipe, base: StaticNetwork | None = None) -> None:
        super().__init__()
        if base:
            embeddings = base.table[torch.from_numpy(base.rows_by_id)]
        else:
            embeddings = load_pretrained_encoder(recipe.encoder).get_input_embeddings().weight.detach()
            embeddings = functional.layer_norm(embeddings - embeddings.mean(0), embeddings.shape[1:])
        self.embeddings = nn.Buffer(embeddings, persistent=False)
        output_layer = nn.Linear(_HIDDEN_WIDTH, recipe.width)
        self.projection = nn.Sequential(
            nn.Dropout(_DROPOUT), nn.Linear(embeddings.shape[1], _HIDDEN_WIDTH), nn.GELU(), output_layer
        )
        self.classifier = base.classifier if base else PooledClassifier(recipe.width)
        self._is_residual = base is not None
        for parameter in output_layer.parameters() if base else ():
            nn.init.zeros_(parameter)

    def forward(self, texts: TokenizedTexts) -> Tensor:
        token_ids, rows = np.unique(texts.ids, return_inverse=True)
        logits: Tensor = self.classifier(self._compute_vectors(token_ids), rows, texts.lengths)
        return logits

    @torch.no_grad()
    def to_arrays(self, token_ids: IndexArray) -> NamedArrays:
        """Return the classifier's weights, and an int8 table with the vectors of `token_ids`."""
        vectors = self.eval()._compute_vectors(token_ids).cpu().numpy()
        scales = np.abs(vectors).max(0).clip(min=1e-9) / 127
        return {key: array for key, array in get_trainable_arrays(self).items() if key.startswith("classifier.")} | {
            "table.ids": token_ids.astype(np.int32),
            "table.vectors": (vectors / scales).round().astype(np.int8),
            "table.scales": scales,
        }

    def _compute_vectors(self, token_ids: IndexArray) -> Tensor:
        embeddings = self.embeddings[token_ids]
        vectors: Tensor = self.projection(embeddings)
        return vectors + embeddings if self._is_residual else vectors


def get_trainable_arrays(network: nn.Module) -> NamedArrays:
    return {key: value.detach().cpu().numpy() for key, value in network.named_parameters() if value.requires_grad}


@torch.no_grad()
def load_trainable_arrays(network: nn.Module, arrays: NamedArrays) -> None:
    """The inverse of `get_trainable_arrays`. Raises KeyError or ValueError if a tensor is missing or misshapen."""
    for key, parameter in network.named_parameters():
        if parameter.requires_grad:
            if arrays[key].shape != parameter.shape:
                raise ValueError(f"{key} has the shape {arrays[key].shape}, expected {tuple(parameter.shape)}")
            parameter.copy_(torch.from_numpy(arrays[key]))
