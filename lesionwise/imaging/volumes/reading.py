"""NIfTI, NRRD and MetaImage volumes, from a file or from SimpleITK.

An ordinary file gives the voxels, pixel type and grid that SimpleITK gives.
"""

import gzip
import os
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lesionwise.errors import Transient, Unusable
from lesionwise.imaging.files import File, Opener, find_file, itk_scratch_folder
from lesionwise.imaging.geometry import Grid, Image, check_voxel_size
from lesionwise.imaging.volumes.affines import upright
from lesionwise.imaging.volumes.itk_files import DETACHED, HEADER_BYTES, TextHeader, itk_grid
from lesionwise.imaging.volumes.nifti import read_nifti
from lesionwise.support.arrays import Array
from lesionwise.support.locations import parent, resolve

SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
Role = Literal["image", "mask"]


@dataclass(frozen=True)
class Volume:
    """Voxels as they were stored. A NIfTI has two grids if its sform and qform differ; the first is believed.

    The axes of these grids need not be perpendicular, so only `to_points` holds for them.
    """

    layers: Array  # z, y, x, layer
    grids: tuple[Grid, ...]
    metadata: dict[str, str] = field(default_factory=dict)  # Slicer's, on its segments
    value_step: float = 0  # between the values that scaled whole numbers can stand for

    @classmethod
    def of(cls, image: Image) -> "Volume":
        return cls(image.voxels[..., np.newaxis], (image.grid,))

    @cached_property
    def image(self) -> Image:
        """On perpendicular axes, and with 0 where a voxel is not a number, as SimpleITK reads a NIfTI."""
        voxels = self.layers[..., 0]
        if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
            voxels = np.nan_to_num(voxels, nan=0, posinf=0, neginf=0)
        return upright(voxels, self.grids[0])

    @cached_property
    def blanks(self) -> Array | None:
        """Which voxels of `image` were not numbers, if any."""
        if self.layers.dtype.kind != "f" or np.isfinite(self.layers).all():
            return None
        return upright(~np.isfinite(self.layers[..., 0]), self.grids[0]).voxels


def is_volume(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def volume_files(file: File, role: Role) -> tuple[File, ...]:
    """A volume's file, and then the data file if it is a header that names one."""
    if not file.name.lower().endswith(DETACHED):
        return (file,)
    try:
        with Opener() as opener:
            name = TextHeader.of(file.name, opener.read(file, HEADER_BYTES)).data_file
        return (file, find_file(f"{parent(file.url)}/{name}")) if name else (file,)
    except (OSError, ValueError, Transient) as error:
        why = error if isinstance(error, Unusable) else "it or its data file is absent or cannot be opened"
        raise Unusable(f"the {role} cannot be used: {why}") from None


def read_volume(source: tuple[File, ...] | File | str | os.PathLike[str] | Any, role: Role) -> Volume:
    """From listed files, a path or URL, or a SimpleITK image. Raises Unusable, or OSError if there is no file."""
    if isinstance(source, str | os.PathLike):
        source = volume_files(find_file(resolve(os.fspath(source))), role)
    elif isinstance(source, File):  # a data file that was not listed with it could change unnoticed
        source = (source,)
    try:
        volume = _from_files(source, role) if isinstance(source, tuple) else _from_sitk(source)
        if volume.layers.dtype.kind not in "iuf" or (role == "image" and volume.layers.shape[3] != 1):
            raise Unusable("it has several values a voxel, as a colour image has")
        check_voxel_size(volume.grids[0])
    except Unusable as error:
        raise Unusable(f"the {role} cannot be used: {error}") from error
    return volume


def _from_files(files: tuple[File, ...], role: Role) -> Volume:
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    name = files[0].name.lower()
    if not is_volume(name):
        raise Unusable(f"its name ends in none of {', '.join(SUFFIXES)}")
    with Opener() as opener, itk_scratch_folder() as folder:
        content, *detached = map(opener.read, files)
        if not (content and all(detached)):
            raise Unusable("the file has zero bytes")
        try:
            if name.endswith((".nii", ".nii.gz")):
                stored = read_nifti(content, Path(folder), is_image=role == "image")
                voxels, step = _rescaled(stored.voxels, stored.slope, stored.intercept)
                return Volume(voxels[..., np.newaxis], stored.grids, value_step=step)
            return _read_with_itk(TextHeader.of(name, content), content, detached, Path(folder))
        except Unusable:
            raise
        except (
            RuntimeError,
            gzip.BadGzipFile,
            EOFError,
            ValueError,
            OverflowError,
            zlib.error,
            HeaderDataError,
            WrapStructError,
        ) as error:
            raise Unusable("the file is damaged, truncated, or not of the format that its name says") from error


def _read_with_itk(header: TextHeader, content: bytes, detached: list[bytes], folder: Path) -> Volume:
    if header.data_file and not detached:
        raise Unusable("its voxels are in a second file; save it as one")
    data = memoryview(detached[0]) if detached else memoryview(content)[header.length :]
    volume = _from_sitk(header.read(data, folder))
    (grid,), unit = volume.grids, header.millimetres
    layers, step = _rescaled(volume.layers, *header.rescale)
    in_millimetres = replace(grid, spacing=grid.spacing * unit, origin=grid.origin * unit)
    return Volume(layers, (in_millimetres,), volume.metadata, step)


def _rescaled(stored: Array, slope: float, intercept: float) -> tuple[Array, float]:
    """The values, and the step between those that whole numbers can stand for."""
    if (slope, intercept) == (1, 0) or stored.dtype.kind not in "iuf":
        return stored, 0
    values = stored.astype(np.float64 if stored.dtype == np.float64 else np.float32)
    for plane in values:  # as ITK does it for NIfTI: worked out in double precision, and kept in single
        plane[:] = plane.astype(np.float64) * slope + intercept
    return values, 0 if stored.dtype.kind == "f" else abs(slope)


def _from_sitk(image: Any) -> Volume:
    import SimpleITK as sitk

    grid = itk_grid(image)
    # Names need not be UTF-8, and SimpleITK hands over other bytes as surrogates.
    metadata = {
        key: image.GetMetaData(key).encode(errors="surrogateescape").decode(errors="replace")
        for key in image.GetMetaDataKeys()
        if key.startswith("Segment") and key.isascii()
    }
    return Volume(sitk.GetArrayFromImage(image).reshape(*grid.shape, -1), (grid,), metadata)
