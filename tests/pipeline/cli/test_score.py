import json

import pytest
from click.testing import CliRunner

from claimwatch.pipeline.cli.main import main
from tests.support.synthetic import generate_messy_threads, make_post, write_jsonl

DAY = 86_400


def run_score(*arguments, status=0, input=None):
    result = CliRunner().invoke(
        main, ["score", *map(str, arguments), "--format", "json"], input, catch_exceptions=False
    )
    assert result.exit_code == status, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


@pytest.fixture
def archive(tmp_path):
    posts = [
        make_post("a", None, 0, "Flood in the old town", lang="en-GB", community="News"),
        make_post("a1", "a", 3 * DAY, "Brücke?", lang="de"),
        make_post("b", None, DAY, "Die Brücke ist GESPERRT", lang="de", community="berlin"),
        make_post("b1", "gone", DAY + 70, "flood", root_id="b"),
        make_post("c", None, 2 * DAY, "Fire (c++) downtown", lang="enm"),
        make_post("x1", "x", 5),
        make_post("x2", "x1", 6),
        make_post("y1", "y2", 7, root_id="y"),
    ]
    return write_jsonl(tmp_path / "posts.jsonl", posts)


def test_the_columns_the_summary_and_the_missing_ids(archive, tmp_path):
    rows, summary = run_score(archive, "--missing", tmp_path / "missing.txt")
    assert list(rows[0]) == ["claim_id", "n_posts", "label", "p_rumour", "readable"]
    assert [(row["claim_id"], row["n_posts"]) for row in rows] == [("a", 2), ("b", 2), ("c", 1)]
    assert "3 claims, 1 of them with no replies; 2 threads lack their root, and 3 replies wait" in summary
    assert (tmp_path / "missing.txt").read_text().split() == ["gone", "x", "y", "y2"]


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        ("--since 2020-05-05", {"b": 2, "c": 1}),
        ("--until 2020-05-05T12:00", {"a": 2}),
        ("--since 2020-05-05T14:00+02:00 --until 2020-05-06", {"b": 2}),
        ("--community r/news --community Berlin", {"a": 2, "b": 2}),
        ("--match FLOOD --match (c++)", {"a": 2, "c": 1}),
        ("--match gesperrt --lang en", {}),
        ("--lang EN", {"a": 2}),
    ],
)
def test_a_selection_takes_whole_threads_by_their_claim(archive, options, threads):
    assert {row["claim_id"]: row["n_posts"] for row in run_score(archive, *options.split())[0]} == threads


def test_a_sample_is_seeded_and_a_larger_one_contains_a_smaller(tmp_path):
    path = write_jsonl(tmp_path / "posts.jsonl", [make_post(str(n)) for n in range(1000)])
    small, repeated, large, other = (
        {row["claim_id"] for row in run_score(path, "--sample", share, "--seed", seed)[0]}
        for share, seed in [(0.1, 1), (0.1, 1), (0.5, 1), (0.1, 2)]
    )
    assert small == repeated < large and small != other and 70 < len(small) < 130


def test_the_history_ends_in_the_current_verdict(tmp_path):
    path = write_jsonl(tmp_path / "posts.jsonl", generate_messy_threads(1, 30))
    history, current = run_score(path, "--history")[0], run_score(path)[0]
    last = {row["claim_id"]: (row["n_posts"], pytest.approx(row["p_rumour"], abs=0.001)) for row in history}
    assert last == {row["claim_id"]: (row["n_posts"], row["p_rumour"]) for row in current}
    assert len(history) > 3 * len(current)


@pytest.mark.parametrize("size", [1, 5000])
def test_two_archives_that_both_count_from_1_are_refused(tmp_path, size):
    first_path = write_jsonl(
        tmp_path / "one.jsonl", [make_post(str(n), None, n, f"first {n}") for n in range(size, 0, -1)]
    )
    other = write_jsonl(
        tmp_path / "other.jsonl", [make_post(str(n), None, DAY + n, f"second {n}") for n in range(1, 20)]
    )
    rows, message = run_score(first_path, other, status=1)
    assert rows == [] and "Ids clash" in message and "--source" in message


def test_overlapping_copies_of_one_archive_are_not_an_id_collision(tmp_path):
    records = generate_messy_threads(2, 30)
    first_path, other = (
        write_jsonl(tmp_path / "one.jsonl", records[:200]),
        write_jsonl(tmp_path / "other.jsonl", records[100:]),
    )
    whole = run_score(write_jsonl(tmp_path / "whole.jsonl", records))[0]
    assert [row["n_posts"] for row in run_score(first_path, other)[0]] == [row["n_posts"] for row in whole]


def test_each_usage_error_gets_a_short_message(archive, tmp_path):
    (tmp_path / "notes.txt").write_text("Dear diary\n")
    (tmp_path / "bundle").mkdir()
    assert "absent.jsonl" in run_score(tmp_path / "absent.jsonl", status=1)[1]
    assert "notes.txt" in run_score(tmp_path / "notes.txt", status=1)[1]
    assert "not a usable model bundle" in run_score(archive, "--model", tmp_path / "bundle", status=1)[1]
    assert "2015-01-07" in run_score(archive, "--since", "last week", status=2)[1]


def test_posts_that_a_selection_excludes_count_as_filtered(archive):
    assert "2 stored, 6 filtered" in run_score(archive, "--lang", "en")[1]
    assert "before --until" in run_score(archive, "--since", "2021-01-01", "--until", "2020-01-01", status=2)[1]


def test_ambiguous_input_is_refused_with_its_cause(tmp_path):
    edits = [make_post("c", text=text, op="edit") for text in ("A long first edit", "Correction")]
    assert "seen_at" in run_score(write_jsonl(tmp_path / "edits.jsonl", [make_post("c"), *edits]), status=1)[1]
    forum = [make_post("1", "0"), make_post("2", "1", 5)]
    assert "leave parent_id empty" in run_score(write_jsonl(tmp_path / "forum.jsonl", forum), status=1)[1]
    assert run_score(write_jsonl(tmp_path / "from-0.jsonl", [make_post("0"), *forum]))[0][0]["n_posts"] == 3


def test_stray_quotes_in_a_tsv_drop_no_row(tmp_path):
    texts = ['"Bridge closed', "source?", 'it is 12"', '"two\nlines"']
    rows = [f"{n}\t{'' if n == 1 else 1}\t2024-03-12 10:0{n}\t{text}\n" for n, text in enumerate(texts, 1)]
    (tmp_path / "posts.tsv").write_text("id\tparent_id\tcreated_at\ttext\n" + "".join(rows))
    assert run_score(tmp_path / "posts.tsv")[0][0]["n_posts"] == 4
