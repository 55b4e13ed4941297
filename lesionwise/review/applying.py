"""A review applied to a cohort: before its scans are read, and again once its lesions are known."""

from collections import Counter
from dataclasses import dataclass, replace

from lesionwise.cohort.lesions import OVERLAPS, REVIEWED, LesionKey, LesionTable
from lesionwise.errors import Exclusion, some
from lesionwise.imaging.notes import Note
from lesionwise.review.correction import CHANGED, ReviewedPatient
from lesionwise.review.decisions import Decision, Review, find_lesion, was_edited
from lesionwise.sources.patient import Listing, PatientFiles
from lesionwise.support.grouping import group

_ACCEPTED = Note("accepted", "accepted in review")


def reviewed_listing(listing: Listing, review: Review) -> Listing:
    """A rejected patient is never read. Only those with a rejected or replaced lesion are read again."""
    rejected = rejected_patients(review)
    changes = group(
        (decision for decision in review.decisions if decision.action != "accept"), lambda decision: decision.patient_id
    )

    def reviewed(patient: PatientFiles) -> PatientFiles:
        return ReviewedPatient(patient, changes[patient.patient_id]) if patient.patient_id in changes else patient

    patients = [reviewed(patient) for patient in listing.patients if patient.patient_id not in rejected]
    stand_ins = {
        reviewed(patient).fingerprint: reviewed(listing.stand_ins[patient.fingerprint])
        for patient in (listing.patients if listing.stand_ins else ())
        if patient.fingerprint in listing.stand_ins
    }
    listing = replace(listing, stand_ins=stand_ins)
    exclusions = [exclusion for exclusion in listing.exclusions if exclusion.patient_id not in rejected]
    exclusions += [Exclusion(patient, "", "review", decision.rejection) for patient, decision in rejected.items()]
    notices = list(listing.notices)
    if edited := [
        decision.row for decision in review.rows if decision.action in ("", "accept") and was_edited(decision.mask)
    ]:
        notices.append(f"An edited mask is not used, since its decision is not `replace`: review row {some(edited)}.")
    downloads = {patient: size for patient, size in listing.download_bytes.items() if patient not in rejected}
    return replace(listing, patients=patients, exclusions=exclusions, notices=notices, download_bytes=downloads)


def rejected_patients(review: Review) -> dict[str, Decision]:
    return {
        decision.patient_id: decision
        for decision in review.decisions
        if decision.action == "reject" and not decision.lesion
    }


def with_later_mistakes(review: Review, lesions: LesionTable) -> Review:
    """With those that show only once the scans are read. A row about a patient who is left out anyway is let be."""
    names, mistakes = _lesion_names(lesions), dict(review.mistakes)
    unapplied = {LesionKey(e.patient_id, e.lesion): e.reason for e in lesions.exclusions if e.stage == "unapplied"}
    left_out = {exclusion.patient_id for exclusion in lesions.exclusions if not exclusion.lesion}
    measured = set(lesions.keys)
    left_out -= {key.patient_id for key in (*measured, *unapplied)}
    left_out |= rejected_patients(review).keys()
    for decision in review.decisions:
        if not decision.lesion or decision.patient_id in left_out or decision.patient_id not in names:
            continue
        key = LesionKey(decision.patient_id, find_lesion(decision.lesion, names[decision.patient_id]))
        who = f"{decision.patient_id}, {decision.lesion}"
        if not key.lesion:
            mistakes[decision.row] = (
                f"{decision.patient_id} has no lesion {decision.lesion!r}, only {some(names[decision.patient_id])}"
            )
        elif key in unapplied:
            mistakes[decision.row] = f"{who}: {unapplied[key]}"
        elif decision.action == "accept" and key in lesions.images and not decision.is_about(_outline(lesions, key)):
            mistakes[decision.row] = f"{who}: {CHANGED}"
        elif decision.action == "replace" and not lesions.log:
            mistakes[decision.row] = f"{who}: a feature table has no mask to replace"
        elif decision.action == "replace" and key not in measured and (reason := _why_unread(lesions, key)):
            mistakes[decision.row] = f"{who}: it has no outline to replace ({reason})"
    return replace(review, mistakes=mistakes)


def apply_review(review: Review, lesions: LesionTable) -> LesionTable:
    """Raises InputError for a row that cannot be applied."""
    if not review.decisions:
        return lesions
    with_later_mistakes(review, lesions).refuse_mistakes()
    decided = _by_key(review, lesions)
    if not lesions.log:  # a feature table has no scans to read again
        rejections = [(key, decision) for key, decision in decided.items() if decision.action == "reject"]
        lesions = lesions.without(
            {Exclusion(key.patient_id, why.lesion and key.lesion, "review", why.rejection) for key, why in rejections}
        )
    accepted = [key for key in lesions.keys if key in decided and decided[key].action == "accept"]
    notes = {key: [*lesions.notes.get(key, []), _ACCEPTED] for key in accepted}
    rows = lesions.rows
    if OVERLAPS in rows:
        rows = rows.assign(**{REVIEWED: [key in decided for key in lesions.keys]})
    return replace(lesions, rows=rows, notes=lesions.notes | notes)


def _lesion_names(lesions: LesionTable) -> dict[str, list[str]]:
    """By patient, excluded ones too."""
    keys = dict.fromkeys([*lesions.keys, *(LesionKey(e.patient_id, e.lesion) for e in lesions.exclusions if e.lesion)])
    return {patient: [key.lesion for key in own] for patient, own in group(keys, lambda key: key.patient_id).items()}


def _outline(lesions: LesionTable, key: LesionKey) -> str:
    return next(iter(lesions.images[key].values())).outline


def _why_unread(lesions: LesionTable, key: LesionKey) -> str:
    """For an ROI that never became a lesion, such as an empty one."""
    early = (
        e for e in lesions.exclusions if LesionKey(e.patient_id, e.lesion) == key and e.stage in ("selection", "mask")
    )
    return next((exclusion.reason for exclusion in early), "")


def _by_key(review: Review, lesions: LesionTable) -> dict[LesionKey, Decision]:
    """A lesion's own row overrules its patient's `accept`, but not their `reject`."""
    names = _lesion_names(lesions)
    decided = {}
    for decision in sorted(review.decisions, key=_precedence):
        known = names.get(decision.patient_id, [])
        for lesion in [find_lesion(decision.lesion, known)] if decision.lesion else known:
            decided[LesionKey(decision.patient_id, lesion)] = decision
    return decided


def _precedence(decision: Decision) -> int:
    if decision.lesion:
        return 1
    return 2 if decision.action == "reject" else 0


@dataclass(frozen=True)
class Tally:
    """What a review did to a cohort, whether or not its patients have outcomes."""

    kept: int  # accepted, or replaced by a mask with the same voxels
    corrected: int
    rejected: int
    patients_rejected: int

    @classmethod
    def of(cls, lesions: LesionTable) -> "Tally":
        codes = Counter(note.code for notes in lesions.notes.values() for note in notes)
        is_lesion = Counter(bool(exclusion.lesion) for exclusion in lesions.exclusions if exclusion.stage == "review")
        return cls(codes["accepted"] + codes["unedited"], codes["corrected"], is_lesion[True], is_lesion[False])

    @property
    def reviewed(self) -> int:
        return self.kept + self.corrected + self.rejected
