"""Formats repeated measurements."""

import statistics
from collections.abc import Sequence


def format_median_and_range(values: Sequence[float], decimals: int = 0) -> str:
    median = f"{statistics.median(values):,.{decimals}f}"
    return f"{median} ({min(values):,.{decimals}f} to {max(values):,.{decimals}f})" if len(values) > 1 else median
