import json
import os
import subprocess
import sys
from datetime import datetime

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import claimwatch
from claimwatch.pipeline.cli.main import main
from tests.support.synthetic import format_time, generate_messy_threads, make_post, write_jsonl

pytestmark = pytest.mark.filterwarnings("error::claimwatch.DroppedInputWarning")

NOTEBOOK = """
import csv, gc, logging, os, sys
import models, pipeline

logging.basicConfig(level=logging.INFO)
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("sentence_transformers").setLevel(logging.WARNING)


def get_state():
    return dict(os.environ), list(sys.path), gc.get_threshold(), csv.field_size_limit(), logging.root.handlers[:]


state = get_state()
import claimwatch

assert len(claimwatch.score("posts.csv")) == len(claimwatch.read_threads("posts.csv")) == 1
assert claimwatch.score("posts.csv", model=claimwatch.load_model(sys.argv[1]))[0]["n_posts"] == 2
assert get_state() == state, os.environ.keys() - state[0].keys()
assert (models.OWNER, pipeline.OWNER) == ("user", "user")
assert not {"psycopg", "confluent_kafka", "faust"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def model():
    return claimwatch.load_model()


@pytest.fixture
def frame():
    """Numeric ids, so pandas stores `parent_id` as floats with NaN."""
    return pd.DataFrame(
        {
            "id": [1, 2, 3, 4],
            "parent_id": [None, 1, 2, None],
            "created_at": [format_time(seconds) for seconds in (0, 70, 200, 0)],
            "text": ["Police say the bridge is closed", "Source?", None, "Lunch was lovely"],
        }
    )


def get_thread_sizes(rows):
    return {row["claim_id"]: row["n_posts"] for row in rows}


@pytest.mark.parametrize("history", [False, True])
def test_rows_equal_those_of_the_command(tmp_path, history):
    path = write_jsonl(tmp_path / "posts.jsonl", generate_messy_threads(1, 20))
    output = CliRunner().invoke(main, ["score", str(path), "--format", "json", *["--history"] * history]).stdout
    expected = [json.loads(line) for line in output.splitlines()]
    for row in expected if history else ():
        row["as_of"] = datetime.fromisoformat(row["as_of"])
    rows = claimwatch.score(path, history=history)
    assert rows == expected and len(rows) >= 19
    assert list(pd.DataFrame(rows).columns) == list(expected[0])


@settings(max_examples=15)
@given(seed=st.integers(0, 1000))
def test_a_dataframe_and_split_files_give_the_rows_of_one_file(model, tmp_path_factory, seed):
    directory, posts = tmp_path_factory.mktemp("posts"), generate_messy_threads(seed, 5)
    expected = claimwatch.score(str(write_jsonl(directory / "all.jsonl", posts)), model=model, history=True)
    for index in (0, 1):
        write_jsonl(directory / f"part{index}.jsonl", posts[index::2])
    assert claimwatch.score(directory.glob("part*"), model=model, history=True) == expected
    assert claimwatch.score(pd.DataFrame(posts), model=model, history=True) == expected


@pytest.mark.parametrize(
    "transform",
    [
        lambda frame: frame.set_index("id"),
        lambda frame: frame.set_index("id", drop=False),
        lambda frame: frame.set_index(["id", "created_at"]),
        lambda frame: frame.set_axis([7, 7, 7, 7]),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"text": "category", "id": "uint64"}),
        lambda frame: frame.assign(created_at=pd.to_datetime(frame.created_at).dt.tz_convert("Asia/Tokyo")),
        lambda frame: frame.assign(created_at=pd.to_datetime(frame.created_at).dt.tz_localize(None)),
        lambda frame: frame.assign(created_at=pd.to_datetime(frame.created_at).astype("timestamp[us, UTC][pyarrow]")),
        lambda frame: frame.assign(other=[object(), 2**70, {1}, pd.Period("2024-01")]),
        lambda frame: frame.rename(columns={"parent_id": "Parent ID"}),
    ],
)
def test_dtypes_and_indexes_do_not_change_the_result(model, frame, transform):
    expected = claimwatch.score(frame, model=model, history=True)
    assert get_thread_sizes(expected) == {"1": 3, "4": 1}
    transformed = transform(frame)
    original = transformed.copy()
    assert claimwatch.score(transformed, model=model, history=True) == expected
    assert transformed.equals(original)


def test_long_ids_are_exact_as_integers_and_are_never_read_from_floats(model, frame):
    offset = 552_783_238_415_265_792
    frame = frame.assign(id=frame.id + offset, parent_id=frame.parent_id.astype("Int64") + offset)
    assert get_thread_sizes(claimwatch.score(frame, model=model)) == {str(offset + 1): 3, str(offset + 4): 1}
    with pytest.raises(claimwatch.ClaimwatchError, match=r"DataFrame, line 2: parent_id .* was rounded"):
        claimwatch.score(frame.astype({"parent_id": "float64"}), model=model)


def test_read_options_and_the_window(model, frame):
    renamed = frame.rename(columns={"text": "body, in full"}).assign(created_at="01/02/2024 10:00")
    (thread, _) = claimwatch.read_threads(
        renamed, columns={"Text": "body, in full"}, date_order="dmy", source_name="forum"
    )
    assert (thread.source, thread.parents, thread.posts[1].text) == ("forum", [-1, 0, 1], "Source?")
    assert pd.Timestamp(thread.times[0], unit="us").month == 2
    assert [len(claimwatch.score(frame, model=model, history=True, window_seconds=n)) for n in (60, 3600)] == [4, 2]


def test_dropped_input_is_a_warning_at_the_caller_and_is_counted(model, tmp_path):
    write_jsonl(tmp_path / "posts.jsonl", [make_post("a"), make_post("b") | {"id": None}, make_post("c", "absent")])
    (tmp_path / "notes.txt").write_text("Not posts\n")
    with pytest.warns(claimwatch.DroppedInputWarning) as caught:
        rows = claimwatch.score(tmp_path, model=model)
    assert "posts.jsonl, line 2" in str(caught[0].message) and "notes.txt" in str(caught[1].message)
    assert {warning.filename for warning in caught} == {__file__}
    assert get_thread_sizes(rows) == {"a": 1}
    assert (rows.summary.outcomes["dead_letter"], rows.summary.thread_counts[0].orphan_count) == (1, 1)


def test_invalid_arguments_name_the_cause(frame, tmp_path):
    for source, options, cause in [
        (tmp_path / "absent.csv", {}, "absent.csv"),
        (tmp_path.glob("*.csv"), {}, "no paths"),
        (frame[:0], {}, "no rows"),
        (pd.concat([frame, frame.text], axis=1), {}, "two columns are named 'text'"),
        (frame.assign(image=b"\xff"), {}, "not valid UTF-8"),
        (frame, {"model": "fastest"}, "fastest"),
        (frame, {"date_order": "ymd"}, "date_order"),
        (frame, {"window_seconds": 0}, "window_seconds"),
        (frame, {"columns": {"body": "text"}}, "'body' is not a field"),
        (frame, {"source_name": " "}, "printable"),
    ]:
        with pytest.raises(claimwatch.ClaimwatchError, match=cause):
            claimwatch.score(source, **options)
    for source in (None, frame.to_dict("records"), frame.to_dict()):
        with pytest.raises(TypeError, match="pandas DataFrame"):
            claimwatch.score(source)


@pytest.mark.parametrize("model_name", ["fast", "accurate"])
def test_a_notebook_with_its_own_modules_sees_no_output_and_no_changed_state(frame, tmp_path, model_name):
    frame[:2].to_csv(tmp_path / "posts.csv", index=False)
    for module in ("models", "pipeline"):
        (tmp_path / f"{module}.py").write_text("OWNER = 'user'\n")
    tuning_prefixes = ("OMP_", "KMP_", "TORCH", "TOKENIZERS_", "ONEDNN_", "LRU_")  # Other tests set these.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(tuning_prefixes)}
    command = [sys.executable, "-c", NOTEBOOK, model_name]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
