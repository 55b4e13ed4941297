"""Which methods can be compared in which subgroup, and why the others cannot."""

import numpy as np

from lesionwise.aggregation.folds import BEST, COMBINED, Subgroup
from lesionwise.errors import InputError, some
from lesionwise.pooling.methods import METHODS, RADIOMIC, Family
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes

MIN_PATIENTS, MIN_EVENTS = 20, 10
VOLUME, CLINICAL = "total_volume", "clinical_plus_volume"
TESTED = [*RADIOMIC, BEST]


def family_of(method: str) -> Family:
    return "chosen in training" if method == BEST else "clinical" if method == COMBINED else METHODS[method].family


def check_methods(methods: list[str] | None) -> list[str]:
    """The radiomic methods asked for, in the standard order. Baselines always run."""
    if unknown := [name for name in methods or () if name not in (*METHODS, BEST, COMBINED)]:
        raise InputError(f"aggregation.methods: unknown {some(unknown)}; choose from {some(TESTED, 20)}")
    return [name for name in TESTED if methods is None or name in methods]


def too_few(outcomes: Outcomes) -> str:
    """Why these patients can give no estimate, or nothing if they can."""
    if len(outcomes) >= MIN_PATIENTS and outcomes.events >= MIN_EVENTS:
        return ""
    return f"{len(outcomes)} patients with {outcomes.events} events; an estimate needs {MIN_PATIENTS} and {MIN_EVENTS}"


def design_subgroup(min_lesions: int, wanted: list[str], patients: Patients) -> tuple[Subgroup, dict[str, str]]:
    """`patients` are the subgroup's. Also gives the reason for each method that is left out."""
    reasons = {name: reason for name in RADIOMIC if (reason := _inapplicable(name, min_lesions, patients))}
    pool = [name for name in wanted if name != BEST] or RADIOMIC * (BEST in wanted)
    candidates = [name for name in pool if name not in reasons and METHODS[name].covers(patients).all()]
    if len(candidates) < 2:
        reasons[BEST] = "it needs two methods that cover every patient"
    if len(patients) and np.ptp(patients.counts) == 0:
        reasons["lesion_count"] = "every patient has the same number of lesions"
    if not candidates:
        reasons[COMBINED] = "no radiomic method covers every patient"
    rows = [*wanted, VOLUME, "lesion_count", *(["clinical", CLINICAL, COMBINED] if patients.covariates else [])]
    subgroup = Subgroup(min_lesions, [name for name in rows if name not in reasons], candidates)
    return subgroup, {name: reasons[name] for name in rows if name in reasons}


def _inapplicable(name: str, min_lesions: int, patients: Patients) -> str:
    method = METHODS[name]
    if method.compares_lesions and min_lesions < 2:
        return "it needs two lesions in every patient"
    if method.label and method.label not in patients.lesions.labels:
        return f"the study file does not set labels.{method.label}"
    if method.label and not patients.lesions.labels[method.label].any():
        return f"no lesion matches the `{method.label}` pattern"
    return ""
