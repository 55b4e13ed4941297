"""Gathering patients' extracted features into a cohort's lesion table."""

from collections import Counter
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion
from lesionwise.features.records import Audit, PatientRecord, Work
from lesionwise.features.vectors import Vector
from lesionwise.imaging.notes import Note
from lesionwise.study import Engine
from lesionwise.support.arrays import Floats
from lesionwise.support.hashing import digest


@dataclass(frozen=True)
class PatientFeatures:
    record: PatientRecord
    vectors: dict[Work, Vector] = field(default_factory=dict)
    computed: frozenset[int] = frozenset()  # the lesions whose real features were not in the cache

    @property
    def lost(self) -> Exclusion | None:
        """Without a lesion that may be computed another time, the patient would be pooled wrongly."""
        for index, lesion in enumerate(self.record.lesions):
            if (vector := self.vectors[index, "real"]).transient:
                reason = f"the features of {lesion.lesion} were lost: {vector.failure}"
                return Exclusion(self.record.patient_id, "", "extraction", reason, transient=True)
        return None

    @property
    def exclusions(self) -> list[Exclusion]:
        return self.record.exclusions


@dataclass(frozen=True)
class Extracted:
    """A cohort's lesions, whether from images or from a table."""

    lesions: pd.DataFrame
    exclusions: list[Exclusion]
    shuffled: pd.DataFrame | None = None  # the negative control's features, on the same index
    perturbed: dict[str, Floats] = field(default_factory=dict)  # by patient: perturbation x feature
    pictures: dict[tuple[str, str], str] = field(default_factory=dict)
    notes: dict[tuple[str, str], list[Note]] = field(default_factory=dict)  # by patient and lesion, as pictures are
    contents: dict[str, str] = field(default_factory=dict)  # by patient: a digest that changes with their lesions
    computed: int = 0
    cached: int = 0
    engine: Engine | None = None
    audits: list[Audit] = field(default_factory=list)
    failed_controls: int = 0  # that may succeed next time
    computed_by: Counter[str] = field(default_factory=Counter)  # lesions, by the versions that computed their features


def collect(patients: list[PatientFeatures], engine: Engine) -> Extracted:
    patients = sorted(patients, key=lambda patient: patient.record.patient_id)
    names = tuple(
        dict.fromkeys(
            name for own in dict.fromkeys(v.names for p in patients for v in p.vectors.values()) for name in own
        )
    )
    rows, real, shuffled, perturbed, pictures, exclusions = [], [], [], {}, {}, []
    computed = 0
    for patient in patients:
        patient_id = patient.record.patient_id
        exclusions += patient.record.exclusions
        for index, lesion in enumerate(patient.record.lesions):
            vector = patient.vectors[index, "real"]
            if vector.failure:
                exclusions.append(Exclusion(patient_id, lesion.lesion, "extraction", vector.failure, vector.transient))
                continue
            described = {name: getattr(lesion, name) for name in _DESCRIBED}
            centroid = dict(zip(("centroid_x", "centroid_y", "centroid_z"), lesion.centroid, strict=True))
            rows.append(
                {
                    "patient_id": patient_id,
                    **described,
                    **centroid,
                    **asdict(lesion.acquisition),
                    "notes": "; ".join(note.text for note in lesion.notes),
                }
            )
            real.append(vector.under(names))
            pictures[patient_id, lesion.lesion] = lesion.picture
            computed += index in patient.computed
            if control := patient.vectors.get((index, "shuffled")):
                # A gap would weaken the control alone. The real values can only make it harder to beat.
                shuffled.append((vector if control.failure else control).under(names))
        repeats = [vector for (_, variant), vector in patient.vectors.items() if isinstance(variant, int)]
        if repeats and not any(vector.failure for vector in repeats):
            perturbed[patient_id] = np.array([vector.under(names) for vector in repeats])
    features = pd.DataFrame(np.reshape(real, (len(rows), len(names))), columns=list(names), copy=False)
    return Extracted(
        pd.DataFrame(rows or {"patient_id": [], "lesion": []}).join(features),
        exclusions,
        pd.DataFrame(np.array(shuffled), columns=list(names), copy=False) if shuffled else None,
        perturbed,
        pictures,
        {(p.record.patient_id, own.lesion): own.notes for p in patients for own in p.record.lesions},
        {
            p.record.patient_id: digest([(own.lesion, own.content) for own in p.record.lesions])[:16]
            for p in patients
            if p.record.lesions
        },
        computed,
        len(rows) - computed,
        engine,
        [audit for patient in patients for audit in patient.record.audits],
        sum(vector.transient for p in patients for (_, variant), vector in p.vectors.items() if variant != "real"),
    )


_DESCRIBED = (
    "lesion",
    "image_series_uid",
    "mask_series_uid",
    "voxel_count",
    "roi",
    "volume_mm3",
    "mean_intensity",
)
