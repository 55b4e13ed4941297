"""The two steps that run on workers: read a patient into crops, and turn a crop into features."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import numpy as np

from lesionwise.errors import Exclusion, Unusable
from lesionwise.features import kernels, reference
from lesionwise.features.altered import altered
from lesionwise.features.audit import audit_lesion
from lesionwise.features.cropping import Crop, Cropper
from lesionwise.features.records import Extraction, LesionRecord, PatientRecord, Variant, Work
from lesionwise.features.vectors import Vector
from lesionwise.imaging.exam import Lesion, Scan
from lesionwise.imaging.notes import Note
from lesionwise.imaging.picture import draw_lesion
from lesionwise.sources.patient import Patient
from lesionwise.support.hashing import digest, seed_from

_LIBRARIES = ("lesionwise", "pyradiomics-bhklab", "SimpleITK", "PyWavelets", "numpy", "scipy", "numba")


@dataclass(frozen=True)
class Job:
    """One copy of a lesion to compute."""

    crop: Crop
    variant: Variant
    seed: int


@dataclass(frozen=True)
class ReadPatient:
    """A patient who has been read: the features computed so far, and a job for each of the others."""

    record: PatientRecord
    vectors: dict[Work, Vector]
    jobs: dict[Work, Job]
    roi_names: set[str]  # matched or not; never stored


def read_and_compute(
    patient: Patient, extraction: Extraction, audit: bool, voxels: int, cached_keys: Container[str]
) -> ReadPatient:
    """Read a patient, then compute what is not cached, for as many crops as fit in a budget of `voxels`."""
    roi_names: set[str] = set()
    record, crops = read_patient(patient, extraction, audit, roi_names)
    vectors, jobs = {}, {}
    for index, variant in extraction.work(record):
        lesion = record.lesions[index]
        job = Job(crops[index], variant, extraction.seed_for(lesion, variant))
        if job.crop.voxels.size <= voxels and extraction.lesion_key(lesion, variant) not in cached_keys:
            voxels -= job.crop.voxels.size
            with suppress(Exception):  # it is left to a job of its own, which reports the failure
                vectors[index, variant] = compute(job, extraction)
                continue
        jobs[index, variant] = job
    return ReadPatient(record, vectors, jobs, roi_names)


def read_patient(
    patient: Patient, extraction: Extraction, audit: bool = False, names_seen: set[str] | None = None
) -> tuple[PatientRecord, dict[int, Crop]]:
    """A patient's record, and each lesion's crop by its place in that record. Each scan is read once."""
    record = PatientRecord(patient.patient_id)
    crops: dict[int, Crop] = {}
    for found in patient.read(extraction.rules, set() if names_seen is None else names_seen):
        if isinstance(found, Exclusion):
            record.exclusions.append(found)
            continue
        cropper = Cropper(found.image, extraction.parameters)
        usable = []
        for lesion in found.lesions:
            try:
                crop = cropper.crop(lesion.mask, itk_only=extraction.engine == "pyradiomics")
            except Unusable as error:
                bare = Crop(found.image.voxels[lesion.mask.box], lesion.mask.voxels, found.image.grid.spacing)
                record.lesions.append(_describe(patient.patient_id, found.outlined, lesion, bare, str(error)))
            else:
                crops[len(record.lesions)] = crop
                record.lesions.append(_describe(patient.patient_id, found.outlined, lesion, crop))
                usable.append(lesion)
        if audit and usable and not record.audits:
            seed = seed_from(extraction.seed, patient.patient_id)
            record.audits.extend(
                audit_lesion(patient.patient_id, usable[seed % len(usable)], found.image, extraction.parameters)
            )
    return record, crops


def compute(job: Job, extraction: Extraction) -> Vector:
    """A lesion that can have no features gives the reason, which is as worth caching as values are."""
    engine = kernels if extraction.engine == "kernels" else reference
    try:
        crop = altered(job.crop, job.variant, job.seed, extraction.parameters)
        values = engine.extract(crop.voxels, crop.mask, crop.spacing, extraction.parameters)
    except Unusable as error:
        return Vector.of({}, str(error), _library_versions())
    return Vector.of(values, computed_by=_library_versions())


def compute_each(jobs: Sequence[Job], extraction: Extraction) -> list[Vector]:
    return [compute(job, extraction) for job in jobs]


@cache
def _library_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)


def _describe(patient_id: str, scan: Scan, lesion: Lesion, crop: Crop, failure: str = "") -> LesionRecord:
    mask, grid = lesion.mask, scan.image.grid
    profiles = [mask.voxels.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    centre = mask.start + [np.average(np.arange(len(profile)), weights=profile) for profile in profiles]
    notes = list(lesion.notes)
    if len(profiles[0]) == 1:
        notes.append(Note("single_slice", "on a single slice"))
    if skipped := int(np.count_nonzero(profiles[0] == 0)):
        notes.append(Note("skipped_slices", f"not outlined on {skipped} slices between its first and last"))
    return LesionRecord(
        lesion.name,
        lesion.roi,
        scan.series_uid,
        lesion.mask_series_uid,
        mask.count,
        float(mask.count * grid.spacing.prod()),
        float(scan.image.voxels[mask.box][mask.voxels].mean(dtype=float)),
        tuple(grid.to_points(centre[::-1]).tolist()),
        notes,
        scan.acquisition,
        draw_lesion(scan.image, mask, scan.acquisition.modality),
        digest(
            patient_id,
            crop.voxels.shape,
            str(crop.voxels.dtype),
            crop.spacing.tolist(),
            *(np.ascontiguousarray(a).data for a in (crop.voxels, crop.mask)),
        ),
        failure,
    )
