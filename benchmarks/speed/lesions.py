"""`lesionwise.extract` against stock PyRadiomics on the same cropped image and mask, with the settings people bring."""

import copy
import statistics

import numpy as np
from radiomics.featureextractor import RadiomicsFeatureExtractor

import lesionwise
from benchmarks.common import real_scans, row
from benchmarks.speed.scans import whole
from benchmarks.speed.timing import cpu_seconds
from lesionwise.features import reference
from lesionwise.features.audit import RELATIVE_TOLERANCE, relative_differences
from lesionwise.features.parameters import load_parameters
from lesionwise.imaging.geometry import bounding_box, to_sitk
from lesionwise.synthetic.cohort import ellipsoid

MARGIN = 10  # voxels round the lesion, in what both tools are given
SIZES = {"1.5 cm": 15, "3 cm": 30, "whole tumour": None}
CLASSES = {name: [] for name in ("shape", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")}
CT, MR, PET = "nsclc_LUNG1-002", "ibsi_STS_002_MR_T1", "ibsi_STS_002_PET"
NORMALISED = {"normalize": True, "normalizeScale": 100, "binWidth": 5, "voxelArrayShift": 300}


def params(setting, *, sigma=(), wavelets=True):
    types = {"Original": {}} | ({"LoG": {"sigma": sigma}} if sigma else {}) | ({"Wavelet": {}} if wavelets else {})
    return {"setting": setting | {"additionalInfo": False}, "imageType": types, "featureClass": CLASSES}


CASES = {
    "CT, plain": (CT, params({}, wavelets=False)),
    "CT, 1 mm, five LoG, wavelets": (CT, params({"resampledPixelSpacing": [1, 1, 1]}, sigma=[1.0, 2.0, 3.0, 4.0, 5.0])),
    "CT, two LoG, wavelets": (CT, params({}, sigma=[1.0, 3.0])),
    "MR, normalised, 2 mm, four LoG, wavelets": (
        MR,
        params(NORMALISED | {"resampledPixelSpacing": [2, 2, 2]}, sigma=[2.0, 3.0, 4.0, 5.0]),
    ),
    "MR, normalised, 2D, wavelets": (MR, params(NORMALISED | {"force2D": True})),
    "PET, 3 mm, wavelets": (PET, params({"resampledPixelSpacing": [3, 3, 3], "binWidth": 0.25})),
    "CT, `geady`": (CT, "geady"),
}


def cropped(scan, diameter):
    """The tumour, or the part of it in a ball at its middle, and the scan round that."""
    grid = scan.image.grid
    mask = whole(scan.lesions[0].mask, grid)
    if diameter:
        mask &= ellipsoid(grid, grid.to_points(np.argwhere(mask).mean(axis=0)[::-1]), np.full(3, diameter / 2))
    box = tuple(slice(max(side.start - MARGIN, 0), side.stop + MARGIN) for side in bounding_box(mask))
    return [to_sitk(v[box].copy(), grid.spacing, grid.origin, grid.direction) for v in (scan.image.voxels, mask)]


def compare(image, mask, chosen, repeats):
    """PyRadiomics' extractor is made before the clock starts, while lesionwise is given its parameters at each call."""
    if isinstance(chosen, str):
        stock = reference.plain_extractor(load_parameters(chosen))
    else:
        stock = RadiomicsFeatureExtractor(copy.deepcopy(chosen))
    expected, tables = {}, []
    fast = cpu_seconds(lambda: tables.append(lesionwise.extract(image, mask, chosen)), repeats + 2)
    slow = cpu_seconds(lambda: expected.update(stock.execute(image, mask)), repeats)
    found = tables[-1].iloc[0][list(expected)].to_dict()
    assert max(relative_differences(found, expected).values()) <= RELATIVE_TOLERANCE
    return slow, fast


def main():
    scans = {case: real_scans(case)[0] for case in (CT, MR, PET)}
    row("settings", *SIZES)
    ratios = {}
    for name, (case, chosen) in CASES.items():
        times = [compare(*cropped(scans[case], mm), chosen, repeats=5 if mm else 1) for mm in SIZES.values()]
        row(name, *(f"{1000 * fast:.0f} ms, {slow / fast:.1f} times" for slow, fast in times))
        if chosen != "geady":
            ratios[name] = [slow / fast for slow, fast in times]
    means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    row("geometric mean, without `geady`", *(f"{mean:.1f} times" for mean in means))
