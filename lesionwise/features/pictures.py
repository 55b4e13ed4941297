"""A small picture of a lesion, for the report."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image as Picture

from lesionwise.imaging.geometry import Image, Mask, bounding_box
from lesionwise.support.arrays import Bools, Floats

_SIDE = 160
_OUTLINE, _REGION = (240, 170, 0), (0, 200, 140)


def draw_place(image: Image, point: Floats, modality: str) -> str:
    """With a square of 2 cm round the point."""
    grid = image.grid
    index, half = grid.to_index(point)[::-1].round().astype(int), np.ceil([0, *(10 / grid.spacing[[1, 0]])]).astype(int)
    low, high = (corner.clip(0, np.array(grid.shape) - 1) for corner in (index - half, index + half))
    return draw_lesion(image, Mask(np.ones(high - low + 1, bool), low), modality)[0]


def draw_lesion(image: Image, mask: Mask, modality: str, regions: Iterable[Mask] = ()) -> tuple[str, float]:
    """A JPEG data: URI of the voxels near the lesion and of nothing else in the scan, and its width in millimetres."""
    index = int(mask.voxels.sum(axis=(1, 2)).argmax())
    depth = mask.start[0] + index
    (plane,) = image.part(np.s_[depth : depth + 1, :, :])
    inside, *rims = (_on_slice(own, depth, plane.shape) for own in (mask, *regions))
    bounds = np.array([(side.start, side.stop) for side in bounding_box(np.any([inside, *rims], axis=0))])
    spacing = image.grid.spacing[[1, 0]]
    width_mm = 1.4 * (np.diff(bounds).ravel() * spacing).max() + 10
    rows, columns = np.floor(
        bounds.mean(axis=1)[:, None] + np.linspace(-0.5, 0.5, _SIDE) * width_mm / spacing[:, None]
    ).astype(int)
    in_view = ((rows >= 0) & (rows < plane.shape[0]))[:, None] & (columns >= 0) & (columns < plane.shape[1])
    window = np.ix_(rows.clip(0, plane.shape[0] - 1), columns.clip(0, plane.shape[1] - 1))
    values = np.nan_to_num(plane[window].astype(float))
    if modality == "PT":  # dark on white, as PET is read, and black at the lesion's own maximum
        shade = np.interp(values, [0, max(image.part(mask.box)[mask.voxels].max(), 1e-6)], [255, 0])
    elif modality == "CT":  # a lung window where the lesion lies in air, else one for soft tissue
        shade = np.interp(values, (-1000, 300) if np.median(values[::4, ::4]) < -300 else (-160, 240), [0, 255])
    else:
        shade = np.interp(values, np.percentile(values[::4, ::4], [1, 99]), [0, 255])
    grey = np.where(in_view, shade, 255 if modality == "PT" else 0).astype(np.uint8)
    pixels = np.dstack([grey] * 3)
    for part, colour in [*((rim, _REGION) for rim in rims), (inside, _OUTLINE)]:
        seen = part[window] & in_view
        pixels[np.any([seen != np.roll(seen, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)] = colour
    buffer = io.BytesIO()
    Picture.fromarray(pixels).save(buffer, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}", float(width_mm)


def _on_slice(mask: Mask, depth: int, shape: tuple[int, ...]) -> Bools:
    plane = np.zeros(shape, bool)
    if mask.start[0] <= depth < mask.stop[0]:
        plane[mask.box[1:]] = mask.voxels[depth - mask.start[0]]
    return plane
