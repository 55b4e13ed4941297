"""Images and their label maps, listed in a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lesionwise.errors import Exclusion, InputError, Stage, Unusable
from lesionwise.imaging.dicom import as_unusable
from lesionwise.imaging.exam import Exam, Lesion, Scan, count_once
from lesionwise.imaging.files import File, Opener, find_file, list_files, with_content
from lesionwise.imaging.headers import read_headers
from lesionwise.imaging.labelmaps import EVERY_LABEL, LabelChoice, Segment, find_segments
from lesionwise.imaging.overlay import place_segment
from lesionwise.imaging.phases import choose_slices
from lesionwise.imaging.series import Acquisition, Series, read_series
from lesionwise.imaging.volumes import SUFFIXES, Volume, read_volume
from lesionwise.sources.patient import Listing, require_match
from lesionwise.study import RoiRules, matches
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import filesystem, parent, resolve
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import read_table

COLUMNS = ("patient", "image", "mask")
_TABLE = re.compile(r"\.((csv|tsv|txt)(\.gz)?|xlsx|xlsm|xls|parquet)$", re.IGNORECASE)
_OTHER_FORMAT = re.compile(r"\.(png|jpe?g|tiff?|mhd|nhdr|hdr|img|mgz|npy|npz)$", re.IGNORECASE)
_DICOM_MODALITY = {"PET": "PT", "MRI": "MR"}


@dataclass(frozen=True)
class Row:
    image: tuple[File, ...]  # one volume, or the files of a DICOM folder
    mask: File
    lesion: str
    choice: LabelChoice
    modality: str
    units: str

    @property
    def is_dicom(self) -> bool:
        return len(self.image) > 1 or not _is_volume(self.image[0].name)


@dataclass(frozen=True)
class SheetPatient:
    patient_id: str
    rows: list[Row]

    @property
    def fingerprint(self) -> str:
        return digest(self.rows)

    def portable(self) -> Self:
        files = list({file for row in self.rows for file in (*row.image, row.mask)})
        carried = dict(zip(files, with_content(files), strict=True))
        rows = [replace(r, image=tuple(carried[file] for file in r.image), mask=carried[r.mask]) for r in self.rows]
        return replace(self, rows=rows)

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        scans = group(self.rows, lambda row: row.image)
        if len(scans) > 1 and not rules.replicates:
            reason = f"ambiguous: the samplesheet gives {len(scans)} images; keep the rows of one"
            yield Exclusion(self.patient_id, "", "selection", reason)
            return
        for rows in scans.values():
            yield from self._read_scan(rows, rules, names_seen)

    def _read_scan(self, rows: list[Row], rules: RoiRules, names_seen: set[str]) -> list[Exam | Exclusion]:
        """Any fault in a mask leaves the whole patient out, since it may hide a lesion."""
        stage: Stage = "image"
        try:
            volume, scan, series = _read_image(rows[0])
            stage = "mask"
            lesions, empty = _read_lesions(rows, volume, rules, names_seen)
            if series:
                lesions = [_on_series(lesion, series) for lesion in lesions]
            lesions, exclusions = count_once(self.patient_id, lesions, empty, rules)
        except Unusable as error:
            return [Exclusion(self.patient_id, "", stage, str(error))]
        if not (lesions or exclusions):
            reason = f"no ROI matches '{rules.rois}'; `lesionwise inspect` lists the names"
            return [Exclusion(self.patient_id, "", "selection", reason)]
        return [Exam.of(scan, lesions), *exclusions]


def _read_image(row: Row) -> tuple[Volume, Scan, Series | None]:
    if row.is_dicom:
        uid, series = _read_dicom(row.image)
        return Volume.of(series.image), Scan(series.image, uid, series.acquisition), series
    volume = read_volume(row.image[0], "image")
    x, _, z = volume.image.grid.spacing.round(4).tolist()
    # These files have no UID, and one scan under two IDs must still be caught.
    uid = f"voxels-{digest(np.ascontiguousarray(volume.image.voxels).data)[:32]}"
    acquisition = Acquisition(row.modality, pixel_spacing=x, slice_spacing=z, units=row.units)
    return volume, Scan(volume.image, uid, acquisition), None


def _read_dicom(files: tuple[File, ...]) -> tuple[str, Series]:
    headers = [header for file in files for header in read_headers(file)]
    if lost := [header for header in headers if header.kind in ("damaged", "unreadable")]:
        raise Unusable(f"in the image's DICOM folder, {lost[0].problem}")
    by_series = group((header for header in headers if header.kind == "image"), lambda header: header.series_uid)
    if len(by_series) != 1:
        raise Unusable(
            f"the image's folder holds {len(by_series)} CT, MR or PET series in DICOM; name a folder with one"
        )
    ((uid, slices),) = by_series.items()
    with Opener() as opener, as_unusable():
        slices, notes = choose_slices(slices, [])
        series = read_series(opener.read_each([header.file for header in slices]))
    if series.stack.notes:
        # Converters each make another grid of such a series, and some give it positions that are not true.
        raise Unusable(
            "the DICOM series is tilted or has uneven or missing slices, so a label map's place on it is unsure; "
            "give the volume that the mask was drawn on"
        )
    return uid, replace(series, notes=notes + series.notes)


def _on_series(lesion: Lesion, series: Series) -> Lesion:
    mask, padding = series.measured_part(lesion.mask)
    return replace(lesion, mask=mask).noted(*padding, *series.notes)


def _read_lesions(
    rows: list[Row], scan: Volume, rules: RoiRules, names_seen: set[str]
) -> tuple[list[Lesion], list[tuple[str, int, str]]]:
    """The lesions, and the name, number and reason of each segment that Slicer lists and that is empty."""
    lesions, empty = [], []
    names_seen.update(row.lesion for row in rows if row.lesion)
    for file, own in group(rows, lambda row: row.mask).items():
        volume = read_volume(file, "mask")
        listed = {row.lesion.casefold() for row in own if row.choice.label is None}
        for row in own:
            if row.lesion and not matches(rules.rois, row.lesion):
                continue
            for name, segment in _named(find_segments(volume, scan, row.choice), row.lesion, listed):
                roi = row.lesion or name
                names_seen.add(roi)
                if not matches(rules.rois, roi):
                    continue
                if segment.mask is None:
                    empty.append((name, segment.label, "the ROI is empty: it has no filled voxel"))
                    continue
                lesion = place_segment(segment, volume, scan)
                if row.is_dicom and any(note.code == "clipped" for note in lesion.notes):
                    raise Unusable("the series is incomplete: slices that the mask was drawn on are missing")
                lesions.append(replace(lesion, name=name, roi=roi))
    return lesions, empty


def _named(segments: list[Segment], lesion: str, listed: set[str]) -> list[tuple[str, Segment]]:
    """Where the lesions `listed` for a mask are its Slicer segments' names, they pick. Otherwise they name."""
    if not lesion:
        return [(segment.name, segment) for segment in segments]
    titled = group((s for s in segments if s.name != str(s.label)), lambda segment: segment.name.casefold())
    if listed & titled.keys():
        if not (picked := [segment for segment in titled.get(lesion.casefold(), []) if segment.mask]):
            raise Unusable(f"the mask has no filled segment for the listed lesion {lesion}")
        return [(lesion, segment) for segment in picked]
    return [(f"{lesion} {segment.label}" if len(segments) > 1 else lesion, segment) for segment in segments]


def is_table(location: str) -> bool:
    """Whether a command's input is named like a samplesheet, rather than a folder or zip of DICOM."""
    return bool(_TABLE.search(location))


def list_samplesheet(location: str, rules: RoiRules, choice: LabelChoice = EVERY_LABEL) -> Listing:
    """`choice` is the parameter file's, and holds for each row that has no `label` of its own."""
    table = read_table(location, COLUMNS)
    ids, images, masks = map(table.text, COLUMNS)
    lesions, labels, modalities, units = (
        table.values(name).fillna("") if table.has(name) else ids.str[:0]
        for name in ("lesion", "label", "modality", "units")
    )
    modalities, units = modalities.str.upper().replace(_DICOM_MODALITY), units.str.upper()
    table.refuse("modality", (modalities == "") & (modalities != "").any(), "a row has none, and others have")
    table.refuse("patient", ids == "", "a row has no patient")
    table.refuse("label", ~labels.str.fullmatch(r"([1-9]\d{0,8})?"), "not a positive whole number")
    kinds = f"a {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file"
    table.refuse("image", images.map(_OTHER_FORMAT.search).astype(bool), f"not a DICOM folder or {kinds}")
    table.refuse("mask", ~(table.is_missing(masks) | masks.map(_is_volume).astype(bool)), f"not {kinds}")
    if len(ids) and (lesions != "").all():
        require_match(rules.rois, set(lesions), location)
    patients, exclusions = [], []
    for _, numbers in sorted(group(ids.index, lambda number: patient_key(ids[number])).items()):
        rows, patient_id = [], ids[numbers[0]]
        for n in numbers:
            own = replace(choice, label=int(labels[n])) if labels[n] else choice
            try:
                image, (mask,) = _files(images[n], location, "image"), _files(masks[n], location, "mask")
            except Unusable as error:
                exclusions.append(Exclusion(patient_id, "", "headers", f"in samplesheet row {n}, {error}"))
                break
            rows.append(Row(image, mask, lesions[n], own, modalities[n], units[n]))
        else:
            patients.append(SheetPatient(patient_id, rows))
    if not patients:
        first = f" ({exclusions[0].reason})" if exclusions else ""
        raise InputError(f"no patient in {location} has all their files{first}; paths are relative to that file")
    rows = [row for patient in patients for row in patient.rows]
    if len({row.is_dicom for row in rows}) > 1 and not rows[0].modality:
        raise InputError(f"{location} mixes DICOM with files that do not say what they hold; add a `modality` column")
    notices = []
    if choice.label and (labels == "").any():
        notices.append(f"Only label {choice.label} of each mask is a lesion, as the parameter file's `label` says.")
    return Listing(patients, len({row.image for row in rows}), exclusions=exclusions, notices=notices)


def _is_volume(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _files(name: str, sheet: str, role: str) -> tuple[File, ...]:
    if not name or (role == "mask" and not _is_volume(name)):
        raise Unusable(f"no {role} is given")
    location = resolve(name.replace("\\", "/"), parent(sheet))
    try:
        if _is_volume(name):
            return (find_file(location),)
        fs, path = filesystem(location)
        fs.info(path)  # `list_files` takes an absent folder for a mistake that stops the run
    except OSError as error:
        raise Unusable(f"the {role} is absent or cannot be opened ({type(error).__name__})") from None
    if not (files := list_files(location)):
        raise Unusable(f"the {role}'s folder is empty")
    return tuple(files)
