"""The steps between one row a patient and a learner. Each learns from the training patients alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from lesionwise.errors import FitError
from lesionwise.stats.concordance import feature_concordance
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.compiling import compiled

MOST_COMMON_SHARE = 0.95
VOLUME_CORRELATION = 0.1
_REDUNDANCY_FLOOR = 0.001  # as in mrmr_selection


@dataclass(frozen=True)
class Rows:
    """One row a patient. The last `forced` columns pass every filter."""

    values: Floats
    names: Array
    volume: str = ""  # the column that says how large the row's lesions are
    forced: int = 0
    covariates: dict[str, Array] = field(default_factory=dict)

    @property
    def free(self) -> Floats:
        return self.values[:, : len(self.names) - self.forced]

    def plus(self, columns: dict[str, Array], *, forced: bool = False) -> "Rows":
        """With more columns. Free ones must come before any forced ones."""
        values = np.column_stack([self.values, *columns.values()])
        names = np.append(self.names, np.array(list(columns), object))
        return replace(self, values=values, names=names, forced=self.forced + forced * len(columns))


class Step(BaseEstimator):  # type: ignore[misc]
    """scikit-learn's base class, which has no types."""


class _Filter(Step, ABC):
    @abstractmethod
    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        """The positions of the free columns to keep."""

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        width = len(rows.names)
        free = self._keep(rows, outcomes) if width > rows.forced else np.arange(0)
        self.columns_ = np.array([*free, *range(width - rows.forced, width)], np.int64)
        if not len(self.columns_):
            raise FitError("no feature is left after filtering")
        return self

    def transform(self, rows: Rows) -> Rows:
        return replace(rows, values=rows.values.take(self.columns_, axis=1), names=rows.names[self.columns_])


class KeepNamed(_Filter):
    def __init__(self, names: list[str]) -> None:
        self.names = names

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.array([rows.names.tolist().index(name) for name in self.names])


class DropNearConstant(_Filter):
    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.flatnonzero(varies(rows.free))


class DropVolumeProxies(_Filter):
    """Volume itself stays a candidate."""

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        is_volume = (rows.names == rows.volume)[: rows.free.shape[1]]
        if not is_volume.any():  # volume was constant, so nothing can follow it
            return np.arange(len(is_volume))
        return np.flatnonzero(is_volume | independent_of(rows.free[:, is_volume.argmax()], rows.free))


class MinimumRedundancyMaximumRelevance(_Filter):
    """Greedy: relevance, the distance of a feature's C-index from 0.5, over mean correlation with those chosen."""

    def __init__(self, count: int) -> None:
        self.count = count

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        relevance = np.nan_to_num(np.abs(feature_concordance(outcomes, rows.free) - 0.5))
        unit = rows.free - rows.free.mean(axis=0)
        unit /= np.sqrt(np.sum(unit**2, axis=0))
        chosen: list[int] = []
        redundancy, score = np.zeros(len(relevance)), relevance.copy()
        for _ in range(min(self.count, int(np.count_nonzero(relevance)))):
            score[chosen] = -np.inf
            chosen.append(int(score.argmax()))
            redundancy += np.maximum(np.abs(unit[:, chosen[-1]] @ unit), _REDUNDANCY_FLOOR)
            mean = redundancy / len(chosen)
            score = np.where(relevance > 0, np.where(mean > 1 - 1e-12, 0, relevance / mean), -np.inf)
        return np.array(chosen, np.int64)


class FillMissing(Step):
    """With the training median. A column with no value at all becomes a constant."""

    def fit(self, rows: Rows, outcomes: Outcomes | None = None) -> Self:
        self.training_ = rows.values  # medians are slow, and seldom needed
        return self

    def transform(self, rows: Rows) -> Rows:
        gaps = np.isnan(rows.values)
        if not gaps.any():
            return rows
        medians, needed = np.zeros(len(rows.names)), gaps.any(axis=0) & ~np.isnan(self.training_).all(axis=0)
        medians[needed] = np.nanmedian(self.training_[:, needed], axis=0)
        return replace(rows, values=np.where(gaps, medians, rows.values))


class AddCovariates(Step):
    """Numbers as they are; categories as one indicator for each level seen in training."""

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        self.levels_ = {
            name: sorted(set(column[pd.notna(column)]))
            for name, column in rows.covariates.items()
            if column.dtype == object
        }
        return self

    def transform(self, rows: Rows) -> Rows:
        columns: dict[str, Array] = {}
        for name, column in rows.covariates.items():
            levels = self.levels_.get(name)
            columns |= {name: column} if levels is None else {f"{name} = {level}": column == level for level in levels}
        return rows.plus(columns, forced=True)


class Standardise(Step):
    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        self.mean_, spread = rows.values.mean(axis=0), rows.values.std(axis=0)
        varying = spread > 1e-12 * np.abs(self.mean_)
        if not varying.any():
            raise FitError("no predictor varies among the training patients")
        self.scale_ = np.where(varying, spread, 1)
        return self

    def transform(self, rows: Rows) -> Rows:
        return replace(rows, values=(rows.values - self.mean_) / self.scale_)


def varies(values: Floats) -> Bools:
    """A test that does not depend on units: no one value, to eight digits, fills 95% of the column."""
    return _share_of_most_common(np.ascontiguousarray(values)) < MOST_COMMON_SHARE


def independent_of(volume: Floats, values: Floats) -> Bools:
    return np.asarray(np.abs(spearman(volume, values)) <= VOLUME_CORRELATION)


def spearman(target: Floats, values: Floats) -> Floats:
    """The rank correlation of each column with `target`. NaN where either is constant."""
    columns = np.ascontiguousarray(values.T, float)
    _, group, sizes = np.unique(target, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - (sizes - 1) / 2)[group]
    return _rank_correlation(ranks - (len(target) + 1) / 2, columns, np.argsort(columns, axis=1))


@compiled
def _share_of_most_common(values: Floats) -> Floats:
    """Right for a value that fills over half its column, which Boyer and Moore's vote finds in one pass."""
    count, width = values.shape
    leader, votes, matches = np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(count):
        for k in range(width):
            leader[k] = leader[k] if votes[k] else values[row, k]
            votes[k] += 1 if abs(values[row, k] - leader[k]) <= 1e-8 * abs(leader[k]) else -1
    for row in range(count):
        for k in range(width):
            matches[k] += abs(values[row, k] - leader[k]) <= 1e-8 * abs(leader[k])
    matches /= count
    return matches


@compiled
def _rank_correlation(centred_target: Floats, columns: Floats, orders: Ints) -> Floats:
    count = len(centred_target)
    correlations, target_squares = np.empty(len(columns)), np.sum(centred_target**2)
    for k in range(len(columns)):
        products = squares = tied_total = 0.0
        first = 0
        for last in range(count):
            tied_total += centred_target[orders[k, last]]
            if last == count - 1 or columns[k, orders[k, last + 1]] != columns[k, orders[k, last]]:
                rank = (first + last - count + 1) / 2
                products += rank * tied_total
                squares += rank * rank * (last - first + 1)
                first, tied_total = last + 1, 0.0
        correlations[k] = products / np.sqrt(squares * target_squares)
    return correlations
