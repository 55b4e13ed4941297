"""Extracted patients, as a lesion table.

A lesion that can have no features keeps its row, since its size still counts. A patient is left out if none of their
lesions has features, or if a lesion was lost to a failure that may pass.
"""

from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.cohort.lesions import (
    CENTROID_COLUMNS,
    DIAMETER,
    MASK_VOLUME,
    OVERLAPS,
    RECIPE,
    SHARED_PARTS,
    ExtractionLog,
    LesionKey,
    LesionTable,
)
from lesionwise.cohort.visits import with_links
from lesionwise.errors import Exclusion
from lesionwise.features.records import Extraction, LesionRecord, PatientRecord, Vector, Work
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.notes import Note
from lesionwise.sources.patient import NO_VISIT, Listing, When
from lesionwise.sources.visits import of_visit
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.progress import track


@dataclass(frozen=True)
class LesionFeatures:
    patient_id: str
    record: LesionRecord
    real: Vector
    shuffled: Vector | None
    computed: bool  # in this run, rather than found in the cache
    when: When

    @property
    def notes(self) -> list[Note]:
        if not self.real.failure:
            return [*self.record.notes, *self.real.notes]
        return [*self.record.notes, Note("no_features", f"no features: {self.real.failure}")]

    @property
    def control(self) -> Vector:
        """A gap would weaken the control alone. The real values can only make it harder to beat."""
        if (
            self.shuffled is None
            or self.shuffled.failure
            or self.real.failure
            or self.shuffled.notes != self.real.notes
        ):
            return self.real
        return self.shuffled

    @property
    def key(self) -> LesionKey:
        return LesionKey(self.patient_id, self.record.lesion, self.when.visit)

    def described(self) -> dict[str, Any]:
        record = self.record
        return {
            "patient_id": self.patient_id,
            "lesion": record.lesion,
            **({"day": record.day} if record.day is not None else {}),
            **(
                {"visit": self.when.visit, "day": self.when.day, DIAMETER: record.axial_diameter_mm}
                if self.when.visit
                else {}
            ),
            "image_series_uid": record.outlined.series_uid,
            **{name: getattr(record, name) for name in ("mask_series_uid", "voxel_count", "roi", "volume_mm3")},
            "mean_intensity": record.outlined.mean_intensity,
            **dict(zip(CENTROID_COLUMNS, record.centroid, strict=True)),
            **(asdict(record.uptake) if record.uptake else {}),
            **asdict(record.outlined.acquisition),
            **(self._named_images() if record.outlined_on else {}),
            "notes": "; ".join(note.text for note in self.notes),
            **({OVERLAPS: SHARED_PARTS.dump_json(record.shared).decode()} if record.shared else {}),
        }

    def _named_images(self) -> dict[str, Any]:
        images = sorted(self.record.images.items())
        return {
            "images": kinds_of({name: image.acquisition for name, image in images}),
            "outlined_on": self.record.outlined_on,
            **{f"{name}_series_uid": image.series_uid for name, image in images},
            **{f"{name}_mean_intensity": image.mean_intensity for name, image in images},
        }


@dataclass(frozen=True)
class PatientFeatures:
    record: PatientRecord
    vectors: dict[Work, Vector] = field(default_factory=dict)
    computed: frozenset[int] = frozenset()  # the lesions whose real features were not in the cache
    when: When = NO_VISIT

    @cached_property
    def lesions(self) -> list[LesionFeatures]:
        return [
            LesionFeatures(
                self.record.patient_id,
                lesion,
                Vector(failure=lesion.failure) if lesion.failure else self.vectors[index, "real"],
                self.vectors.get((index, "shuffled")),
                index in self.computed,
                self.when,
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
        if self.when.is_follow_up:  # its sizes count, and so does having no lesion
            return not (self.lost or any(not exclusion.lesion for exclusion in self.record.exclusions))
        return not self.lost and any(not lesion.real.failure for lesion in self.lesions)

    @property
    def exclusions(self) -> list[Exclusion]:
        if self.lost:
            return of_visit([self.lost], self.when)
        exclusions, is_kept = list(self.record.exclusions), self.is_kept
        for lesion in self.lesions:
            name, failure = lesion.record.lesion, lesion.real.failure
            if failure and is_kept:
                reason = f"it has no features ({failure}), but still counts toward lesion count and total volume"
                exclusions.append(Exclusion(lesion.patient_id, name, "model", reason))
            elif failure:
                exclusions.append(Exclusion(lesion.patient_id, name, "extraction", failure))
        return of_visit(exclusions, self.when)


def collect(patients: list[PatientFeatures], extraction: Extraction, listing: Listing) -> LesionTable:
    order = ["", *extraction.rules.visits]
    patients = sorted(patients, key=lambda patient: (patient.record.patient_id, order.index(patient.when.visit)))
    have_baseline = {
        patient.record.patient_id for patient in patients if patient.is_kept and not patient.when.is_follow_up
    }
    kept = [patient for patient in patients if patient.is_kept and patient.record.patient_id in have_baseline]
    by_id = group(kept, lambda patient: patient.record.patient_id)
    lesions = [lesion for patient in kept for lesion in patient.lesions]
    measured = [lesion for lesion in lesions if not lesion.real.failure]
    name_lists = dict.fromkeys(lesion.real.names for lesion in measured)
    names = tuple(dict.fromkeys(name for name_list in name_lists for name in name_list))
    nobody: dict[str, list[str]] = {name: [] for name in ("patient_id", "lesion", "roi", MASK_VOLUME, "modality")}
    described = pd.DataFrame([lesion.described() for lesion in lesions] or nobody)
    described[RECIPE] = described["modality"].map(cache(lambda modality: extraction.recipe(modality).as_text()))
    has_control = any(lesion.shuffled for lesion in lesions)
    if extraction.rules.visits and lesions:
        days = {name: {own.when.visit: own.when.day for own in visits} for name, visits in by_id.items()}
        described = with_links(described.astype({"day": float}), days, {})
    owners = [patient.record.patient_id for patient in kept for _ in patient.perturbed]
    copies = [vector for patient in kept for vector in patient.perturbed]
    log = ExtractionLog(
        extraction,
        listing,
        contents={
            patient_id: digest([(lesion.lesion, lesion.content) for own in visits for lesion in own.record.lesions])[
                :16
            ]
            for patient_id, visits in by_id.items()
        },
        computed=sum(lesion.computed for lesion in measured),
        cached=sum(not lesion.computed for lesion in measured),
        computed_by=Counter(lesion.real.computed_by for lesion in measured),
        audits=[audit for patient in patients for audit in patient.record.audits],
        failed_controls=sum(vector.transient for patient in kept for vector in patient.vectors.values()),
    )
    return LesionTable(
        described.join(feature_table([lesion.real for lesion in lesions], names)),
        [*listing.exclusions, *(exclusion for patient in patients for exclusion in patient.exclusions)],
        notes={lesion.key: lesion.notes for lesion in lesions},
        images={lesion.key: lesion.record.images for lesion in lesions},
        shuffled=feature_table([lesion.control for lesion in lesions], names) if has_control else None,
        perturbed=feature_table(copies, names).set_axis(owners) if copies else None,
        log=log,
    )


def foresee(listing: Listing, extraction: Extraction) -> LesionTable:
    """What extraction will give, as far as headers show. A row with no name stands for any number of lesions."""
    rows, exclusions, rules = [], list(listing.exclusions), extraction.rules
    recipe = cache(lambda modality: extraction.recipe(modality).as_text())
    for patient in track(listing.patients, "Checking patients", len(listing.patients)):
        found = patient.foresee(rules)
        if isinstance(found, Exclusion):
            exclusions += of_visit([found], patient.when)
            continue
        outlined = next(iter(found.scans.values()))
        described = {"patient_id": patient.patient_id, "image_series_uid": found.series_uid, **asdict(outlined)}
        if patient.when.visit:
            described |= {"visit": patient.when.visit, "day": patient.when.day}
        if outlined.modality:  # a listing alone may not say
            described |= {"images": kinds_of(found.scans) if rules.images else "", RECIPE: recipe(outlined.modality)}
        count = 0 if rules.split_components else found.lesions
        rows += [described | {"lesion": str(number)} for number in range(count)] or [described | {"lesion": ""}]
    lost = {exclusion.patient_id for exclusion in exclusions if exclusion.is_of_patient}
    foreseen = pd.DataFrame([row for row in rows if row["patient_id"] not in lost] or {"patient_id": [], "lesion": []})
    return LesionTable(foreseen.assign(roi="", **{MASK_VOLUME: 1.0}), exclusions)


def kinds_of(scans: dict[str, Acquisition]) -> str:
    return ", ".join(f"{name}: {scans[name].kind}" for name in sorted(scans))


def feature_table(vectors: list[Vector], names: tuple[str, ...]) -> pd.DataFrame:
    values = np.reshape([vector.under(names) for vector in vectors], (len(vectors), len(names)))
    return pd.DataFrame(values, columns=list(names), copy=False)
