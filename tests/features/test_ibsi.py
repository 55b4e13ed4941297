"""`standard: ibsi`, against IBSI-1's reference values, MIRP's, and the other engine."""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import lesionwise
from lesionwise.errors import InputError, Unusable
from lesionwise.features import kernels, reference
from lesionwise.features.audit import audit_lesion
from lesionwise.features.kernels import zones
from lesionwise.features.parameters import every_feature, load_parameters, parse_parameters
from lesionwise.flows.predict import PredictOptions, score_input
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Grid, Image, Mask
from lesionwise.synthetic.cohort import save
from tests import phantoms
from tests.command import run_here, write_study
from tests.extraction import as_volume, assert_equal, ours
from tests.features.ibsi_tags import TAGS
from tests.features.test_features_synthetic import INTENSITIES, SCENES, awkward_mask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EVERY_FEATURE = {kind: [] for kind in ("firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")} | {
    "shape": [*every_feature("shape"), "Compactness1", "Compactness2", "SphericalDisproportion"]
}
LINEAR = {"resampledPixelSpacing": [2, 2, 2], "interpolator": "sitkLinear"}
BY_SLICE = {"force2D": True, "resegmentRange": [-500, 400]}
CONFIGURATIONS = {
    "a": BY_SLICE | {"binWidth": 25},
    "b": BY_SLICE | LINEAR | {"resampledPixelSpacing": [2, 2, 0], "binCount": 32},
    "c": LINEAR | {"binWidth": 25, "resegmentRange": [-1000, 400]},
    "d": LINEAR | {"binCount": 32, "resegmentRange": [-3, 3], "resegmentMode": "sigma"},
}
ENGINES = pytest.mark.parametrize("engine", ["kernels", "pyradiomics"])


def ibsi(setting):
    return {"standard": "ibsi", "setting": setting, "featureClass": EVERY_FEATURE}


def compare(unpack, sheet, lesions, aggregation="3D"):
    """How many features IBSI has a value for, and those outside its tolerance."""
    table = pd.read_csv(unpack("ibsi1_reference_values") / f"ibsi_1_{sheet}.csv", sep=";", index_col="tag")
    tags = {name: tag.replace("3D", aggregation) for name, tag in TAGS.items() if name in lesions}
    table = table.reindex(tags.values()).set_axis(list(tags)).dropna()
    # The reference values have three digits, so half of the last is the least tolerance that they can mean.
    rounding = table["reference value"].map(lambda value: 0.5 * 10 ** (int(f"{value:e}".partition("e")[2]) - 2))
    within = (lesions[table.index].iloc[0] - table["reference value"]).abs() <= table["tolerance"].clip(lower=rounding)
    return len(table), table.index[~within].tolist()


@ENGINES
def test_the_digital_phantom(unpack, engine):
    image, mask = (unpack("ibsi1_digital_phantom") / f"{name}.nii.gz" for name in ("image", "mask"))
    lesions = lesionwise.extract(image, mask, ibsi({"binWidth": 1}), engine=engine)
    assert compare(unpack, "dig_phantom", lesions) == (105, [])


@pytest.mark.parametrize(("name", "aggregation"), [("a", "2_5D"), ("b", "2_5D"), ("c", "3D"), ("d", "3D")])
def test_the_ct_phantom_from_dicom(unpack, name, aggregation):
    lesions = lesionwise.extract(unpack("ibsi1_ct_phantom") / "dicom", params=ibsi(CONFIGURATIONS[name]), rois=".*")
    assert compare(unpack, f"chest_config_{name}", lesions, aggregation) == (105, [])


@ENGINES
@pytest.mark.parametrize(("name", "params", "count"), [("c", "ibsi", 102), ("d", ibsi(CONFIGURATIONS["d"]), 105)])
def test_the_ct_phantom_from_nifti(unpack, name, params, count, engine, capfd):
    image, mask = (unpack("ibsi1_ct_phantom") / "reference" / f"{name}.nii.gz" for name in ("image", "mask"))
    lesions = lesionwise.extract(image, mask, params, engine=engine)
    assert compare(unpack, f"chest_config_{name}", lesions) == (count, [])
    assert capfd.readouterr().err == ""


# From MIRP 2.7.0 in configuration C. STS_026 reaches its scan's first slice.
MIRP = pd.DataFrame.from_dict(
    {
        "original_shape_VoxelVolume": (53320, 367456),
        "original_shape_MajorAxisLength": (49.829788, 108.42286),
        "original_firstorder_Mean": (58.357239, 19.008251),
        "original_glcm_Contrast": (3.3601927, 1.2438325),
        "original_glcm_Autocorrelation": (1841.2657, 1704.4569),
        "original_glrlm_LongRunHighGrayLevelEmphasis": (3764.5972, 6368.1565),
        "original_glszm_ZoneEntropy": (5.1077004, 4.9231987),
        "original_gldm_LargeDependenceLowGrayLevelEmphasis": (0.029092866, 0.075821638),
        "original_ngtdm_Busyness": (1.6252679, 10.62619),
    },
    orient="index",
    columns=["STS_002", "STS_026"],
)


@pytest.mark.parametrize("patient", MIRP)
def test_a_real_ct_gives_mirps_values(unpack, patient):
    lesions = lesionwise.extract(unpack("sarcoma_cohort") / "dicom" / patient, params="ibsi", rois="GTV.*")
    np.testing.assert_allclose(lesions[MIRP.index].iloc[0], MIRP[patient], rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=80, phases=[Phase.generate])
@given(
    binning=st.sampled_from([{"binWidth": 25}, {"binWidth": 7.5}, {"binCount": 16}]),
    resegmenting=st.sampled_from(
        [{}, {"resegmentRange": [-1000, 70]}, {"resegmentRange": [-1, 1], "resegmentMode": "sigma"}]
    ),
    resampling=st.sampled_from([{}, LINEAR, {"resampledPixelSpacing": [1.5, 1.5, 0]}]),
    flat=st.sampled_from([{}, {}, {"force2D": True}, {"force2D": True, "force2Ddimension": 2}]),
    **{name: SCENES[name] for name in ("seed", "intensities", "kind", "dtype", "spacing")},
)
def test_the_engines_agree_on_awkward_lesions(binning, resegmenting, resampling, flat, **scene):
    rng = np.random.default_rng(scene["seed"])
    grid = Grid(tuple(rng.integers(5, 30, 3).tolist()), np.array(scene["spacing"], float), np.zeros(3), np.eye(3))
    values = INTENSITIES[scene["intensities"]](rng, grid.shape)
    image = Image((np.abs(values) if scene["dtype"] == "uint16" else values).astype(scene["dtype"]), grid)
    mask = awkward_mask(rng, grid.shape, scene["kind"])
    parameters = parse_parameters(copy.deepcopy(ibsi(binning | resegmenting | resampling | flat)), "test")
    try:
        expected = ours(reference, parameters, image, mask)
    except Unusable:
        assume(False)
    assert_equal(ours(kernels, parameters, image, mask), expected, kernels)


@ENGINES
def test_every_direction_counts_and_a_lone_voxel_does_not(engine):
    """By hand: in one slice, a square of levels 1, 1, 1 and 2, and a voxel far from it."""
    square, lone = phantoms.box((3, 4), (4, 6), (5, 7)), phantoms.box((3, 4), (12, 13), (20, 21))
    volumes = (
        as_volume(Image(voxels.astype(np.int16), phantoms.GRID))
        for voxels in (25 * phantoms.box((3, 4), (4, 5), (5, 6)), square | lone)
    )
    row = lesionwise.extract(*volumes, ibsi({}), engine=engine).iloc[0]
    assert row["original_glrlm_RunPercentage"] == pytest.approx((3 * 4 + 10 * 5) / 13 / 5)
    assert row["original_ngtdm_Coarseness"] == pytest.approx(1 / (0.75 * 1 + 0.25 * 1))


def test_the_audit_passes_right_kernels_and_catches_a_wrong_one(monkeypatch):
    case = "P1", Lesion("GTV", "GTV", 1, Mask.trimmed(phantoms.box())), phantoms.image(), load_parameters("ibsi")
    (audit,) = audit_lesion(*case)
    assert audit.features == 107
    assert audit.disagreements == []
    right = zones.features
    monkeypatch.setattr(zones, "features", lambda *given: {name: 1.00001 * v for name, v in right(*given).items()})
    assert audit_lesion(*case)[0].disagreements


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"imageType": {"Original": {}, "Wavelet": {}, "LoG": {"sigma": [1.0]}}}, "Wavelet, LoG .*filters"),
        ({"featureClass": {"shape2D": []}}, "shape2D"),
        ({"setting": {"voxelArrayShift": 1000}}, "voxelArrayShift: 1000"),
        ({"imageType": {"Original": {"distances": [1, 2]}}}, "distances"),
        ({"setting": {"interpolator": "sitkGaussian"}}, "use sitkLinear"),
        ({"standard": "ibsi2"}, "must be pyradiomics or ibsi"),
    ],
)
def test_settings_that_cannot_give_ibsis_values_are_refused(content, message):
    with pytest.raises(InputError, match=message):
        parse_parameters({"standard": "ibsi"} | content, "test")


def test_naming_the_default_standard_changes_nothing():
    assert parse_parameters({"standard": "pyradiomics"}, "test") == parse_parameters({}, "test")


def test_only_a_ct_is_rounded(tmp_path):
    params = {"standard": "ibsi", "setting": LINEAR, "featureClass": {"firstorder": ["Maximum"]}}
    for patient, slices in {"CT": phantoms.ct("CT"), "MR": phantoms.mr("MR")}.items():
        save([*slices, phantoms.structures(slices)], tmp_path / patient)
    highest = lesionwise.extract(tmp_path, params=params, rois="GTV")["original_firstorder_Maximum"]
    assert (highest % 1 == 0).tolist() == [True, False]
    (left_out,) = lesionwise.extract(tmp_path, params="ibsi", rois="GTV").attrs["exclusions"]
    assert "the scan is MR" in left_out["reason"]


def test_a_spacing_in_single_precision_gives_the_same_grid():
    grid = replace(phantoms.GRID, size=(25, 20, 10))  # 20 mm wide, and a hair more in single precision
    tables = [
        lesionwise.extract(
            *(as_volume(Image(v, own)) for v in (phantoms.image(grid).voxels, phantoms.box(grid=grid))), "ibsi"
        )
        for own in (grid, replace(grid, spacing=grid.spacing.astype(np.float32).astype(float)))
    ]
    np.testing.assert_allclose(*(table["original_firstorder_Mean"] for table in tables), rtol=1e-3)


FEW = {"featureClass": {"shape": ["VoxelVolume"], "firstorder": ["Kurtosis", "Mean"], "glcm": ["Contrast", "Idm"]}}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """A folder of 26 patients, their outcomes, and their lesions under each standard with the same settings."""
    folder = tmp_path_factory.mktemp("scans")
    for number in range(26):
        phantoms.write_patient(folder, f"P{number:02}", {"GTV": phantoms.box(x=(2, 5 + number % 7))}, seed=number)
    tables = [lesionwise.extract(folder, params=FEW | own, rois="GTV") for own in ({"standard": "ibsi"}, {})]
    return folder, pd.DataFrame({"patient_id": tables[0]["patient_id"], "time": np.arange(26) + 1, "event": 1}), *tables


def test_a_model_scores_scans_by_its_own_standard_and_refuses_the_other(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("lesionwise.tasks.workers.FEW_PATIENTS", 100)
    folder, outcomes, as_ibsi, as_default = cohort
    lesionwise.fit(as_ibsi, outcomes).save(tmp_path / "model.json")
    model = lesionwise.load_model(tmp_path / "model.json")
    score_input(str(tmp_path / "model.json"), PredictOptions(str(folder)), str(tmp_path / "scores.csv"))
    expected, _ = lesionwise.predict(model, as_ibsi)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["risk"], expected["risk"], atol=1e-9)
    with pytest.raises(InputError, match="standard is pyradiomics, not ibsi"):
        lesionwise.predict(model, as_default)
    with pytest.raises(InputError, match="standard is ibsi, not pyradiomics"):
        lesionwise.predict(lesionwise.fit(as_default, outcomes), as_ibsi)


def test_a_table_of_both_standards_is_modelled_on_the_commoner(cohort):
    _, outcomes, as_ibsi, as_default = cohort
    mixed = pd.concat([as_ibsi[:23], as_default[23:]])
    _, not_scored = lesionwise.predict(lesionwise.fit(mixed, outcomes), mixed)
    assert list(not_scored) == ["P23", "P24", "P25"]
    assert lesionwise.fit(mixed, outcomes).model == lesionwise.fit(as_ibsi[:23], outcomes).model


@pytest.mark.slow
def test_a_study_does_not_validate_across_standards(cohort, tmp_path):
    folder, outcomes, _, as_default = cohort
    (tmp_path / "params.json").write_text(json.dumps(FEW | {"standard": "ibsi"}))
    others = as_default.drop(columns="image_series_uid").assign(patient_id=lambda rows: "Q" + rows["patient_id"])
    others.to_csv(tmp_path / "others.csv", index=False)
    pd.concat([outcomes, outcomes.assign(patient_id=others["patient_id"])]).to_csv(tmp_path / "times.csv", index=False)
    clinical = {"table": "times.csv", "patient": "patient_id", "time": "time", "time_unit": "days", "event": "event"}
    study = write_study(
        tmp_path / "study.yaml",
        extraction="params.json",
        cohorts={
            "ours": {"source": {"dicom": folder}, "rois": "GTV", "clinical": clinical},
            "theirs": {"source": {"features": "others.csv", "patient": "patient_id"}, "clinical": clinical},
        },
        aggregation={"cohort": "ours", "validate": "theirs", "methods": [], "min_lesions": 1, "repeats": 1},
    )
    run = run_here(study, tmp_path / "out")
    assert "standard is pyradiomics, not ibsi" in run.report
    assert run.table("validation")["c_index"].isna().all()


def test_a_lesions_images_must_share_a_standard(tmp_path):
    images = {"ct": {"modality": "CT", "extraction": "ibsi"}, "pet": {"modality": "PT"}}
    with pytest.raises(InputError, match="ct has ibsi, pet has pyradiomics"):
        lesionwise.extract(tmp_path, rois="GTV", images=images)
