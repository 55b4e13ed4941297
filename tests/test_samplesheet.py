import numpy as np
import pytest
import SimpleITK as sitk

from lesionwise.errors import Exclusion, InputError
from lesionwise.imaging.geometry import to_sitk
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.study import RoiRules
from tests.phantoms import GRID, box, image, whole

LABELS = (box() + 3 * box(z=(7, 9))).astype(np.uint8)


def write(path, voxels, orientation=None):
    volume = to_sitk(voxels, GRID.spacing, GRID.origin, GRID.direction)
    sitk.WriteImage(sitk.DICOMOrient(volume, orientation) if orientation else volume, path)


def read(folder, sheet, **rules):
    (folder / "sheet.csv").write_text(sheet)
    listing = list_samplesheet(str(folder / "sheet.csv"), RoiRules(**rules))
    found = listing.exclusions + [
        item for patient in listing.patients for item in patient.read(RoiRules(**rules), set())
    ]
    masks = {
        lesion.name: whole(lesion.mask) for scan in found if not isinstance(scan, Exclusion) for lesion in scan.lesions
    }
    return masks, [item.reason for item in found if isinstance(item, Exclusion)]


@pytest.mark.parametrize(("suffix", "orientation"), [("nii", None), ("nii.gz", "RAS"), ("nrrd", "SLA")])
def test_each_label_is_a_lesion_whatever_the_masks_orientation(tmp_path, suffix, orientation):
    write(tmp_path / f"ct.{suffix}", image().voxels)
    write(tmp_path / f"mask.{suffix}", LABELS, orientation)
    masks, reasons = read(tmp_path, f"Patient,Image,Mask\n007,ct.{suffix},mask.{suffix}\n")
    assert (list(masks), reasons) == (["1", "3"], [])
    np.testing.assert_array_equal(masks["1"], box())
    np.testing.assert_array_equal(masks["3"], box(z=(7, 9)))


def test_named_labels_and_rows_that_cannot_be_used(tmp_path):
    for name, voxels in {"ct": image().voxels, "mask": LABELS, "soft": LABELS / 2, "cut": image().voxels}.items():
        write(tmp_path / f"{name}.nii", voxels)
    (tmp_path / "cut.nii").write_bytes((tmp_path / "cut.nii").read_bytes()[:-50])
    rows = [
        "A,ct.nii,mask.nii,node,3", "A,ct.nii,mask.nii,absent,2", "B,gone.nii,mask.nii,x,", "C,ct.nii,soft.nii,x,",
        "D,cut.nii,mask.nii,x,", "E,ct.nii,mask.nii,x,1", "E,soft.nii,mask.nii,x,3",
    ]  # fmt: skip
    masks, reasons = read(tmp_path, "\n".join(["patient,image,mask,lesion,label", *rows]))
    assert list(masks) == ["node"]
    for reason, expected in zip(
        reasons, ["cannot be opened", "empty", "fractions", "truncated", "ambiguous"], strict=True
    ):
        assert expected in reason


def test_a_path_of_another_kind_is_named(tmp_path):
    with pytest.raises(InputError, match=r"row 2 \('scan.png'\)"):
        read(tmp_path, "patient,image,mask\nA,scan.png,mask.nii\n")
