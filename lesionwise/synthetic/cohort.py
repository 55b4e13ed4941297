"""A synthetic DICOM cohort whose survival has a known cause."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydicom import Dataset
from scipy import ndimage

from lesionwise.imaging.geometry import Grid, Image
from lesionwise.support.arrays import Bools, Floats
from lesionwise.support.progress import track
from lesionwise.synthetic import dicom

GRID = Grid((72, 72, 36), np.array([0.98, 0.98, 2.0]), np.array([-35.0, -35.0, -36.0]), np.eye(3))
_PLACES = np.array(list(itertools.product((-16.0, 16.0), repeat=3)))
_SCANNERS = (("Synthetic A", "SOFT"), ("Synthetic B", "STANDARD"))
STUDY = r"""# A SYNTHETIC cohort: no scan or outcome here comes from a person.
name: demo
synthetic: true
extraction: geady
cohorts:
  demo:
    source: {dicom: dicom}
    rois: 'Tumour_\d+'
    labels: {primary: Tumour_1}
    clinical:
      table: outcomes.csv
      patient: patient_id
      time: days
      time_unit: days
      event: died
      covariates: [age]
aggregation:
  cohort: demo
signature:
  train: demo
"""
_WITH_VISITS = """{dicom: .}
    visits:
      baseline: {day: 0}
      week8: {day: 56, within: 21}"""


def write_cohort(
    folder: Path,
    patients: int = 60,
    *,
    cause: Literal["texture", "volume"] = "texture",
    broken: int = 1,
    followed: int = 0,
    seed: int = 0,
) -> Path:
    """Write dicom/, outcomes.csv and study.yaml, and return the study's path.

    Texture is the grain of a patient's lesions, which all have the same histogram, so that only the
    arrangement of voxels tells of survival. The last `broken` patients lack the five slices
    through the middle of a lesion, a gap too wide to bridge. The first `followed` patients have a second scan, in
    follow-up/, which says nothing of survival.
    """
    rows = []
    for number in track(range(patients), "Writing synthetic scans", patients):
        patient_id = f"SYN-{number + 1:03}"
        rng = np.random.default_rng([seed, number])
        grain = rng.uniform(0, 1)
        image, masks = make_scan(rng, int(rng.integers(1, 6)), grain)
        maker, kernel = _SCANNERS[number // 2 % 2]
        slices = dicom.ct_series(
            patient_id, image, Manufacturer=maker, ManufacturerModelName="Phantom", ConvolutionKernel=kernel
        )
        rois = [(f"Tumour_{rank}", mask) for rank, mask in enumerate(masks, 1)]
        contours = [(name, dicom.outline(mask, GRID)) for name, mask in rois]
        masks_file = dicom.seg(slices, rois) if number % 2 else dicom.rtstruct(slices, contours)
        if number >= patients - broken:
            middle = round(np.nonzero(masks[0])[0].mean())
            del slices[middle - 2 : middle + 3]
        save([*slices, masks_file], folder / "dicom" / patient_id)
        if number < followed:
            later = np.random.default_rng([seed, number, 1])
            save(_follow_up(patient_id, image, masks, later), folder / "follow-up" / patient_id)
        log_hazard = 7 * (grain - 0.5) if cause == "texture" else 2 * np.log(np.sum(masks) / 3000)
        death, end = 700 * rng.exponential() * np.exp(-log_hazard), rng.uniform(1500, 4000)
        rows.append((patient_id, int(np.ceil(min(death, end))), int(death <= end), int(rng.integers(40, 85))))
    pd.DataFrame(rows, columns=["patient_id", "days", "died", "age"]).to_csv(folder / "outcomes.csv", index=False)
    (folder / "study.yaml").write_text(STUDY.replace("{dicom: dicom}", _WITH_VISITS) if followed else STUDY)
    return folder / "study.yaml"


def _follow_up(patient_id: str, image: Image, masks: list[Bools], rng: np.random.Generator) -> list[Dataset]:
    """The same phantom at another origin. Its lesions change size or go, and there may be a new one."""
    centres = [GRID.to_points(np.argwhere(mask).mean(axis=0)[::-1]) for mask in masks]
    radii = np.cbrt([mask.sum() * GRID.spacing.prod() * 3 / (4 * np.pi) for mask in masks])
    radii *= (rng.uniform(0.45, 1.2) * rng.uniform(0.8, 1.25, len(masks))).clip(max=1.3)
    later = [ellipsoid(GRID, centre, np.full(3, r)) for centre, r in zip(centres, radii, strict=True) if r > 4]
    if rng.random() < 0.25:
        free = max(_PLACES, key=lambda place: np.linalg.norm(centres - place, axis=1).min())
        later.append(ellipsoid(GRID, free, np.full(3, 6.0)))
    voxels = np.where(np.any(masks, axis=0), rng.normal(-20, 12, GRID.shape), image.voxels)
    for mask in later:
        voxels[mask] = rng.normal(70, 50, mask.sum())
    grid = replace(GRID, origin=GRID.origin + rng.uniform(-50, 50, 3).round())
    day = date(2020, 1, 1) + timedelta(int(rng.integers(46, 67)))
    study: dict[str, Any] = {"StudyDate": f"{day:%Y%m%d}", "StudyInstanceUID": dicom.make_uid(patient_id, "follow-up")}
    slices = dicom.ct_series(patient_id, Image(voxels.round().astype(np.int16), grid), "synthetic follow-up", **study)
    contours = [(f"Tumour_{rank}", dicom.outline(mask, grid)) for rank, mask in enumerate(later, 1)]
    return [*slices, dicom.rtstruct(slices, contours, "synthetic follow-up RTSTRUCT", **study)]


def make_scan(rng: np.random.Generator, lesions: int, grain: float, grid: Grid = GRID) -> tuple[Image, list[Bools]]:
    voxels = rng.normal(-20, 12, grid.shape)
    masks = [
        ellipsoid(grid, place + rng.uniform(-2, 2, 3), rng.uniform(6, 11) * rng.uniform(0.85, 1.15, 3))
        for place in rng.permutation(_PLACES)[:lesions]
    ]
    for mask in masks:
        pattern = ndimage.gaussian_filter(rng.normal(size=grid.shape), (1 + 1.6 * grain) / grid.spacing[::-1])[mask]
        voxels[mask] = np.sort(rng.normal(rng.normal(70, 10), rng.uniform(45, 75), len(pattern)))[
            pattern.argsort().argsort()
        ]
    return Image(np.round(voxels).astype(np.int16), grid), masks


def ellipsoid(grid: Grid, centre: Floats, radii: Floats) -> Bools:
    """Its axes are the grid's."""
    middle = grid.to_index(centre)
    x, y, z = (
        ((np.arange(n) - at) * step / r) ** 2
        for n, at, step, r in zip(grid.size, middle, grid.spacing, radii, strict=True)
    )
    return np.asarray(z[:, None, None] + y[:, None] + x <= 1)


def save(datasets: Sequence[Dataset], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        dataset.save_as(folder / f"{dataset.Modality}.{dataset.SOPInstanceUID}.dcm", enforce_file_format=True)
