"""What was corrected or is doubtful about a lesion."""

from dataclasses import dataclass
from typing import Literal

Code = Literal[
    "another_grid",
    "clipped",
    "close_contours",
    "contours_interpolated",
    "contours_skipped",
    "counted_once",
    "duplicate_slices",
    "lost_file",
    "missing_slices",
    "near_nan",
    "no_features",
    "overlaps",
    "own_outline",
    "padding",
    "single_slice",
    "skipped_slices",
    "slices_chosen",
    "stale_references",
    "tilt_corrected",
    "two_forms",
    "uneven_slices",
    "weak_link",
]
# These record a correction that needs no look. Every other code is a doubt.
_HARMLESS: set[Code] = {
    "own_outline",
    "slices_chosen",
    "tilt_corrected",
    "contours_skipped",
    "counted_once",
    "duplicate_slices",
    "stale_references",
}


@dataclass(frozen=True)
class Note:
    """Logic reads the code, and people read the text."""

    code: Code
    text: str

    @property
    def is_doubt(self) -> bool:
        return self.code not in _HARMLESS
