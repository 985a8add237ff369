"""`claimwatch train`, on synthetic archives and a small encoder."""

import json

import numpy as np
import pytest

from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.models.text.transformer_encoder import TransformerEncoder
from claimwatch.models.training import graph_training, trainer


def measure_accuracy(cli, bundle, archive, rumour_label="rumour"):
    claims = [row for row in map(json.loads, archive.read_text().splitlines()) if "label" in row]
    verdicts = map(json.loads, cli("score", archive, "--model", bundle, "--format", "json").stdout.splitlines())
    p_rumour = {verdict["claim_id"]: verdict["p_rumour"] for verdict in verdicts}
    return np.mean([(p_rumour[claim["id"]] > 0.5) == (claim["label"] == rumour_label) for claim in claims])


def read_training_summary(bundle_directory):
    return json.loads((bundle_directory / "bundle.json").read_text())["training"]


def test_trained_bundle_classifies_new_threads(cli, trained_bundle, archive_factory):
    assert measure_accuracy(cli, trained_bundle, archive_factory(seed=1)) > 0.95
    file_names = {path.name for path in trained_bundle.iterdir()}
    assert file_names == {"bundle.json", "weights.safetensors", "words.txt", "card.md"}
    assert read_bundle(str(trained_bundle)).name.startswith("my-model-")
    assert read_training_summary(trained_bundle)["by_event"]
    assert "80 claims" in (trained_bundle / "card.md").read_text()


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_label_is_learned_from_replies_alone(cli, small_recipe, archive_factory, tmp_path, recipe):
    archive = archive_factory(signal="replies", has_events=False)
    cli("train", archive, "--out", tmp_path, "--recipe", recipe, *small_recipe, "--set", "epochs=3")
    assert measure_accuracy(cli, tmp_path, archive_factory(signal="replies", seed=1)) > 0.9


def test_accurate_recipe_trains_on_custom_labels(cli, small_recipe, archive_factory, tmp_path):
    label_names = {"rumour": "Gossip", "non-rumour": "chat"}
    options = ["--recipe", "accurate", "--rumour", "gossip", "--set", "graph_words=[0]"]
    result = cli("train", archive_factory(label_names=label_names), "--out", tmp_path, *small_recipe, *options)
    assert "p_rumour is the probability of gossip" in result.stderr
    assert measure_accuracy(cli, tmp_path, archive_factory(label_names=label_names, seed=1), "Gossip") > 0.9


def test_interrupted_run_resumes_and_the_seed_determines_the_result(
    cli, small_recipe, archive_factory, trained_bundle, tmp_path, monkeypatch
):
    run_count, output_directory = 0, tmp_path / "my model"
    arguments = ["train", archive_factory(), "--out", output_directory, *small_recipe]

    def interrupt_third_run(*args, **kwargs):
        nonlocal run_count
        if (run_count := run_count + 1) == 3:
            raise KeyboardInterrupt
        return graph_training.iter_epochs(*args, **kwargs)

    monkeypatch.setattr(trainer, "iter_epochs", interrupt_third_run)
    cli(*arguments, status=1)
    assert not (output_directory / "bundle.json").exists()
    cli(*arguments)
    assert run_count == 4, "the two completed validation runs were repeated"
    assert read_bundle(str(output_directory)) == read_bundle(str(trained_bundle))

    assert "already contains a bundle" in cli(*arguments, status=1).stderr
    cli(*arguments, "--force", "--seed", 1)
    weights = read_bundle(str(output_directory)).files["weights.safetensors"]
    assert weights != (trained_bundle / "weights.safetensors").read_bytes()


def test_training_from_fast_loads_no_encoder_and_keeps_the_stance_head(cli, archive_factory, tmp_path, monkeypatch):
    monkeypatch.delattr(TransformerEncoder, "__init__")
    archive = archive_factory(label_names={"rumour": "non-rumour", "non-rumour": "rumour"})
    cli("train", archive, "--out", tmp_path, "--from", "pheme-fast", "--set", "epochs=1", "--set", "rounds=1")
    assert measure_accuracy(cli, "pheme-fast", archive) < 0.5 and measure_accuracy(cli, tmp_path, archive) > 0.95
    summary = read_training_summary(tmp_path)
    assert summary["base"] == read_bundle("pheme-fast").name and summary["stances"]["rumoureval"] > 4000


@pytest.mark.parametrize(
    ("archive_options", "options", "message"),
    [
        ({"claim_count": 6}, [], "each label needs at least 5 claims, but 'non-rumour' has 3"),
        ({"label_names": {"non-rumour": "Rumor"}}, [], 'Every labelled claim is "rumour"'),
        ({"label_names": {"non-rumour": "", "rumour": ""}}, [], "None of the 80 claims has a label"),
        ({"label_names": {"non-rumour": "FALSE", "rumour": "TRUE"}}, [], "Give --rumour true"),
        ({}, ["--rumour", "hoax"], "--rumour must name some"),
        ({}, ["--set", "epoch=3"], "--set epoch=3: write NAME=VALUE"),
        ({}, ["--set", "epochs=many"], "$.epochs"),
        ({}, ["--from", "pheme-fast"], "--from keeps its bundle's encoder"),
        ({}, ["--set", "encoder.taps=[7]"], "has 2 layers"),
    ],
)
def test_invalid_input_is_rejected_with_the_cause(
    cli, small_recipe, archive_factory, tmp_path, archive_options, options, message
):
    archive = archive_factory(**archive_options)
    assert message in cli("train", archive, "--out", tmp_path / "out", *small_recipe, *options, status=1).stderr
    assert not list(tmp_path.rglob("*.json"))


def test_five_claims_per_label_are_sufficient(cli, small_recipe, archive_factory, tmp_path):
    cli("train", archive_factory(10), "--out", tmp_path, *small_recipe)
    assert read_training_summary(tmp_path)["labels"] == {"non-rumour": 5, "rumour": 5}


def test_unwritable_output_directory_is_reported(cli, small_recipe, archive_factory, tmp_path):
    (tmp_path / "file").touch()
    result = cli("train", archive_factory(), "--out", tmp_path / "file" / "out", *small_recipe, status=1)
    assert "cannot write" in result.stderr
