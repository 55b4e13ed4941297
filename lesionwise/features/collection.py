"""Gathering patients' features into a cohort's lesion table, by one rule for training and for `predict`.

A lesion that can have no features keeps its row, since its size still counts. A patient is left out if none of their
lesions has features, or if a lesion was lost to a failure that may pass.
"""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion
from lesionwise.features.kinds import kind_of
from lesionwise.features.names import feature_columns
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import Audit, Extraction, LesionRecord, OnImage, PatientRecord, Vector, Work
from lesionwise.features.suitability import refuse_flattened
from lesionwise.imaging.notes import Note
from lesionwise.study import Engine
from lesionwise.support.arrays import Floats
from lesionwise.support.hashing import digest

CENTROID_COLUMNS = ("centroid_x", "centroid_y", "centroid_z")


@dataclass(frozen=True)
class LesionFeatures:
    patient_id: str
    record: LesionRecord
    real: Vector
    shuffled: Vector | None
    computed: bool  # in this run, rather than found in the cache

    @property
    def notes(self) -> list[Note]:
        if not self.real.failure:
            return self.record.notes
        return [*self.record.notes, Note("no_features", f"no features: {self.real.failure}")]

    @property
    def control(self) -> Vector:
        """A gap would weaken the control alone. The real values can only make it harder to beat."""
        if self.shuffled is None or self.shuffled.failure or self.real.failure:
            return self.real
        return self.shuffled

    def described(self) -> dict[str, Any]:
        record = self.record
        return {
            "patient_id": self.patient_id,
            "lesion": record.lesion,
            "image_series_uid": record.outlined.series_uid,
            **{name: getattr(record, name) for name in ("mask_series_uid", "voxel_count", "roi", "volume_mm3")},
            "mean_intensity": record.outlined.mean_intensity,
            **dict(zip(CENTROID_COLUMNS, record.centroid, strict=True)),
            **(asdict(record.uptake) if record.uptake else {}),
            **asdict(record.outlined.acquisition),
            **(self._named_images() if record.outlined_on else {}),
            "notes": "; ".join(note.text for note in self.notes),
        }

    def _named_images(self) -> dict[str, Any]:
        images = sorted(self.record.images.items())
        kinds = [f"{name}: {kind_of(image.acquisition.modality, image.acquisition.units)}" for name, image in images]
        return {
            "images": ", ".join(kinds),
            "outlined_on": self.record.outlined_on,
            **{f"{name}_series_uid": image.series_uid for name, image in images},
            **{f"{name}_mean_intensity": image.mean_intensity for name, image in images},
        }


@dataclass(frozen=True)
class PatientFeatures:
    record: PatientRecord
    vectors: dict[Work, Vector] = field(default_factory=dict)
    computed: frozenset[int] = frozenset()  # the lesions whose real features were not in the cache

    @cached_property
    def lesions(self) -> list[LesionFeatures]:
        return [
            LesionFeatures(
                self.record.patient_id,
                lesion,
                Vector(failure=lesion.failure) if lesion.failure else self.vectors[index, "real"],
                self.vectors.get((index, "shuffled")),
                index in self.computed,
            )
            for index, lesion in enumerate(self.record.lesions)
        ]

    @property
    def perturbed(self) -> list[Vector]:
        """Every perturbed copy, or none if any failed."""
        copies = [vector for (_, variant), vector in self.vectors.items() if isinstance(variant, int)]
        return [] if any(vector.failure for vector in copies) else copies

    @property
    def lost(self) -> Exclusion | None:
        """Without a lesion that may be computed another time, the patient would be pooled wrongly."""
        for lesion in self.lesions:
            if lesion.real.transient:
                reason = f"the features of {lesion.record.lesion} were lost: {lesion.real.failure}"
                return Exclusion(lesion.patient_id, "", "extraction", reason, transient=True)
        return None

    @property
    def is_kept(self) -> bool:
        return not self.lost and any(not lesion.real.failure for lesion in self.lesions)

    @property
    def exclusions(self) -> list[Exclusion]:
        if self.lost:
            return [self.lost]
        exclusions, is_kept = list(self.record.exclusions), self.is_kept
        for lesion in self.lesions:
            name, failure = lesion.record.lesion, lesion.real.failure
            if failure and is_kept:
                reason = f"it has no features ({failure}), but still counts toward lesion count and total volume"
                exclusions.append(Exclusion(lesion.patient_id, name, "model", reason))
            elif failure:
                exclusions.append(Exclusion(lesion.patient_id, name, "extraction", failure))
        return exclusions


@dataclass(frozen=True)
class Extracted:
    """A cohort's lesions, whether from images or from a table. A lesion with no features has NaN for each."""

    lesions: pd.DataFrame
    exclusions: list[Exclusion]
    shuffled: pd.DataFrame | None = None  # the negative control's features, on the same index
    perturbed: dict[str, Floats] = field(default_factory=dict)  # by patient: perturbation x feature
    images: dict[tuple[str, str], dict[str, OnImage]] = field(default_factory=dict)  # by patient and lesion
    notes: dict[tuple[str, str], list[Note]] = field(default_factory=dict)  # likewise
    contents: dict[str, str] = field(default_factory=dict)  # by patient: a digest that changes with their lesions
    computed: int = 0
    cached: int = 0
    engine: Engine | None = None
    audits: list[Audit] = field(default_factory=list)
    failed_controls: int = 0  # that may succeed next time
    computed_by: Counter[str] = field(default_factory=Counter)  # lesions, by the versions that computed their features
    extraction: Extraction | None = None

    def settings(self, lesions: pd.DataFrame) -> dict[str, Parameters]:
        """What these of its lesions were extracted with: by the image's name, or for lone scans by modality."""
        if not self.extraction or lesions.empty:
            return {}
        if self.extraction.images:
            return self.extraction.images
        commonest_first = lesions["modality"].value_counts().index
        return {modality: self.extraction.settings("", modality)[""] for modality in commonest_first}

    def with_features_of(self, lesions: pd.DataFrame) -> "Extracted":
        """Less the features that none of these lesions has, such as those of another modality's preset."""
        names = pd.Index(feature_columns(self.lesions.columns))
        absent = lesions[names].isna().all().to_numpy()
        return replace(
            self,
            lesions=self.lesions.drop(columns=names[absent]),
            shuffled=None if self.shuffled is None else self.shuffled.drop(columns=names[absent]),
            perturbed={patient: values[:, ~absent] for patient, values in self.perturbed.items()},
        )

    def refuse_flattened(self) -> None:
        """Raises InputError if the settings leave most lesions no texture to measure."""
        refuse_flattened(
            (name, image.acquisition.modality, image.flattened)
            for images in self.images.values()
            for name, image in images.items()
            if image.flattened is not None
        )


def collect(patients: list[PatientFeatures], extraction: Extraction) -> Extracted:
    patients = sorted(patients, key=lambda patient: patient.record.patient_id)
    kept = {patient.record.patient_id: patient for patient in patients if patient.is_kept}
    lesions = [lesion for patient in kept.values() for lesion in patient.lesions]
    measured = [lesion for lesion in lesions if not lesion.real.failure]
    name_lists = dict.fromkeys(lesion.real.names for lesion in measured)
    names = tuple(dict.fromkeys(name for name_list in name_lists for name in name_list))
    described = pd.DataFrame([lesion.described() for lesion in lesions] or {"patient_id": [], "lesion": []})
    has_control = any(lesion.shuffled for lesion in lesions)
    return Extracted(
        lesions=described.join(feature_table([lesion.real for lesion in lesions], names)),
        exclusions=[exclusion for patient in patients for exclusion in patient.exclusions],
        shuffled=feature_table([lesion.control for lesion in lesions], names) if has_control else None,
        perturbed={
            patient_id: np.array([vector.under(names) for vector in patient.perturbed])
            for patient_id, patient in kept.items()
            if patient.perturbed
        },
        images={(lesion.patient_id, lesion.record.lesion): lesion.record.images for lesion in lesions},
        notes={(lesion.patient_id, lesion.record.lesion): lesion.notes for lesion in lesions},
        contents={
            patient_id: digest([(lesion.lesion, lesion.content) for lesion in patient.record.lesions])[:16]
            for patient_id, patient in kept.items()
        },
        computed=sum(lesion.computed for lesion in measured),
        cached=sum(not lesion.computed for lesion in measured),
        engine=extraction.engine,
        extraction=extraction,
        audits=[audit for patient in patients for audit in patient.record.audits],
        failed_controls=sum(vector.transient for patient in kept.values() for vector in patient.vectors.values()),
        computed_by=Counter(lesion.real.computed_by for lesion in measured),
    )


def feature_table(vectors: list[Vector], names: tuple[str, ...]) -> pd.DataFrame:
    values = np.reshape([vector.under(names) for vector in vectors], (len(vectors), len(names)))
    return pd.DataFrame(values, columns=list(names), copy=False)
