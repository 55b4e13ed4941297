"""Figures of the aggregation study, and of the checks on it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lesionwise.analyses.comparison.design import family_of, tested_methods
from lesionwise.errors import counted
from lesionwise.evaluation.baselines import VOLUME
from lesionwise.evaluation.verdicts import Contest
from lesionwise.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    VERMILION,
    panels,
    short,
)
from lesionwise.report.wording import events_name, index_name, model_title, subgroup_name
from lesionwise.results import Analysis
from lesionwise.support.arrays import Ints

_FAMILIES = {
    "one lesion": (BLUE, "o"),
    "some lesions": (ORANGE, "s"),
    "all lesions": (GREEN, "D"),
    "chosen in training": (VERMILION, "^"),
    "baseline": ("black", "v"),
    "clinical": (PURPLE, "P"),
}


def _forest(
    table: pd.DataFrame, analysis: Analysis, columns: tuple[str, str, str], label: str, filled: str = ""
) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """One panel for each subgroup, one line for each method."""
    table = table.dropna(subset=columns[0])
    methods = sorted(
        dict.fromkeys(table["method"]),
        key=lambda name: tested_methods().index(name) if name in tested_methods() else 99,
    )
    subgroups = list(table.groupby("min_lesions"))
    figure, axes = panels(len(subgroups), 2.6, 1.5 + 0.23 * len(methods), margin=2.3, sharex=True, sharey=True)
    for axis, (min_lesions, rows) in zip(axes, subgroups, strict=True):
        for row in rows.to_dict("records"):
            (colour, marker), y = _FAMILIES[family_of(row["method"])], methods.index(row["method"])
            axis.plot([row[columns[1]], row[columns[2]]], [y, y], color=colour, linewidth=1.6)
            axis.plot(
                row[columns[0]],
                y,
                marker,
                color=colour,
                markerfacecolor=colour if not filled or row[filled] else "white",
            )
        patients, events = (
            counted(int(rows["n_patients"].max()), "patient"),
            counted(int(rows["n_events"].max()), events_name(analysis)),
        )
        axis.set(
            title=f"{subgroup_name(min_lesions)}\n{patients}, {events}", xlabel=label, ylim=(len(methods) - 0.4, -0.6)
        )
        axis.set_yticks(range(len(methods)), map(model_title, methods))
        axis.grid(axis="y", color="#eeeeee")
    return figure, [(axis, rows) for axis, (_, rows) in zip(axes, subgroups, strict=True)]


def _legend(figure: Figure, methods: pd.Series, *extra: Line2D) -> None:
    shown = {family: style for family, style in _FAMILIES.items() if family in set(methods.map(family_of))}
    handles = [Line2D([], [], color=colour, marker=marker, label=family) for family, (colour, marker) in shown.items()]
    figure.legend(handles=[*handles, *extra], loc="outside lower center", ncols=4 if len(figure.axes) > 1 else 2)


def methods_by_subgroup(table: pd.DataFrame, analysis: Analysis) -> Figure:
    figure, drawn = _forest(table, analysis, ("c_index", "ci_low", "ci_high"), f"Held-out {index_name(analysis)}")
    for axis, rows in drawn:
        axis.axvline(0.5, color=GREY, linestyle=":", zorder=0)
        for volume in rows.loc[rows["method"] == VOLUME, "c_index"]:
            axis.axvline(volume, color="black", linestyle="--", linewidth=1, zorder=0)
    chance, volume = (
        Line2D([], [], color=GREY, linestyle=":", label="chance"),
        Line2D([], [], color="black", linestyle="--", label="total volume"),
    )
    _legend(figure, table["method"], chance, volume)
    return figure


def differences(table: pd.DataFrame, rival: str, analysis: Analysis) -> Figure:
    table = table[table["method"] != VOLUME].dropna(subset=f"delta_{rival}")
    bound = "delta" if rival == "volume" else f"delta_{rival}"
    label = f"{index_name(analysis)} minus " + ("total volume's" if rival == "volume" else "shuffled voxels'")
    figure, drawn = _forest(
        table, analysis, (f"delta_{rival}", f"{bound}_low", f"{bound}_high"), label, f"beats_{rival}"
    )
    for axis, _ in drawn:
        axis.axvline(0, color="black", linewidth=1, zorder=0)
    _legend(
        figure,
        table["method"],
        Line2D([], [], color=GREY, marker="o", linestyle="", label="filled: better after correction"),
    )
    return figure


def selection_frequency(selections: pd.DataFrame, min_lesions: int) -> Figure:
    chosen = selections[selections["min_lesions"] == min_lesions]
    chosen = chosen.assign(selected=chosen["selected"].str.removesuffix("@1"))
    shares = chosen.pivot(index="selected", columns="method", values="share_of_fits").fillna(0)
    shares = shares.loc[shares.mean(axis=1).nlargest(15).index, [name for name in tested_methods() if name in shares]]
    figure, (axis,) = panels(1, 5.2 + 0.42 * shares.shape[1], 2.2 + 0.24 * len(shares))
    image = axis.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axis.set_yticks(range(len(shares)), [short(name, 56) for name in shares.index])
    axis.set_xticks(
        range(shares.shape[1]), map(model_title, shares.columns), rotation=40, ha="right", rotation_mode="anchor"
    )
    figure.colorbar(image, label="Share of training folds", format=PercentFormatter(1))
    return figure


def lesions_per_patient(counts: Ints) -> Figure:
    figure, (axis,) = panels(1, 6, 2.3)
    axis.bar(*np.unique(counts, return_counts=True), color=BLUE)
    axis.set(xlabel="Lesions", ylabel="Patients", xlim=(0, max(counts.max(), 3) + 1))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, prune="lower"))
    axis.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def perturbation_icc(table: pd.DataFrame) -> Figure:
    cohorts = list(table.groupby("cohort"))
    figure, axes = panels(len(cohorts), 4, 2.5)
    for axis, (name, rows) in zip(axes, cohorts, strict=True):
        axis.hist(rows["icc"].dropna().clip(lower=0), np.linspace(0, 1, 21), color=BLUE, edgecolor="white")
        axis.set(title=short(name), xlabel="ICC under perturbation (below 0 shown as 0)", ylabel="Features")
    return figure


def sites_forest(contests: list[Contest], analysis: Analysis) -> Figure:
    """Each site, scored by a model of the others: its index, and its gain over the strongest measure of size there."""
    figure, (indices, gains) = panels(2, 2.8, 1.3 + 0.34 * len(contests), margin=2, sharey=True)
    for y, contest in enumerate(contests):
        index, gain = contest.score.c_index, contest.difference.gain
        assert index
        for axis, estimate in ((indices, index), (gains, gain)):
            axis.plot(estimate.interval(), [y, y], color=BLUE, linewidth=1.6)
            axis.plot(estimate.value, y, "s", color=BLUE)
        indices.plot(contest.difference.rival_index, y, "v", color="black")
    events = events_name(analysis)
    labels = [
        f"{short(own.where, 24)}\n{own.score.patients:,} patients, {counted(own.score.events, events)}"
        for own in contests
    ]
    indices.set(
        yticks=range(len(contests)), yticklabels=labels, ylim=(len(contests) - 0.5, -0.5), xlabel=index_name(analysis)
    )
    indices.axvline(0.5, color=GREY, linestyle=":", zorder=0)
    gains.axvline(0, color="black", linewidth=1, zorder=0)
    gains.set(xlabel=f"{index_name(analysis)} minus size's")
    gains.locator_params(axis="x", nbins=4)
    marks = {"model of the other sites": (BLUE, "s"), "strongest measure of size": ("black", "v")}
    handles = [
        Line2D([], [], color=colour, marker=mark, linestyle="", label=name) for name, (colour, mark) in marks.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure
