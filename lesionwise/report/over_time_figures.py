"""The waterfall and the spider plot, from the rows of response.csv."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lesionwise.cohort.timeline import GROWN, SHRUNK
from lesionwise.report.drawing import BLUE, GREY, ORANGE, SKY, VERMILION, panels, short

CHANGE = "diameter_change_percent"
_COLOURS = {"CR": BLUE, "PR": SKY, "SD": ORANGE, "PD": VERMILION, "NE": GREY}
_HIGHEST = 100  # percent. One lesion that trebles would flatten everyone else's change
_MOST_NAMED = 40


def waterfall(response: pd.DataFrame) -> Figure:
    figure, axes = _panels(response)
    for axis, rows in axes:
        rows = rows.dropna(subset=CHANGE).sort_values(CHANGE, kind="stable").drop_duplicates("patient_id")[::-1]
        places, heights = np.arange(len(rows)), rows[CHANGE].clip(upper=_HIGHEST)
        colours = rows["response"].map(_COLOURS)
        axis.bar(places, heights, color=colours, edgecolor=colours, linewidth=0.8 * (len(rows) <= _MOST_NAMED))
        is_new = (rows["new_lesions"] > 0).to_numpy()
        marks = axis.scatter(
            places[is_new], heights.clip(lower=0)[is_new] + 5, s=14, c="black", marker="^", label="New lesion"
        )
        names = [short(name, 14) for name in rows["patient_id"]] if len(rows) <= _MOST_NAMED else []
        axis.set_xticks(places[: len(names)], names, rotation=90, fontsize=7)
        axis.set(xlabel="" if names else f"{len(rows):,} patients", ylabel="Best change in the sum of diameters (%)")
        _legend(axis, rows["response"], [marks] if is_new.any() else [])
    return figure


def spider(response: pd.DataFrame, by_cohort: dict[str, list[str]]) -> Figure:
    figure, axes = _panels(response)
    for axis, rows in axes:
        visits = by_cohort[rows["cohort"].iloc[0]]
        has_days = rows["day"].notna().all()
        rows = rows.assign(x=rows["day"] if has_days else rows["visit"].map(visits.index), y=rows[CHANGE])
        rows = rows.assign(y=rows["y"].where(rows["response"] != "", 0).clip(upper=_HIGHEST)).dropna(subset="y")
        lines = [own[["x", "y"]].to_numpy(float) for _, own in rows.groupby("patient_id")]
        axis.add_collection(LineCollection(lines, colors=GREY, linewidths=0.6, alpha=0.6 if len(lines) < 100 else 0.2))
        later = rows[rows["response"] != ""]
        axis.scatter(later["x"], later["y"], s=12, c=later["response"].map(_COLOURS), zorder=3)
        axis.set(xlabel="Day" if has_days else "", ylabel="Change in the sum of diameters (%)")
        if not has_days:
            axis.set_xticks(range(len(visits)), [short(name, 14) for name in visits])
        _legend(axis, later["response"], [])
    return figure


def _panels(response: pd.DataFrame) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    cohorts = [(name, rows) for name, rows in response.groupby("cohort", sort=False) if rows[CHANGE].notna().any()]
    figure, axes = panels(len(cohorts), 8, 3.4, across=1)
    for axis, (name, _) in zip(axes, cohorts, strict=True):
        axis.set_title(short(name) if len(cohorts) > 1 else "")
        for ratio, style in ((SHRUNK, ":"), (1, "-"), (GROWN, ":")):
            axis.axhline(100 * (ratio - 1), color="black", linewidth=0.6, linestyle=style)
    return figure, [(axis, rows) for axis, (_, rows) in zip(axes, cohorts, strict=True)]


def _legend(axis: Any, grades: pd.Series, more: list[Any]) -> None:
    handles = [Patch(color=colour, label=grade) for grade, colour in _COLOURS.items() if grade in set(grades)]
    axis.legend(handles=handles + more, loc="upper left", bbox_to_anchor=(1, 1))
