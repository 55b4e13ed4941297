"""Choosing what a review folder shows of one cohort, and writing its scans and masks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from more_itertools import chunked

from lesionwise.cohort.admission import checked
from lesionwise.cohort.corrections import ends, resolved, with_rejected_names
from lesionwise.cohort.lesions import LesionKey, LesionTable
from lesionwise.cohort.timeline import Timeline
from lesionwise.errors import Exclusion, RunError, cause
from lesionwise.imaging.notes import Note
from lesionwise.pipeline.stages import Run
from lesionwise.review.decisions import Review
from lesionwise.review.doubts import doubts_in
from lesionwise.review.export import Exported, ExportJob, Overview, Written, export_patient
from lesionwise.review.page import LesionEntry, LinksEntry, PatientEntry
from lesionwise.review.settled import Settled
from lesionwise.sources.visits import of_visit
from lesionwise.support.grouping import group


@dataclass(frozen=True)
class CohortToShow:
    name: str
    run: Run
    review: Review
    drawn: LesionTable  # with no decision applied, so that taking one back brings its doubts back
    reviewed: LesionTable
    chosen: set[str] | None  # the patients to show whole, or None for what is doubted or decided

    @cached_property
    def settled(self) -> Settled:
        return Settled(self.review, self.reviewed)

    def write(self, folder: Path) -> tuple[list[PatientEntry], list[Exclusion]]:
        """The patients who are shown, and why any cannot be."""
        jobs = list(self._jobs())
        each = self.run.monitor.track(self._export(jobs, folder), f"Writing {self.name}'s files", len(jobs))
        written = [item for items in each for item in items]
        lesions = group((own for own in written if isinstance(own, Exported)), lambda own: own.key.patient_id)
        overviews = group((own for own in written if isinstance(own, Overview)), lambda own: own.patient_id)
        patients = [
            PatientEntry(
                self.name,
                patient,
                list(map(self._entry, lesions.get(patient, []))),
                self._links(patient) if patient in overviews else [],
                overviews.get(patient, []),
            )
            for patient in sorted({*lesions, *overviews})
        ]
        lost = [own for own in (*self.drawn.exclusions, *written) if isinstance(own, Exclusion) and not own.lesion]
        return patients, sorted({(own.patient_id, own.visit): own for own in lost}.values())

    def _entry(self, exported: Exported) -> LesionEntry:
        key = exported.key
        return LesionEntry(exported, self._doubts.get(key, []), self._doubts_of_corrections.get(key, []))

    @cached_property
    def _doubts_of_corrections(self) -> dict[LesionKey, list[Note]]:
        notes = self.reviewed.notes.items()
        return {key: doubts_in(own) for key, own in notes if any(note.code == "corrected" for note in own)}

    @cached_property
    def _doubts(self) -> dict[LesionKey, list[Note]]:
        """Rejecting some lesions can bring another into doubt."""
        doubts = {key: doubts_in(notes) for key, notes in self.drawn.notes.items()}
        for key, notes in self.reviewed.notes.items():
            if key not in self._doubts_of_corrections and not doubts.get(key):
                doubts[key] = doubts_in(notes)
        # A patient none of whose lesions has features is not in the table, and a correction may bring them back.
        for lost in (own for own in self.drawn.exclusions if own.stage == "extraction" and own.lesion):
            doubts[LesionKey(lost.patient_id, lost.lesion, lost.visit)] = [
                Note("no_features", f"no features: {lost.reason}")
            ]
        return doubts

    @cached_property
    def _timelines(self) -> dict[str, Timeline]:
        """A patient who is left out by the review has the links of the outlines as drawn."""
        rules, corrections = self.run.plan.study.cohorts[self.name].rules, self.run.plan.cohorts[self.name].corrections
        timelines: dict[str, Timeline] = {}
        for table in (self.drawn, self.reviewed) if rules.visits else ():
            if len(table) and (follow_up := checked(replace(table, corrections=corrections), rules).follow_up):
                timelines |= follow_up.timelines
        return timelines

    @cached_property
    def _decided_links(self) -> set[tuple[str, str]]:
        return {(own.patient_id, own.visit) for own in self.review.readers if own.links}

    def _links(self, patient: str) -> list[LinksEntry]:
        if not (timeline := self._timelines.get(patient)):
            return []
        names = {visit: list(sizes) for visit, sizes in timeline.sizes.items()}
        names = with_rejected_names(names, self.reviewed.rejected.get(patient, []))
        by_hand = [resolved(own, names) for own in self.run.plan.cohorts[self.name].corrections.get(patient, [])]
        before = dict(zip(list(names)[1:], names, strict=False))
        return [
            LinksEntry(
                visit,
                [replace(link, earlier_visit=link.earlier_visit or before[visit]) for link in links],
                {end for link in by_hand if link.visit == visit for end in ends(link)},
            )
            for visit, links in group(timeline.links, lambda link: link.visit).items()
            if self.chosen is not None or (patient, visit) in self._decided_links or any(link.doubt for link in links)
        ]

    def _jobs(self) -> Iterator[ExportJob]:
        review = self.review
        decisions = group([*review.rows, *review.readers], lambda own: (own.patient_id, own.visit))
        in_doubt = (key for key, doubts in self._doubts.items() if doubts)
        doubted = group(in_doubt, lambda key: (key.patient_id, key.visit))
        left_out = {
            (own.patient_id, own.visit) for own in self.reviewed.exclusions if own.stage == "review" and not own.lesion
        }
        for patient in self.run.plan.scans[self.name].listing.patients:
            name, when = patient.patient_id, (patient.patient_id, patient.when.visit)
            if self.chosen is not None and name not in self.chosen:
                continue
            own, shows_links = decisions.get(when, []), bool(self._links(name))
            if self.chosen is not None or when in left_out or (name, "") in left_out:
                yield ExportJob(self.name, patient, own, None, shows_links)
            elif shows_links or when in doubted or any(decision.action for decision in own):
                lesions = frozenset(key.lesion for key in doubted.get(when, []))
                yield ExportJob(self.name, patient, own, lesions, shows_links)

    def _export(self, jobs: list[ExportJob], folder: Path) -> Iterator[list[Written]]:
        listing, extraction = self.run.plan.scans[self.name]
        for batch in chunked(jobs, listing.most_at_once):
            seconds = [listing.download_seconds(job.patient.patient_id) for job in batch]
            results = [
                self.run.executor.submit(export_patient, job, extraction.rules, folder, extra_seconds=download)
                for job, download in zip(batch, seconds, strict=True)
            ]
            for job, result in zip(batch, results, strict=True):
                try:
                    yield result()
                except RunError:
                    raise
                except Exception as error:  # one bad scan never stops a cohort
                    failure = Exclusion(job.patient.patient_id, "", "image", cause(error), transient=True)
                    yield [*of_visit([failure], job.patient.when)]
