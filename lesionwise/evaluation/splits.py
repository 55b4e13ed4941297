"""Who trains a model and who is scored by it: cross-validation, or once for a held-out set or another cohort."""

from dataclasses import dataclass

import numpy as np

from lesionwise.evaluation.data import ModelData
from lesionwise.stats.intervals import CROSS_VALIDATION_WIDENING
from lesionwise.support.arrays import Bools
from lesionwise.support.hashing import seed_from
from lesionwise.survival.specs import assign_folds

FOLDS = 5


@dataclass(frozen=True)
class Fold:
    """Positions among the data's patients."""

    train: list[int]
    test: list[int]


@dataclass(frozen=True)
class Split:
    folds: list[Fold]  # none, if there are too few patients to learn from
    training: Bools
    widening: float = 1  # of its intervals


def cross_validation(data: ModelData, members: Bools, repeats: int, *seed: int) -> Split:
    patients, outcomes, positions = data.patients[members], data.outcomes[members], np.flatnonzero(members)
    folds = []
    for repeat in range(0 if outcomes.shortfall else repeats):
        assigned = assign_folds(patients, outcomes, FOLDS, seed_from(*seed, repeat))
        folds += [Fold(positions[assigned != k].tolist(), positions[assigned == k].tolist()) for k in range(FOLDS)]
    return Split(folds, members, CROSS_VALIDATION_WIDENING)


def fit_once(data: ModelData, training: Bools, scored: Bools) -> Split:
    if data.outcomes[training].shortfall or not scored.any():
        return Split([], training)
    return Split([Fold(np.flatnonzero(training).tolist(), np.flatnonzero(scored).tolist())], training)
