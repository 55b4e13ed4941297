"""`lesionwise.extract`: features in this process, with no study file."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import pandas as pd
import SimpleITK as sitk

from lesionwise.api import warn_of, with_exclusions
from lesionwise.cohort.admission import checked
from lesionwise.cohort.from_scans import feature_table
from lesionwise.cohort.lesions import RECIPE
from lesionwise.cohort.visits import link_warning
from lesionwise.errors import Exclusion, InputError, Transient, Unusable, cause, in_words, some
from lesionwise.features.description import Views
from lesionwise.features.lesions import LesionJob, compute, crop_lesions
from lesionwise.features.parameters import Parameters, load_parameters, parse_parameters, preset_for
from lesionwise.features.recipe import Recipe
from lesionwise.features.records import Extraction, Vector
from lesionwise.features.suitability import is_plainly_ct, refuse_flattened
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.volumes.labelmaps import find_segments
from lesionwise.imaging.volumes.overlay import check_blanks, place_segment
from lesionwise.imaging.volumes.reading import Role, Volume, is_volume, read_volume
from lesionwise.pipeline.extraction import extract_uncached
from lesionwise.review.doubts import with_cohort_doubts
from lesionwise.sources.folder import list_folder
from lesionwise.sources.patient import require_match
from lesionwise.sources.samplesheet import is_table, list_samplesheet
from lesionwise.study import PRESETS, Engine, PetValues, parse_rules
from lesionwise.study.sections import matches
from lesionwise.support.executor import IN_PROCESS
from lesionwise.support.locations import as_location, resolve


def extract(
    image: sitk.Image | str | os.PathLike[str],
    mask: sitk.Image | str | os.PathLike[str] | None = None,
    params: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    rois: str | None = None,
    images: Mapping[str, Mapping[str, Any]] | None = None,
    regions: Mapping[str, Mapping[str, float]] | None = None,
    visits: Mapping[str, Any] | Sequence[str] | None = None,
    match: Literal["position", "names"] = "position",
    pet_values: PetValues = "suv",
    engine: Engine = "kernels",
) -> pd.DataFrame:
    """Compute PyRadiomics' features for one image and its mask, or for every patient of a folder or samplesheet.

    Nothing is cached, and one core is used. For a large cohort, `lesionwise extract` is quicker and can resume.

    Parameters
    ----------
    image
        With a `mask`: a SimpleITK image, or the path of a NIfTI, NRRD or MetaImage file.
        Without one: a folder or zip of DICOM, or a samplesheet.
    mask
        A label map, in any of the forms that `image` takes. Each label is a lesion, unless `params` sets `label`.
    params
        The name of a preset, a PyRadiomics parameter file, or a dictionary with the content of such a file.
        Its resampling and normalising are applied. The default is the preset for each scan's kind: "geady" for CT,
        "pet" or "mr". A lone image does not say its kind, so it needs `params` unless it shows air or fat in HU.
        The preset "ibsi", or `standard: ibsi` in the file, gives IBSI's values under PyRadiomics' names.
    rois
        A regular expression for the whole names of the ROIs to use, ignoring case. DICOM needs one.
    images
        For several scans of each patient in a folder or samplesheet, as in a study file:
        ``{"ct": {"modality": "CT"}, "pet": {"modality": "PT"}}``. An image's `extraction` takes what `params` takes.
    regions
        Rims that give each lesion more features, as in a study file: ``{"rim": {"outside_mm": 5}}`` adds
        `rim_original_firstorder_Mean` and so on, and `inside_mm` measures inside the lesion's edge. A rim leaves out
        the other lesions and any padding. One that is empty, or thinner than a voxel, gives NaN and a note.
    visits
        To follow the lesions of a folder or samplesheet over time, as in a study file:
        ``{"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}}``. `follow` then gives links and response.
    match
        How lesions are linked from visit to visit: by "position", or by their "names".
    pet_values
        "suv" converts the PET of a folder or samplesheet to SUV by body weight. "stored" does not, and needs `params`.
    engine
        "kernels", or "pyradiomics" to have PyRadiomics itself compute every value. For a folder or samplesheet, a
        sample of the kernels' values is checked against PyRadiomics, as in a run.

    Returns
    -------
    pandas.DataFrame
        With a `mask`: a row for each label, with `label`, `lesion` (its name), `notes` and the features.
        Without one: a row for each lesion, with `patient_id`, `lesion`, its size, its scan, `notes` and the features.
        With `visits`, each has its `visit` and `day` too.
        In both, the column `extraction` records the settings, so that a model can check them.
        A lesion that can have no features, such as a single voxel, has NaN for each.
        `attrs["exclusions"]` lists each such lesion, and every patient or ROI that was left out, with the reason.

    Warns
    -----
    UserWarning
        If there are any exclusions, or `params` leaves a lone image's lesion one or two grey levels.

    Raises
    ------
    InputError
        If a file or `params` cannot be used, the mask does not fit the image, no ROI matches, no patient is left, or
        the settings leave most of a cohort's lesions one or two grey levels.

    Examples
    --------
    >>> lesionwise.extract("ct.nii.gz", "mask.nii.gz", "aerts")["original_shape_VoxelVolume"]
    >>> lesions = lesionwise.extract("dicom/", rois="GTV.*")
    >>> pandas.DataFrame(lesions.attrs["exclusions"])
    """
    if engine not in get_args(Engine):
        raise InputError(f"`engine` must be one of {some(get_args(Engine))}, not {engine!r}")
    keys: dict[str, Any] = {"rois": rois or ".*", "pet_values": pet_values, "regions": regions or {}}
    keys |= {"visits": visits, "match": match} if visits else {}
    extraction = replace(_extraction(params, images or {}, keys), engine=engine)
    if mask is None:
        table, exclusions = _of_cohort(image, extraction, has_rois=bool(rois))
    elif images or visits:
        raise InputError(
            f"`{'images' if images else 'visits'}` is for a folder or samplesheet, not for one image and its `mask`"
        )
    else:
        table, exclusions = _of_label_map(_volume(image, "image"), _volume(mask, "mask"), extraction)
    warn_of(exclusions)
    return with_exclusions(table, exclusions)


def _extraction(params: object, images: Mapping[str, Mapping[str, Any]], other_keys: dict[str, Any]) -> Extraction:
    if not (isinstance(images, Mapping) and all(isinstance(keys, Mapping) for keys in images.values())):
        raise InputError("`images` must be like {'ct': {'modality': 'CT'}, 'pet': {'modality': 'PT'}}")
    kinds = {name: {key: keys[key] for key in keys if key != "extraction"} for name, keys in images.items()}
    rules = parse_rules(other_keys | {"images": kinds})
    by_image = {name: _parameters(keys["extraction"]) for name, keys in images.items() if keys.get("extraction")}
    return Extraction.of(rules, None if params is None else _parameters(params), by_image)


def _parameters(params: object) -> Parameters:
    if isinstance(params, Mapping):
        return parse_parameters(dict(params), "`params`")
    name = as_location(params, "params")
    return load_parameters(name if name in PRESETS else resolve(name))


def _of_cohort(source: object, extraction: Extraction, *, has_rois: bool) -> tuple[pd.DataFrame, list[Exclusion]]:
    if isinstance(source, sitk.Image) or is_volume(as_location(source, "image")):
        raise InputError("a single image needs its `mask`")
    location = resolve(as_location(source, "image"))
    extraction.feature_names("", "`params`")  # or settings that cannot work would be blamed on each scan
    if is_table(location):
        listing = list_samplesheet(location, extraction.rules, extraction.label_choice)
    elif has_rois:
        listing = list_folder(location, extraction.rules)
    else:
        raise InputError("`rois` is needed for DICOM; `lesionwise inspect` lists the ROI names in a folder")
    lesions = extract_uncached(listing, extraction, IN_PROCESS)
    if not len(lesions):
        raise InputError(f"no patient is left: {in_words(lesions.exclusions)}")
    refuse_flattened(lesions.images.values())
    if doubts := link_warning(checked(lesions, extraction.rules).follow_up if extraction.rules.visits else None):
        warnings.warn(f"{doubts} `lesionwise.follow` lists them.", stacklevel=3)
    return with_cohort_doubts(lesions).rows, lesions.exclusions


def _volume(source: object, role: Role) -> Volume:
    if not isinstance(source, sitk.Image | str | os.PathLike):
        raise InputError(f"`{role}` must be a SimpleITK image or a path, not {type(source).__name__}")
    try:
        return read_volume(source, role)
    except Unusable as error:
        raise InputError(str(error)) from None
    except (OSError, Transient) as error:
        raise InputError(f"cannot read the {role} {source}: {cause(error)}") from None


def _of_label_map(scan: Volume, labels: Volume, extraction: Extraction) -> tuple[pd.DataFrame, list[Exclusion]]:
    if not (extraction.parameters or is_plainly_ct(scan.image.voxels)):
        raise InputError(
            "the image's values do not prove it a CT; set `params` to 'geady' for CT, 'pet' for SUV, 'mr', "
            "or your own settings"
        )
    parameters, pattern = extraction.parameters or preset_for("CT"), extraction.rules.rois
    try:
        segments = find_segments(labels, scan, parameters.label_choice)
        require_match(pattern, {segment.name for segment in segments}, "the mask")
        segments = [segment for segment in segments if matches(pattern, segment.name)]
        lesions = [place_segment(segment, labels, scan) for segment in segments if segment.mask]
        lesions = [lesion.noted(*check_blanks(scan, lesion.mask)[1]) for lesion in lesions]
        exam = Exam.of(Scan(scan.image, blanks=scan.blanks), lesions)
        views, failures = crop_lesions(exam, {"": parameters}, extraction)
    except Unusable as error:
        raise InputError(str(error)) from None
    vectors = [
        _features(lesion, views[place], extraction) if place in views else Vector(failure=failures[place])
        for place, lesion in enumerate(lesions)
    ]
    names = max((vector.names for vector in vectors), key=len, default=()) or extraction.feature_names("CT", "`params`")
    described = pd.DataFrame(
        [
            (lesion.number, lesion.name, "; ".join(note.text for note in (*lesion.notes, *vector.notes)))
            for lesion, vector in zip(lesions, vectors, strict=True)
        ],
        columns=["label", "lesion", "notes"],
    ).assign(**{RECIPE: Recipe({"": parameters}, extraction.rules).as_text()})
    exclusions = [Exclusion("", segment.name, "mask", "the ROI is empty") for segment in segments if not segment.mask]
    for lesion, vector in zip(lesions, vectors, strict=True):
        if vector.failure:
            exclusions.append(Exclusion("", lesion.name, "extraction", vector.failure))
    return pd.concat([described, feature_table(vectors, tuple(names))], axis=1), exclusions


def _features(lesion: Lesion, views: Views, extraction: Extraction) -> Vector:
    try:
        vector = compute(LesionJob(views, "real", extraction.seed), extraction)
    except Exception:
        extraction.feature_names("CT", "`params`")  # raises InputError if the settings are at fault
        raise
    if views[""].flattened:
        remedy = "set `params` to 'pet' for SUV, to 'mr', or to a smaller binWidth"
        warnings.warn(f"{lesion.name} has one or two grey levels, so its texture means little; {remedy}", stacklevel=4)
    return vector
