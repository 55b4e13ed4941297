"""Repeated cross-validation of every method on the same folds, with paired intervals and verdicts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.aggregation.design import CLINICAL, TESTED, VOLUME, too_few
from lesionwise.aggregation.folds import (
    BEST,
    COMBINED,
    FOLDS,
    Data,
    Runner,
    Scores,
    Split,
    Subgroup,
    assign_folds,
    score_split,
)
from lesionwise.errors import FitError
from lesionwise.pooling.methods import METHODS
from lesionwise.stats.concordance import Pairs, count_pairs
from lesionwise.stats.intervals import CROSS_VALIDATION_WIDENING, Estimate, above_zero
from lesionwise.support.arrays import Bools, Ints
from lesionwise.support.hashing import seed_from

COLUMNS = [
    *("min_lesions", "method", "n_patients", "n_events", "c_index", "ci_low", "ci_high"),
    *("delta_volume", "delta_low", "delta_high", "beats_volume"),
    *("delta_shuffled", "delta_shuffled_low", "delta_shuffled_high", "beats_shuffled"),
    *("delta_clinical", "delta_clinical_low", "delta_clinical_high", "beats_clinical"),
    "reason",
]
SELECTION_COLUMNS = ["min_lesions", "method", "selected", "share_of_fits"]
Scored = list[tuple[Split, dict[str, Scores]]]


@dataclass(frozen=True)
class Evaluation:
    table: pd.DataFrame
    selections: pd.DataFrame  # how often each feature was picked, or for best_by_cv each method


def cross_validation_splits(data: Data, subgroup: Subgroup, members: Ints, repeats: int) -> list[Split]:
    patients, outcomes = data.patients[members], data.outcomes[members]
    seeds = [seed_from(data.recipe.seed, subgroup.min_lesions, repeat) for repeat in range(repeats)]
    return [
        Split(subgroup, members[folds != fold].tolist(), members[folds == fold].tolist())
        for folds in (assign_folds(patients, outcomes, FOLDS, seed) for seed in seeds)
        for fold in range(FOLDS)
    ]


def evaluate(data: Data, subgroups: Sequence[Subgroup], training: Bools, repeats: int, run: Runner) -> Evaluation:
    """Cross-validate among the `training` patients."""
    members = {s.min_lesions: np.flatnonzero(training & data.in_subgroup(s.min_lesions, training)) for s in subgroups}
    splits = [
        split
        for subgroup in subgroups
        if not too_few(data.outcomes[members[subgroup.min_lesions]])
        for split in cross_validation_splits(data, subgroup, members[subgroup.min_lesions], repeats)
    ]
    scored = _score(data, splits, run)
    table = tabulate(data, subgroups, training, scored, held_out=False)
    return Evaluation(table, _selections(scored, FOLDS * repeats))


def evaluate_holdout(data: Data, subgroups: Sequence[Subgroup], training: Bools, run: Runner) -> pd.DataFrame:
    """Fit once on the `training` patients, and score the others once."""
    splits = []
    for subgroup in subgroups:
        train, test = (
            np.flatnonzero(side & data.in_subgroup(subgroup.min_lesions, training)) for side in (training, ~training)
        )
        if not too_few(data.outcomes[train]) and not too_few(data.outcomes[test]):
            splits.append(Split(subgroup, train.tolist(), test.tolist()))
    return tabulate(data, subgroups, training, _score(data, splits, run), held_out=True)


def _score(data: Data, splits: list[Split], run: Runner) -> Scored:
    if data.shuffled is not None:
        splits = splits + [
            replace(
                split,
                shuffled=True,
                subgroup=replace(split.subgroup, methods=[m for m in split.subgroup.methods if m in TESTED]),
            )
            for split in splits
        ]
    return list(zip(splits, run(score_split, data, splits), strict=True))


def tabulate(
    data: Data, subgroups: Sequence[Subgroup], training: Bools, scored: Scored, *, held_out: bool
) -> pd.DataFrame:
    widening = 1 if held_out else CROSS_VALIDATION_WIDENING
    rows: list[dict[str, Any]] = []
    families: dict[str, list[tuple[dict[str, Any], Estimate]]] = {
        "volume": [],
        "shuffled": [],
        "clinical": [],
    }
    for subgroup in subgroups:
        own = [(split, scores) for split, scores in scored if split.subgroup.min_lesions == subgroup.min_lesions]
        for method in subgroup.methods:
            covered = data.in_subgroup(subgroup.min_lesions, training)
            covered &= METHODS[method].covers(data.patients) if method in METHODS else True
            among = covered & (training ^ held_out)
            outcomes = data.outcomes[among]
            row: dict[str, Any] = {
                "min_lesions": subgroup.min_lesions,
                "method": method,
                "n_patients": len(outcomes),
                "n_events": outcomes.events,
            }
            rows.append(row)
            trained = own and not too_few(data.outcomes[covered & training])
            row["reason"] = too_few(outcomes) or ("" if trained else "too few training patients or events")
            if not row["reason"]:
                for rival, difference in _fill(row, data, own, among, widening).items():
                    families[rival].append((row, difference))
    for rival, family in families.items():
        verdicts = above_zero([difference for _, difference in family], data.recipe.seed)
        for (row, _), verdict in zip(family, verdicts, strict=True):
            row[f"beats_{rival}"] = verdict and bool(row["ci_low"] > 0.5)  # beating an unlucky rival is not enough
    table = pd.DataFrame(rows, columns=COLUMNS)
    # A row with no estimate has not been shown to beat volume.
    table["beats_volume"] = table["beats_volume"].eq(True)
    return table.astype({"beats_shuffled": "boolean", "beats_clinical": "boolean", "reason": "str"})


def _fill(row: dict[str, Any], data: Data, scored: Scored, among: Bools, widening: float) -> dict[str, Estimate]:
    """Put a method's estimates in its row, and return its paired difference from each rival."""
    method = row["method"]

    def estimate(name: str, shuffled: bool = False) -> Estimate:
        results = [(split, scores[name]) for split, scores in scored if split.shuffled == shuffled]
        if failures := [scores.failure for _, scores in results if scores.failure]:
            what = "the shuffled control" if shuffled else name
            raise FitError(f"{what} failed in {len(failures)} of {len(results)} fits: {failures[0]}")
        pairs = reduce(add, (_pairs(data, split, scores, among) for split, scores in results))
        if np.isnan(pairs.c_index):
            raise FitError("no pair of held-out patients can be put in order")
        return Estimate.of(pairs, row["n_events"], widening)

    rivals = {"volume": (VOLUME, False)}
    rivals |= {"shuffled": (method, True)} if data.shuffled is not None and method in TESTED else {}
    rivals |= {"clinical": (CLINICAL, False)} if method == COMBINED else {}
    differences = {}
    try:
        own = estimate(method)
        row["c_index"], (row["ci_low"], row["ci_high"]) = own.value, own.interval(lowest=0)
        for rival, source in rivals.items():
            differences[rival] = difference = own - estimate(*source)
            bound = "delta" if rival == "volume" else f"delta_{rival}"
            row[f"delta_{rival}"], (row[f"{bound}_low"], row[f"{bound}_high"]) = (
                difference.value,
                difference.interval(),
            )
    except FitError as error:
        row["reason"] = str(error)
    return differences


def _pairs(data: Data, split: Split, scores: Scores, among: Bools) -> Pairs:
    """Pairs within one fold, since the risks of different folds' models are not on one scale."""
    risk = np.full(len(among), np.nan)
    risk[split.test] = np.array(scores.risks, float)
    return count_pairs(data.outcomes, np.where(among, risk, np.nan))


def _selections(scored: Scored, fits: int) -> pd.DataFrame:
    counts = Counter(
        (split.subgroup.min_lesions, method, selected)
        for split, by_method in scored
        if not split.shuffled
        for method, scores in by_method.items()
        if not scores.failure
        for selected in ([scores.chosen] if method == BEST else scores.features)
    )
    table = pd.DataFrame([(*key, count / fits) for key, count in counts.items()], columns=SELECTION_COLUMNS)
    return table.sort_values(
        ["min_lesions", "method", "share_of_fits", "selected"],
        ascending=[True, True, False, True],
        ignore_index=True,
    )
