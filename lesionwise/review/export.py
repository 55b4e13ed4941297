"""One patient's files in a review folder. This runs on a worker."""

import json
from dataclasses import dataclass
from pathlib import Path

from lesionwise.errors import Exclusion, Unusable
from lesionwise.imaging.exam import Exam, Lesion
from lesionwise.review.correction import corrected
from lesionwise.review.decisions import Decision, by_lesion, was_edited
from lesionwise.review.slices import slices_for_page
from lesionwise.review.volumes import file_name, write_mask, write_scan
from lesionwise.sources.patient import Patient
from lesionwise.study import RoiRules
from lesionwise.support.hashing import digest


@dataclass(frozen=True)
class Request:
    cohort: str
    patient: Patient  # as the source has them, so that a rejected lesion can be seen again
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
    def key(self) -> tuple[str, str, str]:
        return self.cohort, self.patient_id, self.lesion


def export_patient(request: Request, rules: RoiRules, folder: Path) -> list[Exported | Exclusion]:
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


def _export(request: Request, exam: Exam, lesion: Lesion, row: Decision | None, scan: Path, folder: Path) -> Exported:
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
