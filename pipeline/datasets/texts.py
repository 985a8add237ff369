"""Reads labelled texts: MediaEval's task files, CAVES, PAN 2024, custom tables, and the claims of any archive."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from claimwatch.agents.parsers.columns import normalize_column_name
from claimwatch.agents.parsers.validation import quote_value
from claimwatch.models.authors.graph import AuthorGraph
from claimwatch.models.classifiers.dataset import ABSENT, DISCUSSES, PROMOTES, TEST, TRAIN, VALIDATION, TextDataset
from claimwatch.pipeline.archives.options import ReadOptions
from claimwatch.pipeline.datasets import mediaeval
from claimwatch.pipeline.datasets.author_archives import read_claims_and_authors
from claimwatch.pipeline.datasets.author_tables import read_author_tables
from claimwatch.pipeline.datasets.dataset_file import DatasetFile, NumberedRecord, iter_dataset_files
from claimwatch.schemas.errors import ClaimwatchError

MAX_CATEGORIES = 100
_MULTI_LABEL_COLUMNS = ("labels", "topics", "categories")
_SINGLE_LABEL_COLUMNS = ("label", "topic", "category")
_POST_KEYS = {"parentid", "createdat"}
_NEGATIVE_LABELS = frozenset({"", "critical", "non-rumour"})
"""Labels that mean no category. PAN and PHEME each have one category, and a name for its absence."""
_LEVEL_BY_STANCE = {"discusses": DISCUSSES, "promotes": PROMOTES}
_SPLIT_IN_FILE_NAME = re.compile(r"(?i)(?<![a-z])(?:(test)|val|valid|validation|dev)(?![a-z])")
_LABEL_SEPARATOR = re.compile(r"[,;|]")
_FORMAT_HINT = 'A table of texts has the columns "text" and, for training, "labels".'


class _Example(NamedTuple):
    id: str
    text: str
    levels: dict[str, int] | None
    """The level of each category that is present, or None for an unlabelled text."""
    split: str = TRAIN
    author_id: str | None = None


class LoadedDataset(NamedTuple):
    labelled: TextDataset
    unlabelled: TextDataset
    graph: AuthorGraph | None

    @property
    def prediction_inputs(self) -> TextDataset:
        """The unlabelled texts, or the labelled ones if there are none."""
        return self.unlabelled if self.unlabelled.ids else self.labelled


def read_texts(paths: Sequence[Path], options: ReadOptions, with_authors: bool = False) -> LoadedDataset:
    """Read the texts under `paths`, and the author graph if `with_authors`.

    Of MediaEval's files, `with_authors` selects task 3. Otherwise task 1 is used, or task 3 if task 1 is absent.
    """
    if (examples := _read_tables(paths, options, with_authors)) is not None:
        return _split_by_labelling(examples, read_author_tables(paths, options) if with_authors else None)
    claims, graph = read_claims_and_authors(paths, options, _FORMAT_HINT)
    examples = [
        _Example(claim.id, claim.text, _parse_levels([claim.label]) if claim.label else None, TRAIN, claim.author_id)
        for claim in claims
        if claim.text.strip() and (claim.author_id or not with_authors)
    ]
    return _split_by_labelling(examples, graph if with_authors else None)


def _read_tables(paths: Sequence[Path], options: ReadOptions, with_authors: bool) -> list[_Example] | None:
    """Return None if the first file is neither a MediaEval file nor a table of texts."""
    custom_examples: list[_Example] = []
    examples_by_task: dict[int, list[_Example]] = {1: [], 3: []}
    is_recognised = False
    for file in iter_dataset_files(paths):
        task = mediaeval.get_task_number(file)
        if task in examples_by_task:
            split = TEST if mediaeval.is_test_file(file) else TRAIN
            for row in mediaeval.iter_task_rows(file, task):
                levels = dict(zip(mediaeval.CATEGORIES, row.levels, strict=True)) if row.levels else None
                examples_by_task[task].append(_Example(row.tweet_id, row.text, levels, split, row.user_id))
        elif not task and not mediaeval.USER_FILE.search(file.base_name):
            if (examples := _read_custom_table(file, options)) is not None:
                custom_examples += examples
            elif is_recognised:
                raise ClaimwatchError(f'{file.name}: the file has no column "text". Pass only files of labelled texts.')
            else:
                return None
        is_recognised = True
    if not is_recognised:
        return None
    return custom_examples + (examples_by_task[3] if with_authors else examples_by_task[1] or examples_by_task[3])


def _open_records(file: DatasetFile, text_key: str, options: ReadOptions) -> Iterator[NumberedRecord] | None:
    """Return the records of `file`, or None if it has no `text_key` or is an archive of posts."""
    if file.is_json:
        keys = file.peek_json_keys()
        is_archive = keys & _POST_KEYS and not keys & {*_MULTI_LABEL_COLUMNS, "topic"}
        return file.iter_objects() if text_key in keys and not is_archive else None
    header = file.find_header(lambda names: text_key in names)
    if header is None or "parentid" in map(normalize_column_name, header.names) or "parent_id" in options.columns:
        return None
    return file.iter_rows(header, text_key)


def _read_custom_table(file: DatasetFile, options: ReadOptions) -> list[_Example] | None:
    text_key, id_key = (normalize_column_name(options.columns.get(field, field)) for field in ("text", "id"))
    if (records := _open_records(file, text_key, options)) is None:
        return None
    rows = list(records)
    if "label" in options.columns:
        candidate_keys = [normalize_column_name(options.columns["label"])]
    else:
        candidate_keys = [*_MULTI_LABEL_COLUMNS, *_SINGLE_LABEL_COLUMNS]
    label_key = next((key for key in candidate_keys if any(key in row for _, row in rows)), None)
    # Spaces separate labels, as in CAVES, unless some cell of the column contains another separator.
    is_space_separated = label_key in _MULTI_LABEL_COLUMNS and not any(
        _LABEL_SEPARATOR.search(row[label_key]) for _, row in rows if isinstance(row.get(label_key), str)
    )
    split_match = _SPLIT_IN_FILE_NAME.search(file.base_name)
    split = TRAIN if not split_match else TEST if split_match[1] else VALIDATION
    examples = []
    for line_number, row in rows:
        if not isinstance(text := row.get(text_key), str):
            raise file.create_error(line_number, "the record has no text")
        labels = row.get(label_key) if label_key else None
        if not isinstance(labels, list):
            cell = "" if labels is None else str(labels)
            labels = cell.split() if is_space_separated else _LABEL_SEPARATOR.split(cell)
        levels = _parse_levels([str(label) for label in labels]) if label_key else None
        text_id = file.parse_id(line_number, row.get(id_key, line_number))
        examples.append(_Example(text_id, text.strip(), levels, split))
    return examples


def _parse_levels(labels: list[str]) -> dict[str, int]:
    """Map category to level. A label is a category with an optional suffix, ":discusses" or ":promotes" (default)."""
    levels = {}
    for label in labels:
        label = " ".join(label.lower().split()).strip("[]'\" ")
        category, _, stance = (part.strip() for part in label.rpartition(":"))
        if stance in _LEVEL_BY_STANCE and category:
            levels[category] = _LEVEL_BY_STANCE[stance]
        elif label not in _NEGATIVE_LABELS:
            levels[label] = PROMOTES
    return levels


def _split_by_labelling(examples: list[_Example], graph: AuthorGraph | None) -> LoadedDataset:
    labelled = [example for example in examples if example.levels is not None]
    unlabelled = [example for example in examples if example.levels is None]
    category_names = {category for example in labelled for category in example.levels or ()}
    if len(category_names) > MAX_CATEGORIES:
        raise ClaimwatchError(
            f"The labels name {len(category_names):,} categories, such as {quote_value(max(category_names))}, and the"
            f" limit is {MAX_CATEGORIES}. Check the label column."
        )
    if all(example.split != TRAIN for example in labelled):  # Without a training split, file names define no split.
        labelled = [example._replace(split=TRAIN) for example in labelled]
    is_mediaeval = category_names == set(mediaeval.CATEGORIES)
    categories = mediaeval.CATEGORIES if is_mediaeval else tuple(sorted(category_names))
    return LoadedDataset(_build_dataset(labelled, categories), _build_dataset(unlabelled, ()), graph)


def _build_dataset(examples: list[_Example], categories: tuple[str, ...]) -> TextDataset:
    levels = [[(example.levels or {}).get(category, ABSENT) for category in categories] for example in examples]
    author_ids = [example.author_id or "" for example in examples]
    return TextDataset(
        [example.id for example in examples],
        [example.text for example in examples],
        categories,
        np.array(levels, np.int8).reshape(len(examples), len(categories)),
        [example.split for example in examples],
        author_ids if any(author_ids) else None,
    )
