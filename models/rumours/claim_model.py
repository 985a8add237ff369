"""The model in a format-2 bundle: a multilingual classifier of the claim, plus a thread model's effect of replies."""

import lzma
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import torch

from claimwatch.models.artifacts.bundle_files import (
    CLAIM_WEIGHTS_FILE,
    TOKENIZER_FILE,
    BundleFiles,
    create_bundle_error,
    extract_thread_bundle,
    read_claim_manifest,
)
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, FloatArray, IndexArray, NamedArrays
from claimwatch.models.nn.claim_config import ClaimRecipe
from claimwatch.models.nn.devices import get_default_device
from claimwatch.models.nn.low_rank import merge_adapters
from claimwatch.models.nn.prediction_types import Predictions, ThreadPrefixes
from claimwatch.models.rumours.interface import LabelSet, build_standalone_threads
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.models.text.claim_networks import AdapterNetwork, StaticNetwork, load_trainable_arrays
from claimwatch.models.text.subword_tokenizer import SubwordTokenizer, compute_readability
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR, UNDETERMINED

_CLAIM_BATCH_SIZE = 4096

# A post's vector is the thread model's, followed by these two columns, which are zero for a reply.
_OFFSET_COLUMN, _IS_READABLE_COLUMN = -2, -1


class ClaimClassifier:
    """Maps claim texts to uncalibrated logits. `arrays` are the tensors of `CLAIM_WEIGHTS_FILE`."""

    def __init__(self, recipe: ClaimRecipe, tokenizer: SubwordTokenizer, arrays: NamedArrays, device: str) -> None:
        self._tokenizer, self._min_coverage = tokenizer, recipe.min_coverage
        self._letter_counts = arrays["tokens.letter_counts"].astype(np.int64)
        self._is_known = arrays["tokens.is_known"]
        if not len(self._letter_counts) == len(self._is_known) == tokenizer.vocabulary_size:
            raise ValueError("the token tables do not match the tokenizer")
        with torch.random.fork_rng(devices=[]):  # Initial weights must not advance the caller's random generator.
            network: AdapterNetwork | StaticNetwork
            if recipe.network == "static":
                network = StaticNetwork(arrays, tokenizer.vocabulary_size)
            else:
                load_trainable_arrays(network := AdapterNetwork(recipe), arrays)
                merge_adapters(network)
        self._network = network.eval().to(device)

    def classify_claims(self, texts: Sequence[str]) -> tuple[DoubleArray, BoolArray]:
        """Return each text's logit, and whether it is readable. The logit of an unreadable text is 0."""
        logits, is_readable = np.zeros(len(texts)), np.zeros(len(texts), bool)
        for start in range(0, len(texts), _CLAIM_BATCH_SIZE):
            rows = slice(start, start + _CLAIM_BATCH_SIZE)
            tokens = self._tokenizer.tokenize_claims(texts[rows])
            mask = compute_readability(tokens, self._letter_counts, self._is_known, self._min_coverage)
            if mask.any():
                is_readable[rows], logits[rows][mask] = mask, self._network.compute_logits(tokens.select_rows(mask))
        return logits, is_readable


class ClaimModel:
    """A `RumourModel` whose log-odds are the claim's, plus the change that the replies cause in the thread model's.

    A claim that it cannot read is `undetermined` with `p_rumour` 0, so that it ranks below every readable claim.
    """

    def __init__(self, files: BundleFiles, device: str | None = None) -> None:
        self.name, self.manifest = files.name, read_claim_manifest(files.name, files.files)
        recipe, device = self.manifest.recipe, device or get_default_device()
        self.device = torch.device(device)
        self.label_set = LabelSet((NON_RUMOUR, RUMOUR), (RUMOUR,), (1 - recipe.rumour_rate, recipe.rumour_rate))
        self._thread_model = ThreadModel(extract_thread_bundle(files), device)
        try:
            arrays = safetensors.numpy.load(files.files[CLAIM_WEIGHTS_FILE])
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("some are not finite")
            self.training_fingerprints = arrays["trained_on"]
            tokenizer = SubwordTokenizer.from_bytes(files.files[TOKENIZER_FILE], recipe.max_tokens)
            self.classifier = ClaimClassifier(recipe, tokenizer, arrays, device)
        except (LookupError, ValueError, lzma.LZMAError, safetensors.SafetensorError) as error:
            raise create_bundle_error(files.name, f"its claim weights do not fit its settings ({error})") from error

    def encode_posts(self, texts: Sequence[str], is_claim: Sequence[bool]) -> FloatArray:
        thread_vectors = self._thread_model.encode_posts(texts, is_claim)
        vectors = np.pad(thread_vectors, ((0, 0), (0, 2)))
        if claim_indices := np.flatnonzero(is_claim).tolist():
            logits, is_readable = self.classifier.classify_claims([texts[index] for index in claim_indices])
            lone_claims = build_standalone_threads(vectors[claim_indices])
            lone_log_odds, calibration = self._compute_thread_log_odds(lone_claims)[0], self.manifest.calibration
            vectors[claim_indices, _OFFSET_COLUMN] = calibration.scale * logits + calibration.bias - lone_log_odds
            vectors[claim_indices, _IS_READABLE_COLUMN] = is_readable
        return vectors

    def predict_prefixes(self, threads: Sequence[ThreadPrefixes]) -> Predictions:
        log_odds, stance_counts = self._compute_thread_log_odds(threads)
        claim_columns = np.array([thread.vectors[0, _OFFSET_COLUMN:] for thread in threads]).reshape(-1, 2)
        offsets, flags = claim_columns.repeat(np.array([len(thread.sizes) for thread in threads], np.int64), 0).T
        is_readable, calibration = flags > 0, self.manifest.calibration
        p_rumour = np.where(is_readable, torch.from_numpy(log_odds + offsets).sigmoid().numpy(), 0)
        labels = np.select(
            [~is_readable, p_rumour >= calibration.rumour_threshold, p_rumour <= calibration.non_rumour_threshold],
            [UNDETERMINED, RUMOUR, NON_RUMOUR],
            UNDETERMINED,
        )
        return Predictions(p_rumour, labels.tolist(), stance_counts, is_readable)

    def predict_with_probabilities(self, threads: Sequence[ThreadPrefixes]) -> tuple[Predictions, DoubleArray]:
        predictions = self.predict_prefixes(threads)
        return predictions, np.stack([1 - predictions.p_rumour, predictions.p_rumour], 1)

    def get_stance_indices(self, vectors: FloatArray, parents: IndexArray) -> IndexArray:
        return self._thread_model.get_stance_indices(vectors[:, :_OFFSET_COLUMN], parents)

    def _compute_thread_log_odds(self, threads: Sequence[ThreadPrefixes]) -> tuple[DoubleArray, IndexArray | None]:
        return self._thread_model.compute_log_odds(
            [ThreadPrefixes(vectors[:, :_OFFSET_COLUMN], parents, sizes) for vectors, parents, sizes in threads]
        )
