"""Parallel slices at their true positions, and the regular grid that they are put on.

A tilted stack is straightened by moving each slice a whole number of pixels, so that no value is blurred. Where
steps are uneven, a slice of the grid is a linear blend of the two acquired slices around it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.geometry import SHEAR_TOLERANCE, SLICE_TOLERANCE, TIE, Grid, Image, Mask, Plane, direction_of
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Array, Floats, Ints

_BRIDGE_MM = 6.0  # a gap is bridged up to this, or two steps, or the slices' own thickness


@dataclass(frozen=True)
class Stack:
    grid: Grid
    depths: Floats  # each slice's z index on the grid
    shifts: Ints  # the x, y index on the grid of each slice's first pixel
    nudges: Floats  # how far, in pixels, that is from its true position
    thicknesses: Floats  # in mm; zero where unknown
    notes: tuple[Note, ...] = ()

    @classmethod
    def regular(cls, grid: Grid) -> "Stack":
        count = grid.size[2]
        still = np.zeros((count, 2))
        return cls(grid, np.arange(count, dtype=float), still.astype(np.int64), still, np.zeros(count))

    @classmethod
    def of(cls, planes: Sequence[Plane]) -> "Stack":
        """Of distinct planes in order along their normal."""
        first = planes[0]
        if len(planes) == 1 and not first.thickness:
            raise Unusable("a single slice with no SliceThickness has no volume")
        positions = np.array([plane.position for plane in planes])
        step = float(np.sqrt(np.sum((positions[-1] - positions[0]) ** 2)) / max(len(planes) - 1, 1))
        spacing = np.array([*first.spacing, step or first.thickness])
        nominal = Grid((*first.size, len(planes)), spacing, positions[0], direction_of(first.orientation))
        thicknesses = np.nan_to_num([plane.thickness or 0.0 for plane in planes])
        return replace(cls.at(positions, nominal), thicknesses=thicknesses)

    @classmethod
    def at(cls, positions: Floats, nominal: Grid) -> "Stack":
        """Of slices whose first pixels lie at `positions`, in order along the third axis of `nominal`.

        That grid gives the slices' size, pixel spacing and axes, and is kept as it is if they lie on it.
        """
        stack, indices = cls.regular(nominal), nominal.to_index(positions)
        tilted = np.abs(indices[:, :2]).max() > SHEAR_TOLERANCE
        if not tilted and np.abs(indices[:, 2] - stack.depths).max() <= SLICE_TOLERANCE:
            return stack
        notes = []
        shifts, nudges = stack.shifts, stack.nudges
        if tilted:
            shifts = -np.floor(0.5 + TIE - indices[:, :2]).astype(np.int64)
            nudges = shifts - indices[:, :2]
            drift = np.hypot(*(indices[:, :2] * nominal.spacing[:2]).T).max()
            notes.append(Note("tilt_corrected", f"a shear of {drift:.1f} mm, as from gantry tilt, was corrected"))
        along = indices[:, 2] * nominal.spacing[2]
        start, step = _lattice(along)
        depths = snapped((along - start) / step)
        if not np.array_equal(depths, stack.depths):
            gaps = np.diff(along)
            steps = f"steps of {gaps.min():.4g} to {gaps.max():.4g} mm were resampled to {step:.4g} mm"
            notes.append(Note("uneven_slices", f"uneven or missing slices: {steps}"))
        corner = shifts.min(axis=0)
        size = (*(np.ptp(shifts, axis=0) + nominal.size[:2]).tolist(), round(depths[-1]) + 1)
        origin = nominal.to_points(np.array([*corner, start / nominal.spacing[2]]))
        grid = Grid(size, np.array([*nominal.spacing[:2], step]), origin, nominal.direction)
        return cls(grid, depths, shifts - corner, nudges, stack.thicknesses, tuple(notes))

    @property
    def is_even(self) -> bool:
        return np.array_equal(self.depths, np.arange(self.grid.size[2]))

    def nearest(self, depth: float) -> int:
        return int(np.abs(self.depths - depth).argmin())

    def has_slice_at(self, depth: float, within: float = SLICE_TOLERANCE) -> bool:
        return bool(np.abs(self.depths - depth).min() <= within)

    def has_slice_between(self, low: float, high: float) -> bool:
        return bool(((self.depths > low + SLICE_TOLERANCE) & (self.depths < high - SLICE_TOLERANCE)).any())

    def sources(self, z: int) -> dict[int, float]:
        """The one or two acquired slices that make a slice of the grid, with their weights."""
        below, share = divmod(float(np.interp(z, self.depths, np.arange(len(self.depths)))), 1)
        return {int(below): 1 - share, int(below) + 1: share} if share else {int(below): 1.0}

    def shifted(self, index: int, pixels: Array, fill: float | None = None) -> Array:
        """One acquired slice in the grid's rows and columns. Its edge is repeated unless there is a `fill`."""
        before = self.shifts[index, ::-1]
        widths = np.column_stack([before, np.subtract(self.grid.shape[1:], pixels.shape) - before])
        if not widths.any():
            return pixels
        return np.pad(pixels, widths, "edge") if fill is None else np.pad(pixels, widths, constant_values=fill)

    def resample(self, slices: Iterable[Array], fill: float | None = None) -> Image:
        """The slices as one image of their own pixel type. Even steps blend nothing, so labels stay labels."""
        waiting = enumerate(slices)  # only two are held at a time
        held = dict([next(waiting)])
        voxels = np.empty(self.grid.shape, held[0].dtype)
        for z in range(len(voxels)):
            sources = self.sources(z)
            while max(sources) not in held:
                index, pixels = next(waiting)
                held = {index - 1: held[index - 1], index: pixels}
            parts = [(self.shifted(index, held[index], fill), weight) for index, weight in sources.items()]
            if len(parts) == 1:
                voxels[z] = parts[0][0]
            else:
                blend = sum(pixels * weight for pixels, weight in parts)
                voxels[z] = blend if voxels.dtype.kind == "f" else np.round(blend)
        return Image(voxels, self.grid)

    def wide_gaps(self) -> list[tuple[float, float]]:
        """The depths on either side of each gap that is too wide to bridge."""
        step = self.grid.spacing[2]
        widest = np.maximum(max(_BRIDGE_MM, 2 * step), (self.thicknesses[:-1] + self.thicknesses[1:]) / 2)
        wide = np.flatnonzero(np.diff(self.depths) * step > widest * (1 + SLICE_TOLERANCE))
        return [(self.depths[index], self.depths[index + 1]) for index in wide]

    def check_covers(self, mask: Mask) -> None:
        """Raises Unusable if a lesion rests on slices that were made up from too little."""
        filled = mask.start[0] + np.flatnonzero(mask.voxels.any(axis=(1, 2)))
        for low, high in self.wide_gaps():
            if ((filled > low) & (filled < high)).any():
                width = (high - low) * self.grid.spacing[2]
                raise Unusable(
                    f"slices are missing at the lesion, and a gap of {width:.4g} mm is too wide to bridge; export the "
                    "series again"
                )
        if not any(self.has_slice_at(z, 1 - SLICE_TOLERANCE) for z in filled):
            raise Unusable("every slice that the lesion lies on is missing")


def snapped(depths: Floats, within: float = SLICE_TOLERANCE) -> Floats:
    """With jitter about whole numbers taken out, unless that would merge two of them."""
    moved = np.where(np.abs(depths - np.round(depths)) <= within, np.round(depths), depths)
    return moved if (np.diff(moved) > 0).all() else depths


def _lattice(along: Floats) -> tuple[float, float]:
    """The start and step, in mm, of a regular grid that keeps as many slices as it can as they are."""
    gaps = np.diff(along)
    usable = np.sort(gaps[gaps >= np.sort(gaps)[(len(gaps) - 1) // 2] / 8])  # a near repeat is not a step
    alike = [usable[np.abs(usable - gap) <= SLICE_TOLERANCE * gap] for gap in usable]
    counts = np.cumsum([0, *np.round(gaps / np.median(alike[0]))])
    step = (along[-1] - along[0]) / counts[-1]
    if np.abs((along - along[0]) / step - counts).max() <= SLICE_TOLERANCE:
        return float(along[0]), float(step)
    # A step that occurs once is only the seam between two blocks of slices.
    step = np.median(next((steps for steps in alike if len(steps) > 1), alike[0]))
    offsets = (along - along[:, np.newaxis]) / step
    anchor = along[(np.abs(offsets - np.round(offsets)) <= SLICE_TOLERANCE).sum(axis=1).argmax()]
    return float(anchor - step * np.round((anchor - along[0]) / step)), float(step)
