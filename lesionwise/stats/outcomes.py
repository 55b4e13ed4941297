"""Outcomes, and folds that share them out evenly."""

from dataclasses import dataclass, replace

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
    With `sites`, every statistic that takes these outcomes compares patients within a site only.
    """

    time: Floats
    event: Bools
    kind: OutcomeKind = "survival"
    competing: Bools | None = None
    sites: Ints | None = None
    site_names: tuple[str, ...] = ()  # by the numbers in `sites`; empty text for an unknown site

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Outcomes":
        """From `event`, with `time` unless it is a yes or no, and with any `competing` and `site`."""
        event = table["event"].to_numpy(bool, copy=True)
        if "time" not in table:
            outcomes = cls(np.where(event, 1.0, 2.0), event, "probability")
        elif "competing" in table:
            outcomes = cls(
                table["time"].to_numpy(float, copy=True), event, "incidence", table["competing"].to_numpy(bool)
            )
        else:
            outcomes = cls(table["time"].to_numpy(float, copy=True), event)
        if "site" not in table or table["site"].isna().all():
            return outcomes
        sites, names = pd.factorize(table["site"].fillna(""), sort=True)
        return replace(outcomes, sites=sites.astype(np.int64), site_names=tuple(names))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: Array) -> "Outcomes":
        competing = None if self.competing is None else self.competing[which]
        sites = None if self.sites is None else self.sites[which]
        return Outcomes(self.time[which], self.event[which], self.kind, competing, sites, self.site_names)

    @property
    def strata(self) -> Ints:
        return np.zeros(len(self), np.int64) if self.sites is None else self.sites

    @property
    def site_of_each(self) -> list[str]:
        return [self.site_names[site] if self.site_names else "" for site in self.strata]

    def by_site(self) -> list[Ints]:
        """The positions of each site's patients."""
        return [np.flatnonzero(self.strata == site) for site in np.unique(self.strata)]

    def site_indicators(self) -> Floats:
        return np.equal.outer(self.strata, np.unique(self.strata)).astype(float)

    def pooled(self) -> "Outcomes":
        return replace(self, sites=None, site_names=())

    def within(self, levels: Array) -> "Outcomes":
        """With each site divided by these levels, such as scanners."""
        numbers = pd.factorize(levels, sort=True)[0]
        return replace(self, sites=self.strata * (numbers.max() + 2) + numbers + 1, site_names=())

    def last_first(self) -> tuple[Ints, Bools]:
        """An order by site and then by falling time, and for each place in it whether a site starts there."""
        order = np.lexsort((-self.time, self.strata))
        return order, np.diff(self.strata[order], prepend=-1) != 0

    def of_competing_event(self) -> "Outcomes":
        assert self.competing is not None
        return replace(self, event=self.competing, kind="survival", competing=None)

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

    def folds(self, count: int, seed: int, *strata: Array) -> Ints:
        """Each patient's fold, with sites, events and `strata` shared out evenly.

        A site too small to put two patients in each fold stays in one, since it would otherwise give no pairs.
        """
        assigned = stratified_folds(count, seed, self.strata, self.event, *strata)
        small = [members for members in self.by_site() if len(members) < min(2 * count, len(self) / count)]
        for turn, site in enumerate(np.random.default_rng(seed).permutation(len(small))):
            assigned[small[site]] = turn % count
        return assigned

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
