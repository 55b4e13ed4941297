"""`lesionwise review`: a folder in which to check outlines. No clinical table is opened, so the review is blind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import Exclusion, InputError, RunError, cause, counted, some
from lesionwise.pipeline.extraction import Scans, extract_cohorts
from lesionwise.pipeline.plan import CohortPlan
from lesionwise.pipeline.review_contents import CohortToShow
from lesionwise.pipeline.stages import Run
from lesionwise.review.applying import reviewed_listing
from lesionwise.review.decisions import Review
from lesionwise.review.doubts import with_cohort_doubts
from lesionwise.review.page import Contents, write_page
from lesionwise.review.reader_files import read_saved, with_readers
from lesionwise.review.rows import read_review_table, read_rows
from lesionwise.review.sheet import Sheet
from lesionwise.review.standing import Standing
from lesionwise.study import Study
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
    """`run` has the plan of the `blinded` study. Returns the lines of the closing summary.

    A folder shows the decisions that are in it, and no others. So a new one is blank, whatever the study's `review`.
    """
    cohorts, location = run.plan.cohorts, str(folder / "review.csv")
    chosen = _chosen_patients(choice, cohorts)
    visits = {name: scans.extraction.rules.visits for name, scans in run.plan.scans.items()}

    def open_sheet() -> Sheet:
        return Sheet(Path(location), names_cohorts=len(cohorts) > 1, names_visits=any(visits.values()))

    _save(open_sheet())
    table, (saved, _) = read_review_table(location), read_saved(location, study.cohorts)
    reviews = {
        name: with_readers(read_rows(table, name, cohort.patient_ids, visits[name], cohorts), saved, name, cohorts)
        for name, cohort in cohorts.items()
    }
    drawn = _extracted(run, run.plan.scans)
    reviewed = drawn | _extracted(run, dict(_changed(run, reviews)))
    shown = [CohortToShow(name, run, reviews[name], drawn[name], reviewed[name], chosen.get(name)) for name in cohorts]
    written = [cohort.write(folder) for cohort in shown]
    if read_review_table(location).sha256 != table.sha256:
        raise RunError(f"{location} was saved while the files were being written. Run this again")
    contents = Contents(
        [patient for patients, _ in written for patient in patients],
        sum(map(len, drawn.values())),
        [_why_not_shown(exclusion) for _, exclusions in written for exclusion in exclusions],
        {cohort.name: cohort.settled.with_mistakes() for cohort in shown},
        saved,
    )
    sheet = open_sheet()
    for entry in (entry for patient in contents.patients for entry in patient.lesions):
        sheet.place(entry.exported)
    _save(sheet)
    write_page(folder / "review.html", contents, sheet, study.name, synthetic=study.synthetic)
    return [
        _count(contents, shown, choice),
        *([f"Not shown: {some(contents.not_shown, 3, quote=False)}."] if contents.not_shown else []),
        *(f"A run would stop at {own.mistakes_in_words}." for own in contents.reviews.values() if own.mistakes),
        *_how_to_apply(study, contents, location),
        f"Page: {folder / 'review.html'}",
    ]


def _extracted(run: Run, scans: dict[str, Scans]) -> dict[str, LesionTable]:
    extracted = extract_cohorts(scans, run.store, run.executor, run.monitor)
    return {name: with_cohort_doubts(lesions) for name, lesions in extracted.items()}


def _changed(run: Run, reviews: dict[str, Review]) -> Iterator[tuple[str, Scans]]:
    for name, scans in run.plan.scans.items():
        if any(decision.is_change for decision in reviews[name].decisions):
            yield name, scans._replace(listing=reviewed_listing(scans.listing, reviews[name]))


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


def _save(sheet: Sheet) -> None:
    try:
        sheet.save()
    except OSError as error:
        raise RunError(f"cannot write {sheet.path}: {cause(error)}. If a spreadsheet has it open, close it") from error


def _why_not_shown(exclusion: Exclusion) -> str:
    return f"{' '.join(filter(None, [exclusion.patient_id, exclusion.visit])) or 'a file'} ({exclusion.reason})"


def _count(contents: Contents, cohorts: list[CohortToShow], choice: ToShow) -> str:
    if not contents.patients:
        return "No lesion is in doubt. --all shows every one." if choice == ToShow() else "There is no lesion to show."
    settled = {cohort.name: cohort.settled for cohort in cohorts}
    entries = [entry for patient in contents.patients for entry in patient.lesions]
    decided = disputed = 0
    for exported in (entry.exported for entry in entries):
        cohort, mistakes = settled[exported.cohort], contents.reviews[exported.cohort].mistakes
        own, whole = cohort.lesions.get(exported.key), cohort.patients.get(exported.key.patient_id, Standing())
        standing = own if own and not whole.why_left_out else whole
        decided += standing.action not in ("", "undecided") and standing.applied[0] not in mistakes
        disputed += bool(standing.disputed)
    links = sum(len(patient.links) for patient in contents.patients)
    return (
        f"{counted(len(entries), 'lesion')} of {counted(len(contents.patients), 'patient')}: "
        f"{sum(bool(entry.doubts) for entry in entries):,} with doubts, {decided:,} decided"
        + f", {disputed:,} disputed" * bool(disputed)
        + f". Also the links of {counted(links, 'follow-up visit')}" * bool(links)
        + "."
    )


def _how_to_apply(study: Study, contents: Contents, sheet: str) -> Iterator[str]:
    reviews = {own.cohort: study.cohorts[own.cohort].review for own in contents.patients}
    elsewhere = {name: location for name, location in reviews.items() if location and location != sheet}
    elsewhere = {name: location for name, location in elsewhere.items() if _exists(location)}
    for location in dict.fromkeys(elsewhere.values()):
        yield f"This folder does not show the decisions of {location}. To apply a file saved here, put it beside that."
    if unset := [name for name, location in reviews.items() if location != sheet and name not in elsewhere]:
        yield f"To apply the decisions, give cohort {some(sorted(unset))} the key `review: {sheet}`."


def _exists(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))
