"""Survival outcomes, and folds that share them out evenly."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.errors import counted
from lesionwise.support.arrays import Array, Bools, Floats, Ints

MIN_PATIENTS, MIN_EVENTS = 20, 10


@dataclass(frozen=True)
class Outcomes:
    time: Floats
    event: Bools

    @classmethod
    def of(cls, clinical: pd.DataFrame) -> "Outcomes":
        return cls(clinical["time"].to_numpy(float, copy=True), clinical["event"].to_numpy(bool, copy=True))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: Array) -> "Outcomes":
        return Outcomes(self.time[which], self.event[which])

    @property
    def events(self) -> int:
        return int(np.count_nonzero(self.event))

    @property
    def shortfall(self) -> str:
        """Why these patients can give no estimate, or nothing if they can."""
        if len(self) >= MIN_PATIENTS and self.events >= MIN_EVENTS:
            return ""
        found = f"{counted(len(self), 'patient')} with {counted(self.events, 'event')}"
        return f"{found}; an estimate needs {MIN_PATIENTS} and {MIN_EVENTS}"

    def structured(self) -> Array:
        """In the form that scikit-survival takes."""
        return np.array(list(zip(self.event, self.time, strict=True)), [("event", bool), ("time", float)])


def stratified_folds(folds: int, seed: int, *strata: Array) -> Ints:
    """Each patient's fold: sorted by the strata, shuffled within them, and dealt round like cards."""
    count = len(strata[0])
    order = np.lexsort((np.random.default_rng(seed).random(count), *strata[::-1]))
    assigned = np.empty(count, np.int64)
    assigned[order] = np.arange(count) % folds
    return assigned
