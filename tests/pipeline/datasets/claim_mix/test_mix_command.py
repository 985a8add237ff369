"""Runs `claimwatch mix` on small synthetic archives in the layouts of the real ones."""

import hashlib
import io
import json
import shutil
import tarfile

import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

import claimwatch
from claimwatch.pipeline.cli.main import main
from claimwatch.pipeline.datasets.claim_mix import written_posts
from claimwatch.pipeline.datasets.claim_mix.catalog import COLLECTIONS
from claimwatch.pipeline.datasets.claim_mix.examples import compute_text_key

SPLITS = ("train", "validation", "test", "extra")
ROW_COUNT = 20


def make_text(topic, index=0):
    return f"{topic} {index} item {hashlib.sha256(f'{topic}{index}'.encode()).hexdigest()[:12]}"


def make_lines(template, topic, header=None):
    lines = [template.format(index=index, text=make_text(topic, index)) for index in range(ROW_COUNT)]
    return "\n".join([header, *lines] if header else lines) + "\n"


def make_news_table():
    dates = [f"2026-01-{index + 1:02}T10:00:00Z" for index in range(ROW_COUNT)]
    table = pyarrow.table({"created_at": dates, "text": [make_text("news", index) for index in range(ROW_COUNT)]})
    stream = io.BytesIO()
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


def make_pheme_files():
    files = {}
    for index in range(ROW_COUNT):
        thread = f"event{index % 4}/{'rumours' if index % 3 else 'non-rumours'}/{index}"
        text = f"Police confirm {make_text('attributed')}" if index == 1 else make_text("pheme", index)
        files[f"{thread}/source-tweets/{index}.json"] = json.dumps({"text": text})
        for reply_id in range(100 * index, 100 * index + 8):
            reply = {"text": f"@a {make_text('reaction', reply_id)}", "lang": "en", "in_reply_to_status_id": 1}
            files[f"{thread}/reactions/{reply_id}.json"] = json.dumps(reply)
    return files


def make_archive_files():
    checkthat_header = "tweet_text\tclass_label"
    snopes_claims = {
        f"vclaims/{index}.json": json.dumps({"vclaim_id": f"vclaim-sno-{index}", "vclaim": make_text(topic, index)})
        for index, topic in enumerate(["paired"] * ROW_COUNT + ["unpaired"] * ROW_COUNT)
    }
    articles = [
        {"title": f"É falso que a {make_text('manchete', index)}", "lang": "pt", "url": f"https://a.example/{index}"}
        for index in range(ROW_COUNT)
    ]
    articles.append({"title": "No, the paired story is old", "lang": "en", "url": "https://www.snopes.com/check/0/"})
    weibo_threads = {
        f"source/{index}.json": json.dumps(
            {"source": {"content": f"【{make_text('微博', index)}】[泪]", "label": index % 2}, "comment": []}
        )
        for index in range(ROW_COUNT)
    }
    return {
        "everyday": {
            "bluesky-2026.txt": make_lines("{text} bit.ly/abc", "feed"),
            "nytimes-2026.parquet": make_news_table(),
            "xlm-t/german.txt": make_lines("@user {text} http", "tweet"),
        },
        "checkthat2025-task2": {
            "dev/dev-deu.csv": make_lines("Oh {text} Oh {text} None,{text}", "post", "post,normalized claim")
        },
        "checkthat2022-task2a": {
            "Train_Queries.tsv": make_lines("t{index}\t{text} — A (@a) May 1, 2020", "snopes"),
            "Train_QRELs.tsv": make_lines("t{index}\t0\tvclaim-sno-{index}\t1", ""),
            **snopes_claims,
        },
        "factcheck-tweets": {"articles.jsonl": "\n".join(map(json.dumps, articles))},
        "mide22": {
            "EN/en_events.csv": make_lines("EN{index},https://b.example/{index}", "", "EventNo,Link"),
            "EN/en_tweets.tsv": make_lines("EN{index:02}\tFalse\t{text}", "story", "event_id\tlabel\ttext")
            + make_lines("EN{index:02}\tTrue\t{text}", "rebuttal"),
        },
        "checkthat2022-task1": {
            f"CT22_dutch_{task}_train.tsv": make_lines("{text}\t1", "harmful", checkthat_header)
            + make_lines("{text}\t0", "chatter")
            + make_lines("{text}\t" + harmless_label, "harmless")
            for task, harmless_label in [("1B_claim", "1"), ("1C_harmful", "0")]
        },
        "covid19-rumor": {
            "news/news.csv": make_lines("{index},F,{text},3", "cure"),
            "twitter/Twitter.csv": make_lines("U,{text}", "unverified", "label,content"),
        },
        "constraint2021": {
            "Train.csv": make_lines('"Well, {text}",fake', "remedy", "tweet,label")
            + make_lines("{text},real", "bulletin")
            + make_lines("{text}!,fake", "feed")
        },
        "drweibo": weibo_threads,
        "pheme9": make_pheme_files(),
        "twitter15-16-replies": {
            "twitter15/twitter15.train": make_lines("{index}\t{text} URL\tfalse", "overlap")
            + make_lines("9{index}9\t{text} URL\tfalse", "lowercase")
        },
        "pan2024": {"dataset_en_test.json": json.dumps([{"text": make_text("plot"), "category": "CONSPIRACY"}] * 2)},
        "stance-pairs": {
            "debagreement/dev.csv": make_lines("{text}", "debate", "body_child"),
            "subreddit-agreement/a.csv": make_lines("{text}", "reddit", "response_text"),
            "srq/stance_dataset.json": json.dumps({"response_text": make_text("quote")}),
            "rustance/dataset.csv": make_lines("c;{text}", "ответ", "Stance;Text"),
        },
    }


def write_archive(data_directory, name, files):
    with tarfile.open(data_directory / f"{name}.tar.xz", "w:xz", preset=0) as archive:
        for path, content in files.items():
            payload = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(payload)
            archive.addfile(member, io.BytesIO(payload))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for name, files in make_archive_files().items():
        write_archive(directory, name, files)
    return directory


@pytest.fixture(autouse=True)
def replace_written_posts(tmp_path, monkeypatch):
    (tmp_path / "fr-1.tsv").write_text(make_lines("scam\t{text}", "written", "kind\ttext"))
    monkeypatch.setattr(written_posts, "WRITTEN_POSTS_DIRECTORY", tmp_path)


def invoke_mix(data_directory, output_directory, *options):
    arguments = ["mix", str(data_directory), "--out", str(output_directory), *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def run_mix(data_directory, tmp_path):
    def run(*options):
        result = invoke_mix(data_directory, tmp_path / "mix", *options)
        assert result.exit_code == 0, result.stderr
        return {
            split: [json.loads(line) for line in (tmp_path / "mix" / f"{split}.jsonl").read_text().splitlines()]
            for split in SPLITS
        }

    return run


def find_posts(mix, word):
    """Return the split and the post, for each post that contains `word`."""
    return [(split, post) for split, posts in mix.items() for post in posts if word in post["text"].lower().split()]


def find_splits(mix, word):
    return {split for split, _ in find_posts(mix, word)}


def collect_keys(mix, *splits):
    return [compute_text_key(post["text"]) for split in splits for post in mix[split]]


def test_every_collection_contributes_and_no_text_is_repeated(run_mix):
    mix = run_mix()
    assert {post["community"] for posts in mix.values() for post in posts} == {entry.name for entry in COLLECTIONS}
    keys = collect_keys(mix, *SPLITS)
    assert len(keys) == len(set(keys))


def test_output_is_in_the_custom_post_format(run_mix, tmp_path):
    posts = run_mix()["train"]
    assert list(posts[0]) == ["id", "parent_id", "created_at", "text", "label", "lang", "community"]
    assert len(list(claimwatch.read_threads(tmp_path / "mix" / "train.jsonl"))) == len(posts)


def test_prints_counts_by_collection_and_language(data_directory, tmp_path):
    rows = [line.split() for line in invoke_mix(data_directory, tmp_path / "mix").stdout.splitlines()]
    assert ["news", "0", "/", "12", "0", "/", "3", "0", "/", "5", "0", "/", "0"] in rows
    assert ["fr", "20", "/", "0", *["0", "/", "0"] * 3] in rows


def test_seed_determines_the_output(run_mix):
    assert run_mix("--seed", "1") == run_mix("--seed", "1") != run_mix("--seed", "2")


@pytest.mark.parametrize(
    ("word", "expected_labels"),
    [
        ("story", {"rumour"}),
        ("rebuttal", {"non-rumour"}),
        ("harmful", {"rumour"}),
        ("chatter", {"non-rumour"}),
        ("manchete", {"rumour", "non-rumour"}),
        ("harmless", set()),
        ("unverified", set()),
        ("overlap", set()),
    ],
)
def test_maps_source_labels(run_mix, word, expected_labels):
    posts = [post for _, post in find_posts(run_mix(), word) if "paired" not in post["text"]]
    assert {post["label"] for post in posts} == expected_labels


def test_removes_artifacts_of_the_collections(run_mix):
    mix = run_mix()
    texts = " ".join(post["text"] for posts in mix.values() for post in posts)
    assert [artifact for artifact in ("None", "http", "bit.ly", "@", "URL", "[泪]", "May") if artifact in texts] == []
    assert {"," in post["text"] for split, post in find_posts(mix, "remedy") if split == "train"} == {False}


def test_latest_news_is_in_test(run_mix):
    posts = [post for post in run_mix()["test"] if post["community"] == "news"]
    assert sorted(int(post["text"].split()[1]) for post in posts) == [15, 16, 17, 18, 19]


def test_an_event_is_in_one_split(run_mix):
    mix = run_mix()
    posts = [(split, post) for split in SPLITS for post in mix[split] if post["community"] == "mide22"]
    assignments = {(post["text"].split()[1], split.replace("extra", "train")) for split, post in posts}
    assert len(assignments) == ROW_COUNT
    assert sum(split == "test" for _, split in assignments) == ROW_COUNT // 4


def test_text_with_conflicting_labels_is_not_trained_on(run_mix):
    assert find_splits(run_mix(), "feed") == {"validation", "test"}


def test_model_written_posts_are_all_in_train(run_mix):
    assert [split for split, _ in find_posts(run_mix(), "written")] == ["train"] * ROW_COUNT


def test_hold_out_removes_paired_fact_checks(run_mix):
    assert find_splits(run_mix(), "paired")
    mix = run_mix("--hold-out", "snopes-tweets")
    assert [split for split, _ in find_posts(mix, "snopes")] == ["test"] * ROW_COUNT
    assert not find_splits(mix, "paired")
    assert "train" in find_splits(mix, "unpaired")


def test_hold_out_keeps_only_posts(run_mix):
    assert find_splits(run_mix(), "reaction")
    mix = run_mix("--hold-out", "pheme", "--hold-out", "checkthat2025")
    assert not find_splits(mix, "reaction")
    assert find_splits(mix, "attributed") == {"test"}
    assert [(split, post["text"][:2]) for split, post in find_posts(mix, "post")] == [("test", "Oh")] * ROW_COUNT


def test_attributed_rumour_is_not_trained_on(run_mix):
    assert find_splits(run_mix(), "attributed") <= {"validation"}


def test_further_hold_outs_move_nothing_into_train(run_mix):
    reserved_keys = set(collect_keys(run_mix("--hold-out", "snopes-tweets"), "validation", "test"))
    mix = run_mix("--hold-out", "snopes-tweets", "--hold-out", "pheme", "--hold-out", "checkthat2025")
    assert reserved_keys.isdisjoint(collect_keys(mix, "train", "extra"))


@pytest.mark.parametrize("name", ["unknown", "model-written"])
def test_rejects_invalid_hold_out(data_directory, tmp_path, name):
    result = invoke_mix(data_directory, tmp_path / "mix", "--hold-out", name)
    assert result.exit_code == 1
    assert f"Cannot hold out {name}. Choose from: feed, news," in result.stderr


@pytest.mark.parametrize(
    ("damage_archive", "expected_message"),
    [
        (lambda path: path.unlink(), "lacks pan2024.tar.xz"),
        (lambda path: path.write_bytes(b"text"), "pan2024.tar.xz is not a readable .tar.xz archive"),
        (lambda path: write_archive(path.parent, "pan2024", {"a.txt": ""}), "has no file that matches dataset_en_"),
        (lambda path: write_archive(path.parent, "pan2024", {"dataset_en_a.json": "[{}]"}), "format of pan2024"),
    ],
)
def test_reports_an_unusable_archive(data_directory, tmp_path, damage_archive, expected_message):
    copy = shutil.copytree(data_directory, tmp_path / "data")
    damage_archive(copy / "pan2024.tar.xz")
    result = invoke_mix(copy, tmp_path / "mix")
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert not (tmp_path / "mix").exists()
