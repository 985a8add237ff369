from claimwatch.agents.storage.sources import add_source
from claimwatch.infra.clients.postgres import open_database
from claimwatch.models.artifacts.bundle_files import read_bundle
from claimwatch.pipeline.storage.model_registry import store_bundle
from claimwatch.schemas.settings import DEFAULT_MODEL
from tests.support.synthetic import make_post, write_jsonl

PREVIOUS_DEFAULT_NAME = "fast-00000000"
"""No shipped bundle has this name, so it can only be loaded from the database."""


def test_a_source_keeps_its_stored_model_after_the_default_changes_until_it_is_switched(deployment, tmp_path):
    with open_database(deployment.settings) as connection, connection.transaction():
        add_source(connection, deployment.settings, "old")
        store_bundle(connection, read_bundle("pheme-fast")._replace(name=PREVIOUS_DEFAULT_NAME))
        connection.execute("update sources set model = %s", (PREVIOUS_DEFAULT_NAME,))
    default_name = read_bundle(DEFAULT_MODEL).name
    archive_path = write_jsonl(tmp_path / "posts.jsonl", [make_post("c")])
    deployment.start_command("agents")
    deployment.start_command("scorer")
    for source in ("old", "new"):
        deployment.run_command("replay", archive_path, "--source", source, "--no-workers")

    expected = [("new", default_name), ("old", PREVIOUS_DEFAULT_NAME)]
    for relation in ("sources", "verdict_history"):
        assert deployment.fetch_rows(f"select source, model from {relation} where source <> '' order by 1") == expected

    deployment.run_command("model", DEFAULT_MODEL, "--source", "old")
    deployment.wait_until("select count(*) = 2 from current_verdicts where model = %s", default_name)
    assert deployment.fetch_value("select count(*) from verdict_history where model = %s", PREVIOUS_DEFAULT_NAME) == 1
