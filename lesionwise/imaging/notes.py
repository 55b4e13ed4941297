"""What was corrected or is doubtful about a lesion."""

from dataclasses import dataclass, replace
from typing import Literal, Self

Code = Literal[
    "accepted",
    "another_grid",
    "clipped",
    "close_contours",
    "contours_interpolated",
    "contours_skipped",
    "corrected",
    "counted_once",
    "duplicate_slices",
    "few_voxels",
    "intercept",
    "islands",
    "lost_file",
    "missing_slices",
    "near_nan",
    "no_features",
    "no_region",
    "odd_mean",
    "odd_size",
    "odd_spread",
    "only_scan",
    "overlaps",
    "own_outline",
    "padding",
    "single_slice",
    "skipped_slices",
    "slices_chosen",
    "stale_references",
    "tilt_corrected",
    "two_forms",
    "unedited",
    "uneven_slices",
    "weak_link",
]
# Each doubt, and the kind under which a summary counts it. Any other code records something that needs no look.
DOUBTS: dict[Code, str] = {
    "islands": "far-off island",
    "odd_mean": "unusual intensity",
    "odd_spread": "unusual intensity",
    "odd_size": "unusual size",
    "few_voxels": "tiny",
    "single_slice": "single slice",
    "skipped_slices": "skipped slices",
    "overlaps": "overlap",
    "clipped": "clipped",
    "padding": "clipped",
    "another_grid": "resampled outline",
    "close_contours": "resampled outline",
    "contours_interpolated": "resampled outline",
    "missing_slices": "uneven or missing slices",
    "uneven_slices": "uneven or missing slices",
    "two_forms": "unsure position",
    "weak_link": "unsure position",
    "lost_file": "unreadable file nearby",
    "near_nan": "blank voxels nearby",
    "no_features": "no features",
}


@dataclass(frozen=True)
class Note:
    """Logic reads the code, and people read the text."""

    code: Code
    text: str
    weight: float = 1  # ranks doubts; for a measure, how many times its threshold it is
    image: str = ""  # the name of the scan that it is about, where the text gives one

    @property
    def is_doubt(self) -> bool:
        return self.code in DOUBTS

    def on(self, image: str) -> Self:
        return replace(self, text=f"on {image}: {self.text}", image=image) if image else self
