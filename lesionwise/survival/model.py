"""A fitted Cox model as plain numbers, and the JSON file that carries it to new patients."""

import json
from contextlib import suppress
from posixpath import basename
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lesionwise.errors import InputError, some
from lesionwise.features.parameters import Parameters
from lesionwise.pooling.methods import METHODS, Aggregator, LesionScaler
from lesionwise.pooling.patients import Patients
from lesionwise.stats.cox import baseline_hazard, linear_risk
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Engine, RoiRules, explain
from lesionwise.support import limits
from lesionwise.support.arrays import Floats
from lesionwise.support.hashing import digest
from lesionwise.support.locations import filesystem, parent, read_input, resolve
from lesionwise.survival.combat import ComBat

MODEL_FORMAT = 1
HORIZON_YEARS = (1, 2, 3, 5)


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Scaled(Stored):
    name: str
    mean: float
    scale: Annotated[float, Field(gt=0)]


class Term(Scaled):
    weight: float  # for each unit of (value - mean) / scale
    training_low: float
    training_high: float


class Adjustment(Stored):
    """One batch's ComBat: gain * value + offset, for each of the model's `lesion_features`."""

    gain: list[float]
    offset: list[float]


class CoxModel(Stored):
    method: str
    min_lesions: Annotated[int, Field(ge=1)]
    seed: int
    lesion_features: list[str]  # all that a new patient's lesions must have
    combat: dict[str, Adjustment] = {}
    lesion_scaling: list[Scaled] = []
    terms: Annotated[list[Term], Field(min_length=1)]
    penalty: float
    calibration_slope: Annotated[float, Field(ge=0)]  # the log hazard ratio for each unit of risk
    calibrated_risks: tuple[float, float] | None  # survival is not extrapolated past these
    risk_threshold: float  # the training median
    training_patients: int
    training_events: int
    follow_up_days: float
    baseline_days: list[float]
    baseline_cumulative_hazard: list[float]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(f"unknown method {self.method!r}")
        if len(self.baseline_days) != len(self.baseline_cumulative_hazard):
            raise ValueError("the baseline hazard and its days differ in length")
        return self

    @classmethod
    def freeze(
        cls, pipeline: Any, patients: Patients, outcomes: Outcomes, seed: int, slope: float | None = None
    ) -> Self:
        """From a fitted pipeline and the patients that it was fitted to."""
        steps, rows = pipeline.named_steps, pipeline[:-2].transform(patients)
        learner, scaler, lesions = steps["learn"], steps["scale"], patients.lesions
        scaling = steps.get("lesion_scale")
        used = {
            lesions.volume_feature,
            *(name.partition("@")[0] for name in rows.names),
            *(scaling.features_ if scaling else ()),
        }
        needed = [name for name in lesions.features if name in used]
        combat = {}
        if harmoniser := steps.get("combat"):
            columns = np.isin(harmoniser.features_, needed)
            combat = {
                batch: Adjustment(gain=gain[columns].tolist(), offset=offset[columns].tolist())
                for batch, gain, offset in zip(harmoniser.batches_, harmoniser.gain_, harmoniser.offset_, strict=True)
            }
        risk = pipeline.predict(patients)
        bounds = None if slope is None else central_range(risk)
        days, hazard = baseline_hazard(outcomes, risk if slope is None else slope * risk.clip(*central_range(risk)))
        return cls(
            method=steps["aggregate"].method,
            min_lesions=steps["aggregate"].min_lesions,
            seed=seed,
            lesion_features=needed,
            combat=combat,
            lesion_scaling=[
                Scaled(name=name, mean=mean, scale=scale)
                for name, mean, scale in (
                    zip(scaling.features_, scaling.mean_, scaling.scale_, strict=True) if scaling else ()
                )
            ],
            terms=[
                Term(
                    name=name,
                    mean=mean,
                    scale=scale,
                    weight=weight,
                    training_low=column.min(),
                    training_high=column.max(),
                )
                for name, mean, scale, weight, column in zip(
                    rows.names, scaler.mean_, scaler.scale_, learner.weights_, rows.values.T, strict=True
                )
            ],
            penalty=learner.penalty_,
            calibration_slope=1 if slope is None else slope,
            calibrated_risks=bounds,
            risk_threshold=float(np.median(risk)),
            training_patients=len(outcomes),
            training_events=outcomes.events,
            follow_up_days=outcomes.time.max(),
            baseline_days=days.tolist(),
            baseline_cumulative_hazard=hazard.tolist(),
        )

    def term_values(self, patients: Patients) -> Floats:
        """Patient x term, before scaling. The method must cover every patient."""
        patients = patients.with_features(self.lesion_features)
        if self.combat:
            gains, offsets = (
                np.array([getattr(own, part) for own in self.combat.values()]) for part in ("gain", "offset")
            )
            patients = ComBat.restored(list(self.combat), gains, offsets).transform(patients)
        if self.lesion_scaling:
            patients = LesionScaler.restored(*_parts(self.lesion_scaling)).transform(patients)
        rows = Aggregator(self.method, self.min_lesions).transform(patients)
        position = {name: index for index, name in enumerate(rows.names)}
        return rows.values[:, [position[term.name] for term in self.terms]]

    def risk(self, term_values: Floats) -> Floats:
        _, means, scales = _parts(self.terms)
        return linear_risk((term_values - means) / scales, np.array([term.weight for term in self.terms]))

    def survival(self, risk: Floats, days: Floats) -> Floats:
        """Patient x day. NaN past the end of the training follow-up, where nothing is known."""
        hazard = np.append(0, self.baseline_cumulative_hazard)[np.searchsorted(self.baseline_days, days, side="right")]
        survival = np.exp(
            -np.outer(np.exp(self.calibration_slope * risk.clip(*self.calibrated_risks or (None, 500))), hazard)
        )
        return np.where(days <= self.follow_up_days, survival, np.nan)


def central_range(risk: Floats) -> tuple[float, float]:
    """Features have long tails, and one far outlier would otherwise be given no chance of survival."""
    return float(np.quantile(risk, 0.01)), float(np.quantile(risk, 0.99))


def _parts(columns: list[Scaled] | list[Term]) -> tuple[list[str], Floats, Floats]:
    return (
        [c.name for c in columns],
        np.array([c.mean for c in columns]),
        np.array([c.scale for c in columns]),
    )


class ModelFile(Stored):
    """A model with everything needed to read and score a new patient."""

    format: Literal["lesionwise-model"] = "lesionwise-model"
    format_version: int = MODEL_FORMAT
    versions: dict[str, str]
    study: str
    cohort: str
    synthetic: bool
    rules: RoiRules
    extraction: Parameters | None  # None if it was trained on a feature table
    engine: Engine | None
    modalities: list[str]
    patient_column: str
    lesion_column: str | None
    missing_values: list[str] = []  # the training table's marks
    batch: str | None  # what ComBat's batches are: `site`, or a property of the scanner
    model: CoxModel

    def to_json(self) -> bytes:
        content = self.model_dump(mode="json")
        return json.dumps(content | {"sha256": _checksum(content)}, indent=1).encode()


def _checksum(content: dict[str, Any]) -> str:
    """Of the values, so that reformatting the file is harmless and a changed digit is not."""
    return digest(json.dumps(content, sort_keys=True).encode())


def load_model(location: str) -> ModelFile:
    fs, path = filesystem(resolve(location))
    try:
        content = read_input(resolve(location), "model file", limits.MODEL_BYTES)
    except InputError as error:
        with suppress(Exception):  # only a hint
            error.args = (
                f"{error}. That folder has {some(sorted(map(basename, fs.ls(parent(path), detail=False))), 20)}",
            )
        raise
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the model file {location} is damaged: it is not JSON ({error})") from None
    if not isinstance(stored, dict) or stored.get("format") != "lesionwise-model":
        raise InputError(f"{location} is not a lesionwise model file")
    if isinstance(version := stored.get("format_version"), int) and version > MODEL_FORMAT:
        raise InputError(
            f"{location} has model format {version}, newer than this lesionwise reads ({MODEL_FORMAT}); upgrade"
        )
    checksum = stored.pop("sha256", None)
    try:
        model = ModelFile.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"the model file {location} is damaged: {explain(error)}") from None
    if checksum != _checksum(stored):
        raise InputError(f"the model file {location} is damaged or edited: its values do not match its sha256")
    return model
