"""The GPU path. Without a GPU, fake tensors on torch's `meta` device still reject an operation that mixes devices.

This module needs no fixtures and only `claimwatch.models` and `claimwatch.schemas`, so it runs on Python 3.12 with
`pytest --noconftest`.
"""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.nn.plain_gat import PlainGAT
from claimwatch.models.nn.prediction_types import ThreadPrefixes
from claimwatch.models.nn.samgat import SAMGAT
from claimwatch.models.nn.tree_batch import TreeBatch
from claimwatch.models.rumours.loading import load_model
from tests.models.samples import ARCHITECTURES, CLAIM, DOUBTING_REPLIES, INPUT_WIDTH, NEUTRAL_REPLIES, TREES

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("network_class", "name"), [*((SAMGAT, name) for name in ARCHITECTURES), (PlainGAT, "default")]
)
@pytest.mark.parametrize("training", [False, True])
def test_forward_pass_stays_on_the_device(network_class, name, training):
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        with torch.device("meta"):
            network = network_class(INPUT_WIDTH, 2, ARCHITECTURES[name]).train(training)
        batch = TreeBatch.from_parent_lists(TREES, "meta")
        logits = network(network.project(torch.empty(batch.node_count, INPUT_WIDTH, device="meta")), batch).logits
    assert (logits.device.type, logits.shape) == ("meta", (len(TREES), 2))


def predict_p_rumour(model, sizes):
    """Return `p_rumour` for the prefixes of one ternary tree."""
    texts = [CLAIM, *(DOUBTING_REPLIES + NEUTRAL_REPLIES) * (max(sizes) // 6 + 1)][: max(sizes)]
    parents = np.array([-1, *(index // 3 for index in range(len(texts) - 1))])
    return model.predict_prefixes([ThreadPrefixes(model.encode_posts(texts, parents < 0), parents, sizes)]).p_rumour


@requires_gpu
@pytest.mark.parametrize("name", ["fast", "accurate", "pheme-fast"])
def test_gpu_probabilities_match_the_cpu(name):
    cpu_probabilities, gpu_probabilities = (
        predict_p_rumour(load_model(read_bundle(name), device), [1, 2, 12, 400, 25_000]) for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu_probabilities, cpu_probabilities, atol=1e-4)


@requires_gpu
@pytest.mark.parametrize("name", ["fast", "accurate", "pheme-accurate"])
def test_gpu_probability_is_independent_of_the_rest_of_the_batch(name):
    model = load_model(read_bundle(name), "cuda")
    assert predict_p_rumour(model, [12, 3000])[0] == pytest.approx(predict_p_rumour(model, [12])[0], abs=1e-4)
