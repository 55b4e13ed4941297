"""The separate parts of one outline."""

import numpy as np

from lesionwise.errors import counted
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.notes import Note
from lesionwise.support.arrays import Ints

_FAR_MM = 10  # a tumour's own satellites, and the specks that a threshold leaves, lie closer
_WEIGHT = 5  # few islands are meant, and one voxel of bone or air sets a lesion's maximum or minimum


def label_parts(mask: Mask) -> tuple[Ints, Ints]:
    """The mask's box with a number for each 26-connected part, and those numbers from the largest part down."""
    from scipy import ndimage  # slow to import

    labels, count = ndimage.label(mask.voxels, np.ones((3, 3, 3)))
    if count == 1:
        return labels, np.array([1])
    return labels, np.argsort(-np.bincount(labels[mask.voxels])[1:], kind="stable") + 1


def far_islands(mask: Mask, grid: Grid) -> Note | None:
    """A note on the parts that lie far from the largest, measured between the nearest voxel centres."""
    labels, by_size = label_parts(mask)
    if len(by_size) == 1:
        return None
    from scipy import ndimage, spatial

    surface = mask.voxels & ~ndimage.binary_erosion(mask.voxels)
    points, parts = np.argwhere(surface) * grid.spacing[::-1], labels[surface]
    is_main = parts == by_size[0]
    distances, _ = spatial.KDTree(points[is_main]).query(points[~is_main])
    gaps = np.asarray(ndimage.minimum(distances, parts[~is_main], by_size[1:]))
    # The tips of one outline can meet only across a corner, or a slice that was left out.
    is_far = gaps > max(_FAR_MM, 2.5 * grid.spacing.max())
    if not is_far.any():
        return None
    volume_ml = np.isin(labels[mask.voxels], by_size[1:][is_far]).sum() * grid.spacing.prod() / 1000
    count = int(is_far.sum())
    distance = f"up to {gaps.max():.0f} mm" if count > 1 else f"{gaps.max():.0f} mm"
    return Note("islands", f"{counted(count, 'island')} of {volume_ml:.2g} ml, {distance} from the rest", _WEIGHT)
