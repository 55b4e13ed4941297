"""A synthetic DICOM cohort whose survival has a known cause."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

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


def write_cohort(
    folder: Path,
    patients: int = 60,
    *,
    cause: Literal["texture", "volume"] = "texture",
    broken: int = 1,
    seed: int = 0,
) -> Path:
    """Write dicom/, outcomes.csv and study.yaml, and return the study's path.

    Texture is the grain of a patient's lesions, which all have the same histogram, so that only the
    arrangement of voxels tells of survival. The last `broken` patients lack the five slices
    through the middle of a lesion, a gap too wide to bridge.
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
        log_hazard = 7 * (grain - 0.5) if cause == "texture" else 2 * np.log(np.sum(masks) / 3000)
        death, end = 700 * rng.exponential() * np.exp(-log_hazard), rng.uniform(1500, 4000)
        rows.append((patient_id, int(np.ceil(min(death, end))), int(death <= end), int(rng.integers(40, 85))))
    pd.DataFrame(rows, columns=["patient_id", "days", "died", "age"]).to_csv(folder / "outcomes.csv", index=False)
    (folder / "study.yaml").write_text(STUDY)
    return folder / "study.yaml"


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
