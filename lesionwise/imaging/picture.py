"""A small picture of a lesion's outline on its largest slice."""

import base64
import io

import numpy as np
from PIL import Image as Picture

from lesionwise.imaging.geometry import Image, Mask, bounding_box

_SIDE = 160
_OUTLINE = (240, 170, 0)


def draw_lesion(image: Image, mask: Mask, modality: str) -> str:
    """A JPEG data: URI of the voxels near the lesion, and of nothing else in the scan."""
    index = int(mask.voxels.sum(axis=(1, 2)).argmax())
    depth = mask.start[0] + index
    (plane,) = image.part(np.s_[depth : depth + 1, :, :])
    inside = np.zeros(plane.shape, bool)
    inside[mask.box[1:]] = mask.voxels[index]
    bounds = np.array([(side.start, side.stop) for side in bounding_box(inside)])
    spacing = image.grid.spacing[[1, 0]]
    width_mm = 1.4 * (np.diff(bounds).ravel() * spacing).max() + 10
    rows, columns = np.floor(
        bounds.mean(axis=1)[:, None] + np.linspace(-0.5, 0.5, _SIDE) * width_mm / spacing[:, None]
    ).astype(int)
    in_view = ((rows >= 0) & (rows < plane.shape[0]))[:, None] & (columns >= 0) & (columns < plane.shape[1])
    window = np.ix_(rows.clip(0, plane.shape[0] - 1), columns.clip(0, plane.shape[1] - 1))
    values, inside = np.nan_to_num(plane[window].astype(float)), inside[window] & in_view
    if modality == "PT":  # dark on white, as PET is read, and black at the lesion's own maximum
        shade = np.interp(values, [0, max(image.part(mask.box)[mask.voxels].max(), 1e-6)], [255, 0])
    elif modality == "CT":  # a lung window where the lesion lies in air, else one for soft tissue
        shade = np.interp(values, (-1000, 300) if np.median(values[::4, ::4]) < -300 else (-160, 240), [0, 255])
    else:
        shade = np.interp(values, np.percentile(values[::4, ::4], [1, 99]), [0, 255])
    grey = np.where(in_view, shade, 255 if modality == "PT" else 0).astype(np.uint8)
    pixels = np.dstack([grey] * 3)
    pixels[np.any([inside != np.roll(inside, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)] = _OUTLINE
    buffer = io.BytesIO()
    Picture.fromarray(pixels).save(buffer, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
