"""Warnings that a validation cohort was not measured as the training cohort was."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lesionwise.cohort.join import CohortData, common_features
from lesionwise.errors import counted, some
from lesionwise.pipeline.plan import CohortPlan, Plan

# With PyRadiomics' defaults, which its record of the settings may leave out.
_SETTINGS = {
    "binWidth": 25,
    "binCount": None,
    "resampledPixelSpacing": None,
    "interpolator": "sitkBSpline",
    "normalize": False,
    "normalizeScale": 1,
    "resegmentRange": None,
    "resegmentMode": "absolute",
    "voxelArrayShift": 0,
    "force2D": False,
    "distances": [1],
}


def differences(plan: Plan, cohorts: dict[str, CohortData]) -> list[str]:
    warnings: list[str] = []
    for training, name in dict.fromkeys(plan.study.validated_pairs):
        if len(cohorts[name].lesions):
            warnings += _features(cohorts[training], cohorts[name])
            warnings += _settings(training, plan.cohorts[training], name, plan.cohorts[name])
    return warnings


def _features(training: CohortData, other: CohortData) -> Iterator[str]:
    from lesionwise.analyses.diagnostics import FAR, MANY, feature_shift  # slow to import

    shared = common_features([training, other])
    if lost := len(training.features) - len(shared):
        yield (
            f"Cohort {other.name!r} lacks {lost:,} of the {len(training.features):,} features of {training.name!r}, "
            "so the models that are scored there were trained without them."
        )
    shifted = feature_shift(training, other, shared)["shifted"]
    if shifted.mean() >= MANY:
        yield (
            f"Features have shifted in {other.name!r}: {shifted.sum():,} of {len(shifted):,} lie over {FAR} standard "
            f"deviations from those of {training.name!r}. Scanners, extraction or the patients differ, so a model's "
            "risks and risk groups may not carry over."
        )


def _settings(training: str, trained: CohortPlan, name: str, other: CohortPlan) -> Iterator[str]:
    first, second = _known_settings(trained), _known_settings(other)
    if first is None or second is None:
        unknown = [cohort for cohort, known in ((training, first), (name, second)) if known is None]
        yield (
            f"The feature table of {' and of '.join(map(repr, unknown))} does not record its extraction settings. "
            f"Check that {training!r} and {name!r} were extracted alike."
        )
    elif unlike := [f"{key} is {second[key]}, not {first[key]}" for key in _SETTINGS if first[key] != second[key]]:
        yield (
            f"Cohort {name!r} was extracted otherwise than {training!r}, in {counted(len(unlike), 'setting')}: "
            f"{some(unlike, quote=False)}. The same feature then measures something else."
        )


def _known_settings(cohort: CohortPlan) -> dict[str, Any] | None:
    setting = cohort.parameters.setting if cohort.parameters else None
    with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):  # the cell holds something else
        setting = setting or ast.literal_eval(cohort.recorded_settings)
    return {key: setting.get(key, default) for key, default in _SETTINGS.items()} if isinstance(setting, dict) else None
