"""The rows of review.csv, read as decisions. What is wrong with a row is listed, and not raised."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.imaging.files import find_file
from lesionwise.review.decisions import Decision, Review
from lesionwise.study.visits import Visits
from lesionwise.support.grouping import group
from lesionwise.support.locations import parent, resolve
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import same_patients
from lesionwise.tables.reading import Table, read_table

COLUMNS = ("patient_id", "lesion", "decision", "reason", "mask", "outline")
_ACTIONS = ("accept", "reject", "replace", "undecided")


def read_review_table(location: str) -> Table:
    return read_table(location, COLUMNS[:3])


def read_rows(
    table: Table, cohort: str, patient_ids: Sequence[str], visits: Visits, sharing: Collection[str]
) -> Review:
    """Those for one of the cohorts `sharing` this file. With no `visits`, a column `visit` is the user's own."""
    titles = (*COLUMNS, "cohort", *(["visit"] if visits else []))
    cells = pd.DataFrame({name: table.text(name) if table.has(name) else "" for name in titles})
    cells = cells.reindex(columns=[*COLUMNS, "cohort", "visit"], fill_value="")
    for name in ("decision", "mask", "outline", "cohort", "visit"):  # as R writes an empty cell
        cells[name] = cells[name].mask(table.is_missing(cells[name]) & ~cells[name].isin(list(visits)), "")
    others = set(map(fold, sharing)) - {fold(cohort)}
    cells = cells[~cells["cohort"].map(fold).isin(others)]
    patients = _spellings(cells["patient_id"].unique().tolist(), patient_ids)
    visit_names = _spellings(cells["visit"].unique().tolist(), list(visits))
    rows, mistakes = [], {}
    for cell in cells.itertuples():
        decision = Decision(
            id=f"row {cell.Index}",
            row=cell.Index,
            patient_id=patients.get(cell.patient_id, ""),
            visit=visit_names.get(cell.visit, cell.visit),
            lesion=cell.lesion,
            action=fold(cell.decision),
            reason=" ".join(cell.reason.split()),
            outline=fold(cell.outline),
            mask=cell.mask and resolve(cell.mask.replace("\\", "/"), parent(table.location)),
        )
        try:
            if decision.action:
                _check_cohort(cell.cohort, cohort, has_others=bool(others))
                _check_visit(decision, visits)
                decision = _checked(decision, cell.patient_id, cohort)
        except InputError as error:
            mistakes[decision] = str(error)
        rows.append(decision)
    review = Review(table.location, visits, rows, mistakes=mistakes)
    return replace(review, mistakes=mistakes | _contradictions(review.decisions))


def _spellings(written: list[str], known: Sequence[str]) -> dict[str, str]:
    """Rows that a spreadsheet stripped of leading zeros may stand beside newer ones that have them."""
    spelt = same_patients(written, known)
    return spelt | same_patients([name for name in written if name not in spelt], known)


def _check_cohort(written: str, cohort: str, *, has_others: bool) -> None:
    if has_others and not written:
        raise InputError("several cohorts share this file, so the row needs its `cohort`")
    if written and fold(written) != fold(cohort):
        raise InputError(f"the study has no cohort {written!r} whose `review` is this file")


def _check_visit(decision: Decision, visits: Visits) -> None:
    if visits and decision.lesion and not decision.visit:
        raise InputError(f"the cohort has visits, so the row needs a `visit`: one of {some(visits)}")
    if decision.visit and decision.visit not in visits:
        raise InputError(f"the cohort has no visit {decision.visit!r}, only {some(visits)}")


def _checked(decision: Decision, written_id: str, cohort: str) -> Decision:
    if decision.action not in _ACTIONS:
        raise InputError(f"{decision.action!r} is not a decision; write one of {some(_ACTIONS)}, or leave it empty")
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


def _contradictions(rows: list[Decision]) -> dict[Decision, str]:
    mistakes = {}
    for first, *others in group(rows, lambda row: (row.patient_id, row.visit, fold(row.lesion))).values():
        for other in others:
            if (other.action, other.replacement) != (first.action, first.replacement):
                mistakes[other] = f"row {first.row} decides otherwise about the same lesion or patient"
    return mistakes
