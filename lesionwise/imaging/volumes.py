"""NIfTI, NRRD and MetaImage volumes, from a file or from SimpleITK.

An ordinary file gives the voxels, pixel type and grid that SimpleITK gives. nibabel reads NIfTI, since ITK takes
the qform where it dislikes the sform, hides NaN, and reads a truncated file without complaint.
"""

import gzip
import itertools
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.files import File, Opener, find_file, scratch_folder
from lesionwise.imaging.geometry import SLICE_TOLERANCE, Grid, Image, check_voxel_count
from lesionwise.imaging.stack import Stack
from lesionwise.support.arrays import Array, Floats
from lesionwise.support.locations import resolve

SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")
Role = Literal["image", "mask"]

_SQUARE = 1e-4  # the cosine between two axes, up to which ITK takes them for perpendicular
_NEARLY_SQUARE = 2e-3  # squaring such axes moves no voxel of a 512-wide scan by more than a quarter of its size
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
    metadata: dict[str, str] = field(default_factory=dict)
    value_step: float = 0  # between the values that scaled whole numbers can stand for

    @classmethod
    def of(cls, image: Image) -> "Volume":
        return cls(image.voxels[..., np.newaxis], (image.grid,))

    @property
    def is_sheared(self) -> bool:
        return _skew(self.grids[0].direction) > _NEARLY_SQUARE

    @cached_property
    def image(self) -> Image:
        """On perpendicular axes, and with 0 where a voxel is not a number, as SimpleITK reads a NIfTI."""
        voxels = self.layers[..., 0]
        if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
            voxels = np.nan_to_num(voxels, nan=0, posinf=0, neginf=0)
        return self._upright(voxels)

    @cached_property
    def blanks(self) -> Array | None:
        """Which voxels of `image` were not numbers, if any."""
        if self.layers.dtype.kind != "f" or np.isfinite(self.layers).all():
            return None
        return self._upright(~np.isfinite(self.layers[..., 0])).voxels

    def _upright(self, voxels: Array) -> Image:
        return _unsheared(voxels, self.grids[0]) if self.is_sheared else Image(voxels, _squared(self.grids[0]))


def read_volume(source: File | str | os.PathLike[str] | Any, role: Role) -> Volume:
    """From a listed file, a path or URL, or a SimpleITK image. Raises Unusable, or OSError if there is no file."""
    if isinstance(source, str | os.PathLike):
        source = find_file(resolve(os.fspath(source)))
    try:
        volume = _from_file(source) if isinstance(source, File) else _from_sitk(source)
        if volume.layers.dtype.kind not in "iuf" or (role == "image" and volume.layers.shape[3] != 1):
            raise Unusable("it has several values a voxel, as a colour image has")
    except Unusable as error:
        raise Unusable(f"the {role} cannot be used: {error}") from error
    return volume


def corners(size: tuple[int, ...]) -> Floats:
    """The x, y, z indices of a grid's eight corner voxels."""
    return np.array(list(itertools.product(*[(0, count - 1) for count in size])), float)


def affine_of(grid: Grid) -> Floats:
    return np.vstack([np.column_stack([grid.direction * grid.spacing, grid.origin]), [0, 0, 0, 1]])


def grid_of(size: tuple[int, ...], affine: Floats) -> Grid:
    axes = affine[:3, :3]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(axes) < 3:
        raise Unusable("its header gives no usable voxel size or orientation")
    spacing = np.linalg.norm(axes, axis=0)
    return Grid(size, spacing, affine[:3, 3], axes / spacing)


def square_slices(grid: Grid) -> list[Grid]:
    """Each slice of a grid, sheared or not, as a grid one voxel thick with perpendicular axes."""
    normal = np.cross(grid.direction[:, 0], grid.direction[:, 1])
    rise = float(normal @ grid.direction[:, 2]) * grid.spacing[2]
    direction = np.column_stack([grid.direction[:, :2], normal * np.sign(rise)])
    if _skew(direction) > _NEARLY_SQUARE:
        raise Unusable("the axes are sheared within each slice; resample the image and mask onto perpendicular axes")
    first = _squared(Grid((*grid.size[:2], 1), np.array([*grid.spacing[:2], abs(rise)]), grid.origin, direction))
    step = grid.direction[:, 2] * grid.spacing[2]
    return [replace(first, origin=first.origin + index * step) for index in range(grid.size[2])]


def _skew(direction: Floats) -> float:
    return float(np.abs(direction.T @ direction - np.eye(3)).max())


def _squared(grid: Grid) -> Grid:
    """With the nearest perpendicular axes, turned about the grid's middle."""
    if _skew(grid.direction) <= _SQUARE:
        return grid
    left, _, right = np.linalg.svd(grid.direction)
    square, middle = replace(grid, direction=left @ right), (np.array(grid.size) - 1) / 2
    return replace(square, origin=grid.origin + grid.to_points(middle) - square.to_points(middle))


def _unsheared(voxels: Array, grid: Grid) -> Image:
    slices = square_slices(grid)
    return Stack.at(np.array([own.origin for own in slices]), replace(slices[0], size=grid.size)).resample(voxels)


def _from_file(file: File) -> Volume:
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
            return _read_nifti(path) if is_nifti else _from_sitk(_itk_reader(path).Execute())
        except Unusable:
            raise
        except (RuntimeError, OSError, EOFError, ValueError, zlib.error, HeaderDataError, WrapStructError) as error:
            raise Unusable("the file is damaged, truncated, or not of the format that its name says") from error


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
    }
    return Volume(sitk.GetArrayFromImage(image).reshape(*grid.shape, -1), (grid,), metadata)


def _itk_grid(image: Any) -> Grid:
    """Of an image, or of a reader that has read a header."""
    size, axes = _one_volume(image.GetSize()), image.GetDimension()
    direction = np.reshape(image.GetDirection(), (axes, axes))[:3, :3]
    grid = Grid(size, np.array(image.GetSpacing()[:3]), np.array(image.GetOrigin()[:3]), direction)
    return grid if _skew(direction) <= _SQUARE else grid_of(size, affine_of(grid))


def _one_volume(size: tuple[int, ...]) -> tuple[int, ...]:
    if len(size) < 3:
        raise Unusable("it is a 2D picture, with no thickness; save it as a volume of one slice")
    if (count := np.prod(size[3:], dtype=int)) != 1:
        raise Unusable(f"it holds {count} volumes; save the one that is meant as a file of its own")
    check_voxel_count(size[:3])
    return tuple(map(int, size[:3]))


def _read_nifti(path: Path) -> Volume:
    from nibabel import Nifti1Image, Nifti2Header, Nifti2Image

    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        is_second_version = Nifti2Header.may_contain_header(stream.read(Nifti2Header.sizeof_hdr))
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
    return Volume(voxels[..., np.newaxis], _nifti_grids(nifti.header, size, path), value_step=step)


def _nifti_grids(header: Any, size: tuple[int, ...], path: Path) -> tuple[Grid, ...]:
    """The sform comes first, unless it maps to a template, where a lesion does not have its own size."""
    forms = [header.get_sform, header.get_qform]
    if header["sform_code"] in _TEMPLATE_SPACES:
        forms.reverse()
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1)
    grids: list[Grid] = []
    for form in forms:
        with suppress(ValueError):  # one form may be nonsense while the other is sound
            affine, code = form(coded=True)
            if code:
                grids.append(grid_of(size, np.diag([unit, unit, unit, 1]) @ _RAS_TO_LPS @ affine))
    if not (header["sform_code"] or header["qform_code"]):
        return (_itk_grid(_itk_reader(path)),)
    if not grids:
        raise Unusable("its header gives no usable voxel size or orientation")
    if _coincide(grids[0], grids[-1]):
        del grids[1:]
    with suppress(RuntimeError, Unusable):  # ITK refuses skewed axes, and NIfTI-2
        # Its own rounding of the same grid settles ties when PyRadiomics resamples.
        if _coincide(grids[0], from_itk := _itk_grid(_itk_reader(path))):
            grids[0] = from_itk
    return tuple(grids)


def _coincide(first: Grid, second: Grid) -> bool:
    indices = corners(tuple(max(count, 2) for count in first.size))
    apart = np.linalg.norm(first.to_points(indices) - second.to_points(indices), axis=1)
    return bool(apart.max() <= SLICE_TOLERANCE * first.spacing.min())
