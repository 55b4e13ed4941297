"""One patient's files in a review folder. This runs on a worker."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from slugify import slugify

from lesionwise.cohort.lesions import LesionKey
from lesionwise.errors import Exclusion, Unusable
from lesionwise.imaging.exam import Exam, Lesion
from lesionwise.imaging.files import itk_scratch_folder
from lesionwise.imaging.geometry import Grid, Image, to_sitk
from lesionwise.review.correction import corrected
from lesionwise.review.decisions import MASK_SUFFIX, Decision, by_lesion, content_mark, was_edited
from lesionwise.review.slices import slices_for_page
from lesionwise.sources.patient import PatientFiles
from lesionwise.study import RoiRules
from lesionwise.support.hashing import digest


@dataclass(frozen=True)
class ExportJob:
    cohort: str
    patient: PatientFiles  # as the source has them, so that a rejected lesion can be seen again
    rows: list[Decision]  # the patient's, in review.csv
    lesions: frozenset[str] | None = None  # to show besides those decided on; None for all

    def wants(self, lesion: str, row: Decision | None) -> bool:
        is_rejected_whole = any(decision.action == "reject" and not decision.lesion for decision in self.rows)
        return self.lesions is None or lesion in self.lesions or bool(row and row.action) or is_rejected_whole


@dataclass(frozen=True)
class Exported:
    """One lesion. Paths are absolute."""

    cohort: str
    patient_id: str
    lesion: str
    volume_ml: float
    outline: str  # the digest of the source's
    scan: Path
    mask: str
    slices: Path
    row: Decision | None
    remark: str

    @property
    def key(self) -> tuple[str, LesionKey]:
        return self.cohort, LesionKey(self.patient_id, self.lesion)


def export_patient(request: ExportJob, rules: RoiRules, folder: Path) -> list[Exported | Exclusion]:
    """The lesions asked for, or why the patient has none."""
    patient_id = request.patient.patient_id
    home = folder / "patients" / f"{file_name(patient_id)}-{digest(request.cohort, patient_id)[:6]}"
    items: list[Exported | Exclusion] = []
    for number, exam in enumerate(request.patient.read(rules, set()), 1):
        if isinstance(exam, Exclusion):
            if not exam.lesion:
                items.append(exam)
            continue
        rows = by_lesion(request.rows, [lesion.name for lesion in exam.lesions])
        lesions = [lesion for lesion in exam.lesions if request.wants(lesion.name, rows.get(lesion.name))]
        if not lesions:
            continue
        home.mkdir(parents=True, exist_ok=True)
        visit = f"-{number}" if rules.replicates else ""
        scans = {name: home / f"{name or 'scan'}{visit}.nrrd" for name in exam.scans}
        for name, path in scans.items():
            write_scan(exam.scans[name].image, path)
        items += [
            _export(request, exam, lesion, rows.get(lesion.name), scans[exam.outlined_on], folder) for lesion in lesions
        ]
    return items


def _export(request: ExportJob, exam: Exam, lesion: Lesion, row: Decision | None, scan: Path, folder: Path) -> Exported:
    patient_id, outline = request.patient.patient_id, lesion.mask.digest
    is_current = row is not None and row.is_about(outline)
    if row and is_current and (row.replacement or Path(row.mask).is_file()):
        mask = row.mask
    else:
        # Two lesions can have one file name, and in a stability cohort the same voxels too.
        stem = scan.with_name(f"{file_name(lesion.name)}-{digest(lesion.name)[:4]}")
        mask = str(write_mask(lesion, exam.image.grid, stem))
    shown, remark = lesion, ""
    if row and is_current and row.replacement:
        try:
            shown = corrected(exam, lesion, row.replacement)
        except Unusable:  # the row's mistake says why
            remark = "This is the source's outline."
        else:
            is_same = shown.mask.digest == outline
            remark = "The mask file has no edit yet." if is_same else "This is the corrected outline."
    elif was_edited(mask):
        remark = "The mask file has been edited. This is the source's outline; choose Replace to use the edit."
    slices = folder / "slices" / f"{digest(request.cohort, patient_id, lesion.name, outline)[:16]}.js"
    images = [slices_for_page(name, exam.scans[name], on_scan) for name, on_scan in exam.masks(shown).items()]
    # A page on disk may load a script, but may not fetch a file.
    slices.write_text(f"receiveSlices({json.dumps(slices.stem)}, {json.dumps(images)});\n")
    volume_ml = shown.mask.count * float(exam.image.grid.spacing.prod()) / 1000
    return Exported(request.cohort, patient_id, lesion.name, volume_ml, outline, scan, mask, slices, row, remark)


def file_name(text: str) -> str:
    """Users' text, made safe for a path on any system. Different texts can give one name."""
    return slugify(text, max_length=40, lowercase=False, regex_pattern=r"[^A-Za-z0-9_]+") or "unnamed"


def write_scan(image: Image, path: Path) -> None:
    grid = image.grid
    path.write_bytes(_as_nrrd(to_sitk(image.voxels, grid.spacing, grid.origin, grid.direction)))


def write_mask(lesion: Lesion, grid: Grid, stem: Path) -> Path:
    """On the scan's whole grid, as ITK-SNAP needs. A file that is there already may have been edited, and stays."""
    voxels = np.zeros(grid.shape, bool)
    voxels[lesion.mask.box] = lesion.mask.voxels
    volume = to_sitk(voxels, grid.spacing, grid.origin, grid.direction)
    segment = {
        "ID": "Segment_1",
        "Name": file_name(lesion.name),
        "Color": "0.94 0.67 0",
        "LabelValue": "1",
        "Layer": "0",
        "Extent": " ".join(f"0 {count - 1}" for count in grid.size),
    }
    for key, value in segment.items():
        volume.SetMetaData(f"Segment0_{key}", value)
    content = _as_nrrd(volume)
    path = stem.with_name(f"{stem.name}-{content_mark(content)}{MASK_SUFFIX}")
    if not path.exists():
        partial = path.with_suffix(".partial")  # or a stop would leave half a file, to be kept for ever
        partial.write_bytes(content)
        partial.replace(path)
    return path


def _as_nrrd(volume: Any) -> bytes:
    with itk_scratch_folder() as folder:
        path = Path(folder, "volume.nrrd")
        sitk.WriteImage(volume, str(path), useCompression=True, compressionLevel=1)
        return path.read_bytes()
