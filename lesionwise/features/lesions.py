"""The two steps that run on workers: read a patient into crops, and turn a crop into features."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from math import nan

from lesionwise.errors import Exclusion, Unusable, on_image
from lesionwise.features import kernels, reference
from lesionwise.features.audit import audit_lesion
from lesionwise.features.controls import control_copy
from lesionwise.features.cropping import Crop, Cropper
from lesionwise.features.description import View, Views, axial_diameter, describe
from lesionwise.features.names import name_on
from lesionwise.features.parameters import Parameters
from lesionwise.features.records import Extraction, PatientRecord, Variant, Vector, Work
from lesionwise.features.suitability import suited
from lesionwise.imaging.exam import Exam, overlapping
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.masks.regions import region_mask
from lesionwise.imaging.notes import Note
from lesionwise.sources.patient import PatientFiles
from lesionwise.study import Engine
from lesionwise.study.regions import prefix_of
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
        return sum(view.size for view in self.views.values())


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
    cut, failures = crop_lesions(exam, settings, extraction)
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


def crop_lesions(
    exam: Exam, settings: dict[str, Parameters], extraction: Extraction
) -> tuple[dict[int, Views], dict[int, str]]:
    """By each lesion's place in the exam: its crops, or why it has none."""
    views: dict[int, Views] = {place: {} for place in range(len(exam.lesions))}
    failures, rules = {}, extraction.rules
    for name, parameters in settings.items():
        cropper = Cropper(exam.scans[name].image, parameters, exam.scans[name].acquisition)
        masks = {place: exam.masks(exam.lesions[place])[name] for place in views}
        for place, crop in _cropped(cropper, masks, extraction.engine).items():
            if isinstance(crop, str):
                failures[place] = f"image {name}: {crop}" if name else crop
                del views[place]
            else:
                views[place][name] = View(crop, parameters)
        for region in rules.regions if parameters.without_shape().features else ():
            rims = {place: region_mask(exam, exam.lesions[place], rules, region, name) for place in views}
            for place, crop in _cropped(cropper, rims, extraction.engine).items():
                views[place][name].regions[region] = crop
                if isinstance(rim := rims[place], Mask):
                    views[place][name].region_masks.append(rim)
    return views, failures


def _cropped(cropper: Cropper, masks: Mapping[int, Mask | Unusable], engine: Engine) -> dict[int, Crop | str]:
    """Each mask's crop, or why it has none."""
    usable = {place: mask for place, mask in masks.items() if isinstance(mask, Mask)}
    crops = dict(zip(usable, cropper.crop_each([*usable.values()], itk_only=engine == "pyradiomics"), strict=True))
    return {place: crop if isinstance(crop, Crop) else str(crop) for place, crop in ({**masks} | crops).items()}


def compute(job: LesionJob, extraction: Extraction) -> Vector:
    """A lesion that can have no features gives the reason, which is as worth caching as values are."""
    engine = kernels if extraction.engine == "kernels" else reference

    def measure(prefix: str, crop: Crop | str, parameters: Parameters) -> dict[str, float]:
        if isinstance(crop, str):
            raise Unusable(crop)
        crop = control_copy(crop, job.variant, job.seed, parameters)
        values = engine.extract(crop.voxels, crop.mask, crop.spacing, parameters, crop.filtered)
        return {name_on(prefix, name): value for name, value in values.items()}

    own: dict[str, float] = {}
    try:
        for image, view in job.views.items():
            if not image or view.parameters.features:  # or else it had only shape, which the outlined image gives
                with on_image(image):
                    own |= measure(image, view.crop, view.parameters)
    except Unusable as error:
        return Vector.of({}, str(error), _library_versions())
    features, notes = dict.fromkeys(extraction.with_regions([*own]), nan) | own, []
    for image, view in job.views.items():
        for region, crop in view.regions.items():
            try:
                features |= measure(prefix_of(image, region), crop, view.parameters.without_shape())
            except Unusable as error:  # the checks that it shares with a lesion speak of one
                reason = str(error).replace("the lesion", "the region")
                notes.append(Note("no_region", f"no {region} features: {reason}").on(image))
    return Vector.of(features, computed_by=_library_versions(), notes=notes)


def compute_each(jobs: Sequence[LesionJob], extraction: Extraction) -> list[Vector]:
    return [compute(job, extraction) for job in jobs]


@cache
def _library_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
