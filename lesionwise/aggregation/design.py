"""Which models are compared in which subgroup, and why the others cannot be."""

from dataclasses import dataclass, replace

import numpy as np

from lesionwise.errors import InputError, some
from lesionwise.evaluation.baselines import (
    CLINICAL,
    CLINICAL_PLUS_RADIOMICS,
    CLINICAL_PLUS_VOLUME,
    COUNT,
    VOLUME,
    baseline,
    clinical_models,
)
from lesionwise.pooling.methods import METHODS, Family, Method, radiomic_methods
from lesionwise.pooling.patients import Patients
from lesionwise.study import Aggregation, Study
from lesionwise.survival.specs import ModelSpec, PaperSelection

BEST = "best_by_cv"


@dataclass(frozen=True)
class Subgroup:
    min_lesions: int
    specs: list[ModelSpec]  # the rows of the results
    left_out: dict[str, str]  # the reason for each method that has no row


def tested_methods() -> list[str]:
    return [*radiomic_methods(), BEST]


def family_of(method: str) -> Family:
    if method == BEST:
        return "chosen in training"
    return METHODS[method].family if method in METHODS else "clinical"


def check_methods(methods: list[str] | None) -> list[str]:
    """The radiomic methods asked for, in the standard order. Baselines always run."""
    offered = tested_methods()
    always_run = [*METHODS, CLINICAL, CLINICAL_PLUS_VOLUME, CLINICAL_PLUS_RADIOMICS]
    if unknown := [name for name in methods or () if name not in (*offered, *always_run)]:
        raise InputError(f"aggregation.methods: unknown {some(unknown)}; choose from {some(offered, 20)}")
    return [name for name in offered if methods is None or name in methods]


def check_pooling(study: Study) -> None:
    """That each method the study names exists, and has the labels that it needs."""
    needs: list[tuple[str, str, str]] = []  # key, method and cohort
    if aggregation := study.aggregation:
        check_methods(aggregation.methods)
        needs += [("aggregation.methods", name, aggregation.cohort) for name in aggregation.methods or ()]
    if signature := study.signature:
        offered = [name for name in radiomic_methods() if METHODS[name].keeps_names]
        if signature.method not in offered:
            raise InputError(f"signature.method: unknown {signature.method!r}; choose from {some(offered, 20)}")
        cohorts = [signature.train, *signature.validation]
        cohorts += [signature.expression.cohort] if signature.expression else []
        needs += [("signature.method", signature.method, cohort) for cohort in cohorts]
    for key, name, cohort in needs:
        if name in METHODS and (label := METHODS[name].label) and label not in study.cohorts[cohort].labels:
            raise InputError(f"{key}: for {name!r}, cohort {cohort!r} needs a `{label}` pattern under `labels`")


def radiomic_spec(pooling: str, settings: Aggregation, min_lesions: int, seed: int) -> ModelSpec:
    return ModelSpec(
        pooling,
        pooling,
        settings.learner,
        PaperSelection(),
        min_icc=settings.min_icc,
        min_lesions=min_lesions,
        seed=seed,
    )


def design_subgroup(min_lesions: int, settings: Aggregation, patients: Patients, seed: int) -> Subgroup:
    """`patients` are the subgroup's training patients."""
    wanted = check_methods(settings.methods)
    listed = [name for name in wanted if name != BEST]
    reasons = {name: inapplicable(METHODS[name], min_lesions, patients) for name in radiomic_methods()}
    radiomic = {name: radiomic_spec(name, settings, min_lesions, seed) for name, why in reasons.items() if not why}
    specs = [radiomic[name] for name in listed if name in radiomic]
    left_out = {name: reasons[name] for name in listed if reasons[name]}

    offered = list(radiomic.values()) if wanted == [BEST] else specs
    candidates = tuple(spec for spec in offered if spec.covers(patients).all())
    if BEST in wanted and len(candidates) > 1:
        specs.append(replace(candidates[0], name=BEST, candidates=candidates))
    elif BEST in wanted:
        left_out[BEST] = "it needs two methods that cover every patient"

    specs.append(baseline(VOLUME))
    if len(patients) and np.ptp(patients.counts) == 0:
        left_out[COUNT] = "every patient has the same number of lesions"
    else:
        specs.append(baseline(COUNT))
    if patients.covariates:
        specs += clinical_models(radiomic["largest"])
        if candidates:
            specs.append(replace(candidates[0], name=CLINICAL_PLUS_RADIOMICS, candidates=candidates, covariates=True))
        else:
            left_out[CLINICAL_PLUS_RADIOMICS] = "no radiomic method covers every patient"
    return Subgroup(min_lesions, specs, left_out)


def inapplicable(method: Method, min_lesions: int, patients: Patients) -> str:
    """Why a method cannot be used, or nothing if it can."""
    if method.compares_lesions and min_lesions < 2:
        return "it needs two lesions in every patient"
    if method.label and method.label not in patients.lesions.labels:
        return f"the study file does not set labels.{method.label}"
    if method.label and not patients.lesions.labels[method.label].any():
        return f"no lesion matches the `{method.label}` pattern"
    return ""
