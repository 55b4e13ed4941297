"""Laying a label map's segments on an image, where the two headers leave no doubt about how."""

from dataclasses import replace

import numpy as np

from lesionwise.errors import Unusable
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import NO_FILLED_VOXEL, SLICE_TOLERANCE, Grid, Mask
from lesionwise.imaging.masks.seg import Slab, place
from lesionwise.imaging.notes import Note
from lesionwise.imaging.volumes.affines import (
    affine_of,
    corners,
    grid_of,
    has_stock_header,
    is_placeholder,
    is_sheared,
    square_slices,
)
from lesionwise.imaging.volumes.labelmaps import Segment
from lesionwise.imaging.volumes.reading import Volume
from lesionwise.support.arrays import Floats

_SAME_VOXEL = 0.49  # nearer than this, a voxel's position and its index name the same image voxel
_NEAR_BLANKS = 3  # voxels, which filters and resampling feel
_REMEDY = "if it was drawn on this image, give it the image's header; if not, resample it onto the image"


def place_segment(segment: Segment, volume: Volume, scan: Volume) -> Lesion:
    """A segment of the label map `volume`, as a lesion on `scan.image`. Raises Unusable with the cause."""
    if segment.mask is None:
        raise Unusable(NO_FILLED_VOXEL)
    to_image = _to_image(volume, scan)
    mask = segment.mask
    notes: list[Note] = []
    if volume.grids[0].size != scan.grids[0].size or (to_image != np.eye(4)).any() or is_sheared(scan.grids[0]):
        label_grid = grid_of(volume.grids[0].size, affine_of(scan.grids[0]) @ to_image)
        box = replace(label_grid, size=mask.voxels.shape[::-1], origin=label_grid.to_points(mask.start[::-1]))
        planes = zip(mask.voxels, square_slices(box), strict=True)
        mask, notes = place([Slab(plane[np.newaxis], grid) for plane, grid in planes if plane.any()], scan.image.grid)
    if is_sheared(scan.grids[0]):
        notes = [note for note in notes if note.code != "another_grid"]
        notes.append(Note("tilt_corrected", "the slices were sheared; each was moved by whole pixels"))
    elif len(scan.grids) > 1:
        notes.append(Note("two_forms", "the image's sform differs from its qform or pixdim"))
    return Lesion(segment.name, segment.name, segment.label, mask).noted(*notes)


def _to_image(volume: Volume, scan: Volume) -> Floats:
    """The affine from the mask's indices to the image's.

    A mask takes its header from whichever form of the image its editor believed, so each pair of forms is tried.
    """
    labels, image = volume.grids[0], scan.grids[0]
    options = [
        np.linalg.solve(affine_of(theirs), affine_of(mine)).astype(np.float64)
        for theirs in scan.grids
        for mine in volume.grids
    ]
    if labels.size == image.size and any(_apart(option, np.eye(4), labels) < _SAME_VOXEL for option in options):
        return np.eye(4)
    aligned = [option for option in options if _apart(option, np.round(option), labels) <= SLICE_TOLERANCE]
    if sorted(labels.size) == sorted(image.size):
        # With its axes in another order or direction, a mask still fills the image's box exactly.
        turned = [np.round(option) for option in aligned if _fills(np.round(option), labels, image)]
        if has_stock_header(labels) or not turned:
            raise Unusable(f"the mask has the image's shape but another {_difference(labels, image)}; {_REMEDY}")
        return turned[0]
    if not aligned and is_placeholder(labels) and image.origin.any():
        raise Unusable(f"the mask's header has lost its origin and spacing, so it has no place on the image; {_REMEDY}")
    first, *others = aligned or options
    # Where both files have two forms, like is set against like.
    alike = len(options) == 4 and _apart(options[0], options[3], labels) < _SAME_VOXEL
    if not alike and any(_apart(first, other, labels) >= _SAME_VOXEL for other in others):
        raise Unusable("the qform and sform differ, and put the mask in different places; make each file's forms agree")
    return np.asarray(options[0] if alike else first)


def _moved(affine: Floats, grid: Grid) -> Floats:
    return np.asarray(corners(grid.size) @ affine[:3, :3].T + affine[:3, 3])


def _apart(first: Floats, second: Floats, grid: Grid) -> float:
    """The most that two affines disagree over a grid, in image voxels."""
    return float(np.abs(_moved(first - second, grid)).max())


def _fills(affine: Floats, labels: Grid, image: Grid) -> bool:
    return sorted(_moved(affine, labels).tolist()) == sorted(corners(image.size).tolist())


def _difference(first: Grid, second: Grid) -> str:
    parts = {
        "origin": (first.origin, second.origin),
        "spacing": (first.spacing, second.spacing),
        "orientation": (first.direction, second.direction),
        "order of axes": (np.array(first.size), np.array(second.size)),
    }
    differing = [name for name, (mine, theirs) in parts.items() if not np.allclose(mine, theirs, 0, 1e-4)]
    return f"geometry ({', '.join(differing)})"


def check_blanks(scan: Volume, mask: Mask) -> tuple[Mask, list[Note]]:
    """A volume's `Check`."""
    if scan.blanks is None:
        return mask, []
    if count := np.count_nonzero(scan.blanks[mask.box] & mask.voxels):
        raise Unusable(
            f"the image is NaN or infinite in {count:,} of the lesion's {mask.count:,} voxels; "
            "fill them, or take them out of the mask"
        )
    around = tuple(map(slice, np.maximum(mask.start - _NEAR_BLANKS, 0), mask.stop + _NEAR_BLANKS))
    return mask, [Note("near_nan", "NaN voxels near the lesion were read as 0")] if scan.blanks[around].any() else []
