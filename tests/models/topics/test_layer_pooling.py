import pytest
import torch

from claimwatch.models.topics.config import POOLINGS, TextEncoder
from claimwatch.models.topics.layer_pooling import LayerEncoder, pool_layers


def test_poolings_match_the_papers_definitions(bert_directory, tmp_path):
    from transformers import AutoTokenizer, BertConfig, BertModel

    tokenizer = AutoTokenizer.from_pretrained(bert_directory)
    dimensions = {"hidden_size": 8, "num_hidden_layers": 5, "num_attention_heads": 2, "intermediate_size": 8}
    model = BertModel(BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **dimensions)).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with torch.no_grad():
        output = model(**tokenizer("the river rose", return_tensors="pt"), output_hidden_states=True)
    last_layers = [state[0] for state in output.hidden_states[-4:]]
    summed, concatenated = sum(last_layers), torch.cat(last_layers, 1)
    expected = {
        "pooler": output.pooler_output[0],
        "last-mean": last_layers[3].mean(0),
        "second-last-mean": last_layers[2].mean(0),
        "sum4-mean": summed.mean(0),
        "sum4-cls": summed[0],
        "concat4-mean": concatenated.mean(0),
        "concat4-cls": concatenated[0],
    }

    encoder = LayerEncoder(TextEncoder(str(tmp_path)))
    layer_vectors = encoder.encode_texts(["people say the mill burned early today", "the river rose"])
    for pooling in POOLINGS:
        assert pool_layers(layer_vectors, pooling)[1] == pytest.approx(expected[pooling].numpy(), abs=1e-4), pooling


def test_batch_that_runs_out_of_memory_is_split(bert_directory, monkeypatch):
    encoder, texts = LayerEncoder(TextEncoder(str(bert_directory))), ["nice", "the mill burned today", "the roof fell"]
    expected, forward = encoder.encode_texts(texts), encoder.forward

    def run_with_low_memory(token_ids):
        if len(token_ids) > 1:
            raise torch.OutOfMemoryError
        return forward(token_ids)

    monkeypatch.setattr(encoder, "forward", run_with_low_memory)
    assert encoder.encode_texts(texts) == pytest.approx(expected, abs=1e-5)


def test_cached_encodings_are_reused(bert_directory, tmp_path, monkeypatch):
    encoder, texts = LayerEncoder(TextEncoder(str(bert_directory))), ["the river rose", ""]
    expected = encoder.encode_with_cache(texts, tmp_path, lambda _: None)
    monkeypatch.setattr(encoder, "forward", lambda _: pytest.fail("encoded again"))
    assert (encoder.encode_with_cache(texts, tmp_path, lambda _: None) == expected).all()
