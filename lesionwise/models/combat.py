"""ComBat (Johnson et al. 2007), fitted on training lesions and then applied unchanged."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from lesionwise.errors import FitError, some
from lesionwise.models.steps import Step
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Floats


class ComBat(Step):
    """Each batch's features become `gain * value + offset`. Shape is left alone, so volume stays true."""

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        assert patients.batches is not None
        batches, values = patients.batches[patients.owners], patients.values
        self.batches_, self.features_ = sorted(set(batches)), patients.features.names
        members = [batches == batch for batch in self.batches_]
        if small := [batch for batch, rows in zip(self.batches_, members, strict=True) if rows.sum() < 2]:
            raise FitError(f"ComBat needs two training lesions from each batch, and {some(small)} has one")
        adjusted = ~patients.features.is_shape & np.all(
            [np.fmax.reduce(values[rows]) > np.fmin.reduce(values[rows]) for rows in members], axis=0
        )
        self.gain_, self.offset_ = (
            np.ones((len(members), len(adjusted))),
            np.zeros((len(members), len(adjusted))),
        )
        if len(members) > 1 and np.count_nonzero(adjusted) > 1:
            self.gain_[:, adjusted], self.offset_[:, adjusted] = _adjustments(values[:, adjusted], members)
        return self

    def transform(self, patients: Patients) -> Patients:
        assert patients.batches is not None
        if unseen := sorted(set(patients.batches) - set(self.batches_)):
            raise FitError(unseen_batch(unseen, self.batches_))
        batch = np.array([self.batches_.index(name) for name in patients.batches], int)[patients.owners]
        return patients.with_values(patients.values * self.gain_[batch] + self.offset_[batch])

    @classmethod
    def restored(cls, batches: list[str], gain: Floats, offset: Floats) -> Self:
        combat = cls()
        combat.batches_, combat.gain_, combat.offset_ = batches, gain, offset
        return combat


def unseen_batch(unseen: Iterable[str], known: Iterable[str]) -> str:
    return f"ComBat cannot harmonise {some(unseen)}, which it did not see in training; it knows {some(known)}"


def _adjustments(values: Floats, members: list[Array]) -> tuple[Floats, Floats]:
    mean, known = np.nanmean(values, axis=0), ~np.isnan(values)
    pooled = np.sqrt(
        sum(known[rows].sum(axis=0) * np.nanvar(values[rows], axis=0) for rows in members) / known.sum(axis=0)
    )
    shift, variance = np.array([_shrunken((values[rows] - mean) / pooled) for rows in members]).transpose(1, 0, 2)
    gain = 1 / np.sqrt(variance)
    return gain, mean - gain * (mean + shift * pooled)


def _shrunken(standard: Floats) -> tuple[Floats, Floats]:
    """One batch's shift and variance for each feature, drawn toward what all its features show."""
    count, shift_seen = np.sum(~np.isnan(standard), axis=0), np.nanmean(standard, axis=0)
    variance_seen = np.nanvar(standard, axis=0, ddof=1)
    centre, spread = shift_seen.mean(), shift_seen.var(ddof=1)
    typical, scatter = variance_seen.mean(), max(variance_seen.var(ddof=1), 1e-12)
    # An inverse gamma prior with that mean and variance.
    shape, scale = 2 + typical**2 / scatter, typical + typical**3 / scatter
    variance = variance_seen
    for _ in range(200):
        shift = (count * spread * shift_seen + variance * centre) / (count * spread + variance)
        squares = (count - 1) * variance_seen + count * (shift_seen - shift) ** 2
        variance, before = (scale + squares / 2) / (count / 2 + shape - 1), variance
        if np.max(np.abs(variance / before - 1)) < 1e-10:
            break
    return shift, variance
