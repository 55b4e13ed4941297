"""Where a place in one scan lies in a later one: a rigid move, and then a shift for each place's surroundings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage

from lesionwise.imaging.geometry import Grid, Image, to_sitk
from lesionwise.support.arrays import Array, Bools, Floats

_FINE_MM, _COARSE_MM = 3, 12
_LEAST_SHARED = 0.3  # of the smaller scan
_SLIDE_MM = 24
_PLAIN_OVERLAP = 0.7
_LEAST_PART_MM3 = 1_000_000  # in less than a litre, one lesion can pass for another
_LEAST_LOCAL_R = 0.5
_SAMPLES = 20_000
_PROBES, _PROBE_MM = 12, 30
_LEAST_DETAIL_R = 0.5


class Coarse:
    """A scan in blocks of about 3 mm, scaled from 0 to 1. Every modality is treated alike."""

    def __init__(self, image: Image) -> None:
        grid = image.grid
        factors = np.clip(np.round(_FINE_MM / grid.spacing), 1, grid.size).astype(int)
        whole = to_sitk(image.voxels, grid.spacing, grid.origin, grid.direction)
        blocks = sitk.BinShrink(sitk.Cast(whole, sitk.sitkFloat32), factors.tolist())
        values = np.nan_to_num(sitk.GetArrayFromImage(blocks), posinf=0, neginf=0)
        low, high = np.percentile(values, [1, 99.5])
        self.grid, self.is_blank = grid, bool(high <= low)
        self._image = sitk.GetImageFromArray((values.clip(low, high) - low) / (high - low or 1))
        self._image.CopyInformation(blocks)

    def at(self, mm: float) -> Any:
        factors = np.clip(np.round(mm / np.array(self._image.GetSpacing())), 1, self._image.GetSize())
        return sitk.BinShrink(self._image, factors.astype(int).tolist())

    def sampled(self, corner: Floats, counts: Array, mm: float, move: Any = None) -> Floats:
        """On a lattice along the patient's axes, from a corner in millimetres. NaN outside the scan."""
        source = self._image if mm == _FINE_MM else self.at(mm)
        lattice = counts.astype(int).tolist(), move or sitk.Transform(), sitk.sitkLinear, corner.tolist(), [mm] * 3
        resampled = sitk.Resample(source, *lattice, np.eye(3).ravel().tolist(), np.nan)
        return np.asarray(sitk.GetArrayFromImage(resampled), float)

    @cached_property
    def bounds(self) -> Floats:
        """The lowest and highest corner, along the patient's axes."""
        corners = self.grid.to_points(np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(self.grid.size) - 1))
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def whole(self, mm: float) -> Floats:
        return self.sampled(self.bounds[0], np.ptp(self.bounds, axis=0) // mm + 1, mm)


def depth_inside(grid: Grid, point: Floats) -> float:
    """How far a point is from the scan's nearest face, in millimetres. Negative outside it."""
    index = grid.to_index(point) + 0.5
    return float((np.minimum(index, grid.size - index) * grid.spacing).min())


@dataclass(frozen=True)
class Registration:
    earlier: Coarse
    later: Coarse
    move: Any  # rigid, from the earlier scan's space to the later's

    @classmethod
    def of(cls, earlier: Image, later: Image) -> "Registration":
        first, second = Coarse(earlier), Coarse(later)
        as_they_are = cls(first, second, sitk.Euler3DTransform())
        if first.is_blank or second.is_blank:
            return as_they_are
        found = cls(first, second, _refined(first, second, _translation(first, second)))
        if found.overlap > _PLAIN_OVERLAP and not found.doubt:
            return found
        # A small overlap can match by chance, as one lesion does another. Scans may also be aligned already.
        centred = sitk.Euler3DTransform((0, 0, 0), 0, 0, 0, (second.bounds - first.bounds).mean(axis=0).tolist())
        return max(found, as_they_are, cls(first, second, centred), key=lambda one: (not one.doubt, one.likeness))

    def reversed(self) -> "Registration":
        return Registration(self.later, self.earlier, self.move.GetInverse())

    def place_of(self, point: Floats, radius: float) -> Floats:
        """In the later scan, for a lesion of this radius."""
        shift, likeness = self._best_shift(point, max(30, radius + 15))
        return np.array(self.move.TransformPoint((point + shift * (likeness > _LEAST_LOCAL_R)).tolist()))

    @property
    def doubt(self) -> str:
        if self.earlier.is_blank or self.later.is_blank:
            return "a scan is blank, so the two were taken to be aligned already"
        if self.likeness < _LEAST_DETAIL_R:
            return "the scans could not be aligned with confidence; they may show other places, or other patients"
        if self.overlap <= _PLAIN_OVERLAP and self._is_shared.sum() * _COARSE_MM**3 < _LEAST_PART_MM3:
            return "the scans share too little to be aligned with confidence"
        return ""

    @cached_property
    def _is_shared(self) -> Bools:
        fixed = self.earlier.whole(_COARSE_MM)
        moving = self.later.sampled(self.earlier.bounds[0], np.array(fixed.shape[::-1]), _COARSE_MM, self.move)
        return ~np.isnan(fixed + moving)

    @cached_property
    def overlap(self) -> float:
        """As a share of the smaller scan."""
        smaller = min(np.isfinite(scan.whole(_COARSE_MM)).sum() for scan in (self.earlier, self.later))
        return float(self._is_shared.sum() / max(smaller, 1))

    @cached_property
    def likeness(self) -> float:
        """How well fine detail agrees, at places spread over what the scans share. Any two bodies agree in outline."""
        corner, mm, is_shared = self.earlier.bounds[0], _COARSE_MM, self._is_shared
        fixed = self.earlier.whole(mm)
        if not is_shared.any():
            return 0
        # Inside the body, as its skin would match anyone's.
        solid = ndimage.binary_fill_holes(np.nan_to_num(fixed) > np.nanmean(fixed), np.ones((1, 3, 3)), axes=(0, 1, 2))
        inner = ndimage.binary_erosion(solid, np.ones((1, 5, 5))) & is_shared
        places = np.argwhere(inner if inner.any() else is_shared)
        probes = corner + mm * places[np.random.default_rng(0).choice(len(places), _PROBES), ::-1]
        return float(np.median([self._best_shift(point, _PROBE_MM, in_detail=True)[1] for point in probes]))

    def _best_shift(self, point: Floats, half_width: float, *, in_detail: bool = False) -> tuple[Floats, float]:
        """Of the cube round a point, and its correlation there."""
        half, slide = int(half_width // _FINE_MM), _SLIDE_MM // _FINE_MM
        cube, around = (
            scan.sampled(point - reach * _FINE_MM, np.full(3, 2 * reach + 1), _FINE_MM, move)
            for scan, reach, move in ((self.earlier, half, None), (self.later, half + slide, self.move))
        )
        if in_detail:
            cube, around = _detail(cube), _detail(around)
        r = _correlations(cube, around, int(np.isfinite(cube).sum()), around.shape)
        r = r[(slice(2 * slide + 1),) * 3]
        best = np.unravel_index(r.argmax(), r.shape)
        return _FINE_MM * (np.array(best[::-1], float) - slide), float(r[best])


def _detail(values: Floats) -> Floats:
    """What lies between about 3 and 10 mm in size."""
    known = ~np.isnan(values)

    def blurred(sigma: float) -> Floats:
        return np.asarray(
            ndimage.gaussian_filter(np.nan_to_num(values), sigma)
            / ndimage.gaussian_filter(1.0 * known, sigma).clip(1e-9)
        )

    return np.where(known, blurred(0.8) - blurred(2), np.nan)


def _correlations(fixed: Floats, moving: Floats, smaller: float, shape: tuple[int, ...]) -> Floats:
    """Pearson's r over the voxels that both have, for each shift, wrapping at `shape`. -1 where they share too few."""

    def spectra(values: Floats) -> list[Array]:
        known: Bools = ~np.isnan(values)
        centred = np.where(known, values - (values[known].mean() if known.any() else 0), 0)
        return [fft.rfftn(part, fast) for part in (1.0 * known, centred, centred**2)]

    fast = [fft.next_fast_len(length, real=True) for length in shape]
    ours, theirs = spectra(fixed), spectra(moving)
    count, x, xx, y, yy, xy = (
        fft.irfftn(ours[a].conj() * theirs[b], fast) for a, b in ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
    )
    count = count.round().clip(1)
    spread = np.sqrt((xx - x**2 / count).clip(0) * (yy - y**2 / count).clip(0))
    usable = (count >= _LEAST_SHARED * smaller) & (spread > 1e-7 * count)
    return np.where(usable, (xy - x * y / count) / np.where(usable, spread, 1), -1)


def _translation(earlier: Coarse, later: Coarse) -> Floats:
    """The best of them all, since origins can be a metre apart."""
    fixed, moving = earlier.whole(_COARSE_MM), later.whole(_COARSE_MM)
    smaller = min(int(np.isfinite(values).sum()) for values in (fixed, moving))
    r = _correlations(fixed, moving, smaller, tuple(np.add(fixed.shape, moving.shape)))
    best = np.array(np.unravel_index(r.argmax(), r.shape))
    steps = np.where(best < moving.shape, best, best - r.shape)
    return np.asarray(later.bounds[0] - earlier.bounds[0] + _COARSE_MM * steps[::-1])


def _refined(earlier: Coarse, later: Coarse, translation: Floats) -> Any:
    move = sitk.Euler3DTransform(earlier.bounds.mean(axis=0).tolist(), 0, 0, 0, translation.tolist())
    for mm in (_COARSE_MM, _COARSE_MM / 2):
        fixed, moving = earlier.at(mm), later.at(mm)
        if min(*fixed.GetSize(), *moving.GetSize()) < 4:  # too few for ITK's gradients
            continue
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsCorrelation()
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1, _SAMPLES / fixed.GetNumberOfPixels()), seed=1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(mm / 3, mm / 40, 60, gradientMagnitudeTolerance=1e-8)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetInitialTransform(move, inPlace=True)
        method.SetNumberOfWorkUnits(1)  # or the sums, and so the links, would depend on the machine
        did_warn = method.GetGlobalWarningDisplay()
        method.SetGlobalWarningDisplay(False)
        try:
            method.Execute(fixed, moving)
        except RuntimeError:  # they slid apart; `likeness` will show it
            break
        finally:
            method.SetGlobalWarningDisplay(did_warn)
    return move
