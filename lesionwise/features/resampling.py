"""Resampling one lesion's box onto the grid that PyRadiomics would lay over the whole scan."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from lesionwise.errors import Unusable
from lesionwise.features.ibsi.settings import is_ibsi
from lesionwise.features.kernels import spline
from lesionwise.imaging.geometry import Grid, Image, Mask, bounding_box, to_sitk
from lesionwise.support import limits
from lesionwise.support.arrays import Array, Bools, Floats, Ints


def target_spacing(mask: Mask, spacing: Floats, settings: dict[str, Any]) -> Floats:
    """A zero in the settings leaves that axis as it is. For PyRadiomics, so does a lesion one voxel thick."""
    wanted = np.array(settings["resampledPixelSpacing"], float)
    is_too_thin = (np.array(mask.voxels.shape[::-1]) == 1) & (not is_ibsi(settings))
    return np.where((wanted == 0) | is_too_thin, spacing, wanted)


def check_box_size(voxels: float) -> None:
    if voxels > limits.RESAMPLED_VOXELS:
        raise Unusable(f"the resampled box has {voxels:,.0f} voxels, past the limit of {limits.RESAMPLED_VOXELS:,}")


class Resampler:
    def __init__(self, image: Image, settings: dict[str, Any], reach: int | None) -> None:
        """`reach` is how many voxels past a lesion the filters can feel; None if there is no bound."""
        self._reach = reach
        self._image, self._padding = image, settings["padDistance"]
        method = settings["interpolator"]
        self._interpolator = getattr(sitk, method) if isinstance(method, str) else method
        self._is_spline, self._itk_calls = self._interpolator == sitk.sitkBSpline, 0

    def resample(self, mask: Mask, spacing: Floats, *, itk_only: bool) -> tuple[Array, Bools]:
        target = self._target(mask, spacing)
        inside = self._itk_mask(mask, target)
        if not inside.any():  # the whole scan may be smaller than one new voxel
            return np.zeros(inside.shape, self._image.dtype), inside
        return self._voxels(target, self._felt(inside), itk_only), inside

    def _felt(self, inside: Bools) -> tuple[slice, ...]:
        """Along an axis where the reach passes an edge, the wavelet wraps round, so all of that axis counts."""
        if self._reach is None:
            return ()
        sides = [(side.start - self._reach, side.stop + self._reach) for side in bounding_box(inside)]
        return tuple(
            slice(low, high) if low >= 0 and high <= n else slice(n)
            for (low, high), n in zip(sides, inside.shape, strict=True)
        )

    def _voxels(self, target: Grid, felt: tuple[slice, ...], itk_only: bool) -> Array:
        beyond_itk = 2 in self._image.grid.shape  # along an axis of two voxels, ITK's spline reads outside its buffer
        if self._is_spline and (beyond_itk or not itk_only):
            corner = self._geometry.TransformPhysicalPointToContinuousIndex(target.origin.tolist())
            steps = target.spacing / self._image.grid.spacing
            positions = [at + np.arange(n) * step for at, n, step in zip(corner, target.size, steps, strict=True)]
            voxels, sure = spline.resample(self._image, positions[::-1], felt)
            if sure or beyond_itk:
                return voxels
        return self._itk_image(target)

    def _target(self, mask: Mask, spacing: Floats) -> Grid:
        """The padded box, on a lattice whose corner is the scan's corner."""
        grid = self._image.grid
        ratio = grid.spacing / spacing
        first = np.maximum(np.floor((mask.start[::-1] - 0.5) * ratio - self._padding), 0)
        last = np.minimum(np.ceil((mask.stop[::-1] - 0.5) * ratio + self._padding), np.ceil(grid.size * ratio) - 1)
        check_box_size(np.prod(last - first + 1))
        corner = 0.5 * (spacing - grid.spacing) / grid.spacing + first / ratio
        origin = self._geometry.TransformContinuousIndexToPhysicalPoint(corner.tolist())
        return Grid(tuple((last - first + 1).astype(int).tolist()), spacing, np.array(origin), grid.direction)

    def _itk_image(self, target: Grid) -> Array:
        """ITK works out a whole scan's spline at each call. Keeping it takes twice the memory, so wait for a second."""
        pixel_type = self._geometry.GetPixelID()
        self._itk_calls += 1
        if self._is_spline and self._itk_calls > 1:
            return _resample(self._coefficients, target, sitk.sitkBSplineResamplerOrder3, pixel_type)
        return _resample(self._source, target, self._interpolator, pixel_type)

    def _itk_mask(self, mask: Mask, target: Grid) -> Bools:
        """Rounding noise settles nearest-neighbour ties, so the mask must keep the whole scan's origin."""
        if np.count_nonzero(self._image.grid.direction) == 3:
            nearest = [self._nearest_along(axis, target) - mask.start[2 - axis] + 1 for axis in (2, 1, 0)]
            padded = np.pad(mask.voxels, 1)
            return padded[np.ix_(*(at.clip(0, n - 1) for at, n in zip(nearest, padded.shape, strict=True)))]
        box = tuple(map(slice, mask.start[::-1].tolist(), mask.stop[::-1].tolist()))
        canvas = self._canvas
        canvas[box] = to_sitk(mask.voxels, np.ones(3))
        inside = _resample(canvas, target, sitk.sitkNearestNeighbor, sitk.sitkUInt8)
        canvas[box] = 0
        return inside.view(bool)

    def _nearest_along(self, axis: int, target: Grid) -> Ints:
        """The scan's index that is nearest to each of the target's. ITK settles any ties, as it would for the scan."""
        grid, is_along = self._image.grid, np.arange(3) == axis
        step = target.spacing[axis] / grid.spacing[axis]
        places = grid.to_index(target.origin)[axis] + step * np.arange(target.size[axis])
        if (np.abs(places % 1 - 0.5) > 1e-6).all():
            return np.asarray(places.round(), np.int64)
        ruler = np.arange(1, grid.size[axis] + 1, dtype=np.int32).reshape(np.where(is_along, -1, 1)[::-1])
        origin = np.where(grid.direction[:, axis] != 0, target.origin, grid.origin)
        line = replace(target, size=tuple(np.where(is_along, target.size, 1).tolist()), origin=origin)
        return _resample(self._placed(ruler), line, sitk.sitkNearestNeighbor, sitk.sitkInt32).ravel() - 1

    @cached_property
    def _geometry(self) -> Any:
        return self._placed(self._image.part(np.s_[:1, :1, :1]))

    @cached_property
    def _canvas(self) -> Any:
        canvas, placed = sitk.Image(list(map(int, self._image.grid.size)), sitk.sitkUInt8), self._geometry
        canvas.SetSpacing(placed.GetSpacing())
        canvas.SetOrigin(placed.GetOrigin())
        canvas.SetDirection(placed.GetDirection())
        return canvas

    @cached_property
    def _source(self) -> Any:
        return self._placed(self._image.voxels)

    @cached_property
    def _coefficients(self) -> Any:
        return sitk.BSplineDecomposition(sitk.Cast(self._source, sitk.sitkFloat64), 3)

    def _placed(self, voxels: Array) -> Any:
        grid = self._image.grid
        return to_sitk(voxels, grid.spacing, grid.origin, grid.direction)


def _resample(source: Any, target: Grid, interpolator: int, pixel_type: int) -> Array:
    geometry = target.origin.tolist(), target.spacing.tolist(), target.direction.ravel().tolist()
    resampled = sitk.Resample(source, target.size, sitk.Transform(), interpolator, *geometry, 0, pixel_type)
    return np.asarray(sitk.GetArrayFromImage(resampled))
