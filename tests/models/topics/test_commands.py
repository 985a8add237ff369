"""End-to-end tests of MediaEval's three tasks: text, authors, and both."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from claimwatch.models.topics import evaluation, mlp
from claimwatch.models.topics.layer_pooling import LayerEncoder
from claimwatch.pipeline.datasets.mediaeval import CATEGORIES


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def read_weights(bundle_directory):
    return (bundle_directory / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("options", "min_accuracy"),
    [
        (["--task", "topics"], 0.9),
        (["--task=topics", "--method", "words"], 0.9),
        (["--task", "topics", "--method", "fine-tuned"], 0.9),
        (["--task", "topics", "--method", "one-step", "--pooling", "concat4-mean", "--cannot-determine"], 0.5),
        (["--task", "topics", "--method", "two-step"], 0.5),
        (["--task", "both"], 0.9),
        (["--task", "both", "--method", "concatenation"], 0.5),
        (["--task", "both", "--method", "two-towers"], 0.5),
    ],
)
def test_each_method_predicts_the_test_tweets(cli, mediaeval, bert_directory, tmp_path, options, min_accuracy):
    directory, expected = mediaeval
    cli("train", directory, "--out", tmp_path / "model", "--encoder", bert_directory, *options)
    result = cli("topics", "predict", directory, "--model", tmp_path / "model", "--levels", "--format", "csv")
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert header == ["id", *CATEGORIES]
    predicted = {tweet_id: list(map(int, levels)) for tweet_id, *levels in rows}
    assert list(predicted) == list(expected)
    assert np.mean([predicted[tweet_id] == levels for tweet_id, levels in expected.items()]) >= min_accuracy


def test_user_label_is_not_a_feature(cli, mediaeval, bert_directory, tmp_path):
    leaky_directory = shutil.copytree(mediaeval.directory, tmp_path / "leaky")
    (leaky_directory / "task_2_dev.csv").unlink()
    path = leaky_directory / "task_3_dev.csv"
    header, *rows = (line.split(",", 12) for line in path.read_text().splitlines())
    leaky_rows = ([*row[:11], "2" if "3" in row[1:10] else "1", row[12]] for row in rows)
    path.write_text("".join(",".join(row) + "\n" for row in (header, *leaky_rows)))
    for name, directory in (("original-model", mediaeval.directory), ("leaky-model", leaky_directory)):
        cli("train", "--task", "both", directory, "--out", tmp_path / name, "--encoder", bert_directory)
    assert read_weights(tmp_path / "original-model") == read_weights(tmp_path / "leaky-model")


def test_graph_identifies_spreaders_and_each_score_reports_the_mcc(cli, mediaeval, tmp_path):
    directory, model = mediaeval.directory, tmp_path / "model"
    options = ["--method", "blend", "--method", "no-graph", "--repeats", 1, "--folds", 1, "--format", "json"]
    comparison = parse_json_lines(cli("evaluate", "--task", "authors", directory, *options))
    mcc = {row["method"]: row["mcc"] for row in comparison}
    assert mcc["blend"] > 0.9
    assert mcc["no-graph"] < 0.4

    cli("train", "--task", "authors", directory, "--out", model)
    result = cli("authors", "predict", directory, "--model", model, "--format", "json")
    predictions = parse_json_lines(result)
    assert [(row["author_id"], row["label"]) for row in predictions] == [(str(n), 1 + n % 2) for n in range(1300, 1360)]
    assert {row["model_mcc"] for row in predictions} == {mcc["blend"]}
    assert f"MCC is {mcc['blend']:.3f}" in result.stderr
    (report,) = parse_json_lines(cli("authors", "evaluate", directory, "--model", model, "--format", "json"))
    assert (report["authors"], report["mcc"]) == (60, pytest.approx(mcc["blend"], abs=0.001))
    assert "is a model of authors" in cli("topics", "predict", directory, "--model", model, status=1).output


def test_bundle_stores_no_words_and_rejects_overwriting_and_corruption(cli, mediaeval, tmp_path):
    directory, model = mediaeval.directory, tmp_path / "model"
    cli("topics", "train", directory, "--method", "words", "--out", model)
    assert b"river" not in read_weights(model)
    assert "--force" in cli("topics", "train", directory, "--method", "words", "--out", model, status=1).output
    assert "trained on all these" in cli("topics", "evaluate", directory, "--model", model, status=1).output
    (model / "weights.safetensors").write_bytes(read_weights(model)[:-1])
    assert "cut short or altered" in cli("topics", "predict", directory, "--model", model, status=1).output


def test_test_split_does_not_affect_training(cli, tmp_path):
    (directory := tmp_path / "data").mkdir()
    rows = (f"{n},{'the river rose' if n % 2 else 'nice lunch'} {n},{'flood' * (n % 2)}\n" for n in range(40))
    (directory / "train.csv").write_text("id,text,labels\n" + "".join(rows))
    messages = {}
    for name, labels in {"correct": ("flood", ""), "inverted": ("", "flood")}.items():
        (directory / "test.csv").write_text("id,text,labels\na,river here,{}\nb,lunch here,{}\n".format(*labels))
        messages[name] = cli("topics", "train", directory, "--method", "words", "--out", tmp_path / name).stderr
    assert "2 test texts: 1.000" in messages["correct"]
    assert "2 test texts: -1.000" in messages["inverted"]
    assert read_weights(tmp_path / "correct") == read_weights(tmp_path / "inverted")


def test_grid_encodes_the_texts_once(cli, mediaeval, bert_directory, monkeypatch):
    text_counts, encode_texts = [], LayerEncoder.encode_texts

    def record_call(self, texts):
        text_counts.append(len(texts))
        return encode_texts(self, texts)

    monkeypatch.setattr(LayerEncoder, "encode_texts", record_call)
    monkeypatch.setattr(mlp, "_MAX_EPOCHS", 1)
    monkeypatch.setattr(evaluation, "FOLD_COUNT", 2)
    options = ["--grid", "--repeats", 1, "--encoder", bert_directory, "--format", "json"]
    rows = parse_json_lines(cli("topics", "evaluate", mediaeval.directory, *options))
    assert len({(row["pooling"], row["method"], row["cannot_determine"]) for row in rows}) == 7 * 2 * 2
    assert text_counts == [300]
