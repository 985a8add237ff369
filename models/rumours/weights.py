"""The learned parameters of a rumour model, and their tensor keys in a bundle's safetensors file."""

from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from claimwatch.models.artifacts.bundle_files import (
    WEIGHTS_FILE,
    WORDS_FILE,
    BundleFiles,
    create_bundle_error,
    pack_bundle,
)
from claimwatch.models.nn.arrays import NamedArrays
from claimwatch.models.nn.config import Manifest
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.models.rumours.heads import FeatureExtractor, LinearHead
from claimwatch.models.text.static_embeddings import CUE_COUNT, NGRAM_BUCKET_COUNT, StaticEmbedding
from claimwatch.schemas.labels import STANCES

_GRAPH_PREFIX = "graph."


class ModelWeights(NamedTuple):
    feature_extractor: FeatureExtractor
    claim_head: LinearHead
    graph_network: SAMGAT
    training_fingerprints: NDArray[np.int64]
    """The sorted fingerprints of the training claims."""

    def to_bundle_files(self, manifest: Manifest) -> BundleFiles:
        extractor = self.feature_extractor
        tensors: NamedArrays = {
            "words.vectors": extractor.embedding.vectors,
            "words.familiarity": extractor.embedding.frequency_scores,
            "scaling": extractor.scaling,
            "trained_on": self.training_fingerprints,
            **{_GRAPH_PREFIX + key: tensor.cpu().numpy() for key, tensor in self.graph_network.state_dict().items()},
        }
        for name, head in (("direct", self.claim_head), ("stance", extractor.stance_head)):
            if head is not None:
                stored_head = head._replace(grams=head.grams.astype(np.float16))
                tensors |= {f"{name}.{key}": tensor for key, tensor in stored_head._asdict().items()}
        weights = safetensors.numpy.save({key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()})
        return pack_bundle(manifest, weights, "\n".join(extractor.embedding.words).encode())

    @classmethod
    def from_bundle_files(cls, bundle: BundleFiles, manifest: Manifest) -> Self:
        """Raises ClaimwatchError if the tensors do not match `manifest`."""
        recipe, class_count = manifest.recipe, len(manifest.labels)
        try:
            tensors = safetensors.numpy.load(bundle.files[WEIGHTS_FILE])
            if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
                raise ValueError("some are not finite")
            if bool(tensors["scaling"].size) == (recipe.transformer == "nothing"):
                raise ValueError(f'the tensor "scaling" contradicts transformer="{recipe.transformer}"')
            words, vectors = bundle.files[WORDS_FILE].decode().split("\n"), tensors["words.vectors"]
            embedding = StaticEmbedding(words, vectors, tensors["words.familiarity"], recipe.doubt_words)
            stance_head = None
            if "stance.bias" in tensors:
                stance_head = _load_head(tensors, "stance", CUE_COUNT + embedding.width + 1, len(STANCES))
            extractor = FeatureExtractor(
                embedding, stance_head, recipe.transformer, tensors["scaling"], manifest.training.graph_words
            )
            network = _load_graph_network(tensors, extractor.input_width, manifest)
            claim_head = _load_head(tensors, "direct", extractor.claim_width, class_count)
            return cls(extractor, claim_head, network, tensors["trained_on"])
        except (LookupError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise create_bundle_error(bundle.name, f"its weights do not fit its settings ({cause})") from error


def _load_head(tensors: NamedArrays, name: str, feature_count: int, class_count: int) -> LinearHead:
    head = LinearHead(*(tensors[f"{name}.{key}"].astype(np.float32) for key in LinearHead._fields))
    shapes = [tensor.shape for tensor in head]
    expected_shapes = [(feature_count, class_count), (NGRAM_BUCKET_COUNT, class_count), (class_count,)]
    if shapes != expected_shapes:
        raise ValueError(f'the "{name}" classifier has the shapes {shapes}, expected {expected_shapes}')
    return head


def _load_graph_network(tensors: NamedArrays, input_width: int, manifest: Manifest) -> SAMGAT:
    with torch.random.fork_rng(devices=[]):  # The initial weights must not advance the caller's random generator.
        network = SAMGAT(input_width, len(manifest.labels), manifest.recipe.architecture).eval()
    network.load_state_dict(
        {
            key.removeprefix(_GRAPH_PREFIX): torch.from_numpy(tensor)
            for key, tensor in tensors.items()
            if key.startswith(_GRAPH_PREFIX)
        }
    )
    return network
