"""What became of each lesion between two scans."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["matched", "merged", "split", "new", "gone", "not_covered"]


@dataclass(frozen=True)
class Link:
    """A lesion that is new, gone or not covered has one empty name."""

    lesion: str
    earlier_lesion: str
    status: Status
    distance_mm: float | None = None  # from where the earlier lesion was expected
    doubt: str = ""
    visit: str = ""
    earlier_visit: str = ""
    place: tuple[float, ...] = ()  # for a lesion with no partner, where it would lie in the other scan
