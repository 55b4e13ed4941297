"""A review applied to a cohort: before its scans are read, and again once its lesions are known."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lesionwise.errors import Exclusion, some
from lesionwise.features.collection import Extracted
from lesionwise.imaging.notes import Note
from lesionwise.review.correction import CHANGED, ReviewedPatient
from lesionwise.review.decisions import Decision, Review, find_lesion, was_edited
from lesionwise.review.doubts import Key
from lesionwise.sources.patient import Listing, PatientFiles
from lesionwise.support.grouping import group

_ACCEPTED = Note("accepted", "accepted in review")


def reviewed_listing(listing: Listing, review: Review) -> Listing:
    """A rejected patient is never read. Only those with a rejected or replaced lesion are read again."""
    rejected = rejected_patients(review)
    changes = group(
        (decision for decision in review.decisions if decision.action != "accept"), lambda decision: decision.patient_id
    )
    patients: list[PatientFiles] = [
        ReviewedPatient(patient, changes[patient.patient_id]) if patient.patient_id in changes else patient
        for patient in listing.patients
        if patient.patient_id not in rejected
    ]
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


def with_later_mistakes(review: Review, extracted: Extracted) -> Review:
    """With those that show only once the scans are read. A row about a patient who is left out anyway is let be."""
    names, mistakes = _lesion_names(extracted), dict(review.mistakes)
    unapplied = {(e.patient_id, e.lesion): e.reason for e in extracted.exclusions if e.stage == "unapplied"}
    left_out = {exclusion.patient_id for exclusion in extracted.exclusions if not exclusion.lesion}
    measured = set(_keys(extracted))
    left_out -= {patient for patient, _ in (*measured, *unapplied)}
    left_out |= rejected_patients(review).keys()
    for decision in review.decisions:
        if not decision.lesion or decision.patient_id in left_out or decision.patient_id not in names:
            continue
        key = decision.patient_id, find_lesion(decision.lesion, names[decision.patient_id])
        who = f"{decision.patient_id}, {decision.lesion}"
        if not key[1]:
            mistakes[decision.row] = (
                f"{decision.patient_id} has no lesion {decision.lesion!r}, only {some(names[decision.patient_id])}"
            )
        elif key in unapplied:
            mistakes[decision.row] = f"{who}: {unapplied[key]}"
        elif (
            decision.action == "accept" and key in extracted.images and not decision.is_about(_outline(extracted, key))
        ):
            mistakes[decision.row] = f"{who}: {CHANGED}"
        elif decision.action == "replace" and not extracted.extraction:
            mistakes[decision.row] = f"{who}: a feature table has no mask to replace"
        elif decision.action == "replace" and key not in measured and (reason := _why_unread(extracted, key)):
            mistakes[decision.row] = f"{who}: it has no outline to replace ({reason})"
    return replace(review, mistakes=mistakes)


def apply_review(review: Review, extracted: Extracted) -> Extracted:
    """Raises InputError for a row that cannot be applied."""
    if not review.decisions:
        return extracted
    with_later_mistakes(review, extracted).refuse_mistakes()
    decided = _by_key(review, extracted)
    if not extracted.extraction:
        extracted = _without_rejected(extracted, decided)
    accepted = [key for key in _keys(extracted) if key in decided and decided[key].action == "accept"]
    notes = {key: [*extracted.notes.get(key, []), _ACCEPTED] for key in accepted}
    return replace(extracted, notes=extracted.notes | notes)


def _keys(extracted: Extracted) -> list[Key]:
    return list(zip(extracted.lesions["patient_id"], extracted.lesions["lesion"], strict=True))


def _lesion_names(extracted: Extracted) -> dict[str, list[str]]:
    """By patient, excluded ones too."""
    keys = dict.fromkeys([*_keys(extracted), *((e.patient_id, e.lesion) for e in extracted.exclusions if e.lesion)])
    return {patient: [lesion for _, lesion in pairs] for patient, pairs in group(keys, lambda key: key[0]).items()}


def _outline(extracted: Extracted, key: Key) -> str:
    return next(iter(extracted.images[key].values())).outline


def _why_unread(extracted: Extracted, key: Key) -> str:
    """For an ROI that never became a lesion, such as an empty one."""
    early = (e for e in extracted.exclusions if (e.patient_id, e.lesion) == key and e.stage in ("selection", "mask"))
    return next((exclusion.reason for exclusion in early), "")


def _by_key(review: Review, extracted: Extracted) -> dict[Key, Decision]:
    """A lesion's own row overrules its patient's `accept`, but not their `reject`."""
    names = _lesion_names(extracted)
    decided = {}
    for decision in sorted(review.decisions, key=_precedence):
        known = names.get(decision.patient_id, [])
        for lesion in [find_lesion(decision.lesion, known)] if decision.lesion else known:
            decided[decision.patient_id, lesion] = decision
    return decided


def _precedence(decision: Decision) -> int:
    if decision.lesion:
        return 1
    return 2 if decision.action == "reject" else 0


def _without_rejected(extracted: Extracted, decided: dict[Key, Decision]) -> Extracted:
    """For a feature table, which has no scans to read again. The listing has the rows for whole patients."""
    rejected = {key: decision for key, decision in decided.items() if decision.action == "reject" and key[1]}
    lesions = extracted.lesions[[key not in rejected for key in _keys(extracted)]].reset_index(drop=True)
    exclusions = [e for e in extracted.exclusions if (e.patient_id, e.lesion) not in rejected]
    exclusions += [
        Exclusion(*key, "review", decision.rejection) for key, decision in rejected.items() if decision.lesion
    ]
    return replace(extracted, lesions=lesions, exclusions=exclusions)


@dataclass(frozen=True)
class Tally:
    """What a review did to a cohort, whether or not its patients have outcomes."""

    kept: int  # accepted, or replaced by a mask with the same voxels
    corrected: int
    rejected: int
    patients_rejected: int

    @classmethod
    def of(cls, notes: Iterable[Sequence[Note]], exclusions: Iterable[Exclusion]) -> "Tally":
        codes = Counter(note.code for of_lesion in notes for note in of_lesion)
        is_lesion = Counter(bool(exclusion.lesion) for exclusion in exclusions if exclusion.stage == "review")
        return cls(codes["accepted"] + codes["unedited"], codes["corrected"], is_lesion[True], is_lesion[False])

    @property
    def reviewed(self) -> int:
        return self.kept + self.corrected + self.rejected
