"""One visit's files in a review folder. This runs on a worker."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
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
from lesionwise.imaging.masks.regions import region_masks
from lesionwise.review import slices
from lesionwise.review.correction import corrected
from lesionwise.review.decisions import MASK_SUFFIX, Decision, content_mark, was_edited
from lesionwise.review.runs import Runs
from lesionwise.review.standing import by_lesion, of_lesion
from lesionwise.sources.patient import PatientFiles
from lesionwise.sources.visits import of_visit
from lesionwise.study import RoiRules
from lesionwise.support.hashing import digest


@dataclass(frozen=True)
class ExportJob:
    cohort: str
    patient: PatientFiles  # as the source has them, so that a rejected lesion can be seen again
    decisions: list[Decision]  # about this visit's lesions, with the rows that decide nothing yet
    lesions: frozenset[str] | None  # to show besides those decided on; None for all
    shows_links: bool  # then the whole scan is needed


@dataclass(frozen=True)
class Exported:
    """One lesion. Paths are absolute."""

    cohort: str
    key: LesionKey
    volume_ml: float
    outline: str  # the digest of the source's
    scan: Path
    mask: str
    slices: str  # the name of its pictures' file
    rows: list[Decision]  # those of review.csv that name it, the one that decides first
    corrections: dict[str, tuple[Runs, str]]  # by decision: the voxels, and a file of them
    is_mask_edited: bool


@dataclass(frozen=True)
class Overview:
    """A whole scan with every lesion, on which links are checked."""

    cohort: str
    patient_id: str
    visit: str
    slices: str
    outlines: dict[str, str]  # by lesion, the digest of the source's


Written = Exported | Overview | Exclusion


def export_patient(job: ExportJob, rules: RoiRules, folder: Path) -> list[Written]:
    """The lesions asked for, or why there are none."""
    items: list[Written] = []
    for number, exam in enumerate(job.patient.read(rules, set()), 1):
        if isinstance(exam, Exam):
            suffix = f"-{number}" if rules.replicates else ""
            if visit := job.patient.when.visit:
                suffix = f"-{file_name(visit)}-{digest(visit)[:4]}"
            items += _Exporter(job, exam, rules, folder, suffix).write()
        elif not exam.lesion:
            items += of_visit([exam], job.patient.when)
    return items


class _Exporter:
    def __init__(self, job: ExportJob, exam: Exam, rules: RoiRules, folder: Path, suffix: str) -> None:
        self.job, self.exam, self.rules, self.folder, self.suffix = job, exam, rules, folder, suffix
        self.patient_id, self.visit = job.patient.patient_id, job.patient.when.visit
        self.home = folder / "patients" / f"{file_name(self.patient_id)}-{digest(job.cohort, self.patient_id)[:6]}"
        self.decisions = by_lesion(job.decisions, [lesion.name for lesion in exam.lesions])
        self.corrections = {lesion.name: dict(self._corrections(lesion)) for lesion in exam.lesions}
        standings = {own.name: of_lesion(self._decided(own), own.mask.digest) for own in exam.lesions}
        # Each lesion as a run would now have it.
        self.current = {
            own.name: self.corrections[own.name].get(applied[0].id, own) if applied else own
            for own in exam.lesions
            for applied in [standings[own.name].applied]
        }
        kept = [lesion for name, lesion in self.current.items() if standings[name].action != "reject"]
        self.reviewed = replace(exam, lesions=kept)

    def write(self) -> Iterator[Written]:
        chosen = self.job.lesions
        lesions = [own for own in self.exam.lesions if chosen is None or own.name in chosen or self._decided(own)]
        if lesions:
            self.home.mkdir(parents=True, exist_ok=True)
            for name, scan in self.exam.scans.items():
                write_scan(scan.image, self._scan_path(name))
        yield from map(self._lesion, lesions)
        if self.job.shows_links:
            yield self._overview()

    def _decided(self, lesion: Lesion) -> list[Decision]:
        return [own for own in self.decisions.get(lesion.name, []) if own.action]

    def _corrections(self, lesion: Lesion) -> Iterator[tuple[str, Lesion]]:
        for decision in self._decided(lesion):
            if decision.replacement and decision.is_about(lesion.mask.digest):
                with suppress(Unusable):  # the decision's mistake says why
                    yield decision.id, corrected(self.exam, lesion, decision.replacement)

    def _scan_path(self, name: str) -> Path:
        return self.home / f"{name or 'scan'}{self.suffix}.nrrd"

    def _lesion(self, lesion: Lesion) -> Exported:
        grid, outline = self.exam.image.grid, lesion.mask.digest
        rows = sorted((own for own in self.decisions.get(lesion.name, []) if own.row), key=lambda row: not row.action)
        # Two lesions can have one file name, and in a stability cohort the same voxels too.
        stem = self.home / f"{file_name(lesion.name)}-{digest(lesion.name, *filter(None, [self.visit]))[:4]}"
        has_mask = rows and rows[0].is_about(outline) and (rows[0].replacement or Path(rows[0].mask).is_file())
        mask = rows[0].mask if has_mask else str(write_mask(lesion, grid, stem))
        files = {row.id: row.mask for row in rows}
        corrections = {
            name: (Runs.of(own.mask, grid), files.get(name) or str(write_mask(own, grid, stem)))
            for name, own in self.corrections[lesion.name].items()
        }
        return Exported(
            self.job.cohort,
            LesionKey(self.patient_id, lesion.name, self.visit),
            lesion.mask.count * float(grid.spacing.prod()) / 1000,
            outline,
            self._scan_path(self.exam.outlined_on),
            mask,
            self._write_pictures((lesion.name, outline), [self._picture(lesion, name) for name in self.exam.scans]),
            rows,
            corrections,
            was_edited(mask) and not (rows and rows[0].replacement),
        )

    def _picture(self, lesion: Lesion, name: str) -> dict[str, Any]:
        scan, current = self.exam.scans[name], self.current[lesion.name]
        masks = [self.exam.masks(own)[name] for own in (current, lesion, *self.corrections[lesion.name].values())]
        others = [own for own in self.reviewed.lesions if own is not current]
        rims = region_masks(replace(self.exam, lesions=[current, *others]), current, self.rules, name)
        return slices.around(name, scan, masks) | {
            "outline": Runs.of(masks[0], scan.image.grid).lengths,
            "drawn": Runs.of(masks[1], scan.image.grid).lengths,
            "rims": [[region, Runs.of(mask, scan.image.grid).lengths] for region, mask in rims.items()],
        }

    def _overview(self) -> Overview:
        masks = {name: lesion.mask for name, lesion in self.current.items()}
        picture = slices.whole(self.exam.outlined_on, self.exam.outlined, list(masks.values()))
        picture["lesions"] = [[name, Runs.of(mask, self.exam.image.grid).lengths] for name, mask in masks.items()]
        outlines = {lesion.name: lesion.mask.digest for lesion in self.exam.lesions}
        name = self._write_pictures(outlines, [picture])
        return Overview(self.job.cohort, self.patient_id, self.visit, name, outlines)

    def _write_pictures(self, of: object, pictures: list[dict[str, Any]]) -> str:
        """Under a name that changes with the outline, so that a page left open never shows a new one for an old."""
        name = digest(self.job.cohort, self.patient_id, self.visit, of)[:16]
        # A page on disk may load a script, but may not fetch a file.
        script = f"receiveSlices({json.dumps(name)}, {json.dumps(pictures, separators=(',', ':'))});\n"
        (self.folder / "slices" / f"{name}.js").write_text(script)
        return name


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
