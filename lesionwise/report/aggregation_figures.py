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
from lesionwise.report.listings import capital
from lesionwise.report.model_names import model_title, rival_name, sample_name
from lesionwise.report.wording import Words, subgroup_name
from lesionwise.support.arrays import Ints

_FAMILIES = {
    "one lesion": (BLUE, "o"),
    "some lesions": (ORANGE, "s"),
    "all lesions": (GREEN, "D"),
    "chosen in training": (VERMILION, "^"),
    "baseline": ("black", "v"),
    "clinical": (PURPLE, "P"),
}
_SMALL: Any = {"ha": "center", "va": "bottom", "fontsize": 6.5}


def _forest(
    table: pd.DataFrame, words: Words, columns: tuple[str, str, str], label: str, filled: str = ""
) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """One panel for each subgroup, one line for each method."""
    table = table.dropna(subset=columns[0])
    methods = list(dict.fromkeys(table["method"]))
    titles = dict(table[["method", "title"]].drop_duplicates("method").to_numpy())
    subgroups = list(table.groupby("min_lesions"))
    figure, axes = panels(len(subgroups), 2.6, 1.5 + 0.26 * len(methods), margin=2.3, sharex=True, sharey=True)
    for axis, (min_lesions, rows) in zip(axes, subgroups, strict=True):
        for row in rows.to_dict("records"):
            (colour, marker), y = _FAMILIES[family_of(row["method"])], methods.index(row["method"])
            axis.plot([row[columns[1]], row[columns[2]]], [y, y], color=colour, linewidth=1.6)
            if row["reversed"] is True:
                axis.annotate("in reverse", (row[columns[0]], y), (0, 3), textcoords="offset points", **_SMALL)
            axis.plot(
                row[columns[0]],
                y,
                marker,
                color=colour,
                markerfacecolor=colour if not filled or row[filled] else "white",
            )
        size = words.size(int(rows["n_patients"].max()), int(rows["n_events"].max()))
        axis.set(title=f"{subgroup_name(min_lesions)}\n{size}", xlabel=label, ylim=(len(methods) - 0.4, -0.6))
        axis.set_yticks(range(len(methods)), map(titles.get, methods))
        axis.grid(axis="y", color="#eeeeee")
    return figure, [(axis, rows) for axis, (_, rows) in zip(axes, subgroups, strict=True)]


def _legend(figure: Figure, methods: pd.Series, *extra: Line2D) -> None:
    shown = {family: style for family, style in _FAMILIES.items() if family in set(methods.map(family_of))}
    handles = [Line2D([], [], color=colour, marker=marker, label=family) for family, (colour, marker) in shown.items()]
    figure.legend(handles=[*handles, *extra], loc="outside lower center", ncols=4 if len(figure.axes) > 1 else 2)


def methods_by_subgroup(table: pd.DataFrame, words: Words) -> Figure:
    figure, drawn = _forest(table, words, ("c_index", "ci_low", "ci_high"), f"Held-out {words.index}")
    for axis, rows in drawn:
        axis.axvline(0.5, color=GREY, linestyle=":", zorder=0)
        for volume in rows.loc[rows["method"] == VOLUME, "c_index"]:
            axis.axvline(volume, color="black", linestyle="--", linewidth=1, zorder=0)
    chance, volume = (
        Line2D([], [], color=GREY, linestyle=":", label="chance"),
        Line2D([], [], color="black", linestyle="--", label="total volume"),
    )
    drawn_methods = table.dropna(subset="c_index")["method"]
    _legend(figure, drawn_methods, chance, *[volume] * (VOLUME in set(drawn_methods)))
    return figure


def differences(table: pd.DataFrame, rival: str, words: Words) -> Figure:
    table = table[table["method"] != VOLUME].dropna(subset=f"delta_{rival}")
    bound = "delta" if rival == "volume" else f"delta_{rival}"
    label = f"{words.index} minus " + ("total volume's" if rival == "volume" else "shuffled voxels'")
    figure, drawn = _forest(table, words, (f"delta_{rival}", f"{bound}_low", f"{bound}_high"), label, f"beats_{rival}")
    for axis, _ in drawn:
        axis.axvline(0, color="black", linewidth=1, zorder=0)
    filled = Line2D([], [], color=GREY, marker="o", linestyle="", label="filled: better after correction")
    _legend(figure, table["method"], *[filled] * bool(table[f"beats_{rival}"].any()))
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


def sites_forest(contests: list[Contest], words: Words) -> Figure:
    """Each site, scored by a model of the others: its index, and its gain over the strongest measure of size there."""
    figure, (indices, gains) = panels(2, 2.8, 1.3 + 0.34 * len(contests), margin=2, sharey=True)
    for y, contest in enumerate(contests):
        index, gain = contest.score.c_index, contest.difference.gain
        assert index
        for axis, estimate in ((indices, index), (gains, gain)):
            axis.plot(estimate.interval(), [y, y], color=BLUE, linewidth=1.6)
            axis.plot(estimate.value, y, "s", color=BLUE)
        indices.plot(contest.indices[1].value, y, "v", color="black")
    labels = [f"{short(own.where, 24)}\n{words.size(own.score.patients, own.score.events)}" for own in contests]
    indices.set(yticks=range(len(contests)), yticklabels=labels, ylim=(len(contests) - 0.5, -0.5), xlabel=words.index)
    indices.axvline(0.5, color=GREY, linestyle=":", zorder=0)
    gains.axvline(0, color="black", linewidth=1, zorder=0)
    gains.set(xlabel=f"{words.index} minus size's")
    gains.locator_params(axis="x", nbins=4)
    marks = {"model of the other sites": (BLUE, "s"), "strongest measure of size": ("black", "v")}
    handles = [
        Line2D([], [], color=colour, marker=mark, linestyle="", label=name) for name, (colour, mark) in marks.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return figure


def overview(contests: list[Contest], names: list[str], words: Words) -> Figure:
    """A model beside its strongest rival, in each sample. `names` are the contests' models."""
    figure = Figure(figsize=(4.3, 0.6 + 0.72 * max(len(contests), 1.5)))
    axis, labels = figure.subplots(), {}
    for place, (contest, name) in enumerate(zip(contests, names, strict=True)):
        heading = f"{short(sample_name(contest.where), 28)}: {counted(contest.score.patients, 'patient')}"
        axis.text(0.01, 3 * place, heading, weight="bold", va="center", transform=axis.get_yaxis_transform())
        axis.plot([0.5, 0.5], [3 * place + 0.5, 3 * place + 2.5], ":", color=GREY)
        pair = zip(contest.indices, (name, rival_name(contest)), (BLUE, "black"), strict=True)
        for y, (index, label, colour) in enumerate(pair, 3 * place + 1):
            axis.plot(index.interval(lowest=0), [y, y], color=colour, linewidth=1.6)
            axis.plot(index.value, y, "o", color=colour)
            labels[y] = capital(label).replace(" in reverse", "\nin reverse")
    axis.set(xlabel=f"{words.index} (0.5 is chance)", ylim=(3 * len(contests) - 0.3, -0.5))
    axis.set_yticks(list(labels), labels.values())
    axis.spines["left"].set_visible(False)
    axis.tick_params(left=False)
    return figure
