import json

import numpy as np
import pytest

from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets.author_tables import read_authors
from claimwatch.pipeline.datasets.texts import read_texts
from claimwatch.pipeline.enrichment.topic_loader import read_sentences
from claimwatch.schemas.errors import ClaimwatchError

HEADER = "id," + "c," * 9 + "text\n"
LEVELS = "3,1,1,1,1,1,1,1,2"


@pytest.fixture
def write_inputs(tmp_path):
    """Write one file per keyword (`a_csv` is `a.csv`), and return the `paths` and `options` arguments."""

    def write_inputs(**contents):
        for name, content in contents.items():
            (tmp_path / ".".join(name.rsplit("_", 1))).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return [tmp_path], ReadOptions()

    return write_inputs


@pytest.mark.parametrize(
    ("raw_text", "text"),
    [
        ("a, b,, c", "a, b,, c"),
        ('"never closed, you see', '"never closed, you see'),
        ('"Really", she said, "no"', '"Really", she said, "no"'),
        ('"saved, with ""quotes"""', 'saved, with "quotes"'),
        ("one\rline\u2028still", "one\rline\u2028still"),
        ("1,2,3", "1,2,3"),
    ],
)
def test_mediaeval_text_extends_to_the_end_of_the_line(write_inputs, raw_text, text):
    texts = read_texts(
        *write_inputs(
            task_1_dev_csv=f"{HEADER}7,{LEVELS},{raw_text}\n8,{LEVELS},next\n",
            task_1_test_csv=f"id,text\n9,{raw_text}\n",
        )
    )
    assert (texts.labelled.ids, texts.labelled.texts) == (["7", "8"], [text, "next"])
    assert texts.labelled.levels[0].tolist() == [3, 1, 1, 1, 1, 1, 1, 1, 2]
    assert (texts.prediction_inputs.ids, texts.prediction_inputs.texts) == (["9"], [text])


@pytest.mark.parametrize(
    "content",
    [
        {"a_csv": "id,text,labels\n1,x,flood fire:discusses\n2,y,\n"},
        {"a_csv": '\ufeffExport\r\n\r\nID;Text;Topics\r\n1;x;"Flood; Fire : Discusses"\r\n2;y;\r\n;;\r\n'},
        {"a_jsonl": '{"id":1,"text":"x","labels":["flood","fire:discusses"]}\n{"id":2,"text":"y","labels":[]}'},
    ],
)
def test_text_table_formats(write_inputs, content):
    dataset = read_texts(*write_inputs(**content)).labelled
    assert (dataset.ids, dataset.texts, dataset.categories) == (["1", "2"], ["x", "y"], ("fire", "flood"))
    assert dataset.levels.tolist() == [[2, 3], [1, 1]]


def test_added_column_is_excluded_from_mediaeval_text(write_inputs):
    inputs = write_inputs(task_1_dev_csv=f'{HEADER.strip()},notes\n7,{LEVELS},"a, b",seen\n8,{LEVELS},c,\n')
    assert read_texts(*inputs).labelled.texts == ["a, b", "c"]


def test_long_cells_are_read_in_every_table_format(tmp_path):
    long_text = "a," * 100_000
    (tmp_path / "texts.csv").write_text(f'id,text,labels\n1,"{long_text}",flood\n')
    (tmp_path / "task_1_dev.csv").write_text(f'{HEADER.strip()},notes\n7,{LEVELS},"{long_text}",seen\n')
    (tmp_path / "edges.csv").write_text(f'from,to,note\n1,2,"{long_text}"\n')
    for name in ("texts.csv", "task_1_dev.csv"):
        assert read_texts([tmp_path / name], ReadOptions()).labelled.texts == [long_text]
    assert read_authors([tmp_path / "edges.csv"], ReadOptions()).ids == ["1", "2"]


def test_graph_tables_saved_by_a_spreadsheet(write_inputs):
    graph = read_authors(
        *write_inputs(
            edges_csv="\ufeffFrom; To; Weight\r\n1; 2; 1,5\r\n\r\n1.0; 2; 1\r\nann; 1;\r\n2; 2; 9\r\n",
            users_csv="id,Creation Date,followers,country,label\n"
            "1,01/02/1971,1 200,NO,TRUE\n2,13/01/1971,n/a,,false\n3,,5,SE,\n",
        )
    )
    assert graph.ids == ["1", "2", "ann", "3"]
    assert graph.edges.toarray()[:3, :2].tolist() == [[0, 2.5], [0, 0], [1, 0]]
    assert (graph.labels.tolist(), graph.target_mask.tolist()) == ([2, 1, 0, 0], [True, True, False, True])
    assert graph.fields == ("country", "creationdate", "followers")
    np.testing.assert_array_equal(graph.profile[:2, 1:], [[365 + 31, 1200], [365 + 12, np.nan]])


def test_archive_authors_are_labelled_by_their_claims(write_inputs):
    rows = [
        ("c1", None, "ann", "Rumor"),
        ("c2", None, "ann", "non-rumour"),
        ("c3", None, "bob", "non-rumour"),
        ("r", "c1", "cy", None),
    ]
    keys, common_fields = ("id", "parent_id", "author_id", "label"), {"text": "hello", "created_at": "2024-01-01"}
    inputs = write_inputs(
        posts_jsonl="\n".join(json.dumps(dict(zip(keys, row, strict=True)) | common_fields) for row in rows)
    )
    texts = read_texts(*inputs, with_authors=True)
    assert (texts.labelled.categories, texts.labelled.levels[:, 0].tolist()) == (("rumour",), [3, 1, 1])
    assert (texts.graph.ids, texts.graph.labels.tolist()) == (["ann", "bob", "cy"], [2, 1, 0])
    assert list(zip(*texts.graph.edges.nonzero(), strict=True)) == [(2, 0)]


@pytest.mark.parametrize(
    ("read_dataset", "content", "message"),
    [
        (read_texts, {"task_1_dev_csv": f"{HEADER}7,{LEVELS},a\n8,4{LEVELS[1:]},b\n"}, "line 3: a row of task 1"),
        (read_texts, {"task_1_dev_csv": f"{HEADER}1.2E+17,{LEVELS},a\n"}, "line 2: .*rounded"),
        (read_texts, {"task_1_dev_csv": f"{HEADER}7,{LEVELS},café\n".encode("cp1252")}, "line 2: .*UTF-8"),
        (read_texts, {"a_csv": "id,body,labels\n1,x,flood\n"}, 'the columns "text"'),
        (
            read_texts,
            {"a_csv": "id,text,labels\n" + "".join(f"{index},x,l{index}\n" for index in range(101))},
            "limit is 100",
        ),
        (read_authors, {"e_csv": "i,j,weight\n1,2,1\n1,3,heavy\n"}, 'line 3: the weight is "heavy"'),
        (read_authors, {"e_csv": "i;j;weight\n1;2;2.000\n"}, 'line 2: the weight is "2.000"'),
        (read_authors, {"e_csv": "i,j\n-,-\n"}, "line 2: the id is missing"),
        (read_authors, {"e_csv": "i,j\n1,2\n3\n"}, "line 3: the row has 1 cells"),
        (read_authors, {"u_csv": 'id,followers\n1,5\n2,"1,234"\n'}, 'line 3: followers is "1,234"'),
        (read_authors, {"u_csv": "id,label\n1,0\n2,2\n"}, 'line 2: the label is "0"'),
        (read_authors, {"u_csv": "id,creation_date\n1,01/02/2020\n"}, "line 2: .*--date-order"),
    ],
)
def test_invalid_input_error_names_the_line_and_cause(write_inputs, read_dataset, content, message):
    with pytest.raises(ClaimwatchError, match=message):
        read_dataset(*write_inputs(**content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: one thing\na: another\n", 'line 2: "a" is given twice'),
        ("a: this: that\n", "line 1: .*single quotes"),
        ("- a list\n", "one topic a line"),
        ("", "one topic a line"),
        ("a: " + "[" * 5000, "one topic a line"),
        ("a: " + "word " * 300, "at most 1,000"),
    ],
)
def test_invalid_topic_descriptions_raise(tmp_path, content, message):
    (tmp_path / "t.yaml").write_text(content)
    with pytest.raises(ClaimwatchError, match=message):
        read_sentences(tmp_path / "t.yaml")


def test_public_data_sets_are_read_as_distributed(shared):
    caves = read_texts([shared / "data/caves.tar.xz"], ReadOptions()).labelled
    assert [len(caves.get_split_rows(name)) for name in ("train", "validation", "test")] == [6957, 987, 1977]
    assert len(caves.categories) == 12
    pan = read_texts([shared / "data/pan2024.tar.xz"], ReadOptions()).labelled
    assert (pan.categories, len(pan.get_split_rows("train")), (pan.levels == 3).sum()) == (("conspiracy",), 1000, 345)
    twitch = read_authors([shared / "data/twitch-engb.tar.xz"], ReadOptions())
    assert (len(twitch.ids), twitch.edges.nnz, twitch.fields) == (7126, 35324, ("days", "partner", "views"))
    assert twitch.labels.all()
    assert (twitch.labels[twitch.get_rows(["153"])], twitch.profile[twitch.get_rows(["153"])].tolist()) == (
        2,
        [[1629, 0, 3615]],
    )
