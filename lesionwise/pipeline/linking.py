"""Linking each patient's lesions from visit to visit, on the workers, with each pair of visits cached."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from lesionwise.cohort.corrections import around_rejected, with_rejected_names
from lesionwise.cohort.lesions import VISITS, LesionKey, LesionTable
from lesionwise.cohort.visits import DAYS, with_links
from lesionwise.errors import Exclusion, RunError, cause
from lesionwise.features.linking import MATCHER_VERSION, Pictured, link_visits
from lesionwise.features.records import Extraction
from lesionwise.imaging.files import OutOfReach
from lesionwise.imaging.visits.links import Link, by_names, follow
from lesionwise.review.correction import with_rejected
from lesionwise.sources.patient import Listing, PatientFiles
from lesionwise.store import Store
from lesionwise.support.executor import Executor
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest

_PICTURED = TypeAdapter(list[Pictured])


@dataclass
class Linked:
    patient_id: str
    days: dict[str, float | None]
    links: list[Link] = field(default_factory=list)
    pictures: dict[LesionKey, str] = field(default_factory=dict)
    exclusions: list[Exclusion] = field(default_factory=list)


class Linker:
    def __init__(
        self,
        visits: Sequence[PatientFiles],
        extraction: Extraction,
        store: Store,
        executor: Executor,
        listing: Listing,
        downloads: AbstractContextManager[Any],
    ) -> None:
        self._files = {(own.patient_id, own.when.visit): with_rejected(own) for own in visits}
        self._extraction, self._store, self._executor = extraction, store, executor
        self._listing, self._downloads = listing, downloads

    def calls(self, lesions: LesionTable) -> list[Callable[[], Linked]]:
        """One for each patient."""
        days = dict(zip(lesions.rows["patient_id"], lesions.rows[VISITS], strict=True))
        by_patient = group(lesions.keys, lambda key: key.patient_id)
        return [
            partial(self._link, Linked(name, DAYS.validate_json(days[name])), keys, lesions.rejected.get(name, []))
            for name, keys in by_patient.items()
        ]

    def added_to(self, lesions: LesionTable, linked: list[Linked]) -> LesionTable:
        assert lesions.log
        linked = sorted(linked, key=lambda own: own.patient_id)
        lesions = lesions.without(exclusion for own in linked for exclusion in own.exclusions)
        days, links = {own.patient_id: own.days for own in linked}, {own.patient_id: own.links for own in linked}
        pictures = {key: picture for own in linked for key, picture in own.pictures.items()}
        return replace(
            lesions,
            rows=with_links(lesions.rows, days, links),
            log=lesions.log and replace(lesions.log, link_pictures=pictures),
        )

    def _link(self, linked: Linked, keys: list[LesionKey], rejected: list[tuple[str, str]]) -> Linked:
        """If matching fails, the patient keeps only their earlier visits until the next run."""
        names = {visit: [key.lesion for key in keys if key.visit == visit] for visit in linked.days}
        drawn = with_rejected_names(names, rejected)

        reached = []

        def between(earlier: str, later: str) -> list[Link]:
            reached.append(later)
            if self._extraction.rules.match == "names":
                return list(by_names(drawn[earlier], drawn[later]))
            pictured = self._matched(self._files[linked.patient_id, earlier], self._files[linked.patient_id, later])
            for link, picture in ((own.link, own.picture) for own in pictured if own.picture):
                lesion = (link.lesion, later) if link.lesion else (link.earlier_lesion, earlier)
                linked.pictures[LesionKey(linked.patient_id, *lesion)] = picture
            return [own.link for own in pictured]

        try:
            linked.links = follow(names, around_rejected(between, rejected))
        except RunError:
            raise
        except Exception as error:  # one bad scan never stops a cohort
            reason = f"its lesions could not be linked: {cause(error)}"
            visits = list(linked.days)
            for visit in visits[visits.index(reached[-1]) :]:
                linked.exclusions.append(Exclusion(linked.patient_id, "", "extraction", reason, True, visit))
                del linked.days[visit]
            return self._link(linked, keys, rejected)
        return linked

    def _matched(self, earlier: PatientFiles, later: PatientFiles) -> list[Pictured]:
        key = digest(MATCHER_VERSION, *map(self._extraction.files_key, (earlier, later)))
        if (pictured := self._store.cached("links", key, _PICTURED)) is not None:
            return pictured
        seconds = self._listing.download_seconds(later.patient_id)
        submit, rules = partial(self._executor.submit, link_visits, extra_seconds=seconds), self._extraction.rules
        with self._downloads:
            try:
                pictured = submit(earlier, later, rules)()
            except OutOfReach:  # the worker does not share this machine's disk
                pictured = submit(earlier.portable(), later.portable(), rules)()
        self._store.cache("links", key, pictured)
        return pictured
