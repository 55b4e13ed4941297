"""NIfTI files, read with nibabel.

ITK takes the qform where it dislikes the sform, hides NaN, and reads a truncated file without complaint.
"""

import gzip
import io
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.geometry import Grid
from lesionwise.imaging.volumes.affines import coincide, grid_of, is_placeholder
from lesionwise.imaging.volumes.itk_files import MOST_DEFLATED, TooShort, itk_grid, itk_reader, one_volume
from lesionwise.support.arrays import Array

_GZIP = b"\x1f\x8b"
_PIECE = 2**24
_SAME_SIZE = 0.01  # relative
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in NIfTI's metre and micron
_TEMPLATE_SPACES = (3, 4, 5)  # NIfTI's codes for Talairach, MNI and any other template


class Stored(NamedTuple):
    voxels: Array
    slope: float
    intercept: float
    grids: tuple[Grid, ...]


def read_nifti(content: bytes, folder: Path, *, is_image: bool) -> Stored:
    """`folder` is for scratch."""
    is_packed = content.startswith(_GZIP)  # whatever its name says: browsers unpack a download and keep that
    stream = gzip.GzipFile(fileobj=io.BytesIO(content)) if is_packed else io.BytesIO(content)
    header, offset = _header(stream)
    size, dtype = one_volume(header.get_data_shape()), header.get_data_dtype()
    length = math.prod(size) * dtype.itemsize
    if offset + length > len(content) * (MOST_DEFLATED if is_packed else 1):
        raise TooShort(size)
    stream.seek(offset)
    data = bytearray()  # which grows only with what the file truly holds
    while len(data) < length and (piece := stream.read(min(_PIECE, length - len(data)))):
        data += piece
    if len(data) < length:
        raise TooShort(size)
    stream.read(1)  # reading past the end verifies a gzip's checksum
    stored = np.frombuffer(data, dtype).reshape(size[::-1]).astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    stream.seek(0)
    (path := folder / "header.nii").write_bytes(stream.read(header.single_vox_offset - 4) + bytes(4))
    return Stored(stored, slope or 1, intercept or 0, _grids(header, size, path, is_image=is_image))


def _header(stream: io.BufferedIOBase) -> tuple[Any, int]:
    """The header, and where the voxels start. nifti1.h takes any vox_offset within the header for its end."""
    from nibabel import Nifti1Header, Nifti2Header

    start = stream.read(Nifti2Header.single_vox_offset)
    kind: Any = Nifti2Header if start[4:8] == b"n+2\0" else Nifti1Header
    header = kind(start[: kind.sizeof_hdr], check=False)
    if header["vox_offset"] < kind.single_vox_offset:
        if start[kind.sizeof_hdr : kind.sizeof_hdr + 1].strip(b"\0"):
            raise Unusable("its vox_offset does not say where its extensions end and its voxels start")
        header["vox_offset"] = kind.single_vox_offset
    header.check_fix()
    return header, header.get_data_offset()


def _grids(header: Any, size: tuple[int, ...], path: Path, *, is_image: bool) -> tuple[Grid, ...]:
    """`path` has a copy of the header, for ITK."""
    if not (header["sform_code"] or header["qform_code"]):
        return (itk_grid(itk_reader(path)),)
    grids = _forms(header, size)
    if coincide(grids[0], grids[-1]):
        del grids[1:]
    # In a template's space, a lesion does not have its own size.
    elif is_placeholder(grids[0]) or (header["sform_code"] in _TEMPLATE_SPACES and not is_placeholder(grids[1])):
        grids.reverse()
    elif is_image and not is_placeholder(grids[1]):
        _check_voxel_sizes(*grids)
    with suppress(RuntimeError, Unusable):  # ITK refuses skewed axes, and NIfTI-2
        # Its own rounding of the same grid settles ties when PyRadiomics resamples.
        if coincide(grids[0], from_itk := itk_grid(itk_reader(path))):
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
