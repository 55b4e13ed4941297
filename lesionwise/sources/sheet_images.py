"""The image that a samplesheet's row names: a volume, or a folder with one DICOM series."""

from dataclasses import dataclass, replace

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.headers import read_headers
from lesionwise.imaging.dicom.parsing import as_unusable
from lesionwise.imaging.dicom.phases import choose_slices
from lesionwise.imaging.dicom.series import Acquisition, Series, read_series
from lesionwise.imaging.dicom.suv import KEEP_STORED, SUV_UNITS
from lesionwise.imaging.exam import Scan
from lesionwise.imaging.files import File, Opener
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.notes import Note
from lesionwise.imaging.volumes.affines import coincide, has_stock_header
from lesionwise.imaging.volumes.overlay import check_blanks
from lesionwise.imaging.volumes.reading import Volume, read_volume
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest

_SUV_SPELLINGS = ("SUV", "SUVBW", "G/ML")
_HIGHEST_SUV = 2000  # well past urine's or an injection site's, and below most activities in Bq/ml


@dataclass(frozen=True)
class SheetImage:
    volume: Volume
    scan: Scan
    series: Series | None = None
    frame_uid: str = ""

    @property
    def notes(self) -> list[Note]:
        return self.series.notes if self.series else []

    def measured_part(self, mask: Mask) -> tuple[Mask, list[Note]]:
        if self.series:
            return self.series.measured_part(mask)
        note = check_blanks(mask, self.volume)
        return mask, [note] if note else []


def read_volume_image(file: File, modality: str, units: str, *, suv: bool) -> SheetImage:
    volume = read_volume(file, "image")
    units = SUV_UNITS if units in _SUV_SPELLINGS else units
    is_suv = suv and modality == "PT" and units == SUV_UNITS
    if suv and modality == "PT" and not is_suv and (units or volume.image.voxels.max() > _HIGHEST_SUV):
        evidence = "its `units` are not SUV" if units else "its values are too high for SUV"
        raise Unusable(
            f"the PET cannot be converted to SUV: {evidence}, and only DICOM gives the dose and weight; {KEEP_STORED}"
        )
    x, _, z = volume.image.grid.spacing.round(4).tolist()
    # These files have no UID, and one scan under two IDs must still be caught.
    uid = f"voxels-{digest(np.ascontiguousarray(volume.image.voxels).data)[:32]}"
    acquisition = Acquisition(modality, pixel_spacing=x, slice_spacing=z, units=units)
    return SheetImage(volume, Scan(volume.image, uid, acquisition, is_suv))


def read_dicom_image(files: tuple[File, ...], *, suv: bool, outlined: bool) -> SheetImage:
    headers = [header for file in files for header in read_headers(file)]
    if lost := [header for header in headers if header.kind in ("damaged", "unreadable")]:
        raise Unusable(f"in the image's DICOM folder, {lost[0].problem}")
    by_series = group((header for header in headers if header.kind == "image"), lambda header: header.series_uid)
    if len(by_series) != 1:
        raise Unusable(
            f"the image's folder holds {len(by_series)} CT, MR or PET series in DICOM; name a folder with one"
        )
    ((uid, slices),) = by_series.items()
    with Opener() as opener, as_unusable():
        slices, notes = choose_slices(slices, [])
        series = read_series(opener.read_each([header.file for header in slices]), slices, suv=suv)
    if outlined and series.stack.notes:
        # Converters each make another grid of such a series, and some give it positions that are not true.
        raise Unusable(
            "the DICOM series is tilted or has uneven or missing slices, so a label map's place on it is unsure; "
            "give the volume that the mask was drawn on"
        )
    series = replace(series, notes=notes + series.notes)
    return SheetImage(Volume.of(series.image), Scan.of(series, uid), series, slices[0].frame_uid)


def check_one_space(outlined: SheetImage, other: SheetImage) -> None:
    """A volume names no frame of reference, so its coordinates are believed unless they have plainly been lost."""
    if outlined.series and other.series and not (other.frame_uid and other.frame_uid == outlined.frame_uid):
        raise Unusable("it is in another frame of reference than the outlined scan; give its row a mask of its own")
    first, second = outlined.scan.image.grid, other.scan.image.grid
    if has_stock_header(first) != has_stock_header(second) and not coincide(first, second):
        raise Unusable("its header or the outlined scan's has lost its origin; give its row a mask of its own")
