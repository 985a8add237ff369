"""A writer for each export format. All except the GraphML writer stream their rows in bounded memory."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from claimwatch.pipeline.console.output import format_json_line, write_rows
from claimwatch.pipeline.exports.queries import Column
from claimwatch.schemas.timestamps import to_datetime

type Rows = Iterable[Sequence[Any]]

_ROW_GROUP_SIZE = 50_000
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_GRAPHML_ATTRIBUTE_NAMES = {"id": "post_id", "label": "archive_label"}  # Gephi reserves `id` and `label`.


def write_csv(path: Path, columns: Sequence[Column], rows: Rows) -> None:
    """Write UTF-8 with a byte order mark, without which Excel misreads non-ASCII text. Arrays are space-separated."""
    for index, column in enumerate(columns):
        if column.data_type == "text_array":
            rows = _join_array_column(rows, index)
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        write_rows([column.name for column in columns], rows, "csv", stream)


def _join_array_column(rows: Rows, index: int) -> Rows:
    return ([*row[:index], " ".join(row[index] or ()), *row[index + 1 :]] for row in rows)


def write_json_lines(path: Path, columns: Sequence[Column], rows: Rows) -> None:
    """Write one object per row.

    If a row has the post's revisions as an extra last element, its edit and delete records follow it, for `replay`.
    """
    column_names = [column.name for column in columns]
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for row in rows:
            record = dict(zip(column_names, row, strict=False))
            stream.write(format_json_line(record) + "\n")
            if len(row) > len(column_names) and (row[-1] or record["deleted"]):
                changes = _iter_change_records(record, row[-1] or [])
                stream.writelines(format_json_line(change) + "\n" for change in changes)


def _iter_change_records(post: dict[str, Any], revisions: list[list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield the edit and delete records of `post`. A revision is `[version, cause]` or `[version, cause, time]`."""
    post_key = {name: post[name] for name in ("source", "claim_id", "id")}
    events = [(cause, to_datetime(rest[0]) if rest and rest[0] else None) for _, cause, *rest in revisions]
    for edit_time in sorted(time for cause, time in events if cause == "edit" and time):
        yield post_key | {"op": "edit", "seen_at": edit_time} | ({"text": post["text"]} if "text" in post else {})
    if post["deleted"]:
        # A post that arrived deleted has no delete revision. A delete dated just before the post adds no history row.
        default_time = post["seen_at"] and post["seen_at"] - timedelta(microseconds=1)
        delete_time = next((time for cause, time in events if cause == "delete"), default_time)
        yield post_key | {"op": "delete", "seen_at": delete_time}


def write_parquet(path: Path, columns: Sequence[Column], rows: Rows) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    arrow_types = {
        "text": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "integer": pa.int64(),
        "real": pa.float64(),
        "boolean": pa.bool_(),
        "text_array": pa.list_(pa.string()),
    }
    schema = pa.schema([(column.name, arrow_types[column.data_type]) for column in columns])
    with path.open("wb") as stream, ParquetWriter(stream, schema, compression="zstd") as writer:
        for row_group in itertools.batched(rows, _ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.table(list(zip(*row_group, strict=True)), schema=schema))


def write_graphml(path: Path, columns: Sequence[Column], rows: Rows) -> None:
    """Write a node for each post in a thread, and edges from replies to their parents and from quotes to their targets.

    `rows` must be grouped by thread, with each claim first.
    """
    import networkx

    from claimwatch.models.nn.prefixes import resolve_parent_indices

    graph: networkx.DiGraph[str] = networkx.DiGraph()
    posts = (dict(zip((column.name for column in columns), row, strict=True)) for row in rows)
    quote_edges = []
    for (source, claim_id), thread_posts in itertools.groupby(posts, lambda post: (post["source"], post["claim_id"])):
        if claim_id is None:
            continue
        thread = list(thread_posts)
        node_ids = [_to_xml_value(f"{source}/{post['id']}") for post in thread]
        index_by_id = {post["id"]: index for index, post in enumerate(thread)}
        parent_indices = resolve_parent_indices([-1, *(index_by_id.get(post["parent_id"], 0) for post in thread[1:])])
        for node_id, post, parent_index in zip(node_ids, thread, parent_indices, strict=True):
            attributes = {
                _GRAPHML_ATTRIBUTE_NAMES.get(name, name): _to_xml_value(value)
                for name, value in post.items()
                if value is not None
            }
            graph.add_node(node_id, **attributes, is_claim=parent_index < 0)
            if parent_index >= 0:
                graph.add_edge(node_id, node_ids[parent_index], kind="reply")
            if post["quoted_id"]:
                quote_edges.append((node_id, _to_xml_value(f"{source}/{post['quoted_id']}")))
    graph.add_edges_from([edge for edge in quote_edges if edge[1] in graph and not graph.has_edge(*edge)], kind="quote")
    with path.open("wb") as stream:
        networkx.write_graphml_lxml(graph, stream)


def _to_xml_value(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        value = " ".join(value)
    return _INVALID_XML_CHARACTERS.sub("\ufffd", value) if isinstance(value, str) else value


WRITERS_BY_SUFFIX: dict[str, Callable[[Path, Sequence[Column], Rows], None]] = {
    ".csv": write_csv,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".parquet": write_parquet,
    ".graphml": write_graphml,
}
