"""The segments of a label map. A mask that is something else is refused, never guessed at."""

import re
from dataclasses import dataclass

import numpy as np

from lesionwise.errors import Unusable, some
from lesionwise.imaging.exam import check_lesion_count
from lesionwise.imaging.geometry import EmptyRoi, Mask, bounding_box
from lesionwise.imaging.volumes.reading import Volume
from lesionwise.support.arrays import Array, Bools

_ROUNDING = 1e-3
_SCATTERED_LABELS = 4  # fewer could be specks left by a brush
_SOFT_PEAK = 100  # a smoothed outline peaks at 100, 255 or the like
_COATED = 0.2  # of a surface; more than a neighbouring lesion touches
_FEW_VOXELS = 27  # any neighbour touches much of so small a lesion
_ONE_LABEL = "save it with 0 for the background and one whole number for each lesion"


@dataclass(frozen=True)
class LabelChoice:
    """PyRadiomics' `label` and `label_channel`. As there, a label with no layer is looked for in the first."""

    label: int | None = None
    layer: int | None = None


EVERY_LABEL = LabelChoice()


@dataclass(frozen=True)
class Segment:
    name: str  # Slicer's name for it, or else its label
    label: int
    mask: Mask | None  # in the label map's own voxels; None for one that Slicer lists and that is empty


def find_segments(volume: Volume, scan: Volume, choice: LabelChoice = EVERY_LABEL) -> list[Segment]:
    """Raises Unusable if the mask is not a label map, is empty, or lacks the label chosen."""
    names, count = slicer_names(volume), volume.layers.shape[3]
    if count > 1 and not names and choice.layer is None:
        raise Unusable(f"the mask has {count} values a voxel, and no list of segments; {_ONE_LABEL}")
    if (choice.layer or 0) >= count:
        raise Unusable(f"label_channel is {choice.layer}, and the mask's last layer is {count - 1}")
    segments = []
    for layer in range(count) if choice == EVERY_LABEL else [choice.layer or 0]:
        named = {label: name for (in_layer, label), name in names.items() if in_layer == layer}
        labels = _whole_labels(volume.layers[..., layer], volume.value_step)
        masks = _split(labels)
        if not named:
            _check_are_outlines(labels, masks, scan, choice.label)
        segments += [Segment(named.get(n) or str(n), n, masks.get(n)) for n in sorted(masks.keys() | named.keys())]
    if not (filled := [segment.label for segment in segments if segment.mask]):
        raise EmptyRoi("the mask is empty: it has no filled voxel")
    if choice.label is None:
        check_lesion_count(len(segments))
        return segments
    if choice.label not in filled:
        raise EmptyRoi(f"the mask has no label {choice.label}, which `label` asks for; it has {some(filled)}")
    return [segment for segment in segments if segment.label == choice.label]


def slicer_names(volume: Volume) -> dict[tuple[int, int], str]:
    """By layer and label. Before Slicer 4.11 each segment had a layer of its own, and the label 1."""
    metadata, names = volume.metadata, {}
    for key, name in metadata.items():
        if match := re.fullmatch(r"Segment(\d+)_Name", key):
            layer = metadata.get(f"Segment{match[1]}_Layer", match[1])
            label = metadata.get(f"Segment{match[1]}_LabelValue", "1")
            if not (layer.isdecimal() and label.isdecimal() and int(layer) < volume.layers.shape[3]):
                raise Unusable("the mask's list of segments does not fit its layers; save it again from Slicer")
            names[int(layer), int(label)] = name.strip()
    return names


def _whole_labels(values: Array, value_step: float) -> Array:
    """With 0 for the background, which may have been stored as NaN or as one negative number."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0, posinf=0.5, neginf=0.5)
        whole = np.rint(values)
        if np.abs(values - whole).max() > _ROUNDING + min(value_step / 2, 0.1):
            raise Unusable(
                "the mask holds fractions, as probabilities, intensities or an interpolated outline do; "
                f"threshold it, and {_ONE_LABEL}"
            )
        values = whole
    if (lowest := values.min()) >= 0:
        return values
    fills_a_corner = (values[np.ix_([0, -1], [0, -1], [0, -1])] == lowest).any()
    if not fills_a_corner or values.max() <= 0 or (values[values < 0] != lowest).any():
        raise Unusable(f"the mask holds negative values, as intensities do, so it is not a label map; {_ONE_LABEL}")
    return np.asarray(np.maximum(values, 0))


def _split(labels: Array) -> dict[int, Mask]:
    from scipy import ndimage  # slow to import

    if not labels.any():
        return {}
    box = bounding_box(labels)
    present = np.unique(np.concatenate([[0], *(np.unique(plane) for plane in labels[box])]))
    try:
        check_lesion_count(len(present) - 1)
    except Unusable as error:
        raise Unusable(f"the mask may hold intensities rather than labels: {error}") from None
    ranks = np.array([np.searchsorted(present, plane).astype(np.uint16) for plane in labels[box]])
    start = np.array([side.start for side in box])
    return {
        int(present[rank]): Mask(ranks[bounds] == rank, start + [side.start for side in bounds])
        for rank, bounds in enumerate(ndimage.find_objects(ranks), 1)
    }


def _check_are_outlines(labels: Array, masks: dict[int, Mask], scan: Volume, chosen: int | None) -> None:
    """Whole numbers can also be a background, intensities or a soft edge. One label that is sound may be chosen."""

    def taken(doubtful: list[int]) -> bool:
        return chosen is None or chosen in doubtful

    rim = np.unique(np.concatenate([np.take(labels, [0, -1], axis).ravel() for axis in range(3)]))
    if len(rim) == 1 and rim[0] and taken([int(rim[0])]) and (labels != rim[0]).any():
        raise Unusable(f"the mask's label {rim[0]:g} surrounds all the rest, as a background does; {_ONE_LABEL}")
    if len(masks) < 2:
        return
    image = scan.layers[..., 0]
    if image.shape == labels.shape and all((np.abs(image[m.box][m.voxels] - n) < 1).all() for n, m in masks.items()):
        raise Unusable(f"the mask holds the image's intensities, so it is not a label map; {_ONE_LABEL}")
    touching = {label: mask.voxels for label, mask in masks.items() if _touches_another(labels, label, mask)}
    scattered = [label for label, voxels in touching.items() if _is_scattered(voxels)]
    if len(scattered) >= max(_SCATTERED_LABELS, len(masks) / 2) and taken(scattered):
        raise Unusable(
            f"the mask's {len(masks)} values are scattered, as intensities or a soft edge are, "
            f"so it is not a label map; {_ONE_LABEL}"
        )
    peak, flat = max(masks), np.array(labels.shape) < 3
    thin = [label for label, voxels in touching.items() if label != peak and _is_thin(voxels, flat)]
    if peak >= _SOFT_PEAK and len(thin) >= len(masks) / 2 and taken(thin):
        raise Unusable(f"the mask has a soft edge of values below {peak}; threshold it, and {_ONE_LABEL}")
    for label in sorted(touching.keys() - {min(masks)}):
        if (chosen is None or chosen < label) and _has_a_rim(labels, label, masks[label], flat):
            raise Unusable(
                f"the mask's label {label} has a thin rim of lower labels, as linear resampling leaves; "
                "resample it by nearest neighbour"
            )


def _touches_another(labels: Array, label: int, mask: Mask) -> bool:
    around = labels[tuple(map(slice, np.maximum(mask.start - 1, 0), mask.stop + 1))]
    inside = around == label
    others = (around != 0) & ~inside
    planes = [(np.moveaxis(inside, axis, 0), np.moveaxis(others, axis, 0)) for axis in range(3)]
    return any((mine[1:] & theirs[:-1]).any() or (mine[:-1] & theirs[1:]).any() for mine, theirs in planes)


def _has_a_rim(labels: Array, label: int, mask: Mask, flat_axes: Bools) -> bool:
    """Whether much of its surface is coated with lower labels, none of which is a solid structure there."""
    from scipy import ndimage

    around = labels[tuple(map(slice, np.maximum(mask.start - 4, 0), mask.stop + 4))]
    inside, lower = around == label, (around > 0) & (around < label)
    surface = ndimage.binary_dilation(inside) & ~inside
    if lower[surface].mean() < _COATED or not (around == 0).any() or mask.count < _FEW_VOXELS:
        return False
    cores = ndimage.minimum_filter(lower, np.where(flat_axes, 1, 3), mode="constant")
    return not (ndimage.maximum_filter(cores, 3) & surface).any()


def _is_scattered(voxels: Bools) -> bool:
    """Even a lesion of 2 x 2 voxels has as many shared faces as voxels."""
    along = [np.moveaxis(voxels, axis, 0) for axis in range(3)]
    return bool(sum(np.count_nonzero(turned[1:] & turned[:-1]) for turned in along) < 0.75 * np.count_nonzero(voxels))


def _is_thin(voxels: Bools, flat_axes: Bools) -> bool:
    """Whether it has no room for a block three voxels wide."""
    from scipy import ndimage

    return not ndimage.minimum_filter(voxels, np.where(flat_axes, 1, 3), mode="constant").any()
