"""Names and numbers as a reader should see them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lesionwise.analyses.comparison.design import BEST, MAIN
from lesionwise.analyses.comparison.details import RECALIBRATED
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME, SIZE_ALONE
from lesionwise.evaluation.verdicts import CROSS_VALIDATION, HELD_OUT
from lesionwise.pooling.methods import METHODS
from lesionwise.report.listings import capital
from lesionwise.results import Analysis

_TITLES = {
    MAIN: "main model",
    BEST: "best method, chosen in training",
    CLINICAL_PLUS_VOLUME: "covariates and size",
    CLINICAL_PLUS_RADIOMICS: "covariates, size and radiomics",
    RECALIBRATED: "main model, recalibrated (cross-validated)",
    SIZE_ALONE: "the same model on size alone",
    "volume": "total volume",
    "signature_plus_volume": "signature and volume",
    "signature_plus_stage": "signature and stage",
}


def model_name(name: str) -> str:
    if name.endswith("_shuffled"):
        return f"{model_name(name.removesuffix('_shuffled'))} on shuffled voxels"
    return _TITLES.get(name) or (METHODS[name].title if name in METHODS else name)


def model_title(name: str) -> str:
    return capital(model_name(name))


def endpoint_name(analysis: Analysis) -> str:
    """An endpoint that the study does not name need not be survival."""
    return analysis.endpoint.replace("_", " ") if analysis.folder else "the outcome"


def factor_name(factor: str) -> str:
    names = {"kernel": "reconstruction kernel", "scanner": "scanner model", "scanner_change": "change of scanner"}
    return names.get(factor, factor.replace("_", " "))


def index_name(analysis: Analysis) -> str:
    return "AUC" if analysis.kind == "probability" else "C-index"


def ratio_name(analysis: Analysis) -> str:
    names = {"survival": "Hazard ratio", "incidence": "Cause-specific hazard ratio", "probability": "Odds ratio"}
    return names[analysis.kind]


def events_name(analysis: Analysis) -> str:
    return "positive" if analysis.kind == "probability" else "event"


def subgroup_name(min_lesions: int) -> str:
    return "All patients" if min_lesions == 1 else f"{min_lesions} or more lesions"


def sample_name(where: str) -> str:
    return capital(where) if where in (CROSS_VALIDATION, HELD_OUT) else f"Cohort {where}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def with_interval(value: float, low: float, high: float, style: str = ".3f") -> str:
    if pd.isna(value):
        return ""
    if low == high:  # two models that rank alike
        return f"{value:{style}}"
    return f"{value:{style}} ({low:{style}} to {high:{style}})".replace("-", "\u2212")


def c_index(row: Any) -> str:
    return with_interval(row["c_index"], row["ci_low"], row["ci_high"]) + (
        " in reverse" if row["reversed"] is True else ""
    )


def difference(row: Any, rival: str) -> str:
    bound = f"delta_{rival}" if f"delta_{rival}_low" in row else "delta"
    return with_interval(row[f"delta_{rival}"], row[f"{bound}_low"], row[f"{bound}_high"], "+.3f")


def p_value(p: float | None) -> str:
    if p is None or pd.isna(p):
        return ""
    if p < 0.001:
        return "< 0.001"
    return f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def p_equals(p: float) -> str:
    return f"p {p_value(p)}" if p < 0.001 else f"p = {p_value(p)}"
