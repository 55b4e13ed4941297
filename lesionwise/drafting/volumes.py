"""A samplesheet for a folder of NIfTI, NRRD or MetaImage files, paired by their names."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd

from lesionwise.support.grouping import group

_MASK = r"seg|mask|label|roi|gtv|tumou?r|lesion|contour"
_ROLE = r"[-_. ](0000|image|img|scan|ct|mri?|pet|volume)$"


def pair_volumes(paths: Sequence[PurePosixPath]) -> tuple[pd.DataFrame, list[PurePosixPath]]:
    """The rows, and the files that are in none. Paths are relative to the folder.

    A mask goes with the image whose name starts its own, or else with the only image in its subfolder.
    """
    masks = [path for path in paths if re.search(_MASK, str(path), re.IGNORECASE)]
    images = sorted(set(paths) - set(masks))
    by_folder = group(images, lambda path: path.parent)
    by_name = group(images, lambda path: _patient_name(path).casefold())
    depth = (
        len(PurePosixPath(posixpath.commonpath(by_folder)).parts) if len(by_folder) > 1 else 0
    )  # of patients' folders
    rows = []
    for mask in masks:
        beside = by_folder.get(mask.parent, [])
        if len(beside) == 1 and mask.parent.name:
            rows.append((mask.parts[depth], beside[0], mask))
            continue
        stem = _stem(mask).casefold()
        starts = [stem[: gap.start()] for gap in re.finditer(r"[-_. ]|$", stem)]
        named = next((by_name[start] for start in reversed(starts) if start in by_name), [])
        if len(named) == 1:
            rows.append((_patient_name(named[0]), named[0], mask))
    used = {path for _, *pair in rows for path in pair}
    return pd.DataFrame(sorted(rows), columns=["patient", "image", "mask"]), [
        path for path in paths if path not in used
    ]


def _stem(path: PurePosixPath) -> str:
    return re.sub(r"\.(nii(\.gz)?|nrrd|mha)$", "", path.name, flags=re.IGNORECASE)


def _patient_name(image: PurePosixPath) -> str:
    return re.sub(_ROLE, "", _stem(image), flags=re.IGNORECASE)
