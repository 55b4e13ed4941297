"""Decisions about one cohort, from the rows of review.csv and from readers' files."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lesionwise.errors import InputError, some
from lesionwise.imaging.files import File
from lesionwise.imaging.visits.links import Link
from lesionwise.review.runs import Runs
from lesionwise.study.visits import Visits
from lesionwise.support.hashing import digest
from lesionwise.support.locations import is_url
from lesionwise.tables.cells import fold

MASK_SUFFIX = ".seg.nrrd"
_MARK_IN_NAME = re.compile(rf"-([0-9a-f]{{10}}){re.escape(MASK_SUFFIX)}$")


@dataclass(frozen=True, kw_only=True)
class Decision:
    """With no `lesion` it is about a visit's `links`, or else about the whole visit or patient."""

    id: str
    patient_id: str  # as the cohort spells it
    visit: str = ""
    lesion: str  # as it was written
    action: str  # empty while undecided
    reason: str = ""
    outline: str = ""  # the digest of the outline that was seen, if it is known
    replacement: File | Runs | None = None
    # Of a row:
    row: int = 0  # as a spreadsheet numbers it
    mask: str = ""  # a path or URL
    # Of a reader's:
    reader: str = ""
    time: str = ""  # by their own clock, so it settles nothing
    links: tuple[Link, ...] = ()  # all those into the visit
    outlines: tuple[tuple[str, str, str], ...] = ()  # the visit, name and digest of each lesion in those links

    def is_about(self, outline: str | None) -> bool:
        return outline is None or self.outline in ("", outline)

    @property
    def author(self) -> str:
        return self.reader or f"row {self.row}"

    @property
    def subject(self) -> str:
        """In words."""
        return " ".join(filter(None, [self.patient_id, self.visit, "links" if self.links else self.lesion]))

    @property
    def is_change(self) -> bool:
        return self.action in ("reject", "replace")


@dataclass(frozen=True)
class Review:
    location: str = ""
    visits: Visits = field(default_factory=dict)
    rows: list[Decision] = field(default_factory=list)
    readers: list[Decision] = field(default_factory=list)  # what each reader now says
    unaided: list[Decision] = field(default_factory=list)  # what each last said without seeing another's decision
    strays: list[Decision] = field(default_factory=list)  # readers', about a cohort that does not read this folder
    mistakes: dict[Decision, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)

    @property
    def decisions(self) -> list[Decision]:
        """Those that decide something, and have no mistake."""
        return [own for own in (*self.rows, *self.readers) if own.action and own not in self.mistakes]

    @property
    def fingerprint(self) -> str:
        """The same for the same decisions, however the files are sorted or saved."""
        return digest(fingerprint(self.decisions), sorted(own.id for own in (*self.readers, *self.unaided)))

    def refuse_mistakes(self) -> None:
        if self.mistakes:
            raise InputError(f"{self.location}: {self.mistakes_in_words}")

    @property
    def mistakes_in_words(self) -> str:
        wrong = sorted(self.mistakes, key=lambda decision: (decision.reader, decision.row))
        lines = [f"{decision.author}: {self.mistakes[decision]}" for decision in wrong[:5]]
        others = (f"{own.subject} by {own.reader}" if own.reader else own.author for own in wrong[5:])
        return ". And ".join(lines) + (f". Also wrong: {some(others, 30, quote=False)}" if wrong[5:] else "")


NO_REVIEW = Review()


def fingerprint(decisions: Iterable[Decision]) -> str:
    """Of what they would do to lesions."""
    effects = {
        digest(own.patient_id, own.visit, own.lesion, own.action, own.reason, own.outline, own.replacement, not own.row)
        for own in decisions
    }
    return digest(sorted(effects))


def find_lesion(decision: Decision, names: Collection[str]) -> str:
    """The one name that it stands for, or nothing. In a row, a spreadsheet saves 01 as 1, and 1.10 as 1.1."""
    if decision.lesion in names:
        return decision.lesion
    alike = [name for name in names if decision.row and decision.lesion and loosely(name) == loosely(decision.lesion)]
    return alike[0] if len(alike) == 1 else ""


def loosely(name: str) -> str | float:
    return float(name.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", name) else fold(name)


def content_mark(content: bytes) -> str:
    """An exported mask has this in its name, so that an edit shows without reading its scan."""
    return digest(content)[:10]


def was_edited(mask: str) -> bool:
    """Whether an exported mask on this machine has been saved again."""
    mark = _MARK_IN_NAME.search(mask)
    if not mark or is_url(mask) or not Path(mask).is_file():
        return False
    return content_mark(Path(mask).read_bytes()) != mark[1]
