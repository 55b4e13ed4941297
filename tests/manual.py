"""Synthetic inputs, under the names that the manual's task pages use."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
from pydicom import dcmread

from lesionwise.synthetic.cohort import GRID, save, write_cohort
from tests.phantoms import pet

FEW_FEATURES = (
    "setting: {binCount: 16}\nfeatureClass: {shape: [VoxelVolume], firstorder: [Mean], glcm: [Contrast, Idm]}"
)


def write_scans(folder, patients=26, others=0, *, followed=False, with_pet=False):
    """scans/ and outcomes.csv; and for the `others`, other-scans/ and other-outcomes.csv."""
    made, count = folder / "made", patients + others
    write_cohort(made, count, broken=0, followed=count * followed)
    outcomes = pd.read_csv(made / "outcomes.csv").assign(hospital=np.resize(["York", "Hull"], count))
    for prefix, rows in (("", outcomes[:patients]), ("other-", outcomes[patients:])):
        rows.to_csv(folder / f"{prefix}outcomes.csv", index=False)
        for number, patient in rows["patient_id"].items():
            for visit, scan in enumerate(sorted(made.glob(f"*/{patient}"))):
                if with_pet:
                    save(_pet_beside(scan, 2 * number + visit), scan)
                shutil.copytree(scan, folder / f"{prefix}scans" / patient, dirs_exist_ok=True)
    shutil.rmtree(made)


def _pet_beside(scan, seed):
    first = min(
        (dcmread(path, stop_before_pixels=True) for path in scan.glob("CT.*")), key=lambda own: own.InstanceNumber
    )
    grid = replace(
        GRID,
        size=(24, 24, 18),
        spacing=GRID.spacing * [3, 3, 2],
        origin=np.array(first.ImagePositionPatient, float) + 1,
    )
    shared = {name: first.get(name) for name in ("FrameOfReferenceUID", "StudyInstanceUID", "StudyDate")}
    return pet(first.PatientID, f"PET {seed}", grid=grid, seed=seed, **shared)
