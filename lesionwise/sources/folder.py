"""A tree of DICOM files, sorted into patients by their headers. Folder names mean nothing."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from lesionwise.errors import Exclusion, InputError, Transient, Unusable
from lesionwise.imaging.dicom import parse
from lesionwise.imaging.exam import Exam, Lesion, Scan, check_lesion_count, count_once
from lesionwise.imaging.files import Opener, with_content
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.headers import Header, in_full
from lesionwise.imaging.notes import Note
from lesionwise.imaging.pairing import MISSING_SLICES, STALE, WEAK_LINK, Outline, choose_outlines, has_rival, roi_names
from lesionwise.imaging.rtstruct import CLIPPED, contour_mask
from lesionwise.imaging.seg import place, read_segments
from lesionwise.imaging.series import read_series
from lesionwise.sources.index import index_folder
from lesionwise.sources.patient import Listing, require_match
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.tables.ids import patient_key

_SEE_INSPECT = "`lesionwise inspect` names the file"  # results never do: a path can hold a patient's name


@dataclass(frozen=True)
class DicomPatient:
    patient_id: str
    headers: list[Header]
    near_lost_file: bool = False  # one that cannot be read, and could be theirs or another patient's

    @property
    def fingerprint(self) -> str:
        files = digest(sorted((h.kind, h.instance_uid, h.file.size, h.file.stamp) for h in self.headers))
        return f"{files} near a lost file" if self.near_lost_file else files

    def portable(self) -> Self:
        readable = [header for header in self.headers if header.kind != "unreadable"]
        carried = [replace(h, file=f) for h, f in zip(readable, with_content([h.file for h in readable]), strict=True)]
        return replace(self, headers=carried + [header for header in self.headers if header.kind == "unreadable"])

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        names_seen.update(roi_names(self.headers))
        # A damaged file may have been a slice or another lesion's mask. One that cannot be opened at all may be a
        # stray, and matters only where the study chooses among what is there.
        chooses = rules.select.date or rules.select.mask_sets != "one" or rules.replicates
        if lost := [h for h in self.headers if h.kind == "damaged" or (h.kind == "unreadable" and chooses)]:
            yield Exclusion(self.patient_id, "", "headers", f"{lost[0].problem}; {_SEE_INSPECT}")
            return
        headers = in_full(self.headers)
        try:
            outlines, exclusions = choose_outlines(self.patient_id, headers, rules)
            check_lesion_count(len(outlines))
            if self.near_lost_file and has_rival(outlines[0].image, headers, rules.select):
                raise Unusable(
                    f"select.date cannot be applied: an unreadable file may outline another scan; {_SEE_INSPECT}"
                )
        except Unusable as error:
            yield Exclusion(self.patient_id, "", "selection", str(error))
            return
        yield from exclusions
        for series_uid, on_image in group(outlines, lambda outline: outline.image.series_uid).items():
            slices = [header for header in headers if header.kind == "image" and header.series_uid == series_uid]
            with Opener() as opener:
                found = self._read_scan(opener, slices, on_image, rules)
            yield from found

    def _read_scan(
        self, opener: Opener, slices: list[Header], outlines: list[Outline], rules: RoiRules
    ) -> list[Exam | Exclusion]:
        series_uid = slices[0].series_uid
        try:
            with _as_unusable():
                image, acquisition, notes = read_series(opener.read_once([header.file for header in slices]))
        except Unusable as error:
            return [Exclusion(self.patient_id, "", "image", f"{error} (series {series_uid})")]
        lesions: list[Lesion] = []
        failed: list[tuple[str, int, str]] = []
        try:
            in_order = sorted(outlines, key=lambda outline: outline.mask.modality)
            for in_file in group(in_order, lambda outline: outline.mask.content).values():
                with _as_unusable():
                    lesions += _read_masks(opener, in_file, image.grid, failed)
            lesions, exclusions = count_once(self.patient_id, lesions, failed, rules)
        except Unusable as error:
            return [Exclusion(self.patient_id, "", "mask", str(error))]
        return [
            Exam.of(Scan(image, series_uid, acquisition), [lesion.noted(*notes) for lesion in lesions]),
            *exclusions,
        ]


@contextmanager
def _as_unusable() -> Iterator[None]:
    """Damaged DICOM fails in every way there is. Only the error's type is kept: its text may quote a name."""
    try:
        yield
    except (Unusable, Transient, MemoryError):
        raise
    except Exception as error:
        raise Unusable(f"a DICOM file is damaged or truncated ({type(error).__name__})") from error


def _read_masks(
    opener: Opener, outlines: list[Outline], grid: Grid, failed: list[tuple[str, int, str]]
) -> Iterator[Lesion]:
    header = outlines[0].mask
    dataset = parse(opener.read(header.file))
    numbers = {outline.roi.number for outline in outlines}
    segments = read_segments(dataset, numbers, grid) if header.modality == "SEG" else None
    for outline in outlines:
        name, number = outline.name, outline.roi.number
        try:
            mask, notes = place(segments[number], grid) if segments else contour_mask(dataset, number, grid)
            _check_link(outline, mask, notes, grid)
        except Unusable as error:
            failed.append((name, number, str(error)))
        else:
            yield Lesion(name, name, number, mask, (header.modality, header.content), header.series_uid).noted(
                outline.note, *notes
            )


def _check_link(outline: Outline, mask: Mask, notes: list[Note], grid: Grid) -> None:
    """A doubt about the image and a doubt about the mask, together, mean that part of the lesion is lost."""
    link = outline.note
    # A contour is always drawn on a slice, whereas a SEG's own grid may go on past the image.
    contours_to_an_end = outline.mask.modality == "RTSTRUCT" and (mask.start[0] == 0 or mask.stop[0] == grid.shape[0])
    if CLIPPED in notes and (link == MISSING_SLICES or (link == STALE and contours_to_an_end)):
        raise Unusable("the series is incomplete: slices that the ROI was drawn on are missing")
    if link == WEAK_LINK and not mask.voxels.any(axis=(1, 2)).all():
        raise Unusable("the ROI skips slices of this series, so it was drawn on another that is missing")


def sort_into_patients(headers: list[Header]) -> tuple[list[DicomPatient], list[Header]]:
    """The patients, and the problem files that belong to none of them."""
    used = [header for header in headers if header.kind in ("image", "mask") and header.patient_id]
    by_patient = group(used, lambda header: patient_key(header.patient_id))
    occupants = defaultdict(set)
    for folder, patient in {(posixpath.dirname(h.file.name), patient_key(h.patient_id)) for h in used}:
        for ancestor in _ancestors(folder):
            occupants[ancestor].add(patient)
    strays, with_lost_files = [], set()
    for header in headers:
        if header.kind == "other" or (header.kind in ("image", "mask") and header.patient_id):
            continue
        folder = next((a for a in _ancestors(header.file.name) if a in occupants), "")
        nearest = occupants.get(folder, set())
        if header.kind == "damaged" and header.patient_id and header.series_uid:
            by_patient.setdefault(patient_key(header.patient_id), []).append(header)
            continue
        if header.kind in ("damaged", "unreadable") and len(nearest) == 1:
            by_patient[next(iter(nearest))].append(header)
        elif nearest:
            with_lost_files.add(folder)
        if header.kind != "damaged" or len(nearest) != 1:
            strays.append(replace(header, problem=header.problem or f"series {header.series_uid} has no PatientID"))
    in_doubt = {patient for folder in with_lost_files for patient in occupants[folder]}
    return [DicomPatient(own[0].patient_id, own, key in in_doubt) for key, own in sorted(by_patient.items())], strays


def _ancestors(path: str) -> Iterator[str]:
    while "/" in path:
        yield path
        path = path.rpartition("/")[0]


def list_folder(
    location: str, rules: RoiRules, store: Store | None = None, *, remember: bool = True, processes: int = 1
) -> Listing:
    headers = index_folder(location, store, remember=remember, processes=processes)
    patients, strays = sort_into_patients(headers)
    if not (patients or strays):
        raise InputError(f"no CT, MR or PET series was found in {location}")
    if names := set(roi_names(headers)):
        require_match(rules.rois, names, location)
    elif not any(header.kind in ("damaged", "unreadable") for header in headers):
        raise InputError(f"no RTSTRUCT or SEG was found in {location}")
    if not rules.select.date:  # or one stray file would have every patient read again
        patients = [replace(patient, near_lost_file=False) for patient in patients]
    problems = group(strays, lambda header: header.problem)
    return Listing(
        patients,
        series=len({header.series_uid for patient in patients for header in patient.headers} - {""}),
        exclusions=[
            Exclusion("", "", "headers", f"{problem}, {len(files)} in all; {_SEE_INSPECT}")
            for problem, files in problems.items()
        ],
    )
