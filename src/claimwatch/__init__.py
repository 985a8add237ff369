"""Rumour tracking on a stream. docs/library.md describes the functions of this module.

>>> import claimwatch, pandas
>>> verdicts = pandas.DataFrame(claimwatch.score("posts.csv"))
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from claimwatch.pipeline.library.api import DroppedInputWarning, load_model, read_threads, score
    from claimwatch.schemas.errors import ClaimwatchError

__all__ = ["ClaimwatchError", "DroppedInputWarning", "load_model", "read_threads", "score"]


def __getattr__(name: str) -> object:
    """Import on first use, so that the CLI starts quickly and `claimwatch.models` imports on Python 3.12."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "schemas.errors" if name == "ClaimwatchError" else "pipeline.library.api"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
