"""Whether extraction settings suit a scan's values."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lesionwise.errors import InputError, Unusable, on_image
from lesionwise.features.ibsi.settings import range_bottom
from lesionwise.features.parameters import PRESET_FOR, Parameters, load_parameters
from lesionwise.features.records import Extraction, OnImage
from lesionwise.imaging.dicom.body import is_too_hot, tissue_of
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.dicom.units import is_hounsfield
from lesionwise.imaging.exam import Exam, Scan
from lesionwise.imaging.geometry import Image
from lesionwise.support.arrays import Array

NO_MODALITY = (
    "nothing says what the image is, and its values do not prove it a CT; "
    "give the samplesheet a `modality` column, with CT, MR or PT"
)

_PADDING = -1499  # and below
_TEXTURE = {"glcm", "glrlm", "glszm", "gldm", "ngtdm"}
_FEW_VOXELS = 27  # below this a lesion has few grey levels whatever the settings
_SAMPLE = 200_000
_PRESET_REMEDY = {"PT": "`pet`, or to ", "MR": "`mr`, or to ", "": "`pet` for SUV, `mr` for MR, or "}


def suited(exam: Exam, extraction: Extraction) -> Exam:
    """The exam, with its scan's modality if that chooses the settings. Raises Unusable if no preset suits a scan."""
    if extraction.needs_modality:
        exam = replace(exam, scans={"": _with_known_modality(exam.outlined)})
    for name, parameters in extraction.settings(exam.outlined_on, exam.outlined.acquisition.modality).items():
        with on_image(name):
            _check_units(exam.scans[name], parameters)
    return exam


def _check_units(scan: Scan, parameters: Parameters) -> None:
    def is_preset(*names: str) -> bool:
        return parameters.without_shape() in (load_parameters(name).without_shape() for name in names)

    modality, units = scan.acquisition.modality, scan.acquisition.units
    if modality == "CT" and units and is_preset("geady", "aerts", "ibsi"):
        raise Unusable(
            f"the CT is in {units}, as its RescaleType, ImageType or `units` says, and the presets are for "
            "Hounsfield units (HU); set `extraction` to a parameter file that suits it"
        )
    if modality in ("MR", "PT") and is_preset("ibsi"):
        raise Unusable(
            f"the scan is {modality}, and the `ibsi` preset keeps only a CT's values from -1000 to 400 HU; "
            "set `extraction` to a parameter file that has `standard: ibsi` and suits it"
        )
    if modality == "PT" and not units and is_too_hot(tissue_of(scan.image.voxels)) and is_preset("pet"):
        raise Unusable("the PET has no `units`, and its values are high for SUV; write SUV in the samplesheet if it is")


def _with_known_modality(scan: Scan) -> Scan:
    modality = scan.acquisition.modality
    if modality in PRESET_FOR:
        return scan
    if modality:
        raise Unusable(f"no preset suits the modality {modality}; give CT, MR or PT, or set `extraction`")
    if not is_plainly_ct(scan.image.voxels):
        raise Unusable(NO_MODALITY)
    return replace(scan, acquisition=replace(scan.acquisition, modality="CT"))


def is_plainly_ct(voxels: Array) -> bool:
    """Whether it shows air or fat in Hounsfield units. Soft tissue alone has values that an MR may have too."""
    sample = voxels.ravel()[:: voxels.size // _SAMPLE | 1].astype(float)
    if abs(sample.mean()) < 0.005 * sample.std():  # standardised, or a difference of two scans
        return False
    values = sample[(sample != 0) & (sample > _PADDING)]  # a masked background is often 0

    def density(low: float, high: float) -> float:
        return np.count_nonzero((values >= low) & (values < high)) / (high - low)

    if not values.size or np.percentile(values, 1) >= -30 or np.percentile(values, 99) >= 4000:
        return False
    air, fat, soft_tissue = density(-1050, -700), density(-130, -40), density(20, 70)
    # The values of a phase or subtraction image go on below air's, or peak between fat's and soft tissue's.
    return density(_PADDING, -1250) <= 0.1 * air and density(-25, -5) <= 1.25 * max(air, fat, soft_tissue)


def is_in_hounsfield_units(image: Image, acquisition: Acquisition, parameters: Parameters) -> bool:
    """Whether a scan's values, as the settings leave them, are HU. A volume that is called a CT may be rescaled."""
    modality = acquisition.modality
    if parameters.setting["normalize"] or modality not in ("CT", "") or not is_hounsfield(acquisition.units):
        return False
    is_called_ct = modality == "CT" or (range_bottom(parameters.setting) or 0) < 0
    if is_called_ct and image.dtype.kind in "iu":  # a DICOM CT's other slices need not be read
        return True
    return is_plainly_ct(image.voxels) or (is_called_ct and not any((plane % 1).any() for plane in image.voxels))


def is_flattened(values: Array, parameters: Parameters) -> bool | None:
    """Whether binning leaves a lesion one or two grey levels. None if that says nothing about the settings."""
    if not parameters.features.keys() & _TEXTURE or len(values) < _FEW_VOXELS:
        return None
    low, high = float(values.min()), float(values.max())
    if not ((values > low) & (values < high)).any():
        return None
    settings = parameters.setting | parameters.image_types.get("Original", {})
    if count := settings.get("binCount"):
        return bool(count <= 2)
    width = settings.get("binWidth", 25)
    return bool(high // width - low // width < 2)


def refuse_flattened(lesions: Iterable[dict[str, OnImage]]) -> None:
    """Raises InputError if the settings leave most lesions no texture to measure."""
    counts = Counter(
        (name, seen.acquisition.modality, seen.flattened) for images in lesions for name, seen in images.items()
    )
    for image, modality in dict.fromkeys(key[:2] for key in counts):
        flattened, others = counts[image, modality, True], counts[image, modality, False]
        if flattened > others:
            key = f"`images.{image}.extraction`" if image else "`extraction` (in `extract`, `params`)"
            raise InputError(
                f"the extraction settings leave {flattened:,} of {flattened + others:,} lesions"
                f"{f' on {image}' if image else ''} with one or two grey levels, so texture would mean nothing. "
                f"Set {key} to {_PRESET_REMEDY.get(modality, '')}"
                "a parameter file with a smaller binWidth or no texture classes"
            )
