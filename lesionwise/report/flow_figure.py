"""The flow diagram of one endpoint, from its rows of flow.csv."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lesionwise.errors import counted
from lesionwise.report.drawing import panels, short
from lesionwise.report.flow import CAUSES
from lesionwise.report.wording import Words

_BOX = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": "black", "linewidth": 0.7}
_ARROW = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 7}


def flow_diagram(rows: pd.DataFrame, words: Words) -> Figure:
    cohorts = rows.to_dict("records")
    lines = max(
        sum(map(bool, map(row.get, CAUSES))) + bool(row["held_out"]) + bool(row["not_scored"]) for row in cohorts
    )
    figure, axes = panels(len(cohorts), 4.1, 2.3 + 0.2 * lines, across=2)
    for axis, row in zip(axes, cohorts, strict=True):
        _draw(axis, row, words)
    return figure


def _draw(axis: Any, row: Any, words: Words) -> None:
    found = f"Cohort {short(row['cohort'], 30)}\n{counted(row['found'], 'patient')} found"
    analysed = [
        f"{row['analysed']:,} analysed, with {counted(row['lesions'], 'lesion')} and "
        f"{counted(row['events'], words.event)}"
    ]
    if row["held_out"]:
        analysed.append(f"{row['analysed'] - row['held_out']:,} for development, and {row['held_out']:,} held out")
    if row["not_scored"]:
        analysed.append(f"{row['not_scored']:,} could not be scored by the model")
    boxes = [
        axis.text(0.03, y, text, va=side, bbox=_BOX)
        for y, side, text in ((0.95, "top", found), (0.05, "bottom", "\n".join(analysed)))
    ]
    top, bottom = (("axes fraction", box) for box in boxes)
    axis.annotate("", (0.1, 1), (0.1, 0), bottom, top, arrowprops=_ARROW, zorder=0)
    if causes := [f"{row[cause]:,}  {title[0].lower()}{title[1:]}" for cause, title in CAUSES.items() if row[cause]]:
        axis.annotate("", (0.2, 0.52), (0.1, 0.52), arrowprops=_ARROW)
        axis.text(
            0.2, 0.52, "\n".join([f"{row['found'] - row['analysed']:,} excluded:", *causes]), va="center", bbox=_BOX
        )
    axis.set_axis_off()
