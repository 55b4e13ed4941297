"""A review applied to a cohort: before its scans are read, and again once its lesions are known."""

from collections import Counter
from dataclasses import dataclass, replace

from lesionwise.cohort.lesions import OVERLAPS, REVIEWED, LesionKey, LesionTable
from lesionwise.cohort.visits import with_named_visits
from lesionwise.errors import Exclusion, some
from lesionwise.imaging.notes import Note
from lesionwise.imaging.visits.links import Link
from lesionwise.review.correction import ReviewedPatient
from lesionwise.review.decisions import Review, loosely, was_edited
from lesionwise.review.links import agreed_links
from lesionwise.review.settled import Settled, patient_standings, visit_standings
from lesionwise.review.standing import Standing
from lesionwise.sources.patient import Listing, PatientFiles
from lesionwise.support.grouping import group

_ACCEPTED = Note("accepted", "accepted in review")


def reviewed_listing(listing: Listing, review: Review) -> Listing:
    """A patient or visit that is left out is never read. Only a visit with a changed lesion is read again."""
    known = {own.patient_id for own in listing.patients} | {own.patient_id for own in listing.exclusions}
    left_out = [exclusion for exclusion in _left_out_whole(review) if exclusion.patient_id in known]
    gone = {(exclusion.patient_id, exclusion.visit) for exclusion in left_out}
    by_lesion = group(review.decisions, lambda own: (own.patient_id, own.visit, loosely(own.lesion)))
    changed = [of_one for of_one in by_lesion.values() if any(own.lesion and own.is_change for own in of_one)]
    by_visit = group((own for of_one in changed for own in of_one), lambda own: (own.patient_id, own.visit))

    def is_kept(patient_id: str, visit: str) -> bool:
        return gone.isdisjoint([(patient_id, ""), (patient_id, visit)])

    def reviewed(patient: PatientFiles) -> PatientFiles:
        decisions = by_visit.get((patient.patient_id, patient.when.visit))
        return ReviewedPatient(patient, decisions) if decisions else patient

    stand_ins = {
        reviewed(patient).fingerprint: reviewed(listing.stand_ins[patient.fingerprint])
        for patient in (listing.patients if listing.stand_ins else ())
        if patient.fingerprint in listing.stand_ins
    }
    return replace(
        listing,
        patients=[reviewed(own) for own in listing.patients if is_kept(own.patient_id, own.when.visit)],
        stand_ins=stand_ins,
        exclusions=[own for own in listing.exclusions if is_kept(own.patient_id, own.visit)] + left_out,
        notices=[*listing.notices, *review.notices, *_unused_edits(review)],
        download_bytes={patient: size for patient, size in listing.download_bytes.items() if is_kept(patient, "")},
    )


def _left_out_whole(review: Review) -> list[Exclusion]:
    """Without the baseline there is no patient."""
    baseline = next(iter(review.visits), "")
    standings = {(patient, ""): standing for patient, standing in patient_standings(review).items()}
    left_out: dict[tuple[str, str], Exclusion] = {}
    for (patient, visit), standing in (standings | visit_standings(review)).items():
        if standing.why_left_out and (patient, "") not in left_out:
            visit = "" if visit == baseline else visit
            left_out[patient, visit] = Exclusion(patient, "", "review", standing.why_left_out, visit=visit)
    return list(left_out.values())


def _unused_edits(review: Review) -> list[str]:
    handled = {(own.patient_id, own.visit, loosely(own.lesion)) for own in review.decisions if own.is_change}
    rows = [own for own in review.rows if (own.patient_id, own.visit, loosely(own.lesion)) not in handled]
    if edited := [own.row for own in rows if not own.is_change and was_edited(own.mask)]:
        return [f"An edited mask is not used, since its decision is not `replace`: review row {some(edited)}."]
    return []


def apply_review(review: Review, lesions: LesionTable) -> LesionTable:
    """Raises InputError for a decision that cannot be applied. A patient with a disputed lesion is left out."""
    if not review.decisions:
        return lesions
    if review.visits and not lesions.log:
        lesions = with_named_visits(lesions, review.visits)
    settled = Settled(review, lesions)
    settled.with_mistakes().refuse_mistakes()
    lesions = lesions.without(
        _disputed(settled) + _without_baseline(lesions) if lesions.log else _rejected_from_table(settled)
    )
    visits = visit_standings(review)

    def action(key: LesionKey) -> str:
        """A lesion's own decision overrules the `accept` of its visit or patient."""
        key = settled.key_of(key)
        levels = settled.lesions.get(key), visits.get((key.patient_id, key.visit)), settled.patients.get(key.patient_id)
        return next((standing.action for standing in levels if standing and standing.action), "")

    notes = {key: [*lesions.notes.get(key, []), _ACCEPTED] for key in lesions.keys if action(key) == "accept"}
    rows = lesions.rows
    if OVERLAPS in rows:
        rows = rows.assign(**{REVIEWED: [action(key) in ("accept", "replace") for key in lesions.keys]})
    links: dict[str, list[Link]] = {}
    for (patient, _), decisions in settled.links.items():
        links.setdefault(patient, []).extend(agreed_links(decisions))
    return replace(lesions, rows=rows, notes=lesions.notes | notes, readers_links=links)


def _disputed(settled: Settled) -> list[Exclusion]:
    """To keep the lesion or to drop it would be to take one reader's side."""
    disputed = (own for standing in settled.lesions.values() for own in standing.disputed)
    return [
        Exclusion(patient, "", "review", Standing(disputed=decisions).why_left_out)
        for patient, decisions in group(disputed, lambda own: own.patient_id).items()
    ]


def _without_baseline(lesions: LesionTable) -> list[Exclusion]:
    """Their later lesions are in no table, so they need a row in the exclusions."""
    followed = (
        {own.patient_id for own in lesions.log.listing.patients if own.when.is_follow_up} if lesions.log else set()
    )
    told = {exclusion.patient_id for exclusion in lesions.exclusions if exclusion.is_of_patient}
    reason = "the review leaves no lesion at baseline, so later visits are left out too"
    lost = (followed & lesions.rejected.keys()) - {*lesions.patient_ids, *told}
    return [Exclusion(patient, "", "review", reason) for patient in sorted(lost)]


def _rejected_from_table(settled: Settled) -> list[Exclusion]:
    """A feature table has no scans to read again."""
    whole = _left_out_whole(settled.review)
    gone = {(exclusion.patient_id, exclusion.visit) for exclusion in whole}
    return whole + [
        Exclusion(key.patient_id, key.lesion, "review", standing.why_left_out, visit=key.visit)
        for key, standing in settled.lesions.items()
        if standing.action == "reject" and gone.isdisjoint([(key.patient_id, ""), (key.patient_id, key.visit)])
    ]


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
        left_out = [exclusion for exclusion in lesions.exclusions if exclusion.stage == "review"]
        rejected, patients = sum(bool(e.lesion) for e in left_out), sum(e.is_of_patient for e in left_out)
        return cls(codes["accepted"] + codes["unedited"], codes["corrected"], rejected, patients)

    @property
    def reviewed(self) -> int:
        return self.kept + self.corrected + self.rejected
