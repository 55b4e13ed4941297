"""Steps that choose among the columns of one row a patient."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from lesionwise.errors import FitError
from lesionwise.models.steps import Step
from lesionwise.pooling.patients import Rows
from lesionwise.stats.concordance import feature_concordance
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ranks import spearman, varies
from lesionwise.support.arrays import Array

_REDUNDANCY_FLOOR = 0.001  # as in mrmr_selection


class Filter(Step, ABC):
    @abstractmethod
    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        """The positions of the free columns to keep."""

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        width, free = len(rows.names), rows.free.shape[1]
        kept = self._keep(rows, outcomes) if free else np.arange(0)
        self.columns_ = np.append(kept, np.arange(free, width))
        self.seen_, self.dropped_ = free, free - len(kept)
        if not len(self.columns_):
            raise FitError("no feature is left after filtering")
        return self

    def transform(self, rows: Rows) -> Rows:
        if np.array_equal(self.columns_, np.arange(len(rows.names))):
            return rows
        return replace(rows, values=rows.values.take(self.columns_, axis=1), names=rows.names[self.columns_])


class KeepNamed(Filter):
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.array([rows.names.tolist().index(name) for name in self.names])


class DropMostlyMissing(Filter):
    """A feature that most patients lack would mostly be the value that was filled in."""

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.flatnonzero(np.isnan(rows.free).mean(axis=0) <= 0.5)


class DropConstant(Filter):
    """To eight digits, since the rank of a rounding error means nothing."""

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.flatnonzero(np.ptp(rows.free, axis=0) > 1e-8 * np.abs(rows.free[0]))


class DropNearConstant(Filter):
    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        return np.flatnonzero(varies(rows.free))


class DropVolumeProxies(Filter):
    """Volume itself stays a candidate."""

    def __init__(self, correlation: float) -> None:
        self.correlation = correlation

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        is_volume = (rows.names == rows.volume)[: rows.free.shape[1]]
        if not is_volume.any():  # volume was constant, so nothing can follow it
            return np.arange(len(is_volume))
        correlations = spearman(rows.free[:, is_volume.argmax()], rows.free)
        return np.flatnonzero(is_volume | (np.abs(correlations) <= self.correlation))


class MinimumRedundancyMaximumRelevance(Filter):
    """Greedy: relevance, the distance of a feature's C-index from 0.5, over mean correlation with those chosen."""

    def __init__(self, count: int) -> None:
        self.count = count

    def _keep(self, rows: Rows, outcomes: Outcomes) -> Array:
        relevance = np.nan_to_num(np.abs(feature_concordance(outcomes, rows.free) - 0.5))
        unit = rows.free - rows.free.mean(axis=0)
        unit /= np.sqrt(np.sum(unit**2, axis=0))
        chosen: list[int] = []
        redundancy, score = np.zeros(len(relevance)), relevance.copy()
        # A column that the method itself forces in, such as lesion count, takes one of the places.
        for _ in range(min(self.count - rows.forced, int(np.count_nonzero(relevance)))):
            score[chosen] = -np.inf
            chosen.append(int(score.argmax()))
            redundancy += np.maximum(np.abs(unit[:, chosen[-1]] @ unit), _REDUNDANCY_FLOOR)
            mean = redundancy / len(chosen)
            score = np.where(relevance > 0, np.where(mean > 1 - 1e-12, 0, relevance / mean), -np.inf)
        return np.array(chosen, np.int64)
