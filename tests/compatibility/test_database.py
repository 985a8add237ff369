"""A database that 0.1.0 wrote, at schema 0005, is upgraded by `init`, read in full and continued."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer

from tests.compatibility.support import (
    FIXTURES,
    assert_compatible,
    load_fixture,
    parse_json_lines,
    restore_database,
    run_command,
)

EXPECTED = load_fixture("database.json.xz")
PSEUDONYM_KEY = "synthetic-pseudonym-key"
# The unfinished replay writes to this partition, so an earlier record on it is stored before the replay returns.
REPLAY_PARTITION = 2


def restore_deployment(deployment):
    restore_database(deployment.settings.database)
    run_command("init", env=deployment.settings.to_environment())


def read_json_rows(deployment, *arguments):
    return parse_json_lines(run_command(*arguments, "--format", "json", env=deployment.settings.to_environment()))


def sort_rows(rows, columns):
    return sorted(rows, key=lambda row: [repr(row.get(column)) for column in columns])


def format_case_id(case):
    return " ".join(case["arguments"])


async def produce_record(bootstrap_servers, topic, value):
    async with AIOKafkaProducer(bootstrap_servers=bootstrap_servers) as producer:
        await producer.send_and_wait(topic, value, partition=REPLAY_PARTITION)


@pytest.fixture(scope="module")
def restored_deployment(new_deployment):
    """Shared by the tests that only read."""
    deployment = new_deployment()
    restore_deployment(deployment)
    yield deployment
    deployment.close()


@pytest.mark.parametrize("relation", EXPECTED["relations"])
def test_table_or_view_keeps_its_rows(relation, restored_deployment):
    expected = EXPECTED["relations"][relation]
    actual = [row for (row,) in restored_deployment.fetch_rows(f"select to_jsonb(t) from {relation} t")]
    columns = [column for row in expected[:1] for column, value in row.items() if not isinstance(value, dict)]
    assert_compatible(sort_rows(actual, columns), sort_rows(expected, columns), tolerance=0)


def test_stored_model_files_are_unchanged(restored_deployment):
    actual = restored_deployment.fetch_rows("select model, name, md5(content) from model_files")
    assert {(row["model"], row["name"], row["md5"]) for row in EXPECTED["model_files"]} <= set(actual)


@pytest.mark.parametrize("case", EXPECTED["commands"], ids=format_case_id)
def test_command_prints_the_recorded_rows(case, restored_deployment):
    assert_compatible(read_json_rows(restored_deployment, *case["arguments"]), case["rows"])


@pytest.mark.parametrize("case", EXPECTED["exports"], ids=format_case_id)
def test_export_writes_the_recorded_rows(case, restored_deployment, tmp_path):
    output_path = tmp_path / "export.jsonl"
    environment = restored_deployment.settings.to_environment() | {"CLAIMWATCH_PSEUDONYM_KEY": PSEUDONYM_KEY}
    run_command("export", "--out", output_path, *case["arguments"], env=environment)
    assert_compatible(parse_json_lines(output_path.read_text(encoding="utf-8")), case["rows"])


def test_unfinished_replay_resumes_with_the_stored_model(deployment):
    """The same workers also consume a record that 0.1.0 left on the posts topic, with every kind of item."""
    restore_deployment(deployment)
    ((run_id,),) = deployment.fetch_rows("select run_id from runs where finished_at is null")
    value = bytes.fromhex(load_fixture("records.json.xz")["posts"][0]["hex"])
    asyncio.run(produce_record(deployment.settings.kafka, f"{deployment.settings.prefix}.posts", value))

    result = deployment.run_command(*EXPECTED["resume"]["arguments"], cwd=FIXTURES)

    assert run_id in result.stderr, "the replay's fingerprint changed, so it started a new run"
    for query, expected in EXPECTED["resume"]["queries"].items():
        assert_compatible(read_json_rows(deployment, "sql", query), expected, path=query)
