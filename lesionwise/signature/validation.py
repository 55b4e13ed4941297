"""The frozen signature beside volume and stage, in each cohort and subgroup."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lesionwise.aggregation.design import too_few
from lesionwise.cohorts.clinical import columns_of
from lesionwise.errors import FitError
from lesionwise.signature.statistics import log_rank
from lesionwise.signature.training import Sample, cox_weights, rival_weights
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.cox import linear_risk
from lesionwise.stats.intervals import Estimate
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats

COLUMNS = [
    *("cohort", "model", "n_patients", "n_events", "c_index", "ci_low", "ci_high", "in_sample"),
    *(f"delta_{rival}{end}" for rival in ("volume", "stage", "shuffled") for end in ("", "_low", "_high")),
    "reason",
]
SCREEN_FALSE_DISCOVERY_RATE = 0.1
_RIVALS = {
    "signature": {"volume": "volume", "stage": "stage", "shuffled": "signature_shuffled"},
    "signature_plus_volume": {"volume": "volume"},
    "signature_plus_stage": {"stage": "stage"},
}
Risks = dict[str, Floats | str]  # by model: each patient's risk, or why there is none


def rival_risks(samples: list[Sample], signature: list[Floats]) -> list[Risks]:
    """For each cohort, the risk from every model. The first cohort trains them."""
    risks: list[Risks] = [{"signature": risk} for risk in signature]
    rivals = {"volume": [np.log(sample.patients.total_volumes)[:, np.newaxis] for sample in samples]}
    stages = [columns_of(sample.clinical, "stage").to_numpy(float) for sample in samples]
    if width := stages[0].shape[1]:
        rivals["stage"] = [stage if stage.size else np.full((len(stage), width), np.nan) for stage in stages]
    for rival, columns in rivals.items():
        joined = [np.column_stack(pair) for pair in zip(signature, columns, strict=True)]
        for model, values, weigh in ((rival, columns, rival_weights), (f"signature_plus_{rival}", joined, cox_weights)):
            try:
                weights = weigh(values[0], samples[0].outcomes)
                found: list[Any] = [linear_risk(own, weights) for own in values]
            except FitError as error:
                found = [f"{rival} cannot be fitted: {error}"] * len(samples)
            for own, risk in zip(risks, found, strict=True):
                own[model] = risk
    return risks


def concordance_rows(outcomes: Outcomes, risks: Risks, among: Bools) -> list[dict[str, Any]]:
    def estimate(risk: Floats, used: Bools) -> Estimate:
        return Estimate.of(count_pairs(outcomes, np.where(used, risk, np.nan)), outcomes[used].events)

    rows = []
    for model, risk in risks.items():
        if isinstance(risk, str):
            rows.append({"model": model, "reason": risk})
            continue
        used = among & ~np.isnan(risk)
        row: dict[str, Any] = {
            "model": model,
            "n_patients": int(used.sum()),
            "n_events": outcomes[used].events,
            "reason": too_few(outcomes[used]),
        }
        rows.append(row)
        if row["reason"]:
            continue
        own = estimate(risk, used)
        row["c_index"], (row["ci_low"], row["ci_high"]) = own.value, own.interval(lowest=0)
        for rival, name in _RIVALS.get(model, {}).items():
            other = risks.get(name, "")
            if not isinstance(other, str) and not too_few(outcomes[(both := used & ~np.isnan(other))]):
                difference = estimate(risk, both) - estimate(other, both)
                row[f"delta_{rival}"], (row[f"delta_{rival}_low"], row[f"delta_{rival}_high"]) = (
                    difference.value,
                    difference.interval(),
                )
    return rows


def subgroup_rows(sample: Sample, risks: Risks) -> list[dict[str, Any]]:
    """The signature within each level of each subgroup column, and whether its score differs between levels."""
    rows, risk = [], np.asarray(risks["signature"])
    for variable, column in columns_of(sample.clinical, "subgroup").items():
        levels = {level: (column == level).to_numpy() & ~np.isnan(risk) for level in sorted(column.dropna().unique())}
        scores = [risk[own] for own in levels.values() if own.any()]
        p_value = stats.kruskal(*scores).pvalue if len(scores) > 1 else np.nan
        for level, own in levels.items():
            row = concordance_rows(sample.outcomes, {name: risks[name] for name in ("signature", "volume")}, own)[0]
            rows.append({"variable": variable, "level": level, **row, "risk_differs_p": p_value})
    return rows


def screen_features(training: Sample, sample: Sample) -> pd.DataFrame:
    """Every feature split at its training median, with the false discovery rate controlled within the cohort."""
    features = sample.features.dropna(axis=1)
    medians = training.features.median().reindex(features.columns).dropna()
    p_values = log_rank(sample.outcomes, (features[medians.index] > medians).to_numpy())
    # A feature that does not split this cohort was still tried.
    rates = stats.false_discovery_control(np.nan_to_num(p_values, nan=1))
    return pd.DataFrame(
        {
            "feature": medians.index,
            "training_median": medians.to_numpy(),
            "p_value": p_values,
            "fdr": rates,
            "significant": rates <= SCREEN_FALSE_DISCOVERY_RATE,
        }
    )
