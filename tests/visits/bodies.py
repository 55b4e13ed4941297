"""Synthetic patients with enough anatomy to be aligned."""

from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import numpy as np
from scipy import ndimage

from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Grid, Image, Mask
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import ellipsoid

BODY = Grid((48, 48, 64), np.full(3, 4.0), np.array([-94.0, -94.0, -126.0]), np.eye(3))


@cache
def body(seed=0):
    """A cylinder in air, with a pattern of its own."""
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=BODY.shape), 1.5)
    is_inside = ellipsoid(BODY, np.zeros(3), np.array([85, 80, 1e6]))
    return Image(np.where(is_inside, 200 * pattern / pattern.std(), -1000).astype(np.int16), BODY)


def masks_at(places):
    """From each name's centre and radius."""
    return {name: ellipsoid(BODY, np.array(centre, float), np.full(3, r)) for name, (centre, r) in places.items()}


def lesions_at(places):
    return [Lesion(name, name, 1, Mask.trimmed(mask)) for name, mask in masks_at(places).items()]


def dicom_visit(patient, day, places, series="CT", **attributes):
    """A CT's slices, at an origin of the day's own, and then its RTSTRUCT. It outlines an organ too."""
    grid = replace(BODY, origin=BODY.origin + 3 * (day or 0))
    study = {
        "StudyDate": "" if day is None else f"{date(2020, 1, 1) + timedelta(day):%Y%m%d}",
        "StudyInstanceUID": dicom.make_uid(patient, str(day), series),
    }
    slices = dicom.ct_series(patient, Image(body().voxels, grid), f"{series} {day}", **study, **attributes)
    masks = masks_at({"Heart": ((0, 0, 100), 12)} | places)
    contours = [(name, dicom.outline(mask, grid)) for name, mask in masks.items()]
    return [*slices, dicom.rtstruct(slices, contours, f"RS {series} {day}", names_each_slice=False, **study)]
