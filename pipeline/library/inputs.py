"""Converts the arguments of the library's functions to archive inputs and read options."""

import io
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from claimwatch.pipeline.archives.archive import ArchiveInput
from claimwatch.pipeline.archives.input_path import NamedStream
from claimwatch.pipeline.archives.options import ReadOptions, normalize_columns, validate_source_name
from claimwatch.schemas.errors import ClaimwatchError


@runtime_checkable
class DataFrame(Protocol):
    """The part of `pandas.DataFrame` that is used here. pandas is not a dependency."""

    @property
    def columns(self) -> Any: ...

    @property
    def index(self) -> Any: ...

    def reset_index(self, *args: Any, **kwargs: Any) -> Any: ...


type Source = str | PathLike[str] | Iterable[str | PathLike[str]] | DataFrame


def to_archive_inputs(source: Source) -> list[ArchiveInput]:
    if isinstance(source, DataFrame):
        return [NamedStream("DataFrame", io.BytesIO(_encode_dataframe(source)))]
    is_collection = isinstance(source, Iterable) and not isinstance(source, str | Mapping | io.IOBase)
    paths: list[Any] = list(source) if is_collection else [source]  # type: ignore[arg-type]
    for path in paths:
        if not isinstance(path, str | PathLike):
            raise TypeError(f"source must be a path, several paths or a pandas DataFrame, not {type(path).__name__}.")
    if not paths:
        raise ClaimwatchError("source contains no paths. If it is the result of a glob, check the pattern.")
    return [Path(path).expanduser() for path in paths]


def to_read_options(
    source_name: str | None, columns: Mapping[str, str] | None, date_order: Literal["dmy", "mdy"] | None
) -> ReadOptions:
    if date_order not in (None, "dmy", "mdy"):
        raise ClaimwatchError(f'date_order must be "dmy" or "mdy", not {date_order!r}.')
    return ReadOptions(validate_source_name(source_name), normalize_columns((columns or {}).items()), date_order)


def _encode_dataframe(frame: DataFrame) -> bytes:
    """Return JSON Lines with one line per row. A named index, such as `id`, becomes a column."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    table = frame.reset_index(level=index_names) if index_names else frame.reset_index(drop=True)
    if duplicate_names := list(table.columns[table.columns.duplicated()]):
        raise ClaimwatchError(f"DataFrame: two columns are named {duplicate_names[0]!r}. Drop or rename one.")
    if table.empty:
        raise ClaimwatchError("DataFrame: it has no rows.")
    try:
        lines: str = table.to_json(
            orient="records", lines=True, date_format="iso", date_unit="us", double_precision=15, default_handler=str
        )
        return lines.encode()
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        raise ClaimwatchError(
            f"DataFrame: a cell is not valid UTF-8 text ({error.reason}). Decode or drop the columns that hold bytes."
        ) from None
