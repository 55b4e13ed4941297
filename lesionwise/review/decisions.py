"""review.csv, read as decisions about one cohort's lesions."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.imaging.files import File, find_file
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import is_url, parent, resolve
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import same_patients
from lesionwise.tables.reading import Table, read_table

COLUMNS = ("patient_id", "lesion", "decision", "reason", "mask", "outline")
ACTIONS = ("accept", "reject", "replace")
MASK_SUFFIX = ".seg.nrrd"
_MARK_IN_NAME = re.compile(rf"-([0-9a-f]{{10}}){re.escape(MASK_SUFFIX)}$")


@dataclass(frozen=True)
class Decision:
    """One row. With no `lesion` it is about the whole patient."""

    row: int  # as a spreadsheet numbers it
    patient_id: str  # as the cohort spells it
    lesion: str  # as the row spells it
    action: str  # empty while undecided
    reason: str = ""
    outline: str = ""  # the digest of the outline that was seen, if the row has it
    mask: str = ""  # a path or URL
    replacement: File | None = None  # that mask, for `replace`

    def is_about(self, outline: str) -> bool:
        return self.outline in ("", outline)

    @property
    def rejection(self) -> str:
        return f"rejected in review: {self.reason or 'no reason was given'}"


@dataclass(frozen=True)
class Review:
    location: str = ""
    rows: list[Decision] = field(default_factory=list)
    mistakes: dict[int, str] = field(default_factory=dict)  # by row

    @property
    def decisions(self) -> list[Decision]:
        """The rows that decide something, and have no mistake."""
        return [decision for decision in self.rows if decision.action and decision.row not in self.mistakes]

    @property
    def fingerprint(self) -> str:
        """The same for the same decisions, however the file is sorted or saved."""
        return fingerprint(self.decisions)

    def refuse_mistakes(self) -> None:
        if self.mistakes:
            raise InputError(f"{self.location}: {self.mistakes_in_words}")

    @property
    def mistakes_in_words(self) -> str:
        lines = [f"row {row}: {mistake}" for row, mistake in sorted(self.mistakes.items())]
        more = f". Also wrong: row {some(sorted(self.mistakes)[5:], 30)}" if lines[5:] else ""
        return ". And ".join(lines[:5]) + more


NO_REVIEW = Review()


def fingerprint(decisions: Iterable[Decision]) -> str:
    return digest(sorted(digest(replace(decision, row=0, mask="")) for decision in decisions))


def read_review_table(location: str) -> Table:
    return read_table(location, COLUMNS[:3])


def read_review(table: Table, cohort: str, patient_ids: Sequence[str], sharing: Collection[str]) -> Review:
    """The rows for one of the cohorts `sharing` this file. What is wrong with a row is listed, and not raised."""
    cells = pd.DataFrame({name: table.text(name) if table.has(name) else "" for name in (*COLUMNS, "cohort")})
    for name in ("decision", "mask", "outline", "cohort"):  # as R writes an empty cell
        cells[name] = cells[name].mask(table.is_missing(cells[name]), "")
    others = set(map(fold, sharing)) - {fold(cohort)}
    cells = cells[~cells["cohort"].map(fold).isin(others)]
    spelt = _spellings(cells["patient_id"].unique().tolist(), patient_ids)
    rows, mistakes = [], {}
    for cell in cells.itertuples():
        mask = cell.mask and resolve(cell.mask.replace("\\", "/"), parent(table.location))
        patient_id, reason = spelt.get(cell.patient_id, ""), " ".join(cell.reason.split())
        decision = Decision(cell.Index, patient_id, cell.lesion, fold(cell.decision), reason, fold(cell.outline), mask)
        try:
            if decision.action:
                _check_cohort(cell.cohort, cohort, has_others=bool(others))
                decision = _checked(decision, cell.patient_id, cohort)
        except InputError as error:
            mistakes[decision.row] = str(error)
        rows.append(decision)
    review = Review(table.location, rows, mistakes)
    return replace(review, mistakes=mistakes | _contradictions(review.decisions))


def _spellings(written: list[str], patient_ids: Sequence[str]) -> dict[str, str]:
    """Rows that a spreadsheet stripped of leading zeros may stand beside newer ones that have them."""
    spelt = same_patients(written, patient_ids)
    return spelt | same_patients([name for name in written if name not in spelt], patient_ids)


def _check_cohort(written: str, cohort: str, *, has_others: bool) -> None:
    if has_others and not written:
        raise InputError("several cohorts share this file, so the row needs its `cohort`")
    if written and fold(written) != fold(cohort):
        raise InputError(f"the study has no cohort {written!r} whose `review` is this file")


def _checked(decision: Decision, written_id: str, cohort: str) -> Decision:
    if decision.action not in ACTIONS:
        raise InputError(f"{decision.action!r} is not a decision; write accept, reject or replace, or leave it empty")
    if not decision.patient_id:
        raise InputError(f"cohort {cohort!r} has no patient {written_id!r}")
    if decision.action != "replace":
        return decision
    if not (decision.lesion and decision.mask):
        raise InputError("`replace` needs a `lesion` and its `mask`")
    try:
        return replace(decision, replacement=find_file(decision.mask))
    except OSError:
        raise InputError(f"there is no mask at {decision.mask}; paths are relative to the review file") from None


def _contradictions(decisions: list[Decision]) -> dict[int, str]:
    mistakes = {}
    for first, *others in group(decisions, lambda decision: (decision.patient_id, fold(decision.lesion))).values():
        for other in others:
            if (other.action, other.replacement) != (first.action, first.replacement):
                mistakes[other.row] = f"row {first.row} decides otherwise about the same lesion or patient"
    return mistakes


def by_lesion(rows: Iterable[Decision], names: Collection[str]) -> dict[str, Decision]:
    """For those of one patient's lesions that have a row. One that decides is preferred."""
    ordered = sorted(rows, key=lambda decision: (bool(decision.action), -decision.row))
    return {name: decision for decision in ordered if (name := find_lesion(decision.lesion, names))}


def find_lesion(written: str, names: Collection[str]) -> str:
    """The one name that a cell stands for, or nothing. A spreadsheet saves 01 as 1, and 1.10 as 1.1."""
    if written in names:
        return written
    alike = [name for name in names if written and _loosely(name) == _loosely(written)]
    return alike[0] if len(alike) == 1 else ""


def _loosely(name: str) -> str | float:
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
