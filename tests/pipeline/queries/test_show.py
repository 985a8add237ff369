import csv
import json

from tests.support.factories import DELETED_TEXT, INJECTION_TEXT, store_items
from tests.support.synthetic import make_post


def test_show_prints_the_tree_and_the_cause_of_each_row(replayed, run_cli):
    lines = run_cli(replayed, "show", "1003", "--why").stdout.splitlines()
    assert "Replies held: 6 (the platform reports 41). Reposts: 0. Quotes: 1." in lines
    root_index = lines.index("Ann: Police say the harbour bridge is closed after a blast")
    assert lines[root_index + 1 : root_index + 7] == [
        "├─ +0:01:10 bob: @Ann is this true? Mail me at bob@mail.example",
        "│  └─ +0:02:10 cy: No source, this is fake https://news.example/ann",
        "├─ +0:03:20 [deleted]",
        "│  └─ +0:04:20 Stay safe, all of you [edited]",
        "├─ +0:05:20 Not true, I just drove over it",
        "└─ +2:30:00 Has anyone confirmed it?",
    ]
    assert any(line.startswith("The claim alone scores") for line in lines)
    rows = list(csv.DictReader(run_cli(replayed, "show", "1001", "--format", "csv").stdout.splitlines()))
    assert [row["cause"] for row in rows] == ["the claim", *["1 reply"] * 5, "1 edit", "1 delete", "1 reply"]


def test_control_characters_are_escaped_in_a_terminal_and_exact_in_json(replayed, run_cli):
    output = replayed.run_command("show", "injection").stdout
    assert "<script>" in output
    assert output.replace("\n", "").isprintable()
    claim = json.loads(run_cli(replayed, "show", "injection", "--format", "json").stdout)
    assert claim["posts"][0]["text"] == INJECTION_TEXT


def test_deleted_text_is_not_printed(replayed, run_cli):
    assert DELETED_TEXT not in run_cli(replayed, "show", "deleted").stdout
    assert DELETED_TEXT not in run_cli(replayed, "show", "1001", "--format", "json").stdout


def test_an_unknown_or_ambiguous_claim_is_an_error(replayed, run_cli):
    assert "No stored thread has the post 'orphan'" in run_cli(replayed, "show", "orphan", status=1).stderr
    store_items(replayed, [make_post("1001")], "second", score=False)
    assert "1001 --source custom; 1001 --source second" in run_cli(replayed, "show", "1001", status=1).stderr
    assert "Verdict: none yet" in run_cli(replayed, "show", "1001", "--source", "second").stdout


def test_the_indentation_of_a_deep_reply_chain_is_bounded(deployment, run_cli):
    chain = [make_post(f"p{index}", f"p{index - 1}" if index else None, index) for index in range(3000)]
    store_items(deployment, chain, score=False)
    lines = run_cli(deployment, "show", "p0").stdout.splitlines()
    assert max(map(len, lines)) < 100
    assert any("(2999)" in line for line in lines)


def test_a_read_only_database_allows_show_and_explains_a_failed_write(replayed, run_cli):
    environment = {"CLAIMWATCH_DATABASE": f"{replayed.settings.database}&options=-cdefault_transaction_read_only%3Don"}
    assert "harbour" in run_cli(replayed, "show", "1001", env=environment).stdout
    assert "read-only" in run_cli(replayed, "alerts", "--dry-run", env=environment, status=1).stderr
