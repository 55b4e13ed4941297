"""Harrell's concordance index in n log n, kept as counts for each patient so that they can be resampled."""

from dataclasses import dataclass

import numpy as np

from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.numerics import compiled


@dataclass(frozen=True)
class Pairs:
    """For each patient, the comparable pairs that they are in and how many the risk puts in order."""

    concordant: Floats
    comparable: Floats

    def __add__(self, other: "Pairs") -> "Pairs":
        return Pairs(self.concordant + other.concordant, self.comparable + other.comparable)

    @property
    def c_index(self) -> float:
        total = self.comparable.sum()
        return float(self.concordant.sum() / total) if total else np.nan

    def influence(self) -> Floats:
        """How far the index falls when each patient is left out: the jackknife."""
        # Every pair is counted for both of its patients.
        remaining = self.comparable.sum() / 2 - self.comparable
        lost = self.concordant - self.c_index * self.comparable
        return np.asarray(np.divide(lost, remaining, out=np.zeros_like(lost), where=remaining > 0))


def count_pairs(outcomes: Outcomes, risk: Floats, folds: Ints | None = None) -> Pairs:
    """Pairs within each site and fold, among the patients whose risk is not NaN."""
    groups = outcomes.strata if folds is None else outcomes.strata * (folds.max() + 1) + folds
    groups = np.where(np.isnan(risk), -1, groups)
    return Pairs(*pair_counts(outcomes.time, outcomes.event, risk.astype(float), groups))


def concordance_index(outcomes: Outcomes, risk: Floats) -> float:
    return count_pairs(outcomes, risk).c_index


def feature_concordance(outcomes: Outcomes, values: Floats) -> Floats:
    """The index of each column of `values`, taken as a risk."""
    counts = np.zeros((2, values.shape[1]))
    for members in outcomes.by_site():
        columns = np.ascontiguousarray(values[members].T)
        counts += _column_counts(outcomes.time[members], outcomes.event[members], columns, np.argsort(columns, axis=1))
    return np.asarray(counts[0] / np.where(counts[1] > 0, counts[1], np.nan))


@compiled
def _ranks(values: Floats, order: Ints) -> Ints:
    """From 1, with no gaps; equal values share a rank."""
    ranks = np.ones(len(values), np.int64)
    for k in range(1, len(order)):
        ranks[order[k]] = ranks[order[k - 1]] + (values[order[k]] != values[order[k - 1]])
    return ranks


@compiled
def _exits(time: Floats, event: Bools) -> Ints:
    """The order of leaving the study. A patient censored on the day of an event outlived it."""
    exits = 2 * _ranks(time, np.argsort(time))
    for i in range(len(exits)):
        exits[i] -= event[i]
    return exits


@compiled
def _sweep(order: Ints, exits: Ints, ranks: Ints, asks: Bools, joins: Bools) -> tuple[Floats, Floats]:
    """For each patient who `asks`: of those earlier in `order` who `join`, how many rank lower, and how many."""
    count = len(order)
    tree, tied = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)  # a Fenwick tree over ranks
    lower, seen = np.zeros(count), np.zeros(count)
    joined = waiting = 0
    for patient in order:
        while exits[order[waiting]] != exits[patient]:
            other = order[waiting]
            waiting += 1
            if joins[other]:
                joined += 1
                node = ranks[other]
                tied[node] += 1
                while node <= count:
                    tree[node] += 1
                    node += node & -node
        if asks[patient]:
            below, node = 0, ranks[patient] - 1
            while node > 0:
                below += tree[node]
                node -= node & -node
            lower[patient], seen[patient] = below + tied[ranks[patient]] / 2, joined
    return lower, seen


@compiled
def pair_counts(time: Floats, event: Bools, risk: Floats, groups: Ints) -> tuple[Floats, Floats]:
    """For each patient, the concordant and the comparable pairs in their group. Group -1 has none."""
    concordant, comparable = np.zeros(len(time)), np.zeros(len(time))
    order, start = np.argsort(groups), 0
    for stop in range(1, len(order) + 1):
        if stop < len(order) and groups[order[stop]] == groups[order[start]]:
            continue
        members, start = order[start:stop], stop
        if groups[members[0]] < 0:
            continue
        events, risks, everyone = event[members], risk[members], np.ones(len(members), np.bool_)
        exits, ranks = _exits(time[members], events), _ranks(risks, np.argsort(risks))
        outrisked, outlived_by = _sweep(np.argsort(-exits), exits, ranks, events, everyone)
        misordered, outlived = _sweep(np.argsort(exits), exits, ranks, everyone, events)
        for place, patient in enumerate(members):
            concordant[patient] = outrisked[place] + outlived[place] - misordered[place]
            comparable[patient] = outlived_by[place] + outlived[place]
    return concordant, comparable


@compiled
def _column_counts(time: Floats, event: Bools, columns: Floats, orders: Ints) -> Floats:
    exits, everyone = _exits(time, event), np.ones(len(time), np.bool_)
    last_first = np.argsort(-exits)
    counts = np.empty((2, len(columns)))
    for k in range(len(columns)):
        concordant, comparable = _sweep(last_first, exits, _ranks(columns[k], orders[k]), event, everyone)
        counts[0, k], counts[1, k] = concordant.sum(), comparable.sum()
    return counts
