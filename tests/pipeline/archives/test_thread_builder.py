import io
import json

from claimwatch.pipeline.archives.input_path import NamedStream
from claimwatch.pipeline.archives.summary import MAX_REPORTED_DEAD_LETTERS
from claimwatch.pipeline.archives.thread_builder import read_threads
from claimwatch.pipeline.console.output import print_progress

CLAIM = {"id": "c", "parent_id": None, "created_at": "2024-01-20T12:00:00Z", "text": "The bridge is closed"}
REPLY = CLAIM | {"id": "r", "parent_id": "c", "text": "Source?"}


def make_stream(invalid_line_count):
    lines = [json.dumps(CLAIM), json.dumps(REPLY), *["invalid"] * invalid_line_count]
    return NamedStream("rows", io.BytesIO("\n".join(lines).encode()))


def test_read_threads_passes_dead_letters_to_the_caller_and_prints_nothing(capfd):
    summaries = []
    [thread] = read_threads([make_stream(invalid_line_count=8)], on_summary=summaries.append)
    assert [post.id for post in thread.posts] == ["c", "r"]
    [summary] = summaries
    assert (summary.outcomes["stored"], summary.outcomes["dead_letter"]) == (2, 8)
    expected_locations = [f"rows, line {3 + index}" for index in range(MAX_REPORTED_DEAD_LETTERS)]
    assert [dead_letter.location for dead_letter in summary.dead_letters] == expected_locations
    assert [(counts.source, counts.claim_count) for counts in summary.thread_counts] == [("custom", 1)]
    assert capfd.readouterr() == ("", "")


def test_read_threads_logs_the_summary_only_if_it_has_dead_letters(capsys):
    summaries = []
    with print_progress():
        list(read_threads([make_stream(invalid_line_count=0)], on_summary=summaries.append))
        assert capsys.readouterr().err == ""
        list(read_threads([make_stream(invalid_line_count=1)]))
    assert [summary.outcomes["stored"] for summary in summaries] == [2]
    assert "Dead letter: rows, line 3: " in capsys.readouterr().err
