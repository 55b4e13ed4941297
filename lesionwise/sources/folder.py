"""A tree of DICOM files, sorted into patients by their headers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from statistics import mode
from typing import Self

from lesionwise.errors import Exclusion, InputError, Stage, Unusable, on_image
from lesionwise.imaging.dicom.dates import outline_files
from lesionwise.imaging.dicom.headers import Header, in_full
from lesionwise.imaging.dicom.matching import ONE_SCAN_TWICE, Companion, choose_companion, choose_outlined, rois_on
from lesionwise.imaging.dicom.pairing import MISSING_SLICES, Outline, has_rival, roi_names, wanted_masks, wanted_name
from lesionwise.imaging.dicom.parsing import as_unusable, parse
from lesionwise.imaging.dicom.phases import choose_slices
from lesionwise.imaging.dicom.series import Acquisition, Series, acquisition_in, needed_at_once, read_series
from lesionwise.imaging.exam import OTHER_OUTLINES, Exam, Lesion, Scan, assemble, check_lesion_count
from lesionwise.imaging.files import Opener, with_content
from lesionwise.imaging.geometry import EmptyRoi
from lesionwise.imaging.masks.other_scans import only_elsewhere, with_carried, with_own_outlines
from lesionwise.imaging.masks.rtstruct import contour_mask
from lesionwise.imaging.masks.seg import PAST_AN_END, place_frames, read_segments
from lesionwise.imaging.notes import Note
from lesionwise.sources.dicom_visits import outlined_days, visits_of
from lesionwise.sources.index import index_folder
from lesionwise.sources.patient import NO_VISIT, Foreseen, Listing, When, require_match
from lesionwise.sources.sorting import Holding, crossed_ids, sort_files
from lesionwise.sources.visits import parted
from lesionwise.store import Store
from lesionwise.study import RoiRules
from lesionwise.study.visits import require_windows
from lesionwise.support.executor import IN_PROCESS, Executor
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.tables.ids import NO_MAP, IdMap

_SEE_INSPECT = "`lesionwise inspect` names the file"  # results never do: a path can hold a patient's name
_LOST_FILE = Note("lost_file", "an unreadable file in a folder shared with other patients may have been a mask")
ONLY_SCAN = Note("only_scan", "on the patient's only outlined scan")
_INCOMPLETE = "the series is incomplete: slices that it was drawn on are missing"

NOT_DICOM = "for NIfTI or NRRD, give a samplesheet, which `lesionwise init` can write"


@dataclass(frozen=True)
class DicomPatient:
    patient_id: str
    headers: list[Header]
    near_lost_file: bool = False  # one that cannot be read, and could be theirs or another patient's
    refusal: str = ""  # why they are not whole, where only other patients' files show it
    doubts: tuple[Note, ...] = ()
    when: When = NO_VISIT

    @property
    def fingerprint(self) -> str:
        files = sorted((h.kind, h.instance_uid, h.file.size, h.file.stamp) for h in self.headers)
        return digest(files, self.near_lost_file, self.refusal, self.doubts)

    def portable(self) -> Self:
        unopened = [header for header in self.headers if header.kind in ("unreadable", "archive")]
        readable = [header for header in self.headers if header not in unopened]
        carried = [h._replace(file=f) for h, f in zip(readable, with_content([h.file for h in readable]), strict=True)]
        return replace(self, headers=carried + unopened)

    def by_visit(self, rules: RoiRules) -> Iterator["DicomPatient | Exclusion"]:
        for item in visits_of(self.patient_id, self.headers, rules):
            yield item if isinstance(item, Exclusion) else replace(self, when=item[0], headers=item[1])

    def foresee(self, rules: RoiRules) -> Foreseen | Exclusion:
        reader = _ExamReader(self, rules)
        try:
            if reader.has_no_lesion:
                return Foreseen({"": Acquisition()})
            name, outlines, _ = reader.choose()
            companions = reader.companions(name, outlines)
            uids = {name: outlines[0].image.series_uid} | {other: c.series_uid for other, c in companions.items()}
            return Foreseen({image: reader.acquisition(uid) for image, uid in uids.items()}, uids[name], len(outlines))
        except Unusable as error:
            return Exclusion(self.patient_id, "", reader.stage, str(error))

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        """A patient who may lack a lesion gives one exclusion, and nothing else."""
        names_seen.update(roi_names(self.headers))
        reader = _ExamReader(self, rules)
        try:
            if reader.has_no_lesion:
                yield reader.without_lesions()
                return
            name, outlines, exclusions = reader.choose()
            items: list[Exam | Exclusion] = [*exclusions]
            for on_series in group(outlines, lambda outline: outline.image.series_uid).values():
                items += reader.read(name, on_series)
        except Unusable as error:
            items = [Exclusion(self.patient_id, "", reader.stage, str(error))]
        yield from items


class _ExamReader:
    def __init__(self, patient: DicomPatient, rules: RoiRules) -> None:
        self.patient, self.patient_id, self.rules = patient, patient.patient_id, rules
        self.stage: Stage = "headers"  # how far it has got, for an exclusion

    @cached_property
    def headers(self) -> list[Header]:
        return in_full(self.patient.headers)

    @property
    def has_no_lesion(self) -> bool:
        """Whether it is a follow-up with an outline file and nothing in it, which is a complete response."""
        return self.patient.when.is_follow_up and not wanted_masks(self.headers, self.rules)

    def without_lesions(self) -> Exam:
        self.stage = "selection"
        if not (outlined := outline_files(self.headers, self.rules)):
            raise Unusable("no outline file is drawn on a scan that the study asks for")
        scan, _ = self._scan(outlined[0][1].series_uid, [])
        has_others = any(not roi.is_empty for mask, _, _ in outlined for roi in mask.rois)
        return Exam({"": scan}, [], OTHER_OUTLINES if has_others else "")

    def choose(self) -> tuple[str, list[Outline], list[Exclusion]]:
        """The outlined image's name, its outlines, and those that are left out."""
        patient, select = self.patient, self.rules.select
        # An archive is most likely a backup, and matters only where the study chooses among what is there.
        chooses = select.date or select.mask_sets != "one" or self.rules.replicates
        lost = [h for h in patient.headers if h.kind in ("damaged", "unreadable") or (h.kind == "archive" and chooses)]
        if lost or patient.refusal:
            raise Unusable(patient.refusal or f"{lost[0].problem}; {_SEE_INSPECT}")
        self.stage = "selection"
        name, outlines, exclusions = choose_outlined(self.patient_id, self.headers, self.rules)
        check_lesion_count(len(outlines))
        if patient.near_lost_file and has_rival(outlines[0].image, self.headers, select):
            raise Unusable(
                f"select.date cannot be applied: an unreadable file may outline another scan; {_SEE_INSPECT}"
            )
        return name, outlines, exclusions

    def companions(self, outlined_on: str, outlines: list[Outline]) -> dict[str, Companion]:
        self.stage, companions = "selection", {}
        for name in self.rules.images:
            if name != outlined_on:
                with on_image(name):
                    companions[name] = choose_companion(name, outlines[0].image, self.headers, self.rules)
        series_uids = [outlines[0].image.series_uid, *(companion.series_uid for companion in companions.values())]
        if len(set(series_uids)) < len(series_uids):
            raise Unusable(ONE_SCAN_TWICE)
        return companions

    def acquisition(self, series_uid: str) -> Acquisition:
        self.stage = "image"
        slices = [header for header in self.headers if header.series_uid == series_uid and header.planes]
        with Opener() as opener, as_unusable():
            return acquisition_in(opener.read(slices[len(slices) // 2].file), suv=self.rules.pet_values == "suv")

    def read(self, outlined_on: str, outlines: list[Outline]) -> list[Exam | Exclusion]:
        companions = self.companions(outlined_on, outlines)
        with on_image(outlined_on):
            exam, exclusions = self._outlined(outlined_on, outlines)
        exam = replace(exam, lesions=[lesion.noted(*self.patient.doubts) for lesion in exam.lesions])
        for name, companion in companions.items():
            with on_image(name):
                exam = self._with_companion(exam, name, companion)
            exclusions += only_elsewhere(
                self.patient_id, exam, name, rois_on(name, companion, self.headers, self.rules)
            )
        return [self._with_day(exam) if self.rules.select.date else exam, *exclusions]

    def _with_day(self, exam: Exam) -> Exam:
        with suppress(Unusable):
            days, outlined = outlined_days(self.headers, self.rules)
            exam = replace(exam, day=days.get(exam.outlined.series_uid))
            if len({days[image.series_uid] for _, image, has_lesion in outlined if has_lesion}) == 1:
                return replace(exam, lesions=[lesion.noted(ONLY_SCAN) for lesion in exam.lesions])
        return exam

    def _with_companion(self, exam: Exam, name: str, companion: Companion) -> Exam:
        if companion.outlines:
            return with_own_outlines(exam, name, self._outlined(name, companion.outlines)[0])
        return with_carried(exam, name, self._scan(companion.series_uid, [])[0])

    def _scan(self, series_uid: str, outlines: list[Outline]) -> tuple[Scan, Series]:
        self.stage = "image"
        slices = [header for header in self.headers if header.kind == "image" and header.series_uid == series_uid]
        try:
            return read_scan(slices, outlines, suv=self.rules.pet_values == "suv")
        except Unusable as error:
            raise Unusable(f"{error} (series {series_uid})") from error

    def _outlined(self, name: str, outlines: list[Outline]) -> tuple[Exam, list[Exclusion]]:
        scan, series = self._scan(outlines[0].image.series_uid, outlines)
        self.stage = "mask"
        lesions: list[Lesion] = []
        empty: list[tuple[str, int, str]] = []
        in_order = sorted(outlines, key=lambda outline: outline.mask.modality)
        with Opener() as opener, as_unusable():
            for in_file in group(in_order, lambda outline: outline.mask.content).values():
                lesions += _read_masks(opener, in_file, series, empty)
        return assemble(self.patient_id, name, scan, lesions, empty, self.rules)


def read_scan(slices: list[Header], outlines: list[Outline], *, suv: bool) -> tuple[Scan, Series]:
    """One series, or of several phases the one that these outlines were drawn on."""
    with Opener() as opener, as_unusable():
        slices, notes = choose_slices(slices, [(outline.mask, outline.roi) for outline in outlines])
        needed = needed_at_once(slices)
        contents = opener.read_each([header.file for header in compress(slices, needed)])
        series = read_series((next(contents) if now else None for now in needed), slices, suv=suv)
    notes = [*notes, *series.notes]
    first = slices[0]
    return Scan(
        series.image, first.series_uid, series.acquisition, series.is_suv, series.measured_part, notes, first.frame_uid
    ), series


def _read_masks(
    opener: Opener, outlines: list[Outline], series: Series, empty: list[tuple[str, int, str]]
) -> Iterator[Lesion]:
    """Adds each ROI that holds nothing to `empty`. Raises Unusable for one that is lost."""
    header = outlines[0].mask
    dataset = parse(opener.read(header.file))
    numbers = {outline.roi.number for outline in outlines}
    segments = read_segments(dataset, numbers, series.stack) if header.modality == "SEG" else None
    for outline in outlines:
        name, number, lacks_slices = outline.name, outline.roi.number, outline.note == MISSING_SLICES
        try:
            if segments:
                mask, notes = place_frames(segments[number], series.stack, saw_gaps=lacks_slices)
            else:
                mask, notes = contour_mask(dataset, number, series.stack, saw_gaps=lacks_slices)
            if PAST_AN_END in notes and not _has_every_slice(outline, series):
                raise Unusable("it goes on past the last slice")
            series.stack.check_covers(mask)
        except EmptyRoi as error:
            empty.append((name, number, str(error)))
        except Unusable as error:
            raise Unusable(f"{name}: {error}; {_INCOMPLETE}" if lacks_slices else f"{name}: {error}") from error
        else:
            lesion = Lesion(name, name, number, mask, (header.modality, header.content), header.series_uid)
            yield replace(lesion, tracking_uid=outline.roi.tracking_uid).noted(outline.note, *notes)


def _has_every_slice(outline: Outline, series: Series) -> bool:
    """Whether the mask's references show that it overshoots a whole scan, and not that slices were lost."""
    if outline.note is None:
        return bool(outline.roi.slice_uids)
    return outline.note != MISSING_SLICES and len(outline.mask.listed_slices) == len(series.slices)


def _patients(holdings: dict[str, Holding], rules: RoiRules) -> Iterator[DicomPatient]:
    def is_wanted(mask: Header) -> bool:
        named = any(wanted_name(roi, rules.rois) for roi in mask.rois)
        return named and rules.select.mask_type in (None, mask.modality)

    mask_sets = {key: len({h.content for h in holding.headers if is_wanted(h)}) for key, holding in holdings.items()}
    for key, holding in holdings.items():
        refusals = [crossed_ids(mask, scan_id) for mask, scan_id in holding.crossed if is_wanted(mask)]
        usual = max(map(mask_sets.__getitem__, holding.neighbours), default=0)
        takes_several = rules.select.mask_sets != "one" or rules.replicates
        if holding.neighbours and (takes_several or mask_sets[key] < usual):
            refusals.append(f"an unreadable file among several patients' may have been their mask; {_SEE_INSPECT}")
        yield DicomPatient(
            holding.headers[0].patient_id,
            holding.headers,
            holding.near_lost_file and bool(rules.select.date),  # or one stray file would have every patient read again
            next(iter(refusals), ""),
            (_LOST_FILE,) if holding.neighbours else (),
        )


def list_folder(
    location: str,
    rules: RoiRules,
    store: Store | None = None,
    *,
    remember: bool = True,
    executor: Executor = IN_PROCESS,
    ids_from_folders: bool = False,
    id_map: IdMap = NO_MAP,
) -> Listing:
    if ids_from_folders and location.lower().endswith(".zip"):
        store = None  # the cache keeps no names of the folders in a zip
    headers = index_folder(
        location,
        store,
        rois=rules.rois,
        remember=remember,
        executor=executor,
        ids_from_folders=ids_from_folders,
        id_map=id_map,
    )
    holdings, ownerless = sort_files(headers)
    if not (holdings or ownerless):
        raise InputError(f"no CT, MR or PET series was found in {location}; {NOT_DICOM}")
    if names := set(roi_names(headers)):
        require_match(rules.rois, names, location)
    elif not any(header.kind in ("damaged", "unreadable", "archive") for header in headers):
        raise InputError(f"no RTSTRUCT or SEG was found in {location}")
    patients = list(_patients(holdings, rules))
    series = len({header.series_uid for patient in patients for header in patient.headers} - {""})
    exclusions = [
        Exclusion("", "", "headers", f"{problem} ({len(files)} in all); {_SEE_INSPECT}")
        for problem, files in group(ownerless, lambda header: header.problem).items()
    ]
    if rules.visits:
        require_windows(rules.visits)
        patients, left_out = parted(patients, lambda patient: patient.by_visit(rules))
        exclusions += left_out
    return Listing(
        patients,
        series,
        exclusions=exclusions,
        modality=rules.select.modality or _usual_modality(headers, rules),
    )


def _usual_modality(headers: list[Header], rules: RoiRules) -> str:
    modalities = {header.series_uid: header.modality for header in headers if header.kind == "image"}
    wanted = [header for header in headers if any(wanted_name(roi, rules.rois) for roi in header.rois)]
    outlined = [modalities[uid] for mask in wanted for uid in mask.referenced_series if uid in modalities]
    return mode(outlined or sorted(modalities.values()) or [""])
