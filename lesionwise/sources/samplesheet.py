"""Images and their label maps, listed in a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import mode
from typing import Self

import pandas as pd

from lesionwise.errors import Exclusion, InputError, Stage, Unusable, on_image
from lesionwise.imaging.dicom.headers import read_headers
from lesionwise.imaging.dicom.matching import ONE_SCAN_TWICE, lacks
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.exam import OTHER_OUTLINES, Exam, Lesion, Scan, assemble
from lesionwise.imaging.files import File, find_file, list_files, with_content
from lesionwise.imaging.geometry import NO_FILLED_VOXEL, EmptyRoi
from lesionwise.imaging.masks.other_scans import only_elsewhere, with_carried, with_own_outlines
from lesionwise.imaging.volumes.labelmaps import EVERY_LABEL, LabelChoice, Segment, find_segments, slicer_names
from lesionwise.imaging.volumes.overlay import place_segment
from lesionwise.imaging.volumes.reading import SUFFIXES, Role, Volume, is_volume, read_volume, volume_files
from lesionwise.sources.patient import NO_VISIT, Foreseen, Listing, When, require_match
from lesionwise.sources.sheet_images import check_one_space, read_dicom_image, read_volume_image
from lesionwise.sources.visits import of_visit, visit_columns, visits_of_rows
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import filesystem, parent, resolve
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, read_table

COLUMNS = ("patient", "image", "mask")
_TABLE = re.compile(r"\.((csv|tsv|txt)(\.gz)?|xls[xmb]?|ods|parquet|z?sav|dta|sas7bdat|xpt)$", re.IGNORECASE)
_OTHER_FORMAT = re.compile(r"\.(png|jpe?g|tiff?|hdr|img|mgz|npy|npz)$", re.IGNORECASE)
_UNTITLED = re.compile(r"segment[_ ]?\d*")  # as Slicer names a new one
_DICOM_MODALITY = {"PET": "PT", "MRI": "MR"}


@dataclass(frozen=True)
class Row:
    image: tuple[File, ...]  # the files of one volume, or of a DICOM folder
    mask: tuple[File, ...]  # empty where another image's outlines are carried to this one
    lesion: str
    choice: LabelChoice
    modality: str
    units: str
    description: str
    is_dicom: bool
    has_label: bool  # of its own, and not from the parameter file


@dataclass(frozen=True)
class SheetPatient:
    patient_id: str
    rows: list[Row]
    when: When = NO_VISIT

    @property
    def fingerprint(self) -> str:
        return digest(self.rows)

    def portable(self) -> Self:
        files = list({file for row in self.rows for file in (*row.image, *row.mask)})
        carried = dict(zip(files, with_content(files), strict=True))
        rows = [
            replace(r, image=tuple(carried[file] for file in r.image), mask=tuple(carried[file] for file in r.mask))
            for r in self.rows
        ]
        return replace(self, rows=rows)

    def foresee(self, rules: RoiRules) -> Foreseen | Exclusion:
        try:
            named = (self._named(rules) if rules.images else self._lone(rules))[0]
        except Unusable as error:
            return Exclusion(self.patient_id, "", "selection", str(error))
        outlined = next(iter(named.values()))
        lesions = (
            sum(bool(matches(rules.rois, row.lesion)) for row in outlined) if all(r.lesion for r in outlined) else 0
        )
        return Foreseen({name: Acquisition(rows[0].modality) for name, rows in named.items()}, lesions=lesions)

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        try:
            exams = self._named(rules) if rules.images else self._lone(rules)
        except Unusable as error:
            yield Exclusion(self.patient_id, "", "selection", str(error))
            return
        for rows in exams:
            yield from self._read_exam(rows, rules, names_seen)

    def _lone(self, rules: RoiRules) -> list[dict[str, list[Row]]]:
        scans = group(self.rows, lambda row: row.image)
        if len(scans) > 1 and not rules.replicates:
            raise Unusable(
                f"ambiguous: the samplesheet gives {len(scans)} images; keep the rows of one, "
                "or name each in `images` or `visits`"
            )
        return [{"": rows} for rows in scans.values()]

    def _named(self, rules: RoiRules) -> list[dict[str, list[Row]]]:
        """The rows of each image, with the outlined one first."""
        named = {}
        for name, wanted in rules.images.items():
            named[name] = [row for row in self.rows if wanted.fits(row.modality, row.description)]
            if not named[name]:
                raise lacks(name)
            if len({row.image for row in named[name]}) > 1:
                raise Unusable(f"ambiguous: several of the samplesheet's images fit images.{name}")
        if len({rows[0].image for rows in named.values()}) < len(named):
            raise Unusable(ONE_SCAN_TWICE)
        for name in rules.outlined_images:
            if _masks(named[name]):
                return [{name: named[name]} | named]
        raise Unusable(f"the samplesheet gives no mask for {' or '.join(rules.outlined_images)}")

    def _read_exam(self, named: dict[str, list[Row]], rules: RoiRules, names_seen: set[str]) -> list[Exam | Exclusion]:
        """Any fault in a mask leaves the whole patient out, since it may hide a lesion."""
        (outlined_on, rows), *others = named.items()
        stage: Stage = "image"
        try:
            with on_image(outlined_on):
                scan, volume = _read_image(rows[0], rules)
                stage = "mask"
                drawn = _read_lesions(rows, volume, rules, names_seen, may_be_empty=self.when.is_follow_up)
                exam, exclusions = assemble(self.patient_id, outlined_on, scan, *drawn, rules)
            if self.when.is_follow_up and not exam.lesions:  # a complete response
                has_others = any(read_volume(row.mask, "mask").layers.any() for row in rows if row.mask)
                return [replace(exam, doubt=OTHER_OUTLINES * has_others)]
            for name, own_rows in others:
                with on_image(name):
                    stage = "image"
                    scan, volume = _read_image(own_rows[0], rules)
                    if _masks(own_rows) <= _masks(rows):
                        check_one_space(exam.outlined, scan)
                        exam = with_carried(exam, name, scan)
                    else:
                        stage = "mask"
                        drawn = _read_lesions(own_rows, volume, rules, names_seen)
                        redrawn, _ = assemble(self.patient_id, name, scan, *drawn, rules)
                        exam = with_own_outlines(exam, name, redrawn)
                        exclusions += only_elsewhere(self.patient_id, exam, name, [x.name for x in redrawn.lesions])
        except Unusable as error:
            return [Exclusion(self.patient_id, "", stage, str(error))]
        if not (exam.lesions or exclusions):
            reason = f"no ROI matches '{rules.rois}'; `lesionwise inspect` lists the names"
            return [Exclusion(self.patient_id, "", "selection", reason)]
        return [exam, *exclusions]


def _masks(rows: list[Row]) -> set[tuple[File, ...]]:
    return {row.mask for row in rows if row.mask}


def _read_image(row: Row, rules: RoiRules) -> tuple[Scan, Volume]:
    suv = rules.pet_values == "suv"
    if not row.is_dicom:
        return read_volume_image(row.image, row.modality, row.units, suv=suv)
    scan, volume = read_dicom_image(row.image, suv=suv, outlined=bool(row.mask))
    in_dicom = scan.acquisition.modality
    if row.modality not in ("", in_dicom):
        raise Unusable(f"the samplesheet's `modality` is {row.modality}, and the DICOM's is {in_dicom}")
    return scan, volume


def _read_lesions(
    rows: list[Row], scan: Volume, rules: RoiRules, names_seen: set[str], *, may_be_empty: bool = False
) -> tuple[list[Lesion], list[tuple[str, int, str]]]:
    """The lesions, and the name, number and reason of each segment that Slicer lists and that is empty."""
    lesions, empty = [], []
    names_seen.update(row.lesion for row in rows if row.lesion)
    for files, mask_rows in group((row for row in rows if row.mask), lambda row: row.mask).items():
        volume = read_volume(files, "mask")
        titles = _titles(volume)
        if not titles and len({row.lesion.casefold() for row in mask_rows if not row.has_label}) > 1:
            raise Unusable("ambiguous: rows give one mask several `lesion` names, and no `label` says which is which")
        for row in mask_rows:
            if row.lesion and not matches(rules.rois, row.lesion):
                continue
            try:
                segments = _named(find_segments(volume, scan, row.choice), row, titles)
            except EmptyRoi:
                if not may_be_empty:
                    raise
                continue
            for name, segment in segments:
                roi = row.lesion or name
                names_seen.add(roi)
                if not matches(rules.rois, roi):
                    continue
                if segment.mask is None:
                    empty.append((name, segment.label, NO_FILLED_VOXEL))
                    continue
                lesion = place_segment(segment, volume, scan)
                if row.is_dicom and any(note.code == "clipped" for note in lesion.notes):
                    raise Unusable("the series is incomplete: slices that the mask was drawn on are missing")
                lesions.append(replace(lesion, name=name, roi=roi))
    return lesions, empty


def _titles(mask: Volume) -> set[str]:
    """The names of its Slicer segments. A lone segment that was never named has none."""
    titles = [name.casefold() for (_, label), name in slicer_names(mask).items() if name not in ("", str(label))]
    return set() if len(titles) == 1 and _UNTITLED.fullmatch(titles[0]) else set(titles)


def _named(segments: list[Segment], row: Row, titles: set[str]) -> list[tuple[str, Segment]]:
    """In a mask whose segments have `titles`, a row's `lesion` picks one. Otherwise it names what the row takes."""
    lesion = row.lesion
    if not lesion:
        return [(segment.name, segment) for segment in segments]
    if not titles or (row.has_label and lesion.casefold() not in titles):
        return [(f"{lesion} {segment.label}" if len(segments) > 1 else lesion, segment) for segment in segments]
    if not (picked := [s for s in segments if s.mask and s.name.casefold() == lesion.casefold()]):
        raise (EmptyRoi if lesion.casefold() in titles else Unusable)(
            f"the mask has no filled segment for the listed lesion {lesion}"
            f"{f' with the label {row.choice.label}' if row.choice.label else ''}; "
            "`lesion` must be a segment's whole name, or be left blank for `rois` to choose"
        )
    return [(lesion, segment) for segment in picked]


def is_table(location: str) -> bool:
    """Whether a command's input is named like a samplesheet, rather than a folder or zip of DICOM."""
    return bool(_TABLE.search(location))


def list_samplesheet(
    location: str, rules: RoiRules, choice: LabelChoice = EVERY_LABEL, *, needs_masks: bool = True
) -> Listing:
    """`choice` is the parameter file's, and holds for each row that has no `label` of its own."""
    table = read_table(location, COLUMNS)
    ids, images, masks = map(table.text, COLUMNS)
    lesions, labels, modalities, units, descriptions = (
        table.values(name).fillna("") if table.has(name) else ids.str[:0]
        for name in ("lesion", "label", "modality", "units", "description")
    )
    modalities, units = modalities.str.upper().replace(_DICOM_MODALITY), units.str.upper()
    table.refuse("modality", (modalities == "") & (modalities != "").any(), "a row has none, and others have")
    if rules.images and not (modalities != "").any():
        raise InputError(f"{location} needs a `modality` column, by which its rows are matched to `images`")
    table.refuse("patient", ids == "", "a row has no patient")
    table.refuse("label", ~labels.str.fullmatch(r"([1-9]\d{0,8})?"), "not a positive whole number")
    kinds = f"a {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file"
    table.refuse("image", images.map(_OTHER_FORMAT.search).astype(bool), f"not a DICOM folder or {kinds}")
    table.refuse("mask", ~(table.is_missing(masks) | masks.map(is_volume).astype(bool)), f"not {kinds}")
    every_row_needs_a_mask = needs_masks and not rules.images
    outlined = ~table.is_missing(masks) | every_row_needs_a_mask
    if outlined.any() and (lesions[outlined] != "").all():
        require_match(rules.rois, set(lesions[outlined]), location)
    patients = []
    exclusions: list[Exclusion] = []
    for patient_id, when, numbers in _exams(table, rules, exclusions):
        rows = []
        for n in numbers:
            row_choice = replace(choice, label=int(labels[n])) if labels[n] else choice
            try:
                image = _files(images[n], location, "image")
                mask = _files(masks[n], location, "mask") if outlined[n] else ()
            except Unusable as error:
                exclusions += of_visit([Exclusion(patient_id, "", "headers", f"in samplesheet row {n}, {error}")], when)
                break
            described = (lesions[n], row_choice, modalities[n], units[n], descriptions[n])
            rows.append(Row(image, mask, *described, is_dicom=not is_volume(images[n]), has_label=bool(labels[n])))
        else:
            patients.append(SheetPatient(patient_id, rows, when))
    lost = {exclusion.patient_id for exclusion in exclusions if exclusion.is_of_patient}
    patients = [patient for patient in patients if patient.patient_id not in lost]
    if not patients:
        first = f" ({exclusions[0].reason})" if exclusions else ""
        raise InputError(f"no patient in {location} has all their files{first}; paths are relative to that file")
    rows = [row for patient in patients for row in patient.rows]
    if len({row.is_dicom for row in rows}) > 1 and not rows[0].modality:
        raise InputError(f"{location} mixes DICOM with files that do not say what they hold; add a `modality` column")
    notices = []
    if choice.label and (labels == "").any():
        notices.append(f"Only label {choice.label} of each mask is a lesion, as the parameter file's `label` says.")
    if rules.pet_values == "suv" and any(row.modality == "PT" and not (row.units or row.is_dicom) for row in rows):
        notices.append("No uptake is measured on a PET that has no `units` in the samplesheet. Write SUV if it is.")
    scans = len({row.image for row in rows})
    return Listing(patients, scans, exclusions=exclusions, notices=notices, modality=_usual_modality(rows))


def _exams(table: Table, rules: RoiRules, exclusions: list[Exclusion]) -> Iterator[tuple[str, When, list[int]]]:
    """The rows of each patient, or of each of their visits. Adds to `exclusions`."""
    ids = table.text("patient")
    ids = ids.groupby(ids.map(patient_key)).transform("first")
    whens = pd.Series(NO_VISIT, ids.index)
    if rules.visits:
        if not (table.has("visit") or table.has("day")):
            raise InputError(f"{table.location} needs a `visit` or a `day` column, since the cohort has `visits`")
        whens, left_out = visits_of_rows(
            ids,
            visit_columns(table, "visit" if table.has("visit") else None, "day" if table.has("day") else None),
            rules.visits,
        )
        exclusions += left_out
    exams = group(whens.dropna().index, lambda number: (ids[number], whens[number]))
    order = {name: place for place, name in enumerate(rules.visits)}
    for patient_id, when in sorted(exams, key=lambda exam: (patient_key(exam[0]), order.get(exam[1].visit, 0))):
        yield patient_id, when, exams[patient_id, when]


def _usual_modality(rows: list[Row]) -> str:
    """Of the DICOM folders, where the sheet does not say, the first stands for all."""
    if rows[0].modality or not rows[0].is_dicom:
        return mode(row.modality for row in rows)
    headers = (header for file in rows[0].image for header in read_headers(file))
    return next((header.modality for header in headers if header.kind == "image"), "")


def _files(name: str, sheet: str, role: Role) -> tuple[File, ...]:
    if not name or (role == "mask" and not is_volume(name)):
        raise Unusable(f"no {role} is given")
    location = resolve(name.replace("\\", "/"), parent(sheet))
    try:
        if is_volume(name):
            return volume_files(find_file(location), role)
        fs, path = filesystem(location)
        fs.info(path)  # `list_files` takes an absent folder for a mistake that stops the run
    except OSError as error:
        raise Unusable(f"the {role} is absent or cannot be opened ({type(error).__name__})") from None
    if not (files := list_files(location)):
        raise Unusable(f"the {role}'s folder is empty")
    return tuple(files)
