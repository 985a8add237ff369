"""The standard library's C parser for CSV, with a field size limit that is independent of the rest of the process.

`csv.field_size_limit` is global, and its default of 128 KiB is below the size of a valid post. Raising it would affect
an application that imports claimwatch, and restoring it after each row would be slow and not thread-safe. The limit is
per-module state of the `_csv` extension (PEP 489), so a second instance of that module has its own.
"""

import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

from claimwatch.agents.parsers.validation import MAX_RECORD_BYTES


def _create_module_instance(name: str) -> ModuleType:
    """Return a new instance of the module `name`, without adding it to `sys.modules`."""
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import _csv
else:
    _csv = _create_module_instance("_csv")

_csv.field_size_limit(MAX_RECORD_BYTES)

create_csv_reader = _csv.reader
"""Like `csv.reader`. Pass format parameters by keyword, because no dialect names are registered."""
CsvError = _csv.Error
"""What that reader raises. It is not `csv.Error`."""
