"""What was corrected or is doubtful about a lesion."""

from dataclasses import dataclass
from typing import Literal

Code = Literal[
    "another_grid",
    "clipped",
    "close_contours",
    "contours_skipped",
    "counted_once",
    "duplicate_slices",
    "missing_slices",
    "overlaps",
    "single_slice",
    "skipped_slices",
    "stale_references",
    "weak_link",
]
# These record a correction that needs no look. Every other code is a doubt.
_HARMLESS: set[Code] = {"contours_skipped", "counted_once", "duplicate_slices", "stale_references"}


@dataclass(frozen=True)
class Note:
    """Logic reads the code, and people read the text."""

    code: Code
    text: str

    @property
    def is_doubt(self) -> bool:
        return self.code not in _HARMLESS
