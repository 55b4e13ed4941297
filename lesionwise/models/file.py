"""The JSON file that carries a model to new patients."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from posixpath import basename
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_core import to_json

from lesionwise.cohort.admission import Cohort, Training
from lesionwise.cohort.fingerprints import Fingerprints
from lesionwise.cohort.from_table import ONE_VISIT, VisitKeys
from lesionwise.errors import InputError, RunError, counted, some
from lesionwise.features.parameters import Parameters
from lesionwise.features.recipe import Recipe
from lesionwise.models.calibration import Stored
from lesionwise.models.frozen import FrozenModel
from lesionwise.store import Store
from lesionwise.study import Engine, RoiRules, Study, parse_rules
from lesionwise.study.clinical import SURVIVAL
from lesionwise.study.sections import TableFormat, explain
from lesionwise.study.sources import FeatureSource, VolumeColumn
from lesionwise.support import limits
from lesionwise.support.hashing import digest
from lesionwise.support.locations import as_location, filesystem, parent, read_input, resolve
from lesionwise.support.versions import versions

MODEL_FORMAT = 3  # earlier formats have fewer keys, and each that they lack has a default


class SideTable(Stored):
    """How a table beside the lesions was read in training."""

    patient: str
    lesion: str | None = None
    own_features: str | None = None
    rename: dict[str, str] = Field(default_factory=dict)
    recode: dict[str, dict[str, str]] = Field(default_factory=dict)
    missing_values: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, keys: TableFormat) -> "SideTable":
        return cls(**keys.model_dump(include=set(cls.model_fields)))


class Validation(Stored):
    cohort: str
    patients: int
    events: int


class Judgement(Stored):
    question: str  # as in verdicts.csv
    asks: str
    verdict: str


class Evidence(Stored):
    """What a study found out about a model, so that its scores never travel without it."""

    judged: str  # which model the verdicts are on, in words
    verdicts: list[Judgement]
    validation: list[Validation]


class ModelFile(Stored):
    """A model with everything needed to read and score a new patient."""

    format: Literal["lesionwise-model"] = "lesionwise-model"
    format_version: int = MODEL_FORMAT
    versions: dict[str, str]
    study: str
    cohort: str
    endpoint: str = SURVIVAL
    outcome: str = ""  # the endpoint, in words
    evidence: Evidence | None = None
    synthetic: bool
    rules: RoiRules
    extraction: Parameters | None  # of a lone scan
    image_extractions: dict[str, Parameters] = Field(default_factory=dict)  # of each of `rules.images`
    engine: Engine | None  # None if too little is known of the extraction to score scans
    modalities: list[str]
    patient_column: str
    lesion_column: str | None
    missing_values: list[str] = Field(default_factory=list)  # the training table's marks
    volume: VolumeColumn | None = None  # if the user named the column that sizes lesions
    clinical: SideTable | None = None  # if the model has covariates or sites
    join: SideTable | None = None  # if own features were joined from another table
    batch: str | None  # what ComBat's batches are: `site`, or a property of the scanner
    landmark: str | None = None  # the visit whose changes it needs, and from whose last day time runs
    visit_keys: VisitKeys = ONE_VISIT
    site: str | None = None  # the column that named the training patients' sites
    trained_on: Fingerprints | None = None
    recalibrated_on: Fingerprints | None = None
    model: FrozenModel

    @classmethod
    def of(
        cls, model: FrozenModel, cohort: Cohort, study: Study | None = None, evidence: Evidence | None = None
    ) -> "ModelFile":
        """From the cohort that it learned from, and in a study what the study file says of that cohort's tables."""
        lesions, keys = cohort.lesions, study.cohorts[cohort.name] if study else None
        training, source = cohort.as_training(model.needed_features), keys.source if keys else None
        table = source if isinstance(source, FeatureSource) else None
        recipe = training.recipe or Recipe({})
        engine = lesions.log.extraction.engine if lesions.log else "kernels"
        clinical = SideTable.of(keys.clinical) if keys and keys.clinical else SideTable(patient="patient_id")
        needs_own = not set(lesions.own_features).isdisjoint(model.needed_features)
        return cls(
            versions=versions(),
            study=study.name if study else "",
            cohort=cohort.name,
            endpoint=cohort.endpoint_name,
            outcome=cohort.outcome_name,
            evidence=evidence,
            synthetic=bool(study and study.synthetic),
            rules=recipe.rules.narrowed_by(cohort.rules) if recipe.rules else cohort.rules,
            extraction=recipe.settings.get(""),
            image_extractions={image: settings for image, settings in recipe.settings.items() if image},
            engine=engine if recipe.rules else None,
            modalities=training.kinds,
            patient_column=table.patient if table else "patient_id",
            lesion_column=table.lesion if table else "lesion",
            missing_values=table.missing_values if table else [],
            volume=lesions.volume,
            clinical=clinical if model.covariates or model.site_thresholds else None,
            site=str(cohort.clinical.site.name) if model.site_thresholds else None,
            join=SideTable.of(keys.join) if keys and keys.join and needs_own else None,
            batch=study.aggregation.combat if study and study.aggregation and model.combat else None,
            landmark=lesions.landmark or None,
            visit_keys=VisitKeys.of(table) if table else ONE_VISIT,
            trained_on=training.fingerprints,
            model=model,
        )

    def recalibrated(self, model: FrozenModel, cohort: Cohort) -> "ModelFile":
        site = str(cohort.clinical.site.name) if model.site_thresholds else None
        marks = Fingerprints.of(cohort.lesions, model.needed_features)
        return self.model_copy(update={"model": model, "site": site, "recalibrated_on": marks})

    def __repr__(self) -> str:
        """What it predicts, whom it learned from, and how it was judged."""
        model, outcome = self.model, self.outcome or self.endpoint.replace("_", " ")
        event = "positive" if model.predicts == "probability" else "event"

        def size(patients: int, events: int) -> str:
            return f"{counted(patients, 'patient')}, {counted(events, event)}"

        origin = f" of study {self.study!r}" if self.study else ""
        done = "Recalibrated on" if self.recalibrated_on else "Trained on"
        lines = [
            f"A model{origin} for {outcome}: {counted(len(model.terms), 'term')}, lesions pooled as {model.method!r}.",
            f"{done} {size(model.training_patients, model.training_events)}.",
        ]
        if not self.evidence:
            return "\n".join([*lines, "It carries no verdicts, so nothing here says that it beats tumour size."])
        scored = [f"{own.cohort!r} ({size(own.patients, own.events)})" for own in self.evidence.validation]
        lines.append(f"Scored in {', '.join(scored)}." if scored else "It has not been scored in another cohort.")
        lines.append(f"The study's verdicts on {self.evidence.judged}:")
        return "\n".join([*lines, *(f"  {own.asks} {own.verdict}" for own in self.evidence.verdicts)])

    __str__ = __repr__

    @property
    def training(self) -> Training:
        settings = {"": self.extraction} if self.extraction else self.image_extractions
        return Training(self.modalities, Recipe(settings, self.rules) if settings else None, self.trained_on)

    def with_rules(self, rois: str | None, labels: Mapping[str, str] | None = None) -> "ModelFile":
        """For lesions that are named otherwise than in training."""
        changes = {"rois": rois or self.rules.rois, "labels": self.rules.labels | dict(labels or {})}
        return self.model_copy(update={"rules": parse_rules(self.rules.model_dump() | changes)})

    def save(self, location: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `load_model` or `lesionwise predict`.

        Parameters
        ----------
        location
            A path or URL. A file that is there is replaced.

        Raises
        ------
        InputError
            If it cannot be written there, or the model holds a pooling function or a learner that is not linear.

        Examples
        --------
        >>> lesionwise.fit(lesions, outcomes).save("main.json")
        """
        if self.model.own_pooling or self.model.own_learner:
            why = (
                "it holds a pooling function" if self.model.own_pooling else "its learner is not a built-in linear one"
            )
            raise InputError(
                f"this model cannot be written as JSON: {why}. `predict` and `validate` take it as it is; "
                "to use it in another process, fit it there"
            )
        location = resolve(as_location(location, "location"))
        try:
            Store(parent(location)).write(basename(location), self.to_json())
        except RunError as error:
            raise InputError(str(error)) from None

    def to_json(self) -> bytes:
        content = self.model_dump(mode="json")
        content["sha256"] = _checksum(content)
        # A line for each key and each term. With `indent`, each number would have a line.
        lines = ",\n".join(f'"{key}": {to_json(value).decode()}' for key, value in content.items())
        return f"{{\n{lines}\n}}\n".replace('{"name":', '\n{"name":').encode()


def _checksum(content: dict[str, Any]) -> str:
    """Of the values, so that reformatting the file is harmless and a changed digit is not."""
    images = content["rules"].get("images", {})  # their order says whose outlines are used
    return digest(json.dumps(content, sort_keys=True).encode(), *images)


def load_model(location: str | os.PathLike[str]) -> ModelFile:
    """Read a model file.

    Parameters
    ----------
    location
        A path or URL, such as a file in a run's models/ folder.

    Returns
    -------
    ModelFile
        The model, for `predict`.

    Raises
    ------
    InputError
        If the file is absent, damaged, edited, or from a newer lesionwise.

    Examples
    --------
    >>> model = lesionwise.load_model("vwa.json")
    """
    location = as_location(location, "location")
    fs, path = filesystem(resolve(location))
    try:
        content = read_input(resolve(location), "model file", limits.MODEL_BYTES)
    except InputError as error:
        with suppress(Exception):  # only a hint
            neighbours = sorted(map(basename, fs.ls(parent(path), detail=False)))
            error.args = (f"{error}. That folder has {some(neighbours, 20)}",)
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
    if "pet_values" not in stored["rules"]:  # from 0.1.0, which never converted to SUV
        return model.model_copy(update={"rules": model.rules.model_copy(update={"pet_values": "stored"})})
    return model
