"""The real sarcoma CTs, with two faults planted in their structure sets."""

import copy
import shutil

import numpy as np
import pydicom

WITH_ISLAND, SHIFTED = "STS_024", "STS_015"


def plant_faults(dicom, folder):
    shutil.copytree(dicom, folder)
    _edit(folder / WITH_ISLAND, _add_island)
    _edit(folder / SHIFTED, _shift)


def _edit(folder, change):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        dataset = pydicom.dcmread(path)
        if dataset.Modality == "RTSTRUCT":
            change(dataset.ROIContourSequence[0].ContourSequence)
            dataset.save_as(path)


def _points(contour):
    return np.reshape(np.array(contour.ContourData, float), (-1, 3))


def _shift(contours):
    for contour in contours:
        contour.ContourData = (_points(contour) - [0, 45, 0]).round(3).ravel().tolist()


def _add_island(contours):
    """A square of 10 mm on three slices, 45 mm from the tumour's middle."""
    middle = len(contours) // 2
    x, y, _ = _points(contours[middle]).mean(axis=0)
    for island in [copy.deepcopy(contours[place]) for place in range(middle - 1, middle + 2)]:
        z = _points(island)[0, 2]
        corners = [(x + 45 + dx, y + dy, z) for dx, dy in ((-5, -5), (5, -5), (5, 5), (-5, 5))]
        island.ContourData, island.NumberOfContourPoints = np.round(corners, 3).ravel().tolist(), 4
        contours.append(island)
