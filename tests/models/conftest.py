"""A small encoder and synthetic archives, so that training needs no download and takes seconds."""

import json
import random

import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.main import main

CLAIM_TEMPLATES = {
    "rumour": ["hearing that {}", "apparently {}", "people say {}"],
    "non-rumour": ["thoughts on why {}", "lovely photos after {}", "opinion on how {}"],
}
EVENTS = {
    "flood": "the river rose",
    "fire": "the mill burned",
    "strike": "the trains stopped",
    "storm": "the roof fell",
}
FILLER_WORDS = ["today", "here", "now", "again", "there", "tonight", "early", "late"]


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A sentence-transformers directory with an untrained two-layer BERT."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("encoder")
    templates = [template for templates in CLAIM_TEMPLATES.values() for template in templates]
    words = {word for phrase in [*EVENTS.values(), *FILLER_WORDS, *templates, "nice wrong"] for word in phrase.split()}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    torch.manual_seed(0)
    dimensions = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    BertModel(BertConfig(vocab_size=len(vocabulary), **dimensions)).save_pretrained(directory / "bert")
    BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(directory / "bert")
    SentenceTransformer(str(directory / "bert")).save(str(directory / "model"))
    return directory / "model"


@pytest.fixture(scope="session")
def archive_factory(tmp_path_factory):
    """Writes an archive of labelled threads, each with three replies, and returns its path.

    `signal` is where the label can be inferred from: "claims" or "replies". `label_names` renames the labels.
    """

    def write_archive(claim_count=80, *, signal="claims", label_names=None, has_events=True, seed=0):
        rng, rows = random.Random(seed), []
        for index in range(claim_count):
            label, event = list(CLAIM_TEMPLATES)[index % 2], list(EVENTS)[index // 2 % len(EVENTS)]
            templates = CLAIM_TEMPLATES[label if signal == "claims" else rng.choice(list(CLAIM_TEMPLATES))]
            text = f"{rng.choice(templates).format(EVENTS[event])} {' '.join(rng.choices(FILLER_WORDS, k=4))}"
            claim = {"id": f"c{index}", "text": text, "label": (label_names or {}).get(label, label)}
            rows.append(claim | {"created_at": "2024-03-01T10:00:00Z", "event": event if has_events else None})
            reply_word = "wrong" if signal == "replies" and label == "rumour" else "nice"
            rows += [
                {
                    "id": f"r{index}.{reply_number}",
                    "parent_id": f"c{index}",
                    "text": f"{reply_word} {rng.choice(FILLER_WORDS)}",
                    "created_at": f"2024-03-01T10:{10 * reply_number}:00Z",
                }
                for reply_number in range(1, 4)
            ]
        path = tmp_path_factory.mktemp("archive") / "posts.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write_archive


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, which has already imported torch, and asserts its exit `status`."""

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture(scope="session")
def small_recipe(encoder):
    """Command-line options that make training take seconds."""
    overrides = ["epochs=2", "folds=3", "rounds=1", "penalties=[10,1]"]
    return ["--encoder", encoder, *(argument for override in overrides for argument in ("--set", override))]


@pytest.fixture(scope="session")
def trained_bundle(cli, small_recipe, archive_factory, tmp_path_factory):
    """The directory of a bundle trained on the default archive."""
    output_directory = tmp_path_factory.mktemp("trained") / "my model"
    cli("train", archive_factory(), "--out", output_directory, *small_recipe)
    return output_directory
