"""Topic tags and author scores, against real Kafka, Postgres and workers. All posts are synthetic."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from claimwatch.infra.clients.postgres import Database
from claimwatch.models.authors.classifier import AuthorClassifier
from claimwatch.pipeline.cli.main import main
from claimwatch.pipeline.enrichment import topics
from claimwatch.pipeline.enrichment.topic_loader import load_tagger, read_topic_bundle
from tests.support.synthetic import make_post, write_jsonl

TAGS_QUERY = """
    select claim_id, topic from claim_topics join current_verdicts using (source, claim_id)
    where source = %s order by 1, 2
"""


@pytest.fixture(scope="module")
def deployment(new_deployment):
    """One deployment with running workers for the whole module."""
    deployment = new_deployment()
    deployment.start_command("up")
    yield deployment
    deployment.close()


@pytest.fixture
def cli(deployment):
    """Runs a command in this process, which has already imported the libraries."""

    def run_command(*arguments, status=0):
        runner = CliRunner(env=deployment.settings.to_environment())
        result = runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command


@pytest.fixture
def replay_posts(cli, tmp_path):
    def run_replay(source, *posts):
        cli("replay", write_jsonl(tmp_path / "posts.jsonl", posts), "--no-workers", "--source", source)

    return run_replay


def test_tags_follow_claim_changes_and_the_active_model(deployment, cli, replay_posts, tmp_path, monkeypatch):
    replay_posts(
        "s",
        make_post("a", text="Vaccines are poison, and covid is a hoax"),
        make_post("b", text="The election was stolen"),
        make_post("c", text="5G towers cause cancer"),
        make_post("d", text="Lunch was lovely"),
        make_post("r", "d", 5, "The jabs are poison"),
    )
    assert deployment.fetch_rows(TAGS_QUERY, "s") == [("a", "antivax"), ("a", "fake-virus"), ("c", "harmful-radiation")]
    first_count = json.loads(cli("topics", "--source", "s", "--format", "json").stdout.splitlines()[0])
    assert first_count == {"topic": "antivax", "claims": 1, "last_day": 1, "day_before": 0}

    replay_posts(
        "s",
        make_post("a", None, 90, "It is a plandemic", op="edit"),
        make_post("c", None, 90, op="delete"),
        make_post("q", "a", 95),
    )
    assert deployment.fetch_rows(TAGS_QUERY, "s") == [("a", "intentional-pandemic")]

    (topics_file := tmp_path / "custom.yaml").write_text("fraud: The election or vote was stolen or rigged.\n")
    monkeypatch.setattr(topics, "_RETAG_BATCH_SIZE", 3)
    cli("topics", "use", topics_file)
    assert deployment.fetch_rows(TAGS_QUERY, "s") == [("b", "fraud")]
    replay_posts("s", make_post("e", text="A rigged vote, and vaccines are poison"))
    assert deployment.fetch_rows(TAGS_QUERY, "s") == [("b", "fraud"), ("e", "fraud")]

    examples = ["lunch was lovely,food", "a walk,", "lunch was dull,food:discusses"]
    (tmp_path / "texts.csv").write_text("id,text,labels\n" + "".join(f"{n},{examples[n % 3]}\n" for n in range(60)))
    cli("topics", "train", tmp_path / "texts.csv", "--method", "words", "--out", tmp_path / "meals")
    cli("topics", "use", tmp_path / "meals")
    replay_posts("s", make_post("f", text="lunch was dull"))
    stances_query = "select claim_id, stance from claim_topics where claim_id in ('c', 'd', 'f') order by 1"
    assert deployment.fetch_rows(stances_query) == [("d", "promotes"), ("f", "discusses")]

    cli("topics", "use", "none")
    assert deployment.fetch_rows(TAGS_QUERY, "s") == []
    assert deployment.fetch_value("select complete from active_topics")


def test_edit_during_retagging_is_not_overwritten(deployment, replay_posts):
    replay_posts("race", make_post("x", text="Vaccines are poison"))
    bundle = read_topic_bundle("conspiracies")
    tagger = load_tagger(bundle)
    tag_texts = tagger.tag_texts

    def tag_after_edit(texts):
        if "Vaccines are poison" in texts:
            replay_posts("race", make_post("x", None, 90, "covid is a hoax", op="edit"))
        return tag_texts(texts)

    tagger.tag_texts = tag_after_edit
    with closing(Database(deployment.settings)) as database:
        topics.activate_topics(database, bundle, tagger, lambda _: None)
    assert deployment.fetch_rows(TAGS_QUERY, "race") == [("x", "fake-virus")]


def test_author_scores_are_written_on_request_and_removed_on_deletion(
    deployment, cli, replay_posts, tmp_path, monkeypatch
):
    texts, labels = ("lovely lunch", "unconfirmed reports"), ("non-rumour", "rumour")
    posts = [make_post(f"c{n}", None, n, texts[n % 2], author_id=f"u{n}", label=labels[n % 2]) for n in range(40)]
    posts += [make_post(f"r{n}", f"c{n * 3 % 40}", 50 + n, "source?", author_id=f"u{n}") for n in range(30, 50)]
    replay_posts("people", *posts)
    assert deployment.fetch_value("select count(*) from author_scores") == 0

    archive, model = tmp_path / "posts.jsonl", tmp_path / "model"
    cli("authors", "train", archive, "--out", model)
    offline_lines = cli("authors", "predict", archive, "--model", model, "--format", "json").stdout.splitlines()
    assert "no source 'absent'" in cli("authors", "score", "--model", model, "--source", "absent", status=1).output
    assert "MCC is 1.000" in cli("authors", "score", "--model", model, "--source", "people").stderr
    rows = deployment.fetch_rows("select author_id, 1 + flagged::int, score, model_mcc from author_scores order by 1")
    assert rows == [tuple(json.loads(line).values()) for line in offline_lines]
    assert {author_id for author_id, label, *_ in rows if label == 2} == {f"u{n}" for n in range(1, 40, 2)}

    def get_unscored_authors():
        scored_authors = {author_id for (author_id,) in deployment.fetch_rows("select author_id from author_scores")}
        return {f"u{n}" for n in range(40)} - scored_authors

    def make_author_deletion(author_id):
        created_at = posts[-1]["created_at"]
        return {"id": f"delete-{author_id}", "op": "delete-author", "author_id": author_id, "created_at": created_at}

    deployment.fetch_rows("insert into reposts values ('people', 'rp', 'c0', 'u2', now(), null)")
    predict_scores = AuthorClassifier.predict_scores

    def predict_during_deletion(self, graph, user_rows):
        assert graph.edges[*graph.get_rows(["u2", "u0"])] == 1
        replay_posts("people", make_author_deletion("u1"))
        return predict_scores(self, graph, user_rows)

    monkeypatch.setattr(AuthorClassifier, "predict_scores", predict_during_deletion)
    cli("authors", "score", "--model", model, "--source", "people")
    assert get_unscored_authors() == {"u1"}
    claim_deletion = make_post("c4", None, 200, op="delete")
    replay_posts("people", make_author_deletion("u2"), make_author_deletion("u35"), claim_deletion)
    assert get_unscored_authors() == {"u1", "u2", "u4", "u35"}
    cli("authors", "forget")
    assert len(get_unscored_authors()) == 40
