"""A tree of DICOM files, sorted into patients by their headers. Folder names mean nothing."""

import posixpath
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from pydantic import TypeAdapter

from lesionwise.errors import Exclusion, InputError, Transient, Unusable
from lesionwise.grouping import group
from lesionwise.imaging.dicom import parse
from lesionwise.imaging.files import Opener, list_files, with_content
from lesionwise.imaging.geometry import Grid
from lesionwise.imaging.headers import Header, read_headers
from lesionwise.imaging.pairing import Outline, choose_outlines, roi_names
from lesionwise.imaging.rtstruct import contour_mask
from lesionwise.imaging.scan import Lesion, Scan, check_lesion_count, count_once
from lesionwise.imaging.seg import place, read_segments
from lesionwise.imaging.series import read_series
from lesionwise.locations import digest, is_url
from lesionwise.progress import track
from lesionwise.sources.patient import Listing, patient_key, require_match
from lesionwise.store import Store
from lesionwise.study import RoiRules

_HEADERS = TypeAdapter(dict[str, list[Header]])
_SEE_INSPECT = "`lesionwise inspect` names the file"  # results never do: a path can hold a patient's name


@dataclass(frozen=True)
class DicomPatient:
    patient_id: str
    headers: list[Header]

    @property
    def fingerprint(self) -> str:
        return digest(sorted((h.kind, h.instance_uid, h.file.size, h.file.stamp) for h in self.headers))

    def portable(self) -> Self:
        files = with_content(header.file for header in self.headers)
        return replace(self, headers=[replace(h, file=f) for h, f in zip(self.headers, files, strict=True)])

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Scan | Exclusion]:
        names_seen.update(roi_names(self.headers))
        # It may have been a slice or another lesion's mask, so what is left cannot be trusted to be whole.
        if damaged := [header for header in self.headers if header.kind == "damaged"]:
            yield Exclusion(self.patient_id, "", "headers", f"{damaged[0].problem}; {_SEE_INSPECT}")
            return
        try:
            outlines, exclusions = choose_outlines(self.patient_id, self.headers, rules)
            check_lesion_count(len(outlines))
        except Unusable as error:
            yield Exclusion(self.patient_id, "", "selection", str(error))
            return
        yield from exclusions
        for series_uid, on_image in group(outlines, lambda outline: outline.image.series_uid).items():
            with Opener() as opener, warnings.catch_warnings(action="ignore"):
                found = self._read_scan(opener, series_uid, on_image, rules)
            yield from found

    def _read_scan(
        self, opener: Opener, series_uid: str, outlines: list[Outline], rules: RoiRules
    ) -> list[Scan | Exclusion]:
        slices = [h for h in self.headers if h.kind == "image" and h.series_uid == series_uid]
        try:
            with _as_unusable():
                image, acquisition, notes = read_series(opener.read(header.file) for header in slices)
        except Unusable as error:
            return [Exclusion(self.patient_id, "", "image", f"{error} (series {series_uid})")]
        lesions: list[Lesion] = []
        failed: list[tuple[str, int, str]] = []
        try:
            in_order = sorted(outlines, key=lambda outline: outline.mask.modality)
            for in_file in group(in_order, lambda outline: outline.mask.file.name).values():
                with _as_unusable():
                    lesions += _read_masks(opener, in_file, image.grid, failed)
            lesions, exclusions = count_once(self.patient_id, lesions, failed, rules)
        except Unusable as error:
            return [Exclusion(self.patient_id, "", "mask", str(error))]
        return [
            Scan(image, [lesion.noted(*notes) for lesion in lesions], series_uid, acquisition),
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
        except Unusable as error:
            failed.append((name, number, str(error)))
        else:
            yield Lesion(name, name, number, mask, header.file.name, header.series_uid).noted(outline.note, *notes)


def index_folder(location: str, store: Store | None = None, *, remember: bool = True) -> list[Header]:
    """Every file's header. With a store, only new and changed files are opened."""
    files = {digest(file)[:32]: file for file in list_files(location)}
    known = (store.cached("headers", digest(location), _HEADERS) if store else None) or {}
    new = [key for key in files if key not in known]
    # Threads hide a network's latency; on a disk they would only fight over the interpreter.
    with ThreadPoolExecutor(16) as pool:
        found = (pool.map if is_url(location) else map)(read_headers, [files[key] for key in new])
        known |= zip(new, track(found, "Reading headers", len(new)), strict=True)
    if store and remember and new:
        # A failure to read may pass, so it is not remembered.
        sound = {key: known[key] for key in files if all(h.kind in ("image", "mask", "other") for h in known[key])}
        store.cache("headers", digest(location), sound)
    return [header for key in files for header in known[key]]


def sort_into_patients(headers: list[Header]) -> tuple[list[DicomPatient], list[Header]]:
    """The patients, and the problem files that belong to none of them."""
    used = [header for header in headers if header.kind in ("image", "mask") and header.patient_id]
    by_patient = group(used, lambda header: patient_key(header.patient_id))
    occupants = defaultdict(set)
    for folder, patient in {(posixpath.dirname(h.file.name), patient_key(h.patient_id)) for h in used}:
        for ancestor in _ancestors(folder):
            occupants[ancestor].add(patient)
    strays = []
    for header in headers:
        if header.kind == "other" or (header.kind in ("image", "mask") and header.patient_id):
            continue
        nearest = next((occupants[a] for a in _ancestors(header.file.name) if a in occupants), set())
        if header.kind == "damaged" and header.patient_id and header.series_uid:
            by_patient.setdefault(patient_key(header.patient_id), []).append(header)
        elif header.kind == "damaged" and len(nearest) == 1:
            by_patient[next(iter(nearest))].append(header)
        else:
            strays.append(replace(header, problem=header.problem or f"series {header.series_uid} has no PatientID"))
    return [DicomPatient(own[0].patient_id, own) for _, own in sorted(by_patient.items())], strays


def _ancestors(path: str) -> Iterator[str]:
    while "/" in path:
        yield path
        path = path.rpartition("/")[0]


def list_folder(location: str, rules: RoiRules, store: Store | None = None, *, remember: bool = True) -> Listing:
    headers = index_folder(location, store, remember=remember)
    patients, strays = sort_into_patients(headers)
    if not (patients or strays):
        raise InputError(f"no CT, MR or PET series was found in {location}")
    if names := set(roi_names(headers)):
        require_match(rules.rois, names, location)
    elif not any(header.kind in ("damaged", "unreadable") for header in headers):
        raise InputError(f"no RTSTRUCT or SEG was found in {location}")
    problems = group(strays, lambda header: header.problem)
    return Listing(
        patients,
        series=len({header.series_uid for patient in patients for header in patient.headers} - {""}),
        exclusions=[
            Exclusion("", "", "headers", f"{problem}, {len(files)} in all; {_SEE_INSPECT}")
            for problem, files in problems.items()
        ],
    )
