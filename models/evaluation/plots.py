"""The evaluation tables that are curves, plotted in one image."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from claimwatch.models.evaluation.tables import Table

_CURVES = {
    "by_replies": ("Early detection, by replies", "replies", "macro_f1"),
    "by_minutes": ("Early detection, by minutes since the claim", "minutes", "macro_f1"),
    "calibration": ("Calibration", "mean_p", "rumours"),
    "coverage": ("Accuracy against coverage", "decided", "accuracy"),
}
"""The title, x column and y column, by table name."""
_AXIS_LABELS = {
    "macro_f1": "macro-F1",
    "mean_p": "p_rumour",
    "rumours": "share that are rumours",
    "decided": "share decided",
}


def plot_curves(tables: Sequence[Table], title: str, output_path: Path) -> None:
    curve_tables = [table for table in tables if table.name in _CURVES]
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    figure.suptitle(title)
    for table, axes in zip(curve_tables, figure.subplots(2, 2).flat, strict=True):
        subtitle, x_column, y_column = _CURVES[table.name]
        x, y = ([row[table.columns.index(column)] for row in table.rows] for column in (x_column, y_column))
        axes.plot(x, y, marker="o")
        x_label, y_label = (_AXIS_LABELS.get(column, column) for column in (x_column, y_column))
        axes.set(title=subtitle, xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.3)
        if y_column == "macro_f1":
            axes.set_xscale("symlog", linthresh=1)
            axes.set_xticks(x, list(map(str, x)))
            axes.minorticks_off()
            axes.set_ylim(min(y) - 0.03, max(y) + 0.03)  # Without a margin, a change of 0.001 looks like a trend.
        elif table.name == "calibration":
            axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    figure.savefig(output_path, dpi=90)
