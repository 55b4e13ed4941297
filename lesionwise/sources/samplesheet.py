"""Images and masks as NIfTI or NRRD, listed in a table."""

import gzip
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from lesionwise.errors import Exclusion, InputError, Unusable, some
from lesionwise.imaging.exam import Exam, Lesion, Scan, check_lesion_count, count_once
from lesionwise.imaging.files import File, Opener, find_file, scratch_folder, with_content
from lesionwise.imaging.geometry import Grid, Image, bounding_box
from lesionwise.imaging.seg import Slab, place
from lesionwise.imaging.series import Acquisition
from lesionwise.sources.patient import Listing, require_match
from lesionwise.study import RoiRules, matches
from lesionwise.support.grouping import group
from lesionwise.support.hashing import digest
from lesionwise.support.locations import parent, resolve
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import read_table

_SUFFIX = re.compile(r"\.(nii|nii\.gz|nrrd)$", re.IGNORECASE)
_DICOM_MODALITY = {"PET": "PT", "MRI": "MR"}


@dataclass(frozen=True)
class Row:
    image: File
    mask: File
    lesion: str
    label: int | None  # None takes every label in the mask
    modality: str
    units: str


@dataclass(frozen=True)
class SheetPatient:
    patient_id: str
    rows: list[Row]

    @property
    def fingerprint(self) -> str:
        return digest(self.rows)

    def portable(self) -> Self:
        files = list({file for row in self.rows for file in (row.image, row.mask)})
        carried = dict(zip(files, with_content(files), strict=True))
        return replace(self, rows=[replace(r, image=carried[r.image], mask=carried[r.mask]) for r in self.rows])

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        scans = group(self.rows, lambda row: row.image)
        if len(scans) > 1 and not rules.replicates:
            reason = f"ambiguous: the samplesheet gives {len(scans)} images; keep the rows of one"
            yield Exclusion(self.patient_id, "", "selection", reason)
            return
        for file, rows in scans.items():
            try:
                image = read_volume(file, "image")
                lesions, failed = _lesions(rows, image.grid, rules, names_seen)
                lesions, exclusions = count_once(self.patient_id, lesions, failed, rules)
            except Unusable as error:
                yield Exclusion(self.patient_id, "", "image", str(error))
                continue
            if not (lesions or exclusions):
                reason = f"no ROI matches '{rules.rois}'; the names are {some(sorted(names_seen), 30)}"
                yield Exclusion(self.patient_id, "", "selection", reason)
            x, _, z = image.grid.spacing.round(4).tolist()
            acquisition = Acquisition(rows[0].modality, pixel_spacing=x, slice_spacing=z, units=rows[0].units)
            # These files have no UID, and one scan under two IDs must still be caught.
            uid = f"voxels-{digest(np.ascontiguousarray(image.voxels).data)[:32]}"
            yield Exam.of(Scan(image, uid, acquisition), lesions)
            yield from exclusions


def _lesions(
    rows: list[Row], grid: Grid, rules: RoiRules, names_seen: set[str]
) -> tuple[list[Lesion], list[tuple[str, int, str]]]:
    lesions, failed = [], []
    for file, own in group(rows, lambda row: row.mask).items():
        labels = read_volume(file, "mask")
        present = np.unique(labels.voxels[labels.voxels != 0])
        if (present % 1 != 0).any():
            raise Unusable("a mask holds fractions; it must hold whole-number labels")
        check_lesion_count(len(present))
        for row in own:
            wanted = [row.label] if row.label is not None else present.astype(int).tolist() or [1]
            for label in wanted:
                name = f"{row.lesion} {label}" if row.lesion and len(wanted) > 1 else row.lesion or str(label)
                roi = row.lesion or name
                names_seen.add(roi)
                if not matches(rules.rois, roi):
                    continue
                try:
                    mask, notes = place(_slabs(labels, label), grid)
                except Unusable as error:
                    failed.append((name, label, str(error)))
                else:
                    lesions.append(Lesion(name, roi, label, mask).noted(*notes))
    return lesions, failed


def _slabs(labels: Image, label: int) -> list[Slab]:
    inside = labels.voxels == label
    if not inside.any():
        return []
    box, grid = bounding_box(inside), labels.grid
    origin = grid.to_points(np.array([side.start for side in box[::-1]]))
    return [Slab(inside[box], Grid(inside[box].shape[::-1], grid.spacing, origin, grid.direction))]


def read_volume(file: File, role: str) -> Image:
    import SimpleITK as sitk

    with Opener() as opener, scratch_folder() as folder:
        path = Path(folder, f"volume.{_SUFFIX.findall(file.url)[0].lower()}")
        path.write_bytes(opener.read(file))
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
            if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
                raise Unusable(f"the {role} is not a 3D volume with one value a voxel")
            direction = np.reshape(reader.GetDirection(), (3, 3))
            if not np.allclose(direction.T @ direction, np.eye(3), atol=1e-3):
                raise Unusable(f"the {role}'s axes are sheared")
            grid = Grid(reader.GetSize(), np.array(reader.GetSpacing()), np.array(reader.GetOrigin()), direction)
            if ".nii" in path.name:
                _check_whole(
                    path,
                    int(float(reader.GetMetaData("vox_offset")))
                    + int(np.prod(grid.size)) * int(reader.GetMetaData("bitpix")) // 8,
                )
            return Image(sitk.GetArrayFromImage(reader.Execute()), grid)
        except (RuntimeError, OSError, EOFError, ValueError) as error:
            detail = error if isinstance(error, Unusable) else "it is damaged, truncated, or not NIfTI or NRRD"
            raise Unusable(f"the {role} file cannot be used: {detail}") from error


def _check_whole(path: Path, length: int) -> None:
    """ITK reads a truncated NIfTI without complaint."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        stream.seek(length - 1)
        if not stream.read(2):  # reading past the end also verifies a gzip's checksum
            raise EOFError


def list_samplesheet(location: str, rules: RoiRules) -> Listing:
    table = read_table(location, ["patient", "image", "mask"])
    ids = table.text("patient")
    lesions, labels, modalities, units = (
        table.values(name).fillna("") if table.has(name) else ids.str[:0]
        for name in ("lesion", "label", "modality", "units")
    )
    modalities, units = modalities.str.upper().replace(_DICOM_MODALITY), units.str.upper()
    table.refuse("modality", (modalities == "") & (modalities != "").any(), "a row has none, and others have")
    table.refuse("patient", ids == "", "a row has no patient")
    table.refuse("label", ~labels.str.fullmatch(r"([1-9]\d{0,8})?"), "not a positive whole number")
    for column in ("image", "mask"):
        table.refuse(column, ~table.text(column).map(_SUFFIX.search).astype(bool), "not a .nii, .nii.gz or .nrrd file")
    if len(ids) and (lesions != "").all():
        require_match(rules.rois, set(lesions), location)
    images, masks = table.text("image"), table.text("mask")
    patients, exclusions = [], []
    for _, numbers in sorted(group(ids.index, lambda number: patient_key(ids[number])).items()):
        patient_id = ids[numbers[0]]
        try:
            rows = [
                Row(
                    _file(images[n], location),
                    _file(masks[n], location),
                    lesions[n],
                    int(labels[n]) if labels[n] else None,
                    modalities[n],
                    units[n],
                )
                for n in numbers
            ]
        except OSError as error:
            reason = f"a file in samplesheet row {some(numbers)} cannot be opened ({type(error).__name__})"
            exclusions.append(Exclusion(patient_id, "", "headers", reason))
        else:
            patients.append(SheetPatient(patient_id, rows))
    if not patients:
        raise InputError(f"none of the files in {location} exists; their paths are relative to that file")
    return Listing(patients, len({row.image for p in patients for row in p.rows}), exclusions=exclusions)


def _file(name: str, sheet: str) -> File:
    return find_file(resolve(name.replace("\\", "/"), parent(sheet)))
