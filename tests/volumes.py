"""The synthetic scan's grid, as SimpleITK and Slicer save it."""

import SimpleITK as sitk

from lesionwise.imaging.geometry import to_sitk
from tests.phantoms import GRID


def itk(voxels):
    return to_sitk(voxels, GRID.spacing, GRID.origin, GRID.direction)


def slicer(path, layers, segments):
    volume = sitk.Compose([itk(layer) for layer in layers]) if len(layers) > 1 else itk(layers[0])
    for number, fields in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields, strict=False):
            volume.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(volume, path)
    return path
