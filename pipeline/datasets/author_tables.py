"""Reads author graphs from tables of edges, users and tags: MediaEval's, Twitch's, or custom ones of the same shape."""

import io
import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from claimwatch.agents.parsers.columns import normalize_column_name
from claimwatch.agents.parsers.validation import NOT_UTF8, quote_value
from claimwatch.models.authors.graph import NORMAL, SPREADER, UNLABELLED, AuthorGraph, build_edge_matrix
from claimwatch.models.nn.arrays import FloatArray, IndexArray
from claimwatch.models.text.tfidf import hash_terms
from claimwatch.models.topics.keyword_tagger import normalize_text
from claimwatch.pipeline.archives.csv_reader import Header
from claimwatch.pipeline.archives.isolated_csv import CsvError, create_csv_reader
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets import mediaeval
from claimwatch.pipeline.datasets.author_archives import read_claims_and_authors
from claimwatch.pipeline.datasets.dataset_file import DatasetFile, iter_dataset_files
from claimwatch.pipeline.datasets.profile_columns import is_missing, parse_column, parse_number
from claimwatch.schemas.errors import ClaimwatchError

_ENDPOINT_COLUMNS = (("i", "j"), ("from", "to"), ("source", "target"), ("src", "dst"), ("useridi", "useridj"))
_ID_COLUMNS = ("newid", "userid", "authorid", "id")
"""In order of preference, because Twitch's edges reference `new_id`. None of them is used as a feature."""
_LABEL_COLUMNS = ("label", "mature")
_TAG_FILE_START = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*\[\s*[\d"\]]')
_FORMAT_HINT = 'A graph is a table of edges with the columns "from" and "to", and one of users with "id" and "label".'


def read_authors(paths: Sequence[Path], options: ReadOptions) -> AuthorGraph:
    """Read the graph from tables, or else from an archive of posts."""
    return read_author_tables(paths, options) or read_claims_and_authors(paths, options, _FORMAT_HINT)[1]


def read_author_tables(paths: Sequence[Path], options: ReadOptions) -> AuthorGraph | None:
    """Return None if the first file is not a table of edges, users or tags."""
    builder = _GraphBuilder(options)
    file_count = 0
    for file in iter_dataset_files(paths):
        if not builder.read_file(file):
            if file_count == 0:
                return None
            raise ClaimwatchError(f"{file.name}: the file contains neither edges nor users. {_FORMAT_HINT}")
        file_count += 1
    return builder.build_graph() if file_count else None


def _find_endpoint_columns(names: list[str]) -> tuple[str, str] | None:
    return next((pair for pair in _ENDPOINT_COLUMNS if {*pair} <= {*names}), None)


class _GraphBuilder:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._row_by_user: dict[str, int] = defaultdict(itertools.count().__next__)
        self._endpoints = array("i")
        """The source row and the target row of each edge, interleaved."""
        self._weights = array("f")
        self._label_by_row: dict[int, int] = {}
        self._profile_columns: dict[str, list[tuple[IndexArray, FloatArray]]] = defaultdict(list)
        """By column name: the rows and the values from each file."""
        self._tags_by_row: dict[int, list[str]] = defaultdict(list)

    def read_file(self, file: DatasetFile) -> bool:
        """Add the content of `file`. Return False if its format is unknown."""
        if task := mediaeval.get_task_number(file):
            for row in mediaeval.iter_task_rows(file, task):
                if row.user_id:
                    self._merge_label(self._row_by_user[row.user_id], row.user_label)
        elif _TAG_FILE_START.match(file.head) and file.base_name != "structure.json":
            self._read_tags(file)
        elif header := file.find_header(lambda names: "text" not in names and _find_endpoint_columns(names)):
            self._read_edges(file, header)
        elif header := file.find_header(lambda names: {*names} & {*_ID_COLUMNS} or "creationdate" in names):
            if {"text", "parentid"} & {*map(normalize_column_name, header.names)} or "text" in self._options.columns:
                return False
            self._read_users(file, header)
        else:
            return False
        return True

    def _merge_label(self, row: int, label: int) -> None:
        """`SPREADER` overrides `NORMAL`, which overrides `UNLABELLED`."""
        self._label_by_row[row] = max(label, self._label_by_row.get(row, UNLABELLED))

    def _read_tags(self, file: DatasetFile) -> None:
        try:
            tags_by_user = msgspec.json.decode(b"".join(iter(file.stream.read, b"")), type=dict[str, list[int | str]])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ClaimwatchError(
                f"{file.name}: expected a JSON object with a list of features for each user ({error})."
            ) from None
        for user_id, tags in tags_by_user.items():
            self._tags_by_row[self._row_by_user[user_id]] += map(str, tags)

    def _read_edges(self, file: DatasetFile, header: Header) -> None:
        """A file may have tens of millions of edges, so rows with numeric ids and a valid weight take a fast path."""
        names = list(map(normalize_column_name, header.names))
        source_index, target_index = map(names.index, _find_endpoint_columns(names) or ())
        weight_index = names.index("weight") if "weight" in names else None
        text = io.TextIOWrapper(io.BufferedReader(file.stream), "utf-8", newline="")
        reader = create_csv_reader(
            itertools.islice(text, header.line_number, None), delimiter=header.delimiter, skipinitialspace=True
        )
        row_by_user, append_endpoint, append_weight = self._row_by_user, self._endpoints.append, self._weights.append
        column_count = len(names)
        # In a semicolon-separated file, a period may be a thousands separator.
        weights_are_ambiguous = weight_index is not None and header.delimiter == ";"
        try:
            for cells in reader:
                try:
                    source, target = cells[source_index], cells[target_index]
                    weight = 1.0 if weight_index is None else float(cells[weight_index])
                    is_clean = (
                        source.isdigit() and target.isdigit() and len(cells) == column_count and 0 <= weight < 1e30
                    )
                except IndexError, ValueError:
                    is_clean = False
                if not is_clean or weights_are_ambiguous:
                    line_number, cells = header.line_number + reader.line_num, [cell.strip() for cell in cells]
                    if not any(cells) or list(map(normalize_column_name, cells[:column_count])) == names:
                        continue
                    if len(cells) <= max(source_index, target_index) or any(cells[column_count:]):
                        cause = f"the row has {len(cells)} cells, and the header has {column_count}"
                        raise file.create_error(line_number, cause)
                    source = file.parse_id(line_number, cells[source_index])
                    target = file.parse_id(line_number, cells[target_index])
                    weight_cell = cells[weight_index] if weight_index is not None and weight_index < len(cells) else ""
                    weight = _parse_weight(file, line_number, weight_cell, header.delimiter)
                append_endpoint(row_by_user[source])
                append_endpoint(row_by_user[target])
                append_weight(weight)
        except (CsvError, UnicodeDecodeError) as error:
            cause = str(error) if isinstance(error, CsvError) else f"on this line or shortly after it, {NOT_UTF8}"
            raise file.create_error(header.line_number + reader.line_num, cause) from None

    def _read_users(self, file: DatasetFile, header: Header) -> None:
        names = list(map(normalize_column_name, header.names))
        mapped_label = self._options.columns.get("label")
        label_candidates = _LABEL_COLUMNS if mapped_label is None else [normalize_column_name(mapped_label)]
        id_column = next((name for name in _ID_COLUMNS if name in names), names[0])
        label_column = next((name for name in label_candidates if name in names), None)
        line_numbers, columns = array("q"), {name: list[str]() for name in names}
        interned_cells: dict[str, str] = {}
        for line_number, row in file.iter_rows(header):
            line_numbers.append(line_number)
            for name, cell in row.items():
                columns[name].append(interned_cells.setdefault(cell, cell))
        user_ids = map(file.parse_id, line_numbers, columns[id_column], strict=True)
        rows = np.array([self._row_by_user[user_id] for user_id in user_ids], np.int64)
        if label_column:
            self._read_labels(file, line_numbers, rows, columns[label_column])
        non_feature_columns = (id_column, label_column, *_ID_COLUMNS, *_LABEL_COLUMNS)
        for name, cells in columns.items():
            if name and name not in non_feature_columns and not name.startswith("unnamed"):
                values, is_categorical = parse_column(file, name, line_numbers, cells, self._options, header.delimiter)
                self._profile_columns[name].append((rows, values))
                for index in np.flatnonzero(~np.isnan(values)) if is_categorical else ():
                    self._tags_by_row[int(rows[index])].append(f"{name}={normalize_text(cells[index])}")

    def _read_labels(self, file: DatasetFile, line_numbers: Sequence[int], rows: IndexArray, cells: list[str]) -> None:
        """Accept true and false, 1 and 0, or MediaEval's 2 and 1."""
        numbers = {cell: parse_number(cell) for cell in dict.fromkeys(cells) if not is_missing(cell)}
        label_by_number = {2.0: SPREADER, 1.0: NORMAL} if 2 in numbers.values() else {1.0: SPREADER, 0.0: NORMAL}
        for line_number, row, cell in zip(line_numbers, rows.tolist(), cells, strict=True):
            if cell in numbers and numbers[cell] not in label_by_number:
                cause = f"the label is {quote_value(cell)}. Use true and false, 1 and 0, or 2 and 1"
                raise file.create_error(line_number, cause)
            self._merge_label(row, label_by_number[numbers[cell] or 0] if cell in numbers else UNLABELLED)

    def build_graph(self) -> AuthorGraph:
        user_ids = list(self._row_by_user)
        user_count = len(user_ids)
        endpoints, weights = np.frombuffer(self._endpoints, np.int32), np.frombuffer(self._weights, np.float32)
        edges = build_edge_matrix(endpoints[0::2], endpoints[1::2], weights, user_count)
        fields = tuple(sorted(self._profile_columns))
        profile = np.full((user_count, len(fields)), np.nan, np.float32)
        for column_index, name in enumerate(fields):
            for rows, values in self._profile_columns[name]:
                profile[rows, column_index] = values
        # The targets are the users listed with a label column, even an empty one; without any, all users.
        labels, target_mask = np.zeros(user_count, np.int8), np.full(user_count, not self._label_by_row)
        labels[list(self._label_by_row)] = list(self._label_by_row.values())
        target_mask[list(self._label_by_row)] = True
        tags = hash_terms(self._tags_by_row.get(row, ()) for row in range(user_count)) if self._tags_by_row else None
        return AuthorGraph(user_ids, edges, fields, profile, labels, target_mask, tags)


def _parse_weight(file: DatasetFile, line_number: int, cell: str, delimiter: str) -> float:
    weight = 1.0 if is_missing(cell) else parse_number(cell, delimiter)
    if weight is None or weight < 0:
        raise file.create_error(line_number, f"the weight is {quote_value(cell)}. Write a plain number, 0 or more")
    return weight
