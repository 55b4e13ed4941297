"""The two steps that run on workers: read a patient into crops, and turn a crop into features."""

import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lesionwise.errors import Exclusion, Unusable
from lesionwise.features import kernels, reference
from lesionwise.features.altered import altered
from lesionwise.features.audit import audit_lesion
from lesionwise.features.cropping import Crop, Cropper
from lesionwise.features.records import Extraction, Features, LesionRecord, PatientRecord, Variant
from lesionwise.features.vectors import Packed
from lesionwise.imaging.exam import Lesion, Scan
from lesionwise.imaging.notes import Note
from lesionwise.imaging.picture import draw_lesion
from lesionwise.sources.patient import Patient
from lesionwise.support.hashing import digest, seed_from


@dataclass(frozen=True)
class Started:
    """A patient who has been read: the features known so far, and the crops of lesions that still lack some."""

    record: PatientRecord
    features: dict[tuple[int, Variant], Packed]
    crops: dict[int, Crop]


def start_patient(patient: Patient, extraction: Extraction, audit: bool, seconds: float) -> Started:
    """Reads, then computes for about `seconds`: a crop can cost more to send to another job than to compute here."""
    record, crops = read_patient(patient, extraction, audit)
    work, features, until = extraction.work(record), {}, time.monotonic() + seconds
    for index, variant in work:
        if time.monotonic() >= until:
            break
        with suppress(Exception):  # it is left to a job of its own, which reports the failure
            seed = extraction.seed_for(record.lesions[index], variant)
            features[index, variant] = compute(crops[index], variant, seed, extraction)
    return Started(
        record, features, {index: crops[index] for index, variant in work if (index, variant) not in features}
    )


def read_patient(patient: Patient, extraction: Extraction, audit: bool = False) -> tuple[PatientRecord, list[Crop]]:
    """The record of a patient's lesions, and a crop for each. Each scan is read once."""
    record, crops, names = PatientRecord(patient.patient_id), list[Crop](), set[str]()
    for found in patient.read(extraction.rules, names):
        if isinstance(found, Exclusion):
            record.exclusions.append(found)
            continue
        cropper, usable = Cropper(found.image, extraction.parameters), []
        for lesion in found.lesions:
            try:
                crop = cropper.crop(lesion.mask, itk_only=extraction.engine == "pyradiomics")
            except Unusable as error:
                record.exclusions.append(Exclusion(patient.patient_id, lesion.name, "extraction", str(error)))
                continue
            record.lesions.append(_describe(patient.patient_id, found.outlined, lesion, crop))
            crops.append(crop)
            usable.append(lesion)
        if audit and usable and not record.audits:
            seed = seed_from(extraction.seed, patient.patient_id)
            record.audits.extend(
                audit_lesion(patient.patient_id, usable[seed % len(usable)], found.image, extraction.parameters)
            )
    record.roi_names.extend(sorted(names))
    return record, crops


def compute(crop: Crop, variant: Variant, seed: int, extraction: Extraction) -> Packed:
    """A lesion that can have no features gives the reason, which is as worth caching as values are."""
    engine = kernels if extraction.engine == "kernels" else reference
    try:
        crop = altered(crop, variant, seed, extraction.parameters)
        features = Features(engine.extract(crop.voxels, crop.mask, crop.spacing, extraction.parameters))
    except Unusable as error:
        features = Features({}, str(error))
    return Packed.of(features)


def _describe(patient_id: str, scan: Scan, lesion: Lesion, crop: Crop) -> LesionRecord:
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
    )
