"""A table of links that a user has corrected. It overrides the matcher, for the lesions that it names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast, get_args

from lesionwise.errors import InputError, some
from lesionwise.imaging.visits.links import Link, Status
from lesionwise.support.grouping import group
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import same_patients
from lesionwise.tables.reading import Table

COLUMNS = ["patient_id", "visit", "lesion", "earlier_lesion"]


@dataclass(frozen=True)
class Correction:
    link: Link
    where: str  # its table and row, for messages


def read_corrections(table: Table, cohort: str | None, patient_ids: Sequence[str]) -> dict[str, list[Correction]]:
    """By patient. A row's `status` matters only where one of its names is empty."""
    ids, visits, lesions, earlier = map(table.text, COLUMNS)
    cohorts, statuses, doubts, earlier_visits = (
        table.text(name) if table.has(name) else ids.str[:0] for name in ("cohort", "status", "doubt", "earlier_visit")
    )
    is_ours = (lesions != "") | (earlier != "")
    if cohort:
        is_ours &= cohorts.map(fold).isin(["", fold(cohort)])
    spelt = same_patients(ids[is_ours].unique().tolist(), patient_ids)
    table.refuse("patient_id", is_ours & ~ids.isin(list(spelt)), "the cohort has no such patient")
    statuses = statuses.str.lower().str.replace(r"[ -]", "_", regex=True)
    if table.has("status"):
        table.refuse("status", ~statuses.isin(["", *get_args(Status)]), f"not one of {some(get_args(Status))}")
    corrections = []
    for row in ids.index[is_ours]:
        status = "matched" if lesions[row] and earlier[row] else "new" if lesions[row] else "gone"
        if statuses[row] == "not_covered" and status != "matched":
            status = "not_covered"
        link = Link(
            lesions[row], earlier[row], cast(Status, status), None, doubts[row], visits[row], earlier_visits[row]
        )
        corrections.append((spelt[ids[row]], Correction(link, f"{table.location}, row {row}")))
    return {patient: [own for _, own in rows] for patient, rows in group(corrections, lambda pair: pair[0]).items()}


def corrected(links: list[Link], corrections: list[Correction], lesions: Mapping[str, Sequence[str]]) -> list[Link]:
    """`lesions` are the patient's, by visit. A doubt stays only on a link that the user left just as it was."""
    given = [_resolved(correction, lesions) for correction in corrections]
    by_pair = {_pair(link): link for link in given}
    for correction, link in zip(corrections, given, strict=True):
        others = [other for other in by_pair.values() if _pair(other) != _pair(link) and _ends(other) & _ends(link)]
        if others and not (link.lesion and link.earlier_lesion):
            raise InputError(f"{correction.where}: the lesion is {link.status} here, and linked in another row")
    found = {_pair(link): link for link in links}
    for pair, link in by_pair.items():
        is_alike = pair in found and (link.status == "matched" or link.status == found[pair].status)
        by_pair[pair] = (
            replace(found[pair], doubt=link.doubt and found[pair].doubt) if is_alike else replace(link, doubt="")
        )
    named = set().union(*map(_ends, given))
    return [*(link for link in links if not _ends(link) & named), *by_pair.values()]


def _pair(link: Link) -> tuple[str, ...]:
    return link.visit, link.lesion, link.earlier_visit if link.earlier_lesion else "", link.earlier_lesion


def _ends(link: Link) -> set[tuple[str, str, str]]:
    ends = {(link.visit, link.visit, link.lesion), (link.visit, link.earlier_visit, link.earlier_lesion)}
    return {end for end in ends if end[2]}


def _resolved(correction: Correction, lesions: Mapping[str, Sequence[str]]) -> Link:
    """In the results' own spelling. With no `earlier_visit`, it is the patient's visit before."""

    def spelt(name: str, among: Sequence[str], what: str) -> str:
        if not (found := [own for own in among if fold(own) == fold(name)]):
            raise InputError(f"{correction.where}: the patient has no {what} {name!r}, only {some(among)}")
        return found[0]

    link, visits = correction.link, list(lesions)
    visit = spelt(link.visit, visits[1:], "follow-up visit")
    before = visits[: visits.index(visit)]
    earlier = spelt(link.earlier_visit, before, "earlier visit") if link.earlier_visit else before[-1]
    return replace(
        link,
        visit=visit,
        earlier_visit=earlier,
        lesion=link.lesion and spelt(link.lesion, lesions[visit], f"lesion at {visit}"),
        earlier_lesion=link.earlier_lesion and spelt(link.earlier_lesion, lesions[earlier], f"lesion at {earlier}"),
    )
