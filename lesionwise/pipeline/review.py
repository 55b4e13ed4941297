"""`lesionwise review`: a folder in which to check outlines. No clinical table is opened, so the review is blind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from more_itertools import chunked

from lesionwise.cohort.lesions import LesionKey, LesionTable
from lesionwise.errors import Exclusion, InputError, RunError, cause, counted, some
from lesionwise.pipeline.extraction import Scans, extract_cohorts
from lesionwise.pipeline.plan import CohortPlan
from lesionwise.pipeline.stages import Run
from lesionwise.review.applying import reviewed_listing, with_later_mistakes
from lesionwise.review.decisions import Review, read_review, read_review_table
from lesionwise.review.doubts import doubts_in, urgency, with_cohort_doubts
from lesionwise.review.export import Exported, ExportJob, export_patient
from lesionwise.review.page import Entry, render_page
from lesionwise.review.sheet import Sheet
from lesionwise.study import Study
from lesionwise.support.grouping import group
from lesionwise.support.locations import filesystem, is_url, resolve
from lesionwise.tables.ids import same_patients


@dataclass(frozen=True)
class ToShow:
    """Which lesions to show. With neither, those in doubt and those already decided."""

    everyone: bool = False
    patients: Sequence[str] = ()


def blinded(study: Study) -> Study:
    """Its cohorts of images, with nothing but their scans and outlines."""
    hidden = {"clinical": None, "join": None, "review": None}
    cohorts = {name: cohort.model_copy(update=hidden) for name, cohort in study.cohorts.items() if cohort.has_images}
    if not cohorts:
        raise InputError("the study has only feature tables, so there is no outline to show")
    return study.model_copy(update={"cohorts": cohorts, "aggregation": None, "signature": None})


def review_folder(out: str) -> Path:
    if is_url(location := resolve(out)):
        raise InputError("--out must be a folder on this machine, since the page opens from disk")
    page = Path(location, "review.html")
    try:
        if page.exists() and b": review of outlines</title>" not in page.read_bytes():
            raise InputError(f"{page} is not a page that lesionwise wrote; move it, or give another --out")
        Path(location, "slices").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {location}: {cause(error)}") from error
    return Path(location)


def write_review(study: Study, run: Run, folder: Path, choice: ToShow) -> list[str]:
    """`run` has the plan of the `blinded` study. Returns the lines of the closing summary."""
    cohorts = run.plan.cohorts
    chosen = _chosen_patients(choice, cohorts)
    _start_sheet(study, folder / "review.csv", list(cohorts))
    table = read_review_table(str(folder / "review.csv"))
    reviews = {name: read_review(table, name, cohort.patient_ids, cohorts) for name, cohort in cohorts.items()}
    imaged = {
        name: scans._replace(listing=reviewed_listing(scans.listing, reviews[name]))
        for name, scans in run.plan.scans.items()
    }
    extracted = extract_cohorts(imaged, run.store, run.executor, run.monitor)
    extracted = {name: with_cohort_doubts(cohort) for name, cohort in extracted.items()}
    written: list[Exported | Exclusion] = []
    for name, scans in run.plan.scans.items():
        requests = _requests(name, scans, reviews[name], extracted[name], chosen[name] if chosen else None)
        each = run.monitor.track(_export(requests, scans, run, folder), f"Writing {name}'s files", len(requests))
        written += [item for items in each for item in items]
    if read_review_table(table.location).sha256 != table.sha256:
        raise RunError(f"{table.location} was saved while the files were being written. Run this again")
    reviews = {name: with_later_mistakes(review, extracted[name]) for name, review in reviews.items()}
    entries = _write_page(study, folder, [item for item in written if isinstance(item, Exported)], reviews, extracted)
    lines = _summary(study, folder, entries, choice)
    lines += [f"{item.patient_id} is not shown: {item.reason}" for item in written if isinstance(item, Exclusion)]
    lines += [
        f"A run would stop at review.csv's {review.mistakes_in_words}."
        for review in reviews.values()
        if review.mistakes
    ]
    return [*lines, f"Page: {folder / 'review.html'}"]


def _chosen_patients(choice: ToShow, cohorts: dict[str, CohortPlan]) -> dict[str, set[str]]:
    """By cohort, those whose every lesion is to be shown. Empty if doubts are to choose."""
    if choice.everyone and choice.patients:
        raise InputError("give either --all or --patient")
    if choice.everyone:
        return {name: set(cohort.patient_ids) for name, cohort in cohorts.items()}
    if not choice.patients:
        return {}
    by_cohort = {name: same_patients(choice.patients, cohort.patient_ids) for name, cohort in cohorts.items()}
    if unknown := [
        patient for patient in choice.patients if not any(patient in spellings for spellings in by_cohort.values())
    ]:
        known = (patient for cohort in cohorts.values() for patient in cohort.patient_ids)
        raise InputError(f"--patient: the study has no {some(unknown)}; it has {some(known, 4)}")
    return {name: set(spellings.values()) for name, spellings in by_cohort.items()}


def _start_sheet(study: Study, path: Path, cohorts: list[str]) -> None:
    """A new folder starts from the decisions that the study already has."""
    if path.exists():
        return
    sheet = Sheet(path, names_cohorts=len(cohorts) > 1)
    earlier = {name: location for name in cohorts if (location := study.cohorts[name].review)}
    sheet.start_from({name: location for name, location in earlier.items() if _exists(location)})
    _save(sheet)


def _exists(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def _save(sheet: Sheet) -> None:
    try:
        sheet.save()
    except OSError as error:
        raise RunError(f"cannot write {sheet.path}: {cause(error)}. If a spreadsheet has it open, close it") from error


def _requests(
    name: str, scans: Scans, review: Review, extracted: LesionTable, chosen: set[str] | None
) -> list[ExportJob]:
    rows = group(review.rows, lambda row: row.patient_id)
    doubted = group((key for key, notes in extracted.notes.items() if doubts_in(notes)), lambda key: key.patient_id)
    # A patient none of whose lesions has features is not in the table, and a corrected mask may bring them back.
    featureless = {exclusion.patient_id for exclusion in extracted.exclusions if exclusion.stage == "extraction"}
    requests = []
    for patient in scans.listing.patients:
        decisions = rows.get(patient.patient_id, [])
        if patient.patient_id in (featureless if chosen is None else chosen):
            requests.append(ExportJob(name, patient, decisions))
        elif chosen is None and (patient.patient_id in doubted or any(row.action for row in decisions)):
            lesions = frozenset(key.lesion for key in doubted.get(patient.patient_id, []))
            requests.append(ExportJob(name, patient, decisions, lesions))
    return requests


def _export(requests: list[ExportJob], scans: Scans, run: Run, folder: Path) -> Iterator[list[Exported | Exclusion]]:
    listing, rules = scans.listing, scans.extraction.rules
    for batch in chunked(requests, listing.most_at_once):
        seconds = [listing.download_seconds(request.patient.patient_id) for request in batch]
        results = [
            run.executor.submit(export_patient, request, rules, folder, extra_seconds=download)
            for request, download in zip(batch, seconds, strict=True)
        ]
        for request, result in zip(batch, results, strict=True):
            try:
                yield result()
            except RunError:
                raise
            except Exception as error:  # one bad scan never stops a cohort
                yield [Exclusion(request.patient.patient_id, "", "image", cause(error), transient=True)]


def _write_page(
    study: Study, folder: Path, lesions: list[Exported], reviews: dict[str, Review], extracted: dict[str, LesionTable]
) -> list[Entry]:
    sheet = Sheet(folder / "review.csv", names_cohorts=len(reviews) > 1)
    notes = {(name, key): remarks for name, cohort in extracted.items() for key, remarks in cohort.notes.items()}
    failures = {
        (name, LesionKey(e.patient_id, e.lesion)): [f"no features: {e.reason}"]
        for name, cohort in extracted.items()
        for e in cohort.exclusions
        if e.stage == "extraction"
    }
    whole = {
        (name, row.patient_id): row for name, review in reviews.items() for row in review.decisions if not row.lesion
    }
    lesions = sorted(lesions, key=lambda lesion: urgency(notes.get(lesion.key, [])), reverse=True)
    entries = []
    for exported in lesions:
        doubts = (
            [note.text for note in doubts_in(notes[exported.key])]
            if exported.key in notes
            else failures.get(exported.key)
        )
        mistake = reviews[exported.cohort].mistakes.get(exported.row.row, "") if exported.row else ""
        entries.append(
            Entry(exported, sheet.place(exported), doubts, mistake, whole.get((exported.cohort, exported.patient_id)))
        )
    _save(sheet)
    page = render_page(study.name, entries, sheet, synthetic=study.synthetic)
    (folder / "review.html").write_text(page, encoding="utf-8")
    return entries


def _summary(study: Study, folder: Path, entries: list[Entry], choice: ToShow) -> list[str]:
    if not entries:
        if choice == ToShow():
            return ["No lesion is in doubt. --all shows every one."]
        return ["There is no lesion to show."]
    decided = sum(bool(entry.exported.row and entry.exported.row.action and not entry.mistake) for entry in entries)
    patients = {(entry.exported.cohort, entry.exported.patient_id) for entry in entries}
    lines = [
        f"{counted(len(entries), 'lesion')} of {counted(len(patients), 'patient')}: "
        f"{sum(bool(entry.doubts) for entry in entries):,} with doubts, {decided:,} decided."
    ]
    sheet = str(folder / "review.csv")
    if unset := {cohort for cohort, _ in patients if study.cohorts[cohort].review != sheet}:
        lines.append(f"To apply the decisions, give cohort {some(sorted(unset))} the key `review: {sheet}`.")
    return lines
