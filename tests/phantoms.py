"""Small synthetic scans, and reading them back."""

import numpy as np
from pydicom.uid import MRImageStorage, PositronEmissionTomographyImageStorage

from lesionwise.errors import Exclusion
from lesionwise.imaging.geometry import Grid, Image, Mask
from lesionwise.sources.folder import list_folder
from lesionwise.study import RoiRules
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import save

# Unequal in every way, so that no swap of axes can hide.
GRID = Grid((24, 20, 10), np.array([0.8, 1.25, 3.0]), np.array([-10.0, 5.0, 100.0]), np.eye(3))


def image(grid=GRID, seed=0):
    return Image(np.random.default_rng(seed).integers(-200, 300, grid.shape).astype(np.int16), grid)


def box(z=(3, 6), y=(4, 9), x=(5, 12), grid=GRID):
    mask = np.zeros(grid.shape, bool)
    mask[slice(*z), slice(*y), slice(*x)] = True
    return mask


def ct(patient="P1", series="CT", grid=GRID, seed=0, **attributes):
    return dicom.ct_series(patient, image(grid, seed), series, **attributes)


def structures(slices, rois=None, series="RS", grid=GRID, **attributes):
    rois = rois.items() if isinstance(rois, dict) else rois or [("GTV", box(grid=grid))]
    contours = [(name, dicom.outline(mask, grid)) for name, mask in rois]
    return dicom.rtstruct(slices, contours, series, names_each_slice=False, **attributes)


def write_patient(folder, patient, rois=None, seed=0):
    slices = ct(patient, seed=seed)
    save([*slices, structures(slices, rois)], folder / patient)


def polygon(corners, z, grid=GRID):
    """From x, y pixel indices to patient space."""
    return grid.to_points(np.array([(x, y, z) for x, y in corners], float))


def whole(mask: Mask, grid=GRID):
    voxels = np.zeros(grid.shape, bool)
    voxels[mask.box] = mask.voxels
    return voxels


class Read:
    """Everything that a folder gives."""

    def __init__(self, folder, datasets=(), ids=None, **rules):
        if datasets:
            save(datasets, folder)
        rules = RoiRules(**rules)
        listing = list_folder(str(folder), rules, **ids or {})
        self.patients = [patient.patient_id for patient in listing.patients]
        found = [item for patient in listing.patients for item in patient.read(rules, set())]
        self.exclusions = listing.exclusions + [item for item in found if isinstance(item, Exclusion)]
        self.scans = [item for item in found if not isinstance(item, Exclusion)]
        self.lesions = {lesion.name: lesion for scan in self.scans for lesion in scan.lesions}
        self.masks = {
            lesion.name: whole(lesion.mask, scan.image.grid) for scan in self.scans for lesion in scan.lesions
        }

    @property
    def reason(self):
        (only,) = self.exclusions
        return only.reason

    def notes(self, name="GTV"):
        return "; ".join(note.text for note in self.lesions[name].notes)

    def measure(self, name="GTV"):
        """Volume, mean and centroid."""
        image, mask = self.scans[0].image, self.masks[name]
        centroid = image.grid.to_points(np.argwhere(mask)[:, ::-1]).mean(axis=0)
        return mask.sum() * image.grid.spacing.prod(), image.voxels[mask].mean(), centroid

    @property
    def whole_patient_reason(self):
        assert not self.scans and [exclusion.lesion for exclusion in self.exclusions] == [""]
        assert self.exclusions[0].patient_id
        return self.reason


def pet(patient="P1", series="PET", grid=GRID, voxels=None, **attributes):
    """Stored in Bq/ml, a thousand to one SUV: 70 kg, and 140 MBq given one half-life before."""
    tracer = dicom.item(RadionuclideTotalDose=140e6, RadionuclideHalfLife=3600, RadiopharmaceuticalStartTime="110000")
    usual = {
        "SOPClassUID": PositronEmissionTomographyImageStorage,
        "Modality": "PT",
        "FrameOfReferenceUID": dicom.make_uid(patient, "CT", "frame"),
        "Units": "BQML",
        "DecayCorrection": "START",
        "PatientWeight": 70,
        "SeriesTime": "120000",
        "AcquisitionTime": "120000",
        "RadiopharmaceuticalInformationSequence": [tracer],
    }
    voxels = 20 * (image(grid).voxels + 200) if voxels is None else voxels
    return dicom.ct_series(patient, Image(voxels, grid), series, **usual | attributes)


def mr(patient="P1", series="T1", grid=GRID, seed=0, **attributes):
    usual = {"SOPClassUID": MRImageStorage, "Modality": "MR", "FrameOfReferenceUID": dicom.make_uid(patient, "MR")}
    return dicom.ct_series(patient, Image(image(grid, seed).voxels + 200, grid), series, **usual | attributes)


def mapping(slope, intercept=0.0, unit="1"):
    units = [dicom.item(**{"LongCodeValue" if len(unit) > 16 else "CodeValue": unit})]
    return dicom.item(RealWorldValueSlope=slope, RealWorldValueIntercept=intercept, MeasurementUnitsCodeSequence=units)
