"""Scans and masks as files that 3D Slicer and ITK-SNAP open.

They are NRRD, which keeps positions in double precision where NIfTI rounds them to single. Slicer takes a .seg.nrrd
for a segmentation, and saves it back under the same name.
"""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from slugify import slugify

from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.files import scratch_folder
from lesionwise.imaging.geometry import Grid, Image, to_sitk
from lesionwise.review.decisions import MASK_SUFFIX, content_mark


def file_name(text: str) -> str:
    """Users' text, made safe for a path on any system. Different texts can give one name."""
    return slugify(text, max_length=40, lowercase=False, regex_pattern=r"[^A-Za-z0-9_]+") or "unnamed"


def write_scan(image: Image, path: Path) -> None:
    grid = image.grid
    path.write_bytes(_as_nrrd(to_sitk(image.voxels, grid.spacing, grid.origin, grid.direction)))


def write_mask(lesion: Lesion, grid: Grid, stem: Path) -> Path:
    """On the scan's whole grid, as ITK-SNAP needs. A file that is there already may have been edited, and stays."""
    voxels = np.zeros(grid.shape, bool)
    voxels[lesion.mask.box] = lesion.mask.voxels
    volume = to_sitk(voxels, grid.spacing, grid.origin, grid.direction)
    segment = {
        "ID": "Segment_1",
        "Name": file_name(lesion.name),
        "Color": "0.94 0.67 0",
        "LabelValue": "1",
        "Layer": "0",
        "Extent": " ".join(f"0 {count - 1}" for count in grid.size),
    }
    for key, value in segment.items():
        volume.SetMetaData(f"Segment0_{key}", value)
    content = _as_nrrd(volume)
    path = stem.with_name(f"{stem.name}-{content_mark(content)}{MASK_SUFFIX}")
    if not path.exists():
        partial = path.with_suffix(".partial")  # or a stop would leave half a file, to be kept for ever
        partial.write_bytes(content)
        partial.replace(path)
    return path


def _as_nrrd(volume: Any) -> bytes:
    with scratch_folder() as folder:
        path = Path(folder, "volume.nrrd")
        sitk.WriteImage(volume, str(path), useCompression=True, compressionLevel=1)
        return path.read_bytes()
