"""Intervals for a concordance index or a paired difference, and verdicts corrected for many tries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from lesionwise.stats.concordance import Pairs
from lesionwise.support.arrays import Floats

# Under cross-validation a patient is both scored and learned from, which resampling the scores cannot see.
# For a model that learns only noise this doubles the variance. benchmarks/error_rate.py checks the factor.
CROSS_VALIDATION_WIDENING = float(np.sqrt(2))
_TAIL = 0.025
_DRAWS = 10_000


@dataclass(frozen=True)
class Estimate:
    """A value with each patient's influence on it, from leaving out one patient at a time."""

    value: float
    influence: Floats
    events: int

    @classmethod
    def of(cls, pairs: Pairs, events: int) -> "Estimate":
        return cls(pairs.c_index, pairs.influence(), events)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must be over the same patients."""
        return Estimate(self.value - other.value, self.influence - other.influence, self.events)

    def widened(self, factor: float) -> "Estimate":
        return Estimate(self.value, factor * self.influence, self.events)

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(np.sum(self.influence**2)))

    @property
    def p_value(self) -> float:
        """Two-sided, against zero."""
        if not self.standard_error:
            return 1.0
        return float(2 * stdtr(max(self.events - 1, 1), -abs(self.value) / self.standard_error))

    def margin(self, tail: float = _TAIL) -> float:
        return float(stdtrit(max(self.events - 1, 1), 1 - tail)) * self.standard_error

    def interval(self, lowest: float = -1) -> tuple[float, float]:
        """95%, cut to the values that are possible."""
        return max(self.value - self.margin(), lowest), min(self.value + self.margin(), 1)


def above_zero(differences: Sequence[Estimate], seed: int) -> list[bool]:
    """Which differences have a lower bound above zero, when all the 95% bounds must hold at once.

    The bound comes from the largest standardised difference in a multiplier bootstrap over patients,
    so that methods which nearly repeat each other cost less than independent tries.
    """
    varying = [d.influence / d.standard_error for d in differences if d.standard_error > 0]
    if not varying:
        return [False] * len(differences)
    # Normal weights for each patient give normal draws with this correlation, so draw those directly.
    spread, axes = np.linalg.eigh(np.array(varying) @ np.array(varying).T)
    root = axes * np.sqrt(spread.clip(0)) @ axes.T
    draws = np.random.default_rng(seed).standard_normal((_DRAWS, len(varying))) @ root
    level = 1 - _TAIL
    critical = max(np.quantile(draws.max(axis=1), level), ndtri(level))
    return [bool(d.standard_error > 0 and d.value > d.margin(ndtr(-critical))) for d in differences]
