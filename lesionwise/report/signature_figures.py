"""Figures of the signature study."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lesionwise.analyses.signature.clustering import Clustering
from lesionwise.features.names import feature_columns, group_of
from lesionwise.report.drawing import BLUE, GREY, PALETTE, panels, short
from lesionwise.report.model_names import model_title
from lesionwise.support.arrays import Floats


def cohort_title(cohort: str, training: str) -> str:
    return short(cohort, 20) + (" (training, in-sample)" if cohort == training else " (validation)")


def concordance(table: pd.DataFrame, training: str, index: str) -> Figure:
    table = table.dropna(subset="c_index")
    models, cohorts = list(dict.fromkeys(table["model"])), list(table.groupby("cohort", sort=False))
    figure, axes = panels(len(cohorts), 3, 1.1 + 0.28 * len(models), margin=1.6, sharex=True, sharey=True)
    for axis, (cohort, rows) in zip(axes, cohorts, strict=True):
        y, colours = (
            rows["model"].map(models.index),
            [BLUE if "signature" in name else "black" for name in rows["model"]],
        )
        axis.hlines(y, rows["ci_low"], rows["ci_high"], colours)
        axis.scatter(rows["c_index"], y, c=colours)
        axis.axvline(0.5, color=GREY, linestyle=":")
        axis.set(
            title=cohort_title(cohort, training),
            xlabel=index,
            yticks=range(len(models)),
            yticklabels=list(map(model_title, models)),
            ylim=(len(models) - 0.4, -0.6),
        )
    return figure


def cluster_map(clustering: Clustering, training: str) -> Figure:
    scores = clustering.scores
    strips = pd.concat([clustering.clusters.rename("cluster"), clustering.variables], axis=1)
    figure = Figure(figsize=(9, 5.4 + 0.22 * strips.shape[1]))
    grid = figure.add_gridspec(2, 2, height_ratios=(0.22 * strips.shape[1], 4.4), width_ratios=(1, 45))
    top, side, main = (
        figure.add_subplot(grid[0, 1]),
        figure.add_subplot(grid[1, 0]),
        figure.add_subplot(grid[1, 1]),
    )
    image = main.imshow(scores.T, cmap="RdBu_r", vmin=-3, vmax=3, aspect="auto", interpolation="auto")
    main.set(xticks=[], yticks=[], xlabel=f"{len(scores):,} patients")
    for boundary in np.flatnonzero(np.diff(clustering.clusters)):
        main.axvline(boundary + 0.5, color="black", linewidth=1)
    figure.colorbar(image, ax=main, label="z-score", shrink=0.6)

    top.imshow([_shades(column) for _, column in strips.items()], aspect="auto", interpolation="nearest")
    labels = [f"{short(name, 22)} ({_span(column)})" for name, column in strips.items()]
    top.set(xticks=[], yticks=range(len(labels)), yticklabels=labels, title=cohort_title(training, training))
    top.yaxis.tick_right()
    groups = pd.Series([group_of(name) if feature_columns([name]) else "own" for name in scores.columns])
    colours = dict(zip(sorted(set(groups)), PALETTE, strict=False))
    side.imshow([[to_rgb(colours[group])] for group in groups], aspect="auto", interpolation="nearest")
    side.set(xticks=[], yticks=[], ylabel=f"{scores.shape[1]:,} features")
    figure.legend(
        handles=[Patch(color=colour, label=group) for group, colour in colours.items()],
        loc="outside lower center",
        ncols=4,
        title="Feature group",
    )
    return figure


def _shades(column: pd.Series) -> Floats:
    """Dark to light in the order of the levels; white where unknown."""
    codes, levels = pd.factorize(column, sort=True)
    return np.where(codes[:, np.newaxis] < 0, 1.0, colormaps["cividis"](codes / max(len(levels) - 1, 1))[:, :3])


def _span(column: pd.Series) -> str:
    levels = [
        f"{level:g}" if isinstance(level, float) else short(level, 12) for level in sorted(column.dropna().unique())
    ]
    return " to ".join(dict.fromkeys(levels[:1] + levels[-1:]))


def enrichment_map(table: pd.DataFrame) -> Figure:
    """The 30 sets with the lowest false discovery rate among those significant for any feature."""
    sets = (
        table[table["significant"]]
        .assign(size=-table["nes"].abs())
        .sort_values(["fdr", "size"])["gene_set"]
        .unique()[:30]
    )
    scores, marks = (
        table.pivot(index="gene_set", columns="feature", values=name).loc[sets, table["feature"].unique()]
        for name in ("nes", "significant")
    )
    figure, (axis,) = panels(1, 8, 2.4 + 0.22 * len(sets))
    image = axis.imshow(scores.abs(), cmap="Blues", vmin=0, aspect="auto")
    rows, columns = np.nonzero(marks.eq(True).to_numpy())
    axis.plot(columns, rows, "*", color="white", markeredgecolor="black", markeredgewidth=0.5, markersize=9)
    axis.set_yticks(range(len(sets)), [short(name, 60) for name in sets])
    axis.set_xticks(range(scores.shape[1]), map(short, scores.columns), rotation=30, ha="right", rotation_mode="anchor")
    figure.colorbar(image, label="Absolute NES")
    return figure
