"""From labelled threads to a bundle. Every hyperparameter is selected on held-out folds of those threads."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from sklearn.metrics import f1_score

from claimwatch.models.artifacts.bundle_files import BundleFiles
from claimwatch.models.nn.arrays import FloatArray, IndexArray, NamedArrays
from claimwatch.models.nn.config import FORMAT_VERSION, Calibration, Manifest, Recipe, Training
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.models.rumours.heads import FeatureExtractor, LinearHead
from claimwatch.models.rumours.thread_model import ThreadModel
from claimwatch.models.rumours.weights import ModelWeights
from claimwatch.models.text.checkpoint_cache import CheckpointCache
from claimwatch.models.text.static_embeddings import compute_fingerprints
from claimwatch.models.training.calibration import (
    Blend,
    calibrate_logits,
    compute_blend_loss,
    fit_blend,
    predict_labels,
    select_confidence_threshold,
    select_coverage_threshold,
)
from claimwatch.models.training.claim_head import (
    ClaimHeadFit,
    FoldedLabels,
    build_dense_features,
    compute_scaling,
    distil_claim_heads,
    fit_claim_head,
)
from claimwatch.models.training.corpus import (
    Corpus,
    assign_event_folds,
    assign_random_folds,
    get_label,
    validate_labels,
)
from claimwatch.models.training.graph_training import (
    GraphDataset,
    GraphNetwork,
    get_full_sizes,
    iter_epochs,
    sample_prefix_sizes,
)
from claimwatch.models.training.linear import create_zero_head
from claimwatch.models.training.stance import collect_stance_examples, fit_stance_head
from claimwatch.models.training.vocabulary import build_static_embedding, count_words
from claimwatch.schemas.threads import Thread

MIN_RELATIVE_GAIN = 0.01
"""A wider graph input is selected only if it lowers the held-out loss by this fraction."""


class TrainedNetwork(NamedTuple):
    network: GraphNetwork
    feature_extractor: FeatureExtractor
    """Produces inputs of the selected width."""
    epoch_count: int
    blend: Blend
    """Of the claim head and `network`. Its rows are the validation threads in full, then a random prefix of each."""


class Trainer:
    """The constructor fits the word vectors, the stance head and the claim head. `train_bundle` fits SAMGAT.

    Args:
        stance_threads: The stance head's training data.
        base: A model whose word vectors and stance head are reused. If its labels are the same, its classifier is the
            initialisation. `recipe` must then have the encoder and architecture of `base`.
    """

    def __init__(
        self,
        threads: Sequence[Thread],
        recipe: Recipe,
        cache: CheckpointCache,
        *,
        stance_threads: Sequence[Thread] = (),
        base: ThreadModel | None = None,
    ) -> None:
        self.recipe, self.cache, self._base = recipe, cache, base
        self.labels = validate_labels(threads)
        self.threads = threads = [thread for thread in threads if get_label(thread)]
        self.corpus = corpus = Corpus(threads)
        self.y = np.array([self.labels.index(get_label(thread)) for thread in threads])
        folds = assign_event_folds(corpus.events, self.y, recipe.folds) if recipe.new_events else None
        self._by_event = folds is not None
        folds = assign_random_folds(self.y, recipe.folds, recipe.seed) if folds is None else folds
        self.folded_labels = FoldedLabels(self.y, folds, corpus.events if self._by_event else None)
        self._initial_weights = base.weights if base and base.manifest.labels == self.labels else None

        self.feature_extractor = base.weights.feature_extractor if base else self._build_feature_extractor()
        self._stance_counts = base.manifest.training.stances if base else {}
        if examples := collect_stance_examples(stance_threads):
            stance_head = fit_stance_head(examples, self.feature_extractor.embedding, recipe.seed, cache)
            self.feature_extractor = self.feature_extractor._replace(stance_head=stance_head)
            self._stance_counts = dict(Counter(thread.source for thread, _ in examples))

        features = self.feature_extractor.extract_features(corpus.texts, corpus.is_claim, self.encode_posts)
        self.claim_features = features.claim_features.select_rows(corpus.claim_rows)
        self.claim_fit = self._fit_claim_head()
        # The network is trained on the claim head's held-out logits, since at inference it also gets unseen claims.
        offsets = fit_blend([self.claim_fit.held_out_logits], self.y, self.folded_labels.events).log_p
        self.dataset = GraphDataset(corpus, features.graph_inputs, offsets.astype(np.float32), self.y)

    def encode_posts(self, texts: Sequence[str]) -> FloatArray:
        """Return the cached transformer vectors of `texts`."""
        return self.cache.get_encoder(self.recipe.encoder).encode_posts(texts)

    def _build_feature_extractor(self) -> FeatureExtractor:
        """Also pins the encoder's revision in `self.recipe`."""
        encoder = self.cache.get_encoder(self.recipe.encoder)
        self.recipe = recipe = replace(self.recipe, encoder=encoder.pinned_config)
        embedding = build_static_embedding(count_words(self.threads, by_event=self._by_event), encoder, recipe)
        scaling = np.empty((2, 0), np.float32)
        if recipe.transformer != "nothing":
            scaling = compute_scaling(self.encode_posts([thread.posts[0].text for thread in self.threads]))
        return FeatureExtractor(embedding, None, recipe.transformer, scaling, max(recipe.graph_words))

    def _fit_claim_head(self) -> ClaimHeadFit:
        recipe, labels, cache, extractor = self.recipe, self.folded_labels, self.cache, self.feature_extractor
        zero_head = create_zero_head(self.claim_features, len(self.labels))
        if not recipe.direct:
            return ClaimHeadFit([zero_head], 0.0, zero_head(self.claim_features))
        initial_heads: list[LinearHead] = []
        if self._initial_weights:
            initial_heads = [self._initial_weights.claim_head] * len(labels.training_masks)
        if recipe.transformer == "nothing" and recipe.distil and not self._base:
            features = extractor.embedding.extract_features(self.corpus.texts)
            initial_heads = distil_claim_heads(
                self.corpus, features, self.encode_posts, labels, recipe.penalties, cache
            )
        if recipe.transformer != "nothing" and self._by_event and not initial_heads:
            # Next to transformer vectors, word features only overfit to events, so their weights stay zero.
            word_width = extractor.claim_width - extractor.transformer_width
            features = build_dense_features(self.claim_features.dense[:, word_width:].copy())
            fit = fit_claim_head(features, labels, recipe.penalties, cache)
            heads = [head._replace(dense=np.vstack([zero_head.dense[:word_width], head.dense])) for head in fit.heads]
            return fit._replace(heads=heads)
        return fit_claim_head(self.claim_features, labels, recipe.penalties, cache, initial_heads)

    def train_network(self, network_class: type[GraphNetwork], recipe: Recipe) -> TrainedNetwork:
        """Select the input width, the epoch count and the calibration on the folds, then train on all threads."""
        _, folds, events = self.folded_labels
        rows = np.tile(np.flatnonzero(folds < recipe.rounds), 2)
        claim_logits, y = self.claim_fit.held_out_logits[rows], self.y[rows]
        events = None if events is None else events[rows]
        is_width_fixed = self._base or recipe.transformer == "posts"
        word_widths = (self.feature_extractor.graph_word_width,) if is_width_fixed else recipe.graph_words
        min_loss = np.inf
        for word_width in sorted(word_widths):
            extractor = self.feature_extractor._replace(graph_word_width=word_width)
            torch.manual_seed(recipe.seed)
            network = network_class(extractor.input_width, len(self.labels), recipe.architecture)
            if self._initial_weights:
                network.load_state_dict(self._initial_weights.graph_network.state_dict())
            dataset = self.dataset._replace(inputs=self.dataset.inputs[:, : extractor.input_width])
            runs = _TrainingRuns(network, dataset, folds, recipe, self.cache)
            logits_by_epoch = runs.compute_held_out_logits()
            losses = [compute_blend_loss([claim_logits, logits], y, events) for logits in logits_by_epoch]
            if min(losses) < min_loss * (1 - MIN_RELATIVE_GAIN):
                min_loss, best_epoch = min(losses), int(np.argmin(losses))
                blend = calibrate_logits([claim_logits, logits_by_epoch[best_epoch]], y, events)
                best_runs, best = runs, TrainedNetwork(network, extractor, best_epoch + 1, blend)
        best.network.eval().load_state_dict(best_runs.train_on_all_threads(best.epoch_count))
        return best

    def train_bundle(self, name: str, rumour_labels: tuple[str, ...], recipe: Recipe | None = None) -> BundleFiles:
        """Train SAMGAT and return the bundle. `recipe` may override the settings of the graph network."""
        recipe = replace(recipe or self.recipe, encoder=self.recipe.encoder)
        network, extractor, epoch_count, (factors, (bias,), log_p) = self.train_network(SAMGAT, recipe)
        assert isinstance(network, SAMGAT)

        y, is_rumour_label = self.y[self.folded_labels.folds < recipe.rounds], np.isin(self.labels, rumour_labels)
        p_rumour = np.exp(log_p)[:, is_rumour_label].sum(1)
        calibration = Calibration(
            direct=float(factors[0]),
            graph=float(factors[1]),
            bias=tuple(bias.tolist()),
            confidence=select_confidence_threshold(p_rumour, np.tile(is_rumour_label[y], 2)),
            familiarity=select_coverage_threshold(self.claim_features.vocabulary_coverage),
        )
        label_counts = np.bincount(self.y).tolist()
        predicted = predict_labels(np.exp(log_p[: len(y)]), label_counts, new_events=self._by_event)
        training = Training(
            sources=dict(sorted(Counter(thread.source for thread in self.threads).items())),
            labels=dict(zip(self.labels, label_counts, strict=True)),
            events=len(set(self.corpus.events) - {""}),
            stances=self._stance_counts,
            base=self._base.name if self._base else None,
            by_event=self._by_event,
            penalty=self.claim_fit.penalty,
            graph_words=extractor.graph_word_width,
            epochs=epoch_count,
            macro_f1=float(f1_score(y, predicted, average="macro")),
            accuracy=float((predicted == y).mean()),
        )
        fingerprints = np.unique(compute_fingerprints([thread.posts[0].text for thread in self.threads]))
        if self._base:
            fingerprints = np.union1d(fingerprints, self._base.weights.training_fingerprints)
        manifest = Manifest(FORMAT_VERSION, name, recipe, self.labels, rumour_labels, calibration, training)
        return ModelWeights(extractor, self.claim_fit.heads[-1], network, fingerprints).to_bundle_files(manifest)


class _TrainingRuns:
    """The runs that start from one initial network: one per fold, and one on all threads. Each is checkpointed."""

    def __init__(
        self, network: GraphNetwork, dataset: GraphDataset, folds: IndexArray, recipe: Recipe, cache: CheckpointCache
    ) -> None:
        self._dataset, self._folds, self._recipe, self._cache = dataset, folds, recipe, cache
        self._iter_epochs = partial(iter_epochs, network, dataset, recipe=recipe, device=cache.device)
        corpus, *arrays = dataset
        self._cache_key = [recipe, _get_state_arrays(network), arrays, folds, corpus.text_indices, corpus.parents]

    def compute_held_out_logits(self) -> FloatArray:
        """Return [epochs, rows, classes]. The rows are the validation threads in full, then a random prefix of each."""
        recipe, dataset, folds = self._recipe, self._dataset, self._folds
        rng = np.random.default_rng(recipe.seed)
        size_variants = get_full_sizes(dataset.corpus), sample_prefix_sizes(dataset.corpus, rng)
        fold_count = min(recipe.rounds, int(folds.max()) + 1)

        def validate_fold(fold: int) -> NamedArrays:
            held_out, logits = np.flatnonzero(folds == fold), []
            for network in islice(self._iter_epochs(np.flatnonzero(folds != fold)), recipe.epochs):
                logits.append([dataset.compute_logits(network, held_out, sizes[held_out]) for sizes in size_variants])
                self._cache.report_progress(f"validating, fold {fold + 1} of {fold_count}: epoch {len(logits)}")
            return {"logits": np.array(logits)}

        logits = np.empty((recipe.epochs, len(size_variants), *dataset.offsets.shape), np.float32)
        for fold in range(fold_count):
            arrays = self._cache.load_or_compute([self._cache_key, fold], partial(validate_fold, fold))
            logits[:, :, folds == fold] = arrays["logits"]
        return logits[:, :, folds < fold_count].reshape(recipe.epochs, -1, logits.shape[-1])

    def train_on_all_threads(self, epoch_count: int) -> dict[str, torch.Tensor]:
        """Return the state dict after `epoch_count` epochs."""

        def run_epochs() -> NamedArrays:
            networks = self._iter_epochs(np.arange(len(self._folds)))
            for epoch in range(epoch_count):
                self._cache.report_progress(f"training on every thread: epoch {epoch + 1} of {epoch_count}")
                network = next(networks)
            return _get_state_arrays(network)

        arrays = self._cache.load_or_compute([self._cache_key, "all", epoch_count], run_epochs)
        return {key: torch.from_numpy(array) for key, array in arrays.items()}


def _get_state_arrays(network: GraphNetwork) -> NamedArrays:
    return {key: tensor.cpu().numpy() for key, tensor in network.state_dict().items()}
