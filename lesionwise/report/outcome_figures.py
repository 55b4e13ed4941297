"""Figures of one model's predictions against what happened. Each has a panel for every sample of patients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lesionwise.evaluation.accuracy import Predictions, log_rank_p
from lesionwise.report.drawing import BLUE, GREY, PALETTE, VERMILION, panels
from lesionwise.report.listings import capital
from lesionwise.report.model_names import model_title
from lesionwise.report.wording import Words, p_equals
from lesionwise.stats.curves import event_curve
from lesionwise.stats.outcomes import YEAR, Outcomes

_CHANCES = {"survival": "share free of the event", "incidence": "cumulative incidence", "probability": "share positive"}
_LINES = ("-", "--", "-.", ":")
Panels = Mapping[str, pd.DataFrame]  # by title


def _label(words: Words, which: str = "") -> str:
    return capital(f"{which} {_CHANCES[words.kind]}".strip())


def risk_groups(samples: Mapping[str, Predictions], words: Words) -> Figure:
    """Kaplan-Meier curves or, where another event competes, cumulative incidence."""
    figure, axes = panels(len(samples), 4.4, 3.7, across=2, sharey=True)
    for axis, (title, predictions) in zip(axes, samples.items(), strict=True):
        last = predictions.outcomes.time.max() / YEAR
        ticks = [tick for tick in MaxNLocator(7, integer=last > 3).tick_values(0, last) if 0 <= tick <= last]
        high = predictions.is_high_risk
        for line, (name, members, colour) in enumerate([("low risk", ~high, BLUE), ("high risk", high, VERMILION)]):
            outcomes = predictions.outcomes[members]
            if len(outcomes):
                _draw_curve(axis, outcomes, color=colour, linestyle=_LINES[line], label=name)
            _numbers_at_risk(axis, outcomes, ticks, name, colour, line)
        axis.set(title=title, xlabel="Years, and numbers at risk", ylabel=_label(words), xlim=(0, last), xticks=ticks)
        axis.tick_params(labelleft=True)
        p_value = log_rank_p(predictions)
        axis.legend(title="" if np.isnan(p_value) else f"log-rank {p_equals(p_value)}", alignment="left")
    axes[0].set_ylim(0, 1.02 if words.kind == "survival" else min(1.25 * axes[0].get_ylim()[1], 1.02))
    return figure


def _draw_curve(axis: Any, outcomes: Outcomes, **style: Any) -> None:
    curve = event_curve(outcomes)
    curve = 1 - curve if outcomes.kind == "survival" else curve
    years = curve.index / YEAR
    axis.step(years, curve["chance"], where="post", **style)
    axis.fill_between(years, curve["low"], curve["high"], step="post", color=style["color"], alpha=0.15, linewidth=0)


def _numbers_at_risk(axis: Any, outcomes: Outcomes, ticks: list[float], name: str, colour: str, line: int) -> None:
    style = {"xycoords": axis.get_xaxis_transform(), "textcoords": "offset points", "color": colour}
    drop = -44 - 12 * line
    axis.annotate(name, (0, 0), (-14, drop), ha="right", annotation_clip=False, **style)
    for tick in ticks:
        at_risk = np.sum(outcomes.time >= tick * YEAR)
        axis.annotate(str(at_risk), (tick, 0), (0, drop), ha="center", annotation_clip=False, **style)


def calibration(tables: Panels, words: Words) -> Figure:
    figure, axes = panels(len(tables), 3.6, 3.5)
    horizons = sorted({years for table in tables.values() for years in table["years"].fillna(0)})
    shown = pd.concat(tables.values())[["predicted", "observed_low", "observed_high"]]
    ends = (max(shown.min(axis=None) - 0.03, 0), min(shown.max(axis=None) + 0.03, 1))
    for axis, (title, table) in zip(axes, tables.items(), strict=True):
        axis.plot(ends, ends, ":", color=GREY)
        for years, rows in table.groupby(table["years"].fillna(0)):
            colour, marker = PALETTE[horizons.index(years)], "osD^"[horizons.index(years)]
            axis.vlines(rows["predicted"], rows["observed_low"], rows["observed_high"], colour, linewidth=0.8)
            axis.plot(rows["predicted"], rows["observed"], marker, color=colour, markersize=4, label=f"{years:.0f} y")
        axis.set(title=title, xlabel=_label(words, "predicted"), ylabel=_label(words, "observed"))
        if words.kind != "probability":
            axis.legend(loc="lower right", handletextpad=0)
    return figure


def decision_curves(tables: Panels) -> Figure:
    """Each table has a `model` column."""
    figure, axes = panels(len(tables), 4, 3.3, across=2)
    for axis, (title, table) in zip(axes, tables.items(), strict=True):
        _lines_by_model(axis, table, "threshold", "net_benefit")
        everyone = table.drop_duplicates("threshold")
        axis.plot(everyone["threshold"], everyone["net_benefit_treat_all"], color=GREY, linewidth=1, label="Treat all")
        axis.axhline(0, color="black", linewidth=0.8, label="Treat none")
        top = max(table[["net_benefit", "net_benefit_treat_all"]].max(axis=None), 0.02)
        when = "" if pd.isna(years := table["years"].iloc[0]) else f" by year {years:.0f}"
        axis.set(title=title, xlabel=f"Threshold for the chance{when}", ylabel="Net benefit")
        in_play = table.loc[table["net_benefit"].abs() > 0, "threshold"]
        axis.set_xlim(0, min(np.nan_to_num(in_play.max(), nan=1) + 0.1, 1))
        axis.set_ylim(-0.25 * top, 1.15 * top)
    _one_legend(figure)
    return figure


def roc_curves(tables: Panels) -> Figure:
    figure, axes = panels(len(tables), 3.5, 3.9)
    for axis, (title, table) in zip(axes, tables.items(), strict=True):
        axis.plot([0, 1], [0, 1], ":", color=GREY)
        _lines_by_model(axis, table, "false_positive_rate", "true_positive_rate")
        axis.set(title=title, xlabel="1 \u2212 specificity", ylabel="Sensitivity")
    _one_legend(figure)
    return figure


def _lines_by_model(axis: Any, table: pd.DataFrame, x: str, y: str) -> None:
    for index, (model, rows) in enumerate(table.groupby("model", sort=False)):
        axis.plot(rows[x], rows[y], _LINES[index], color=PALETTE[index], label=model_title(model))


def _one_legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
