"""The short API's `extract`, against PyRadiomics as it comes, and the promise to programs written for 0.1.0."""

import re
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor

import lesionwise
from lesionwise.errors import InputError
from lesionwise.features import kernels
from lesionwise.imaging.geometry import Image
from tests.extraction import as_volume, assert_equal
from tests.paths import ROOT
from tests.phantoms import GRID, box, image, write_patient

MEAN = {"featureClass": {"firstorder": ["Mean"]}}
RESAMPLED = {
    "setting": {"resampledPixelSpacing": [1, 1, 2], "normalize": True, "normalizeScale": 100, "binWidth": 20},
    "imageType": {"Original": {}, "LoG": {"sigma": [2.0]}},
}
LABELS = (2 * box() + 5 * box(z=(7, 9), x=(12, 20))).astype(np.uint8)


def volumes(labels=LABELS):
    return as_volume(image()), as_volume(Image(labels, GRID))


@pytest.mark.parametrize("params", [RESAMPLED, "aerts"], ids=["resampled", "aerts"])
def test_each_label_has_pyradiomics_values(params):
    scan, mask = volumes()
    table = lesionwise.extract(scan, mask, params).set_index("label").drop(columns=["lesion", "notes"])
    preset = str(ROOT / "lesionwise" / "features" / "presets" / "aerts.yaml")
    stock = RadiomicsFeatureExtractor(preset if params == "aerts" else params)
    assert table.index.tolist() == [2, 5]
    for label, row in table.iterrows():
        values = stock.execute(scan, mask, label)
        assert_equal(
            row.drop("extraction").to_dict(),
            {n: float(v) for n, v in values.items() if "diagnostics" not in n},
            kernels,
        )


def test_paths_and_a_chosen_label(tmp_path):
    for volume, name in zip(volumes(), ("ct.nii.gz", "mask.nrrd"), strict=True):
        sitk.WriteImage(volume, str(tmp_path / name))
    (tmp_path / "params.yaml").write_text("{setting: {label: 2}, featureClass: {firstorder: [Mean]}}")
    table = lesionwise.extract(tmp_path / "ct.nii.gz", tmp_path / "mask.nrrd", tmp_path / "params.yaml")
    assert table["original_firstorder_Mean"].tolist() == pytest.approx([image().voxels[box()].mean()])
    (tmp_path / "sheet.csv").write_text("patient,image,mask\nA,ct.nii.gz,mask.nrrd\n")
    table = lesionwise.extract(tmp_path / "sheet.csv", params=MEAN)
    assert (table["lesion"].tolist(), table["voxel_count"].tolist()) == (["2", "5"], [105, 80])


@pytest.mark.parametrize("others", [LABELS, 0 * LABELS], ids=["among others", "alone"])
def test_a_label_with_no_features_has_a_row_and_a_warning(others):
    with pytest.warns(UserWarning, match=r"9 \(the lesion is too small"):
        table = lesionwise.extract(*volumes(others + np.uint8(9) * box((0, 1), (0, 1), (0, 1))), MEAN)
    assert table.loc[table["original_firstorder_Mean"].isna(), "label"].tolist() == [9]


def test_a_folder_gives_the_lesion_table_and_says_who_is_left_out(tmp_path):
    write_patient(tmp_path, "P1")
    write_patient(tmp_path, "P2", {"Lung": box()})
    with pytest.warns(UserWarning, match=r"1 exclusion.*P2 \(no ROI matches"):
        table = lesionwise.extract(tmp_path, rois="gtv.*", params=MEAN)
    assert table[["patient_id", "lesion"]].to_numpy().tolist() == [["P1", "GTV"]]
    assert table["original_firstorder_Mean"][0] == pytest.approx(image().voxels[box()].mean())
    assert [(e["patient_id"], e["stage"]) for e in table.attrs["exclusions"]] == [("P2", "selection")]


def test_every_mistake_is_an_input_error(tmp_path):
    scan, mask = volumes()
    moved = sitk.Image(mask)
    moved.SetOrigin((0, 0, 0))
    write_patient(tmp_path, "P1", {"dot": box((1, 2), (1, 2), (1, 2))})
    for arguments, options, message in [
        ((scan,), {}, "needs its `mask`"),
        (("ct.nii.gz",), {}, "needs its `mask`"),
        ((scan, LABELS), {}, "`mask` must be .* not ndarray"),
        ((scan, tmp_path / "absent.nii"), {}, "cannot read the mask .*absent.nii"),
        ((scan, moved), {}, "another geometry"),
        ((scan, mask * 0), {}, "empty"),
        ((scan, mask), {"params": "gaedy"}, "not found"),
        ((scan, mask), {"params": {"setting": {"binwidth": 5}}}, "PyRadiomics refuses"),
        ((scan, mask), {"engine": "fast"}, "`engine` must be"),
        ((scan, mask), {"rois": "("}, "not a regular expression"),
        ((scan, mask), {"rois": "7"}, "Names found: '2', '5'"),
        ((tmp_path,), {}, "`rois` is needed"),
        ((tmp_path,), {"rois": "dot"}, "no patient is left: P1 dot .*too small"),
    ]:
        with pytest.raises(InputError, match=message):
            lesionwise.extract(*arguments, **{"params": MEAN} | options)


def test_every_name_is_there_and_documented():
    for name in lesionwise.__all__:
        assert name in dir(lesionwise) and getattr(lesionwise, name).__doc__
    assert not hasattr(lesionwise, "absent")


@pytest.mark.slow
def test_the_examples_of_the_released_manual_run_unchanged_and_import_no_server(tmp_path):
    page = (ROOT / "tests" / "stored" / "python-api-0.2.0.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    closing = "import sys, lesionwise; lesionwise.run; assert not {'prefect', 'dask'} & set(sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", "".join(examples) + closing], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert all(printed in done.stdout for printed in ("beats_volume", "Tumour_1", "survival_2y"))
