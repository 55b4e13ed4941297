"""Cohorts made of copies of real scans, with their real headers and synthetic round lesions."""

import copy
from functools import cache

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.uid import generate_uid

from benchmarks.common import real_scans, unpacked
from lesionwise.imaging.geometry import Grid, Image, Mask, to_sitk
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import ellipsoid, save

CT, MR, PET = "nsclc_LUNG1-002", "sts_raw_STS_001_MR_oblique", "sts_raw_STS_001_PET"
FULL_SIZE = 200  # slices of 512 x 512
DIAMETERS = (10, 10, 20, 30)  # mm
LAYOUTS = 10


@cache
def series(case):
    """The image and its files in order. The CT is made full-size by mirroring it along its axis."""
    image = real_scans(case)[0].image
    with unpacked(case) as folder:
        slices = [pydicom.dcmread(path) for path in (folder / "dicom" / "image").iterdir()]
    grid = image.grid
    slices.sort(key=lambda dataset: grid.to_index(np.array(dataset.ImagePositionPatient, float))[2])
    if case != CT:
        return image, slices
    slices = [copy.deepcopy(dataset) for dataset in (slices + slices[::-1])[:FULL_SIZE]]
    for index, dataset in enumerate(slices):
        dataset.ImagePositionPatient = [f"{mm:.4f}" for mm in grid.to_points(np.array([0, 0, index]))]
        dataset.InstanceNumber = index + 1
    voxels = np.concatenate([image.voxels, image.voxels[::-1]])[:FULL_SIZE]
    return Image(voxels, Grid(voxels.shape[::-1], grid.spacing, grid.origin, grid.direction)), slices


@cache
def _tissue(case):
    """Flat indices of a CT's soft tissue, or of another scan's brighter voxels, away from the end slices."""
    voxels = series(case)[0].voxels
    wanted = (voxels > 0) & (voxels < 100) if case == CT else voxels > 2 * voxels.mean()
    wanted[: len(wanted) // 8] = wanted[-len(wanted) // 8 :] = False
    return np.flatnonzero(wanted)


@cache
def lesions(case, layout):
    grid = series(case)[0].grid
    places = np.random.default_rng(layout).choice(_tissue(case), len(DIAMETERS))
    centres = grid.to_points(np.column_stack(np.unravel_index(places, grid.shape))[:, ::-1])
    return [Mask.trimmed(ellipsoid(grid, at, np.full(3, mm / 2))) for at, mm in zip(centres, DIAMETERS, strict=True)]


def box_grid(mask, grid):
    return Grid(mask.voxels.shape[::-1], grid.spacing, grid.to_points(mask.start[::-1]), grid.direction)


def whole(mask, grid):
    voxels = np.zeros(grid.shape, bool)
    voxels[mask.box] = mask.voxels
    return voxels


def write_volume(voxels, grid, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(to_sitk(voxels, grid.spacing, grid.origin, grid.direction), path)


def write_patient(folder, number, case=CT, *, slices=None, masks=None, as_seg=False):
    """Its series goes in `image`, and its ROIs are L0, L1 and so on. Returns its folder."""
    grid, slices = series(case)[0].grid, slices or series(case)[1]
    name, masks = f"P{number:03}", masks or lesions(case, number % LAYOUTS)
    shared = {key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    for dataset in slices:
        dataset.update(shared | {"PatientID": name, "SOPInstanceUID": generate_uid()})
    if as_seg:
        outlines = dicom.seg(slices, [(f"L{index}", whole(mask, grid)) for index, mask in enumerate(masks)])
    else:
        contours = [dicom.outline(mask.voxels, box_grid(mask, grid)) for mask in masks]
        outlines = dicom.rtstruct(slices, [(f"L{index}", own) for index, own in enumerate(contours)])
    save(slices, folder / name / "image")
    save([outlines], folder / name)
    return folder / name
