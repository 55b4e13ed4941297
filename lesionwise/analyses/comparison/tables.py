"""The table of methods, with its verdicts corrected for many comparisons."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from lesionwise.evaluation.accuracy import Predictions, agreement
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME, VOLUME
from lesionwise.evaluation.scores import Evaluation, shuffled
from lesionwise.evaluation.verdicts import LEVEL, Contest
from lesionwise.stats.intervals import above_zero
from lesionwise.support.arrays import Bools

COLUMNS = [
    *("min_lesions", "method", "n_patients", "n_events", "c_index", "ci_low", "ci_high"),
    *("delta_volume", "delta_low", "delta_high", "beats_volume"),
    *("delta_shuffled", "delta_shuffled_low", "delta_shuffled_high", "beats_shuffled"),
    *("delta_clinical", "delta_clinical_low", "delta_clinical_high", "beats_clinical"),
    "same_as",
    "reason",
    "reversed",
]
_AGREEMENT = ["observed_over_expected", "calibration_slope"]
BySubgroup = Mapping[int, Evaluation]  # by the least number of lesions


def method_table(evaluations: BySubgroup, among: Bools, seed: int) -> pd.DataFrame:
    rows, families = [], defaultdict(list)
    for min_lesions, evaluation in evaluations.items():
        members = among & evaluation.data.subgroup(min_lesions)
        for name in evaluation.models:
            score, spec = evaluation.score(name, members, _rivals(name)), evaluation.specs[name]
            rows.append({"min_lesions": min_lesions, "method": name, "same_as": spec.same_as} | score.row())
            # The radiomic methods are one family of comparisons. The other rows are not claims for radiomics.
            for kind, difference in score.differences.items():
                contest = partial(Contest.of, evaluation, members, "", name, [_rivals(name)[kind]])
                families[kind, spec.is_radiomic].append((rows[-1], difference.gain, contest))
    for (kind, _), family in families.items():
        for (row, _, contest), is_above in zip(family, above_zero([gain for _, gain, _ in family], seed), strict=True):
            row[f"beats_{kind}"] = is_above and contest().is_won(LEVEL)
    table = pd.DataFrame(rows).rename(columns={"delta_volume_low": "delta_low", "delta_volume_high": "delta_high"})
    table = table.reindex(columns=COLUMNS)
    # A row with no estimate has not been shown to beat volume.
    table["beats_volume"] = table["beats_volume"].eq(True)
    return table.astype({"beats_shuffled": "boolean", "beats_clinical": "boolean", "reason": "str"})


def with_agreement(table: pd.DataFrame, min_lesions: int, predictions: Mapping[str, Predictions]) -> pd.DataFrame:
    """With observed over expected events and the calibration slope, for the methods that have `predictions`."""
    figures = pd.DataFrame({method: agreement(own) for method, own in predictions.items()}).T
    figures = figures.reindex(table["method"].where(table["min_lesions"] == min_lesions), columns=_AGREEMENT)
    return table.join(figures.astype(float).set_axis(table.index))


def _rivals(name: str) -> dict[str, str]:
    rivals = {"volume": VOLUME, "shuffled": shuffled(name)}
    return rivals | {"clinical": CLINICAL_PLUS_VOLUME} if name == CLINICAL_PLUS_RADIOMICS else rivals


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
