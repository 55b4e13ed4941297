"""A review set against a cohort's lesions: what stands for each, and what cannot be applied."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from lesionwise.cohort.lesions import LesionKey, LesionTable
from lesionwise.errors import some
from lesionwise.review.correction import CHANGED
from lesionwise.review.decisions import Decision, Review, find_lesion
from lesionwise.review.runs import Runs
from lesionwise.review.standing import Standing, of_lesion, of_patient
from lesionwise.support.grouping import group


def patient_standings(review: Review) -> dict[str, Standing]:
    by_patient = group(review.decisions, lambda decision: decision.patient_id)
    return {patient: of_patient(decisions) for patient, decisions in by_patient.items()}


def visit_standings(review: Review) -> dict[tuple[str, str], Standing]:
    """By patient and visit. Only a row can be about a whole visit."""
    rows = [own for own in review.decisions if own.row and own.visit and not own.lesion]
    return {key: Standing(own) for key, own in group(rows, lambda row: (row.patient_id, row.visit)).items()}


@dataclass(frozen=True)
class Settled:
    review: Review
    table: LesionTable  # as it was extracted from the `reviewed_listing`

    @cached_property
    def patients(self) -> dict[str, Standing]:
        return patient_standings(self.review)

    @cached_property
    def lesions(self) -> dict[LesionKey, Standing]:
        return {key: self._standing(key, decisions) for key, decisions in self._by_key.items() if key.lesion}

    @cached_property
    def unmatched(self) -> list[Decision]:
        """About a lesion that the cohort lacks. One about a patient or visit that is left out anyway is let be."""
        unnamed = (own for key, decisions in self._by_key.items() if not key.lesion for own in decisions)
        return [own for own in unnamed if not self.is_left_out(own)]

    @cached_property
    def links(self) -> dict[tuple[str, str], list[Decision]]:
        """By patient and visit, the decisions about links whose lesions are all as they were."""
        current = [
            own
            for own in self.review.decisions
            if own.links
            and all(
                self._was_drawn_as(LesionKey(own.patient_id, name, visit), seen) for visit, name, seen in own.outlines
            )
        ]
        return group(current, lambda own: (own.patient_id, own.visit))

    def is_left_out(self, decision: Decision) -> bool:
        """Whether its patient or visit was not read, or was lost on the way."""
        patient, visit = decision.patient_id, decision.visit
        if patient in self.patients and self.patients[patient].why_left_out:
            return True
        if any(LesionKey(patient, name, visit) in self._measured for name in self._names.get((patient, visit), [])):
            return False
        return (patient, visit) in self._lost or (patient, "") in self._lost

    def with_mistakes(self) -> Review:
        """With those that show only once the scans are read."""
        return replace(self.review, mistakes=self.review.mistakes | dict(self._mistakes()))

    def _mistakes(self) -> Iterator[tuple[Decision, str]]:
        for row in (own for own in self.unmatched if own.row):
            names, when = self._names.get((row.patient_id, row.visit), []), f" at {row.visit}" * bool(row.visit)
            yield row, f"{row.patient_id} has no lesion {row.lesion!r}{when}, only {some(names)}"
        for key, standing in self.lesions.items():
            for decision in standing.outdated if standing.is_outdated else standing.applied[:1]:
                if problem := CHANGED if standing.is_outdated else self._problem(key, decision):
                    yield decision, f"{', '.join(filter(None, [key.patient_id, key.visit, key.lesion]))}: {problem}"

    def _problem(self, key: LesionKey, decision: Decision) -> str:
        stage, reason = self._excluded.get(key, ("", ""))
        if stage == "unapplied":
            return reason
        if decision.action == "replace" and not self.table.log:
            return "a feature table has no mask to replace"
        if decision.action == "replace" and key not in self._measured and stage in ("selection", "mask"):
            return f"it has no outline to replace ({reason})"
        return ""

    def _standing(self, key: LesionKey, decisions: list[Decision]) -> Standing:
        if not (done := self._done_to(key)):
            return of_lesion(decisions, self._outline(key))
        # The source's outline is no longer in the table. It is the one for which the decisions come to this.
        outlines = sorted({own.outline for own in decisions}, reverse=True)  # a row may give none, and that comes last
        standings = [of_lesion(decisions, outline) for outline in outlines]
        standing = next((own for own in standings if own.action == done), Standing(outdated=decisions))
        # Only now is it known whether a row's mask has the voxels that a reader drew.
        unlike = [
            own
            for own in standing.applied[1:]
            if isinstance(own.replacement, Runs) and standing.applied[0].row and key in self.table.images
            if own.replacement.as_mask().digest != self._outline(key)
        ]
        applied = [own for own in standing.applied if own not in unlike]
        return replace(standing, applied=applied, overruled=standing.overruled + unlike)

    def _done_to(self, key: LesionKey) -> str:
        """When its scan was read."""
        if self._excluded.get(key, ("", ""))[0] == "review":
            return "reject"
        return "replace" * any(note.code == "corrected" for note in self.table.notes.get(key, []))

    def _outline(self, key: LesionKey) -> str | None:
        return next(iter(self.table.images[key].values())).outline if key in self.table.images else None

    def _was_drawn_as(self, key: LesionKey, outline: str) -> bool:
        if done := self._done_to(key):
            return of_lesion(self._by_key.get(key, []), outline).action == done
        return self._outline(key) == outline

    @cached_property
    def _by_key(self) -> dict[LesionKey, list[Decision]]:
        """Under a key with no lesion are those whose lesion was not found."""

        def key(own: Decision) -> LesionKey:
            return LesionKey(
                own.patient_id, find_lesion(own, self._names.get((own.patient_id, own.visit), [])), own.visit
            )

        return group((own for own in self.review.decisions if own.lesion), key)

    def key_of(self, key: LesionKey) -> LesionKey:
        """A table of one visit may name it, and then decisions do not."""
        return key if self.review.visits else key._replace(visit="")

    @cached_property
    def _measured(self) -> dict[LesionKey, None]:
        return dict.fromkeys(map(self.key_of, self.table.images or self.table.keys))

    @cached_property
    def _excluded(self) -> dict[LesionKey, tuple[str, str]]:
        """The stage and reason for each lesion. A decision that could not be applied matters most."""
        ordered = sorted((e for e in self.table.exclusions if e.lesion), key=lambda e: e.stage == "unapplied")
        return {self.key_of(LesionKey(e.patient_id, e.lesion, e.visit)): (e.stage, e.reason) for e in ordered}

    @cached_property
    def _lost(self) -> set[tuple[str, str]]:
        """Patients, with a visit if only that was lost."""
        whole = {(e.patient_id, e.visit) for e in self.table.exclusions if not e.lesion and e.stage != "clinical"}
        emptied = {key.patient_id for key in self._excluded} - {key.patient_id for key in self._measured}
        return whole | {(patient, "") for patient in emptied}

    @cached_property
    def _names(self) -> dict[tuple[str, str], list[str]]:
        """By patient and visit, excluded lesions too."""
        by_visit = group([*self._measured, *self._excluded], lambda key: (key.patient_id, key.visit))
        return {visit: list(dict.fromkeys(key.lesion for key in keys)) for visit, keys in by_visit.items()}
