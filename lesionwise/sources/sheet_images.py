"""The image that a samplesheet's row names: a volume, or a folder with one DICOM series."""

from functools import partial

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.body import is_too_hot, tissue_of
from lesionwise.imaging.dicom.headers import read_headers
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.dicom.suv import KEEP_STORED
from lesionwise.imaging.dicom.units import SUV_UNITS, is_hounsfield
from lesionwise.imaging.exam import Scan
from lesionwise.imaging.files import File
from lesionwise.imaging.volumes.affines import coincide, has_stock_header
from lesionwise.imaging.volumes.overlay import check_blanks
from lesionwise.imaging.volumes.reading import Volume, read_volume
from lesionwise.sources.folder import read_scan
from lesionwise.sources.sorting import without_programs
from lesionwise.support.arrays import Array
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest

_SUV_SPELLINGS = ("SUV", "SUVBW", "G/ML")
_HIGHEST_SUV = 2000  # well past urine's or an injection site's, and below most activities in Bq/ml


def read_volume_image(files: tuple[File, ...], modality: str, units: str, *, suv: bool) -> tuple[Scan, Volume]:
    volume = read_volume(files, "image")
    units = SUV_UNITS if units in _SUV_SPELLINGS else units
    if modality == "CT" and (is_hounsfield(units) or units == SUV_UNITS):  # a column may be filled down from a PET
        units = ""
    is_suv = suv and modality == "PT" and units == SUV_UNITS
    if suv and modality == "PT" and (evidence := _against_suv(volume.image.voxels, units)):
        raise Unusable(
            f"the PET cannot be converted to SUV: {evidence}, and only DICOM gives the dose and weight; {KEEP_STORED}"
        )
    x, _, z = volume.image.grid.spacing.round(4).tolist()
    # These files have no UID, and one scan under two IDs must still be caught.
    uid = f"voxels-{digest(np.ascontiguousarray(volume.image.voxels).data)[:32]}"
    acquisition = Acquisition(modality, pixel_spacing=x, slice_spacing=z, units=units)
    return Scan(volume.image, uid, acquisition, is_suv, partial(check_blanks, volume), blanks=volume.blanks), volume


def _against_suv(voxels: Array, units: str) -> str:
    if units not in ("", SUV_UNITS):
        return "its `units` are not SUV"
    # Where the sheet says SUV, an injection site alone does not gainsay it.
    is_too_high = voxels.max() > _HIGHEST_SUV and (not units or is_too_hot(tissue_of(voxels)))
    return "its values are too high for SUV" if is_too_high else ""


def read_dicom_image(files: tuple[File, ...], *, suv: bool, outlined: bool) -> tuple[Scan, Volume]:
    headers = without_programs([header for file in files for header in read_headers(file)])
    if lost := [header for header in headers if header.kind in ("damaged", "unreadable")]:
        raise Unusable(f"in the image's DICOM folder, {lost[0].problem}")
    by_series = group((header for header in headers if header.kind == "image"), lambda header: header.series_uid)
    if len(by_series) != 1:
        raise Unusable(
            f"the image's folder holds {len(by_series)} CT, MR or PET series in DICOM; name a folder with one"
        )
    scan, series = read_scan(next(iter(by_series.values())), [], suv=suv)
    if outlined and series.stack.notes:
        # Converters each make another grid of such a series, and some give it positions that are not true.
        raise Unusable(
            "the DICOM series is tilted or has uneven or missing slices, so a label map's place on it is unsure; "
            "give the volume that the mask was drawn on"
        )
    return scan, Volume.of(scan.image)


def check_one_space(outlined: Scan, other: Scan) -> None:
    """A volume names no frame of reference, so its coordinates are believed unless they have plainly been lost."""
    frames = {outlined.frame_uid, other.frame_uid}
    if None not in frames and (len(frames) > 1 or not other.frame_uid):
        raise Unusable("it is in another frame of reference than the outlined scan; give its row a mask of its own")
    first, second = outlined.image.grid, other.image.grid
    if has_stock_header(first) != has_stock_header(second) and not coincide(first, second):
        raise Unusable("its header or the outlined scan's has lost its origin; give its row a mask of its own")
