"""Whether extraction settings suit a scan's values."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lesionwise.errors import InputError, Unusable
from lesionwise.features.parameters import PRESET_FOR, Parameters
from lesionwise.features.records import OnImage
from lesionwise.imaging.exam import Scan
from lesionwise.support.arrays import Array

_TEXTURE = {"glcm", "glrlm", "glszm", "gldm", "ngtdm"}
_FEW_VOXELS = 27  # below this a lesion has few grey levels whatever the settings
_SAMPLE = 200_000
_PRESET_REMEDY = {"PT": "`pet`, or to ", "MR": "`mr`, or to ", "": "`pet` for SUV, `mr` for MR, or "}


def with_known_modality(scan: Scan) -> Scan:
    """A scan that does not say what it is counts as CT, if its values allow. Raises Unusable if no preset suits it."""
    modality = scan.acquisition.modality
    if modality in PRESET_FOR:
        return scan
    if modality:
        raise Unusable(f"no preset suits the modality {modality}; give CT, MR or PT, or set `extraction`")
    if not could_be_ct(scan.image.voxels):
        raise Unusable(
            "the image's values are not a CT's, and nothing says what it is; "
            "give the samplesheet a `modality` column, with CT, MR or PT"
        )
    return replace(scan, acquisition=replace(scan.acquisition, modality="CT"))


def could_be_ct(voxels: Array) -> bool:
    """In Hounsfield units fat and air lie well below zero, and a crop that has neither is soft tissue throughout."""
    sample = voxels.ravel()[:: voxels.size // _SAMPLE | 1]
    lowest, low, high = np.percentile(sample, [1, 10, 99])
    if lowest < -30:
        return bool(high < 4000)
    return bool(low >= 10 and high <= 300)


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
