"""What every source hands to the pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from lesionwise.errors import Exclusion, InputError, some
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.exam import Exam
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches

_SLOW_BYTES_A_SECOND = 100_000


@dataclass(frozen=True)
class Foreseen:
    """What is known of a patient's scans before any is read."""

    scans: dict[str, Acquisition]  # by name, and first the one that was outlined
    series_uid: str = ""
    lesions: int = 0  # or 0, where only the masks themselves can tell


@dataclass(frozen=True)
class When:
    """Which of a patient's visits some files are. In a cohort with no `visits` it is empty."""

    visit: str = ""
    day: float | None = None
    is_follow_up: bool = False  # then an outline file may hold no lesion


NO_VISIT = When()


class PatientFiles(Protocol):
    """One patient's images and masks, or one visit's: small enough to send to a worker, and read there."""

    @property
    def patient_id(self) -> str: ...

    @property
    def when(self) -> When: ...

    @property
    def fingerprint(self) -> str:
        """Changes whenever the patient's data may have, and is known without reading that data."""

    def portable(self) -> Self:
        """The same patient, for a worker that cannot see this machine's disk."""

    def foresee(self, rules: RoiRules) -> Foreseen | Exclusion:
        """What `read` will find, as far as headers show."""

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        """The patient's scans and what was left out. Adds every ROI name met to `names_seen`."""


@dataclass(frozen=True)
class Listing:
    """The patients of one source, before any pixel is read. With `visits`, each patient is there once for each."""

    patients: Sequence[PatientFiles]
    series: int
    download_bytes: dict[str, int] = field(default_factory=dict)  # by patient; an upper bound
    exclusions: list[Exclusion] = field(default_factory=list)
    credits: list[dict[str, str]] = field(default_factory=list)  # licence and DOI
    notices: list[str] = field(default_factory=list)
    most_at_once: int | None = None  # how many patients may be fetched at one time
    modality: str = ""  # that of most outlined scans, as far as the listing shows
    stand_ins: dict[str, PatientFiles] = field(default_factory=dict)  # by the fingerprint of what only the cache has

    def download_seconds(self, patient_id: str) -> float:
        """How long to allow for a patient's download, on a slow line."""
        return self.download_bytes.get(patient_id, 0) / _SLOW_BYTES_A_SECOND


class NoRoiMatches(InputError):
    """Its message lists the names that were found. They may identify someone, so they are for the terminal alone."""

    def __init__(self, without_names: str, names: set[str]) -> None:
        super().__init__(without_names, names)
        self.without_names, self._names = without_names, names

    def __str__(self) -> str:
        return f"{self.without_names} Names found: {some(sorted(self._names), 60)}"


def require_match(pattern: str, names: set[str], where: str) -> None:
    if not any(matches(pattern, name) for name in names):
        rule = "The pattern must match a whole name, ignoring case; '.*' stands for any text."
        raise NoRoiMatches(f"{where}: no ROI matches '{pattern}'. {rule}", names)
