"""Transformer loading and batching, with a small untrained encoder."""

import json
import shutil
from contextlib import nullcontext

import huggingface_hub.utils
import numpy as np
import pytest
import torch
import transformers

from claimwatch.models.nn.config import Encoder
from claimwatch.models.text.transformer_encoder import TransformerEncoder, encode_in_batches, mask_links_and_mentions
from claimwatch.schemas.errors import ClaimwatchError


def test_custom_code_in_an_encoder_is_rejected_and_not_run(encoder, tmp_path):
    directory = shutil.copytree(encoder, tmp_path / "encoder")
    modules = json.loads((directory / "modules.json").read_text())
    modules[-1]["type"] = "custom.Pooling"
    (directory / "modules.json").write_text(json.dumps(modules))
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    with pytest.raises(ClaimwatchError, match="code of its own"):
        TransformerEncoder(Encoder(str(directory)), "cpu")
    assert not (tmp_path / "executed").exists()


def test_vectors_match_sentence_transformers_for_transformer_and_static_models(encoder, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    tokenizer = SentenceTransformer(str(encoder)).tokenizer
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=8)]).save(str(tmp_path))
    texts = ["the river rose " * 9, "today", "people say the mill burned", "nice photos"]
    for directory in (encoder, tmp_path):
        text_encoder = TransformerEncoder(Encoder(str(directory)), "cpu")
        expected = SentenceTransformer(str(directory), device="cpu").encode(texts, normalize_embeddings=True)
        np.testing.assert_allclose(text_encoder.encode_posts(texts), expected, atol=0.02)
        assert "river" in text_encoder.get_vocabulary()


def get_logging_state():
    return (
        transformers.logging.get_verbosity(),
        transformers.logging.is_progress_bar_enabled(),
        not huggingface_hub.utils.are_progress_bars_disabled(),
    )


def set_logging_state(verbosity, has_bars, has_hub_bars):
    transformers.logging.set_verbosity(verbosity)
    (transformers.logging.enable_progress_bar if has_bars else transformers.logging.disable_progress_bar)()
    (huggingface_hub.utils.enable_progress_bars if has_hub_bars else huggingface_hub.utils.disable_progress_bars)()


@pytest.mark.parametrize("has_bars", [True, False])
@pytest.mark.parametrize("has_hub_bars", [True, False])
@pytest.mark.parametrize("is_loadable", [True, False])
def test_loading_is_silent_and_restores_logging(encoder, tmp_path, capfd, request, has_bars, has_hub_bars, is_loadable):
    original_state = get_logging_state()
    request.addfinalizer(lambda: set_logging_state(*original_state))
    set_logging_state(transformers.logging.INFO, has_bars, has_hub_bars)
    expected_state = get_logging_state()
    capfd.readouterr()
    with nullcontext() if is_loadable else pytest.raises(ClaimwatchError, match="Cannot load the encoder"):
        TransformerEncoder(Encoder(str(encoder if is_loadable else tmp_path)), "cpu")
    assert get_logging_state() == expected_state
    assert tuple(capfd.readouterr()) == ("", "")


def test_consecutive_mentions_are_merged_only_on_request():
    text = "thanks @a @b, see https://example.org/@c"
    assert mask_links_and_mentions(text, merge_mentions=False) == "thanks @user @user, see http"
    assert mask_links_and_mentions(text, merge_mentions=True) == "thanks @user, see http"


@pytest.mark.parametrize("mix_lengths", [True, False])
def test_batches_respect_the_token_limit_and_results_are_in_input_order(mix_lengths):
    token_counts = np.r_[np.random.default_rng(0).integers(1, 12, 200), 100]
    batches = []

    def encode_batch(indices):
        batches.append(token_counts[indices])
        if len(indices) > 5:
            raise torch.OutOfMemoryError
        return torch.from_numpy(indices)

    assert encode_in_batches(encode_batch, token_counts, 40, mix_lengths=mix_lengths).tolist() == list(range(201))
    assert all(batch[0] == batch.max() and (len(batch) * batch[0] <= 40 or len(batch) == 1) for batch in batches)
    assert any(len(set(batch)) > 1 for batch in batches) == mix_lengths
    assert any(len(batch) > 5 for batch in batches)
