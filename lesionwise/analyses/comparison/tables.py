"""The table of methods, with its verdicts corrected for many comparisons."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME, VOLUME
from lesionwise.evaluation.scores import Evaluation, Score, shuffled
from lesionwise.stats.intervals import above_zero
from lesionwise.support.arrays import Bools

COLUMNS = [
    *("min_lesions", "method", "n_patients", "n_events", "c_index", "ci_low", "ci_high"),
    *("delta_volume", "delta_low", "delta_high", "beats_volume"),
    *("delta_shuffled", "delta_shuffled_low", "delta_shuffled_high", "beats_shuffled"),
    *("delta_clinical", "delta_clinical_low", "delta_clinical_high", "beats_clinical"),
    "same_as",
    "reason",
]
BySubgroup = Mapping[int, Evaluation]  # by the least number of lesions


def method_table(evaluations: BySubgroup, among: Bools, seed: int, endpoints: int = 1) -> pd.DataFrame:
    scored: list[tuple[dict[str, Any], Score]] = []
    families: dict[tuple[str, bool], list[tuple[dict[str, Any], Score]]] = {}
    for min_lesions, evaluation in evaluations.items():
        members = among & evaluation.data.subgroup(min_lesions)
        for name in evaluation.models:
            score = evaluation.score(name, members, _rivals(name))
            spec = evaluation.specs[name]
            row = {"min_lesions": min_lesions, "method": name, "same_as": spec.same_as} | score.row()
            scored.append((row, score))
            # The radiomic methods are one family of comparisons. The other rows are not claims for radiomics.
            for rival in score.differences:
                families.setdefault((rival, spec.is_radiomic), []).append((row, score))
    for (rival, _), family in families.items():
        _judge(family, rival, seed, endpoints)
    table = pd.DataFrame([row for row, _ in scored])
    table = table.rename(columns={"delta_volume_low": "delta_low", "delta_volume_high": "delta_high"})
    table = table.reindex(columns=COLUMNS)
    # A row with no estimate has not been shown to beat volume.
    table["beats_volume"] = table["beats_volume"].eq(True)
    return table.astype({"beats_shuffled": "boolean", "beats_clinical": "boolean", "reason": "str"})


def _rivals(name: str) -> dict[str, str]:
    rivals = {"volume": VOLUME, "shuffled": shuffled(name)}
    return rivals | {"clinical": CLINICAL_PLUS_VOLUME} if name == CLINICAL_PLUS_RADIOMICS else rivals


def _judge(family: list[tuple[dict[str, Any], Score]], rival: str, seed: int, endpoints: int) -> None:
    verdicts = above_zero([score.margins[rival].gain for _, score in family], seed, endpoints)
    for (row, _), verdict in zip(family, verdicts, strict=True):
        row[f"beats_{rival}"] = verdict and bool(row["ci_low"] > 0.5)  # beating an unlucky rival is not enough


def selection_table(evaluations: BySubgroup) -> pd.DataFrame:
    """How often each feature was picked, or for best_by_cv each method."""
    rows = [
        (min_lesions, name, selected, count / len(evaluation.split.folds))
        for min_lesions, evaluation in evaluations.items()
        for name in evaluation.models
        for selected, count in Counter(item for fold in evaluation.results[name] for item in fold.selected).items()
    ]
    table = pd.DataFrame(rows, columns=["min_lesions", "method", "selected", "share_of_fits"])
    order = ["min_lesions", "method", "share_of_fits", "selected"]
    return table.sort_values(order, ascending=[True, True, False, True], ignore_index=True)


def filter_table(evaluations: BySubgroup) -> pd.DataFrame:
    """How many features the paper's filter dropped for following volume, as the mean over the training folds."""
    rows = []
    for min_lesions, evaluation in evaluations.items():
        for name in evaluation.models:
            if counts := [fold.volume_filter for fold in evaluation.results[name] if fold.volume_filter]:
                rows.append((min_lesions, name, *np.mean(counts, axis=0)))
    return pd.DataFrame(rows, columns=["min_lesions", "method", "features", "dropped"])
