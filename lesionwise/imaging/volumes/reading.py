"""NIfTI, NRRD and MetaImage volumes, from a file or from SimpleITK.

An ordinary file gives the voxels, pixel type and grid that SimpleITK gives. nibabel reads NIfTI, since ITK takes
the qform where it dislikes the sform, hides NaN, and reads a truncated file without complaint.
"""

import gzip
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.files import File, Opener, find_file, scratch_folder
from lesionwise.imaging.geometry import Grid, Image, check_voxel_count
from lesionwise.imaging.volumes.affines import affine_of, coincide, grid_of, is_placeholder, is_sheared, upright
from lesionwise.support.arrays import Array
from lesionwise.support.locations import resolve

SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")
Role = Literal["image", "mask"]

_COMPRESSION = {  # where a header ends, and how it says that the voxels are deflated
    ".nrrd": (rb"\n\r?\n", rb"\nencoding: *gz"),
    ".mha": (rb"ElementDataFile *=.*\n", rb"CompressedData *= *T"),
}
_SAME_SIZE = 0.01  # relative
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in NIfTI's metre and micron
_TEMPLATE_SPACES = (3, 4, 5)  # NIfTI's codes for Talairach, MNI and any other template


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


def read_volume(source: File | str | os.PathLike[str] | Any, role: Role) -> Volume:
    """From a listed file, a path or URL, or a SimpleITK image. Raises Unusable, or OSError if there is no file."""
    if isinstance(source, str | os.PathLike):
        source = find_file(resolve(os.fspath(source)))
    try:
        volume = _from_file(source, role) if isinstance(source, File) else _from_sitk(source)
        if volume.layers.dtype.kind not in "iuf" or (role == "image" and volume.layers.shape[3] != 1):
            raise Unusable("it has several values a voxel, as a colour image has")
    except Unusable as error:
        raise Unusable(f"the {role} cannot be used: {error}") from error
    return volume


def _from_file(file: File, role: Role) -> Volume:
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    suffix = next((suffix for suffix in SUFFIXES if file.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise Unusable(f"its name ends in none of {', '.join(SUFFIXES)}")
    with Opener() as opener, scratch_folder() as folder:
        content = opener.read(file)
        if not content:
            raise Unusable("the file has zero bytes")
        is_nifti = suffix.startswith(".nii")
        if is_nifti:  # browsers unpack a download and keep its name
            suffix = ".nii.gz" if content.startswith(b"\x1f\x8b") else ".nii"
        path = Path(folder, f"volume{suffix}")
        path.write_bytes(content)
        del content
        try:
            return _read_nifti(path, role) if is_nifti else _read_with_itk(path)
        except Unusable:
            raise
        except (RuntimeError, OSError, EOFError, ValueError, zlib.error, HeaderDataError, WrapStructError) as error:
            raise Unusable("the file is damaged, truncated, or not of the format that its name says") from error


def _read_with_itk(path: Path) -> Volume:
    """ITK returns what it could of damaged compressed voxels, so their checksum is verified here."""
    volume, content = _from_sitk(_itk_reader(path).Execute()), path.read_bytes()
    header_end, says_compressed = _COMPRESSION[path.suffix]
    if (end := re.search(header_end, content)) and re.search(says_compressed, content[: end.end()], re.IGNORECASE):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either zlib's wrapping or gzip's
        inflater.decompress(memoryview(content)[end.end() :], volume.layers.nbytes + 1)
        if not inflater.eof:
            raise EOFError
    return volume


def _itk_reader(path: Path) -> Any:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_voxel_count((*reader.GetSize(), reader.GetNumberOfComponents()))
    return reader


def _from_sitk(image: Any) -> Volume:
    import SimpleITK as sitk

    grid = _itk_grid(image)
    # Names need not be UTF-8, and SimpleITK hands over other bytes as surrogates.
    metadata = {
        key: image.GetMetaData(key).encode(errors="surrogateescape").decode(errors="replace")
        for key in image.GetMetaDataKeys()
        if key.startswith("Segment") and key.isascii()
    }
    return Volume(sitk.GetArrayFromImage(image).reshape(*grid.shape, -1), (grid,), metadata)


def _itk_grid(image: Any) -> Grid:
    """Of an image, or of a reader that has read a header."""
    size, axes = _one_volume(image.GetSize()), image.GetDimension()
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3]
    grid = Grid(size, np.array(image.GetSpacing()[:3]), np.array(image.GetOrigin()[:3]), direction)
    return grid_of(size, affine_of(grid)) if is_sheared(grid) else grid


def _one_volume(size: tuple[int, ...]) -> tuple[int, ...]:
    if len(size) < 3:
        raise Unusable("it is a 2D picture, with no thickness; save it as a volume of one slice")
    if (count := np.prod(size[3:], dtype=int)) != 1:
        raise Unusable(f"it holds {count} volumes; save the one that is meant as a file of its own")
    check_voxel_count(size[:3])
    return tuple(map(int, size[:3]))


def _read_nifti(path: Path, role: Role) -> Volume:
    from nibabel import Nifti1Image, Nifti2Image

    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        is_second_version = stream.read(8)[4:] == b"n+2\0"
        stream.seek(0)
        kind: Any = Nifti2Image if is_second_version else Nifti1Image
        nifti = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        size = _one_volume(nifti.shape)
        stored = nifti.dataobj.get_unscaled().reshape(size, order="F").T
        stream.read(1)  # reading past the end verifies a gzip's checksum
    voxels = np.ascontiguousarray(stored, stored.dtype.newbyteorder("="))
    slope, intercept, step = float(nifti.dataobj.slope), float(nifti.dataobj.inter), 0.0
    if (slope, intercept) != (1, 0) and voxels.dtype.kind in "iuf":
        step = 0 if voxels.dtype.kind == "f" else abs(slope)
        voxels = voxels.astype(np.float64 if voxels.dtype == np.float64 else np.float32)
        for plane in voxels:  # as ITK does it: worked out in double precision, and kept in single
            plane[:] = plane.astype(np.float64) * slope + intercept
    return Volume(voxels[..., np.newaxis], _nifti_grids(nifti.header, size, path, role), value_step=step)


def _nifti_grids(header: Any, size: tuple[int, ...], path: Path, role: Role) -> tuple[Grid, ...]:
    if not (header["sform_code"] or header["qform_code"]):
        return (_itk_grid(_itk_reader(path)),)
    grids = _forms(header, size)
    if coincide(grids[0], grids[-1]):
        del grids[1:]
    # In a template's space, a lesion does not have its own size.
    elif is_placeholder(grids[0]) or (header["sform_code"] in _TEMPLATE_SPACES and not is_placeholder(grids[1])):
        grids.reverse()
    elif role == "image" and not is_placeholder(grids[1]):
        _check_voxel_sizes(*grids)
    with suppress(RuntimeError, Unusable):  # ITK refuses skewed axes, and NIfTI-2
        # Its own rounding of the same grid settles ties when PyRadiomics resamples.
        if coincide(grids[0], from_itk := _itk_grid(_itk_reader(path))):
            grids[0] = from_itk
    return tuple(grids)


def _forms(header: Any, size: tuple[int, ...]) -> list[Grid]:
    """The sform and the qform. With no qform, the second is the sform at pixdim's spacing, as ITK reads it."""
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    grids = []
    for form in (header.get_sform, header.get_qform):
        with suppress(ValueError):  # one form may be nonsense while the other is sound
            affine, code = form(coded=True)
            if code:
                grids.append(grid_of(size, np.diag([unit, unit, unit, 1]) @ _RAS_TO_LPS @ affine))
    if not grids:
        raise Unusable("its header gives no usable voxel size or orientation")
    pixdim = header["pixdim"][1:4].astype(float)
    if len(grids) == 1 and (pixdim != 1).any() and not np.allclose(grids[0].spacing, pixdim * unit, _SAME_SIZE):
        grids.append(replace(grids[0], spacing=pixdim * unit))
    return grids


def _check_voxel_sizes(sform: Grid, other: Grid) -> None:
    """The step between sheared slices may be given along the stack, or across the slices."""
    across = sform.spacing * [1, 1, abs(np.linalg.det(sform.direction))]
    if not any(np.allclose(spacing, other.spacing, _SAME_SIZE) for spacing in (sform.spacing, across)):
        first, second = (" x ".join(f"{mm:.4g}" for mm in grid.spacing) for grid in (sform, other))
        raise Unusable(f"its sform has voxels of {first} mm, and its qform or pixdim of {second} mm; make them agree")
