"""Fits a claim network, calibrates it, and packs it with a tokenizer and a thread model into a bundle."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from claimwatch.models.artifacts.bundle_files import (
    CLAIM_WEIGHTS_FILE,
    TOKENIZER_FILE,
    BundleFiles,
    pack_claim_bundle,
    read_claim_manifest,
)
from claimwatch.models.nn.arrays import BoolArray, DoubleArray, NamedArrays
from claimwatch.models.nn.claim_config import CLAIM_FORMAT_VERSION, ClaimManifest, ClaimRecipe, ClaimTraining
from claimwatch.models.rumours.claim_model import ClaimClassifier, ClaimModel
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.claim_networks import (
    AdapterNetwork,
    StaticNetwork,
    StaticStudent,
    get_trainable_arrays,
    load_tokenizer_json,
    load_trainable_arrays,
)
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.models.text.subword_tokenizer import SubwordTokenizer, compress_tokenizer, find_known_tokens
from claimwatch.models.training.claims.calibration import calibrate_claims
from claimwatch.models.training.claims.examples import ClaimExamples, compute_weights
from claimwatch.models.training.claims.optimization import fit_network
from claimwatch.schemas.errors import ClaimwatchError
from claimwatch.schemas.labels import NON_RUMOUR, RUMOUR

_FREQUENT_TOKEN_COUNT = 100_000
"""A static table has the known tokens, and this many of the vocabulary's first, which are its most frequent."""
_NETWORK_FIELDS = (
    "network", "epochs", "batch", "learning_rate", "encoder", "max_tokens", "rank", "adapted_layers", "width"
)  # fmt: skip
"""The recipe fields that affect the weights. A change to the calibration's fields reuses their checkpoint."""
_LABEL_SMOOTHING = 0.02
_MAX_LISTED_VALUES = 50


class ClaimTrainingInputs(NamedTuple):
    training: ClaimExamples
    validation: ClaimExamples
    """Calibrates the probabilities and selects the thresholds."""
    thread_bundle: BundleFiles
    """A format-1 bundle, which becomes the thread model."""
    base: BundleFiles | None = None
    """A format-2 bundle whose weights are the initialisation."""
    teacher: BundleFiles | None = None
    """A format-2 bundle whose probabilities on `unlabelled_texts`, then on the training texts, are further targets."""
    unlabelled_texts: Sequence[str] = ()


def train_claim_bundle(
    name: str, inputs: ClaimTrainingInputs, recipe: ClaimRecipe, cache: CheckpointCache
) -> BundleFiles:
    training, validation, thread_bundle, base, teacher, unlabelled_texts = inputs
    tokenizer_file = base.files[TOKENIZER_FILE] if base else compress_tokenizer(load_tokenizer_json(recipe.encoder))
    tokenizer = SubwordTokenizer.from_bytes(tokenizer_file, recipe.max_tokens)
    base_arrays = safetensors.numpy.load(base.files[CLAIM_WEIGHTS_FILE]) if base else None
    fingerprints = compute_fingerprints(training.texts)
    is_new = np.ones(len(fingerprints), bool)
    is_known = find_known_tokens(
        tokenizer.tokenize_claims([*training.texts, *unlabelled_texts]), tokenizer.vocabulary_size
    )
    if base_arrays:
        is_new = ~np.isin(fingerprints, base_arrays["trained_on"])
        fingerprints = np.concatenate([fingerprints, base_arrays["trained_on"]])
        is_known |= base_arrays["tokens.is_known"]

    texts, targets, weights = _build_targets(training, is_new, teacher, unlabelled_texts, recipe, cache)
    tokens = tokenizer.tokenize_claims(texts)

    def fit_weights() -> NamedArrays:
        torch.manual_seed(recipe.seed)
        if recipe.network == "static":
            student = StaticStudent(recipe, StaticNetwork(base_arrays, len(is_known)) if base_arrays else None)
            fit_network(student, tokens, targets, weights, recipe, cache)
            return student.to_arrays(np.flatnonzero(is_known | (np.arange(len(is_known)) < _FREQUENT_TOKEN_COUNT)))
        network = AdapterNetwork(recipe)
        if base_arrays:
            load_trainable_arrays(network, base_arrays)
        fit_network(network, tokens, targets, weights, recipe, cache)
        return get_trainable_arrays(network)

    network_settings = [getattr(recipe, field) for field in _NETWORK_FIELDS]
    arrays = cache.load_or_compute(
        [network_settings, recipe.seed, base and base.name, tokens, targets, weights], fit_weights
    ) | {
        "tokens.letter_counts": tokenizer.count_letters().clip(max=255).astype(np.uint8),
        "tokens.is_known": is_known,
        "trained_on": np.unique(fingerprints),
    }

    cache.report_progress(f"calibrating on {len(validation.texts):,} claims")
    logits, is_readable = ClaimClassifier(recipe, tokenizer, arrays, cache.device).classify_claims(validation.texts)
    validation, logits = validation.select_rows(is_readable), logits[is_readable]
    if len(set(validation.is_rumour)) < 2:
        raise ClaimwatchError(
            "The validation claims that the model can read do not include both rumours and non-rumours. Add training "
            "claims, start --from a bundle that reads their language, or lower the recipe's min_coverage."
        )
    summary = _summarize_training(inputs, is_new, float(roc_auc_score(validation.is_rumour, logits)))
    manifest = ClaimManifest(CLAIM_FORMAT_VERSION, name, recipe, calibrate_claims(logits, validation, recipe), summary)
    files = {CLAIM_WEIGHTS_FILE: safetensors.numpy.save(arrays), TOKENIZER_FILE: tokenizer_file}
    return pack_claim_bundle(manifest, files, thread_bundle)


def _build_targets(
    examples: ClaimExamples,
    is_new: BoolArray,
    teacher: BundleFiles | None,
    unlabelled_texts: Sequence[str],
    recipe: ClaimRecipe,
    cache: CheckpointCache,
) -> tuple[list[str], DoubleArray, DoubleArray]:
    """Return texts, their target probabilities and their weights. Claims that are not new may be sampled."""
    rng, weights = (
        np.random.default_rng(recipe.seed),
        compute_weights(examples, recipe.ordinary, recipe.ordinary_weight),
    )
    if recipe.replay < 1:
        probabilities = np.where(is_new, 1, (recipe.replay * weights).clip(max=1))
        is_sampled = rng.random(len(weights)) < probabilities
        examples, weights = examples.select_rows(is_sampled), weights[is_sampled] / probabilities[is_sampled]
    if len(set(examples.is_rumour)) < 2:
        raise ClaimwatchError("The training claims need both rumours and non-rumours. Add claims, or raise replay.")
    texts, targets = examples.texts, np.where(examples.is_rumour, 1 - _LABEL_SMOOTHING, _LABEL_SMOOTHING)
    if teacher is None:
        return texts, targets, weights
    candidates = [pool[index] for pool in (unlabelled_texts, texts) for index in rng.permutation(len(pool)).tolist()]
    teacher_texts = candidates[: recipe.teacher_texts]

    def run_teacher() -> NamedArrays:
        cache.report_progress(f"{teacher.name} is labelling {len(teacher_texts):,} texts")
        logits, is_readable = ClaimModel(teacher, cache.device).classifier.classify_claims(teacher_texts)
        return {"logits": logits, "is_readable": is_readable}

    result = cache.load_or_compute([teacher.name, teacher_texts], run_teacher)
    return (
        [*texts, *teacher_texts],
        np.concatenate([targets, expit(result["logits"])]),
        np.concatenate([weights, result["is_readable"]]),
    )


def _summarize_training(inputs: ClaimTrainingInputs, is_new: BoolArray, validation_auc: float) -> ClaimTraining:
    """Count the claims that are new to the base, and add the base's counts."""
    examples, base = inputs.training.select_rows(is_new), inputs.base
    base_summary = read_claim_manifest(base.name, base.files).training if base else None
    values_by_field = {
        "communities": examples.communities,
        "languages": examples.languages,
        "labels": np.where(examples.is_rumour, RUMOUR, NON_RUMOUR),
    }
    communities, languages, labels = (
        dict((Counter(values.tolist()) + Counter(getattr(base_summary, field, {}))).most_common(_MAX_LISTED_VALUES))
        for field, values in values_by_field.items()
    )
    base_name, teacher_name = (bundle.name if bundle else None for bundle in (base, inputs.teacher))
    return ClaimTraining(
        communities, languages, labels, base_name, teacher_name, inputs.thread_bundle.name, validation_auc
    )
