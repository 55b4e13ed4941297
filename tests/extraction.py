"""The three ways to a lesion's features."""

import numpy as np
from radiomics.featureextractor import RadiomicsFeatureExtractor

from lesionwise.features import kernels, reference
from lesionwise.features.cropping import Cropper
from lesionwise.imaging.geometry import Mask, to_sitk


def on_whole_image(params, volume, mask):
    """The right answer: PyRadiomics as it comes, on a SimpleITK image, with none of our code."""
    roi = to_sitk(mask, np.ones(3))
    roi.CopyInformation(volume)
    values = RadiomicsFeatureExtractor(params if isinstance(params, dict) else str(params)).execute(volume, roi)
    return {name: float(value) for name, value in values.items() if not name.startswith("diagnostics")}


def as_volume(image):
    return to_sitk(image.voxels, image.grid.spacing, image.grid.origin, image.grid.direction)


def ours(engine, parameters, image, mask, cropper=None):
    (crop,) = (cropper or Cropper(image, parameters)).crop_each([Mask.trimmed(mask)], itk_only=engine is reference)
    if isinstance(crop, Exception):
        raise crop
    return engine.extract(crop.voxels, crop.mask, crop.spacing, parameters, crop.filtered)


def assert_equal(found, expected, engine):
    """Cropping changes nothing, to 1e-9. The kernels agree to 1e-6, or to 1e-9 absolute near zero."""
    assert list(found) == list(expected)
    relative, floor = (1e-6, 1e-9) if engine is kernels else (1e-9, 0)
    wrong = {n: (found[n], v) for n, v in expected.items() if not abs(found[n] - v) <= max(relative * abs(v), floor)}
    assert not wrong, list(wrong.items())[:5]
