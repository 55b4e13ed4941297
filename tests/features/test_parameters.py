"""Parameter files of the kinds that PyRadiomics ships as examples, against PyRadiomics itself."""

import json

import pytest
from pydantic import TypeAdapter

from lesionwise.features import kernels, reference
from lesionwise.features.parameters import Parameters, feature_names, load_parameters
from lesionwise.features.records import Extraction, LesionRecord, OnImage
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.volumes.labelmaps import LabelChoice
from lesionwise.study import RoiRules
from tests.extraction import as_volume, assert_equal, on_whole_image, ours
from tests.phantoms import box, image

THICK, AXIAL, SAGITTAL = box(z=(2, 7), y=(4, 14), x=(5, 19)), box(z=(4, 5), y=(4, 14), x=(5, 19)), box(x=(5, 6))
FEW = {"shape": None, "firstorder": [], "glcm": ["Contrast", "Idm"]}
MR = {"normalize": True, "normalizeScale": 100, "binWidth": 20, "voxelArrayShift": 300, "label": 1}
FILES = {
    "blank values": (THICK, {"setting": {"resampledPixelSpacing": None, "weightingNorm": None}, "featureClass": FEW}),
    "CT with LoG": (
        THICK,
        {
            "setting": {"resampledPixelSpacing": [1, 1, 1], "padDistance": 10, "voxelArrayShift": 1000},
            "imageType": {"Original": {}, "LoG": {"sigma": [1.0, 3.0]}},
            "featureClass": FEW,
        },
    ),
    "MR in planes": (
        THICK,
        {
            "setting": MR | {"force2D": True, "resampledPixelSpacing": [2, 2, 0]},
            "imageType": {"Wavelet": {}},
            "featureClass": FEW,
        },
    ),
    "MR on one slice": (
        AXIAL,
        {
            "setting": MR
            | {"force2D": True, "force2Ddimension": 0, "resampledPixelSpacing": [2, 2, 0], "preCrop": True},
            "imageType": {"Original": {}, "LoG": {"sigma": [2.0]}, "Wavelet": {}},
            "featureClass": {"shape2D": None, "firstorder": None, "glrlm": None},
        },
    ),
    "force2D alone": (AXIAL, {"setting": {"force2D": True}}),
    "force2D across x": (SAGITTAL, {"setting": {"force2D": True, "force2Ddimension": 2}}),
    "shape2D without force2D": (AXIAL, {"featureClass": {"shape2D": None, "firstorder": None}}),
    "retired shapes": (THICK, {"featureClass": {"shape": ["Compactness1", "SphericalDisproportion", "VoxelVolume"]}}),
    "voxel settings": (
        THICK,
        {"setting": {"force2D": True}, "voxelSetting": {"kernelRadius": 2, "initValue": "nan"}, "featureClass": FEW},
    ),
    "far neighbours": (THICK, {"setting": {"distances": [7]}, "featureClass": FEW}),
    "three dimensions": (THICK, {"setting": {"minimumROIDimensions": 3, "minimumROISize": 100, "binCount": 8}}),
    "resegmented": (THICK, {"setting": {"resegmentRange": [1], "resegmentMode": "sigma"}, "featureClass": FEW}),
    "filters that give nothing": (THICK, {"imageType": {"Original": {}, "LoG": {}, "LBP3D": {}}, "featureClass": FEW}),
    "mask repair": (
        THICK,
        {"setting": {"correctMask": True, "label_channel": 0, "interpolator": 2}, "featureClass": FEW},
    ),
}


def load(folder, content):
    (folder / "params.json").write_text(json.dumps(content, indent="\t"))
    return load_parameters(str(folder / "params.json"))


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_pyradiomics_runs_gives_its_values(tmp_path, name):
    mask, content = FILES[name]
    parameters = load(tmp_path, content)
    expected = on_whole_image(tmp_path / "params.json", as_volume(image()), mask)
    assert feature_names(parameters, name) == list(expected)
    for engine in (kernels, reference):
        assert_equal(ours(engine, parameters, image(), mask), expected, engine)


def test_a_thick_lesion_has_every_class_but_shape2d(tmp_path):
    classes = dict.fromkeys(["firstorder", "glcm", "gldm", "glrlm", "glszm", "ngtdm", "shape"])
    expected = on_whole_image({"setting": {"force2D": True}, "featureClass": classes}, as_volume(image()), THICK)
    found = ours(kernels, load(tmp_path, {"setting": {"force2D": True}}), image(), THICK)
    assert found == pytest.approx(expected, rel=1e-9)


def test_a_bin_width_for_tiny_intensities_is_accepted(tmp_path):
    assert len(feature_names(load(tmp_path, {"setting": {"binWidth": 0.00002}}), "ADC")) == 107


def test_the_label_is_stored_with_the_settings_and_leaves_a_lesions_key_alone(tmp_path):
    plain, labelled = (load(tmp_path, {"setting": {"binWidth": 5} | own}) for own in ({}, {"label": 2}))
    stored = TypeAdapter(Parameters)
    assert stored.validate_json(stored.dump_json(labelled)).label_choice == LabelChoice(2)
    assert plain.label_choice == LabelChoice()
    lesion = LesionRecord(
        "GTV", "GTV", "", 1, 1, (0, 0, 0), [], {"": OnImage("", Acquisition(), 0, 0, "", "")}, "digest"
    )
    assert len({Extraction(RoiRules(), own).lesion_key(lesion, "real") for own in (plain, labelled)}) == 1
