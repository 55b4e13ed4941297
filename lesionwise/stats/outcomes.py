"""Outcomes, and folds that share them out evenly."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.errors import counted
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.arrays import Array, Bools, Floats, Ints

YEAR = 365.25  # in days, as times are
MIN_PATIENTS, MIN_EVENTS = 20, 10


@dataclass(frozen=True)
class Outcomes:
    """A yes is held as an event on day 1, and a no as censored on day 2. The C-index is then the AUC.

    A competing event counts as censored, so that models and their C-indices are cause-specific.
    """

    time: Floats
    event: Bools
    kind: OutcomeKind = "survival"
    competing: Bools | None = None

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Outcomes":
        """From `event`, with `time` unless it is a yes or no, and with `competing` if anything does."""
        event = table["event"].to_numpy(bool, copy=True)
        if "time" not in table:
            return cls(np.where(event, 1.0, 2.0), event, "probability")
        time = table["time"].to_numpy(float, copy=True)
        if "competing" in table:
            return cls(time, event, "incidence", table["competing"].to_numpy(bool, copy=True))
        return cls(time, event)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: Array) -> "Outcomes":
        competing = None if self.competing is None else self.competing[which]
        return Outcomes(self.time[which], self.event[which], self.kind, competing)

    @property
    def is_yes_or_no(self) -> bool:
        return self.kind == "probability"

    @property
    def events(self) -> int:
        return int(np.count_nonzero(self.event))

    @property
    def information(self) -> int:
        """The count that limits what can be learned: events, or the rarer of yes and no."""
        return min(self.events, len(self) - self.events) if self.is_yes_or_no else self.events

    @property
    def shortfall(self) -> str:
        """Why these patients can give no estimate, or nothing if they can."""
        if len(self) >= MIN_PATIENTS and self.information >= MIN_EVENTS:
            return ""
        if self.is_yes_or_no:
            return f"{self.events} yes and {len(self) - self.events} no; an estimate needs {MIN_EVENTS} of each"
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
