"""Links that people have corrected. They override the matcher, for the lesions that they name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast, get_args

from lesionwise.errors import InputError, some
from lesionwise.imaging.visits.links import Between, Link, Status
from lesionwise.support.grouping import group
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import same_patients
from lesionwise.tables.reading import Table

COLUMNS = ["patient_id", "visit", "lesion", "earlier_lesion"]
End = tuple[str, str, str]  # the visit that a link leads into; and the visit and name of one of its lesions
_PARTNER_REJECTED = "a lesion that it was linked with was rejected in review"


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
    given = [resolved(correction, lesions) for correction in corrections]
    by_pair = {_pair(link): link for link in given}
    for correction, link in zip(corrections, given, strict=True):
        others = [other for other in by_pair.values() if _pair(other) != _pair(link) and ends(other) & ends(link)]
        if others and not (link.lesion and link.earlier_lesion):
            raise InputError(f"{correction.where}: the lesion is {link.status} here, and linked in another row")
    found = {_pair(link): link for link in links}
    for pair, link in by_pair.items():
        is_alike = pair in found and (link.status == "matched" or link.status == found[pair].status)
        by_pair[pair] = (
            replace(found[pair], doubt=link.doubt and found[pair].doubt) if is_alike else replace(link, doubt="")
        )
    return overridden(links, list(by_pair.values()))


def overridden(links: list[Link], given: list[Link]) -> list[Link]:
    """The `given` links, and those of the others that share no lesion with them."""
    named = set().union(*map(ends, given))
    distances = {_pair(link): link.distance_mm for link in links}
    kept = [link for link in links if not ends(link) & named]
    return kept + [replace(link, distance_mm=distances.get(_pair(link))) for link in given]


def uncovered(links: list[Link], unsure: set[End], doubt: str) -> list[Link]:
    """With these lesions as not covered. So is each that is linked to one, or a merge would pass for growth."""
    while more := {end for link in links if ends(link) & unsure for end in ends(link)} - unsure:
        unsure = unsure | more
    alone = {}
    for link in links:
        for end in sorted(ends(link) & unsure):
            names = (link.lesion, "") if end[1] == link.visit else ("", link.earlier_lesion)
            alone[end] = Link(*names, "not_covered", None, doubt, link.visit, link.earlier_visit)
    return [link for link in links if not ends(link) & unsure] + list(alone.values())


def around_rejected(between: Between, rejected: Collection[tuple[str, str]]) -> Between:
    """`between` links the `rejected` lesions too, by visit and name. Their partners are then neither gone nor new."""

    def links(earlier: str, later: str) -> list[Link]:
        found = [replace(link, visit=later, earlier_visit=earlier) for link in between(earlier, later)]
        return uncovered(found, {(later, *lesion) for lesion in rejected}, _PARTNER_REJECTED)

    return links


def with_rejected_names(
    lesions: Mapping[str, list[str]], rejected: Collection[tuple[str, str]]
) -> dict[str, list[str]]:
    return {visit: names + [name for own, name in rejected if own == visit] for visit, names in lesions.items()}


def _pair(link: Link) -> tuple[str, ...]:
    return link.visit, link.lesion, link.earlier_visit if link.earlier_lesion else "", link.earlier_lesion


def ends(link: Link) -> set[End]:
    both = {(link.visit, link.visit, link.lesion), (link.visit, link.earlier_visit, link.earlier_lesion)}
    return {end for end in both if end[2]}


def resolved(correction: Correction, lesions: Mapping[str, Sequence[str]]) -> Link:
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
