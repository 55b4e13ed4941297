"""The two steps that run on workers: read a patient into crops, and turn a crop into features."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

from lesionwise.errors import Exclusion, Unusable, on_image
from lesionwise.features import kernels, reference
from lesionwise.features.audit import audit_lesion
from lesionwise.features.controls import control_copy
from lesionwise.features.cropping import Cropper
from lesionwise.features.description import View, Views, axial_diameter, describe
from lesionwise.features.names import name_on
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import Extraction, PatientRecord, Variant, Vector, Work
from lesionwise.features.suitability import suited
from lesionwise.imaging.exam import Exam, overlapping
from lesionwise.sources.patient import PatientFiles
from lesionwise.study import Engine
from lesionwise.support.hashing import seed_from

_LIBRARIES = ("lesionwise", "pyradiomics-bhklab", "SimpleITK", "PyWavelets", "numpy", "scipy", "numba")


@dataclass(frozen=True)
class LesionJob:
    """One copy of a lesion to compute."""

    views: Views
    variant: Variant
    seed: int

    @property
    def size(self) -> int:
        return sum(view.crop.voxels.size for view in self.views.values())


@dataclass(frozen=True)
class ReadPatient:
    """A patient who has been read: the features computed so far, and a job for each of the others."""

    record: PatientRecord
    vectors: dict[Work, Vector]
    jobs: dict[Work, LesionJob]
    roi_names: set[str]  # matched or not; never stored


def read_and_compute(
    patient: PatientFiles, extraction: Extraction, audit: bool, voxels: int, cached_keys: Container[str]
) -> ReadPatient:
    """Read a patient, then compute what is not cached, for as many crops as fit in a budget of `voxels`."""
    roi_names: set[str] = set()
    record, views = read_patient(patient, extraction, audit, roi_names)
    vectors, jobs = {}, {}
    for index, variant in extraction.work(record):
        lesion = record.lesions[index]
        job = LesionJob(views[index], variant, extraction.seed_for(lesion, variant))
        if job.size <= voxels and extraction.lesion_key(lesion, variant) not in cached_keys:
            voxels -= job.size
            with suppress(Exception):  # it is left to a job of its own, which reports the failure
                vectors[index, variant] = compute(job, extraction)
                continue
        jobs[index, variant] = job
    return ReadPatient(record, vectors, jobs, roi_names)


def read_patient(
    patient: PatientFiles, extraction: Extraction, audit: bool = False, names_seen: set[str] | None = None
) -> tuple[PatientRecord, dict[int, Views]]:
    """A patient's record, and each lesion's crops by its place in that record. Each scan is read once."""
    record = PatientRecord(patient.patient_id, is_follow_up=patient.when.is_follow_up)
    views: dict[int, Views] = {}
    for item in patient.read(extraction.rules, set() if names_seen is None else names_seen):
        if isinstance(item, Exclusion):
            record.exclusions.append(item)
            continue
        try:
            if item.lesions:
                _add_exam(record, views, suited(item, extraction), extraction, audit)
        except Unusable as error:
            refusal = Exclusion(patient.patient_id, "", "image", str(error))
            return PatientRecord(patient.patient_id, exclusions=[refusal]), {}
    return record, views


def _add_exam(record: PatientRecord, views: dict[int, Views], exam: Exam, extraction: Extraction, audit: bool) -> None:
    settings = extraction.settings(exam.outlined_on, exam.outlined.acquisition.modality)
    cut, failures = _cut(exam, settings, extraction.engine)
    for place, (lesion, others) in enumerate(zip(exam.lesions, overlapping(exam.lesions), strict=True)):
        if place in cut:
            views[len(record.lesions)] = cut[place]
        overlaps = [] if extraction.rules.replicates else [exam.lesions[other] for other in others]
        described = describe(record.patient_id, exam, lesion, overlaps, cut.get(place, {}), failures.get(place, ""))
        diameter = axial_diameter(lesion.mask, exam.image.grid) if extraction.rules.visits else None
        record.lesions.append(replace(described, axial_diameter_mm=diameter, day=exam.day))
    usable = [exam.lesions[place] for place in cut]
    if audit and usable and not record.audits:
        lesion = usable[seed_from(extraction.seed, record.patient_id) % len(usable)]
        for name, mask in exam.masks(lesion).items():
            on_scan = replace(lesion, mask=mask)
            record.audits.extend(audit_lesion(record.patient_id, on_scan, exam.scans[name].image, settings[name]))


def _cut(exam: Exam, settings: dict[str, Parameters], engine: Engine) -> tuple[dict[int, Views], dict[int, str]]:
    """By each lesion's place in the exam: its crops, or why it has none."""
    views: dict[int, Views] = {place: {} for place in range(len(exam.lesions))}
    failures = {}
    for name, parameters in settings.items():
        masks = {place: exam.masks(exam.lesions[place])[name] for place in views}
        crops = Cropper(exam.scans[name].image, parameters, exam.scans[name].acquisition).crop_each(
            [*masks.values()], itk_only=engine == "pyradiomics"
        )
        for place, crop in zip(masks, crops, strict=True):
            if isinstance(crop, Unusable):
                failures[place] = f"image {name}: {crop}" if name else str(crop)
                del views[place]
            else:
                views[place][name] = View(crop, parameters)
    return views, failures


def compute(job: LesionJob, extraction: Extraction) -> Vector:
    """A lesion that can have no features gives the reason, which is as worth caching as values are."""
    engine = kernels if extraction.engine == "kernels" else reference
    features = {}
    try:
        for image, view in job.views.items():
            if image and not view.parameters.features:  # it had only shape, which the outlined image gives
                continue
            with on_image(image):
                crop = control_copy(view.crop, job.variant, job.seed, view.parameters)
                features[image] = engine.extract(crop.voxels, crop.mask, crop.spacing, view.parameters, crop.filtered)
    except Unusable as error:
        return Vector.of({}, str(error), _library_versions())
    joined = {name_on(image, name): value for image, values in features.items() for name, value in values.items()}
    return Vector.of(joined, computed_by=_library_versions())


def compute_each(jobs: Sequence[LesionJob], extraction: Extraction) -> list[Vector]:
    return [compute(job, extraction) for job in jobs]


@cache
def _library_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
