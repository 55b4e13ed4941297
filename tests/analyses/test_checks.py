"""ComBat, agreement, controls, scanner effects and lesion influence."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pingouin
import pytest
from neuroCombat import neuroCombat
from scipy import stats

from lesionwise import predict
from lesionwise.cohort.from_scans import PatientFeatures, collect
from lesionwise.errors import FitError
from lesionwise.evaluation.scanners import scanner_effects
from lesionwise.features import controls, kernels
from lesionwise.features.cropping import Cropper
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction, LesionRecord, OnImage, PatientRecord, Vector
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.geometry import Mask
from lesionwise.models.combat import ComBat
from lesionwise.models.file import ModelFile, load_model
from lesionwise.sources.patient import Listing
from lesionwise.stats import agreement
from lesionwise.study import RoiRules
from lesionwise.synthetic.cohort import make_scan
from tests.tabular import NAMES, analyse, cohort, patients_of, tables

PAPER = {"selection": "geady", "learner": "ridge_cox"}
TEXTURE = [name for name in NAMES if "shape" not in name]


def with_site_effect(count=120, **options):
    lesions, outcomes = tables(count, **options)
    outcomes["site"] = np.resize(["a", "b", "c"], count)
    site = lesions["patient_id"].map(outcomes.set_index("patient_id")["site"])
    lesions[TEXTURE] = (
        lesions[TEXTURE]
        .mul(site.map({"a": 1, "b": 2, "c": 0.7}), axis=0)
        .add(site.map({"a": 0, "b": 6, "c": -5}), axis=0)
    )
    return lesions, outcomes


def test_combat_matches_neurocombat_and_removes_a_planted_site_effect(monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # which neuroCombat still uses
    lesions, outcomes = with_site_effect(most_lesions=1)
    patients = replace(patients_of(lesions), batches=outcomes["site"].to_numpy(object))
    combat = ComBat().fit(patients)
    found = pd.DataFrame(combat.transform(patients).values, columns=patients.features.names.tolist())
    expected = neuroCombat(lesions[TEXTURE].T.to_numpy(), outcomes[["site"]], "site")["data"].T
    np.testing.assert_allclose(found[TEXTURE], expected, atol=1e-4)  # it stops iterating at 1e-4
    pd.testing.assert_frame_equal(found.filter(like="shape"), lesions.filter(like="shape"))
    before, after = (scanner_effects(outcomes[["site"]], table[TEXTURE])["follows"].sum() for table in (lesions, found))
    assert (before, after) == (len(TEXTURE), 0)
    with pytest.raises(FitError, match="'d', which it did not see in training; it knows 'a', 'b', 'c'"):
        combat.transform(replace(patients, batches=np.full(120, "d", object)))


@pytest.mark.slow
def test_combat_in_the_folds_recovers_a_hidden_effect_and_travels_in_the_model(tmp_path):
    lesions, outcomes = with_site_effect(181, texture_effect=1.5)
    lesions = lesions.drop(columns=[name for name in NAMES if "shape" in name])
    outcomes.loc[180, "site"] = "rare"
    cohorts = {"c": cohort(tmp_path, "c", lesions, outcomes, site="site")}
    plain, harmonised = (
        analyse(
            tmp_path,
            cohorts=cohorts,
            aggregation={"cohort": "c", "methods": "uwa", "min_lesions": 1, "repeats": 1} | PAPER | more,
        )
        for more in ({}, {"combat": "site"})
    )
    assert harmonised.tables["aggregation"].loc[0, "c_index"] > plain.tables["aggregation"].loc[0, "c_index"] + 0.05
    assert harmonised.exclusions["patient_id"].tolist() == ["PSYN-00180"]

    (tmp_path / "uwa.json").write_bytes(harmonised.files()["models/uwa.json"])
    model: ModelFile = load_model(str(tmp_path / "uwa.json"))
    scores, unscored = predict(model, lesions.merge(outcomes[["patient_id", "site"]]))
    np.testing.assert_allclose(scores["risk"], harmonised.tables["risks"].query("model == 'uwa'")["risk"], atol=1e-9)
    assert "'rare', which it did not see in training" in unscored["PSYN-00180"]


@pytest.mark.parametrize(("seed", "repeats"), [(0, 2), (1, 5)])
def test_icc_and_its_interval_against_pingouin(seed, repeats, monkeypatch):
    monkeypatch.setitem(pingouin.options, "round.column.CI95", None)
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(20, 1, 1)) + rng.normal(0, 0.3, (1, repeats, 1)) + rng.normal(0, 0.5, (20, repeats, 1))
    long = pd.DataFrame(values[..., 0]).stack().rename_axis(["subject", "reader"]).reset_index(name="value")
    expected = pingouin.intraclass_corr(long, "subject", "reader", "value").iloc[1]
    found = agreement.agreement_table(values, ["f"]).iloc[0]
    np.testing.assert_allclose(
        found[["icc", "icc_low", "icc_high"]].astype(float), [expected["ICC"], *expected["CI95"]], rtol=1e-9
    )


def test_friedman_with_ties_against_scipy():
    values = np.random.default_rng(0).normal(np.arange(5)[:, None] / 4, 1, (15, 5, 3)).round()
    expected = [tuple(stats.friedmanchisquare(*values[..., feature].T)) for feature in range(3)]
    np.testing.assert_allclose(np.transpose(agreement.friedman(values)), expected)


def test_a_feature_that_follows_slice_thickness_is_found():
    rng = np.random.default_rng(0)
    thickness = rng.choice([1.0, 2.5, 5], 80)
    features = pd.DataFrame({"follows": thickness + rng.normal(size=80), "does not": rng.normal(size=80)})
    found = scanner_effects(pd.DataFrame({"slice_thickness": thickness}), features)
    assert found["follows"].tolist() == [True, False]
    np.testing.assert_allclose(
        found["p_value"], [stats.spearmanr(thickness, features[name]).pvalue for name in features]
    )


@pytest.fixture(scope="module")
def crop():
    image, (mask,) = make_scan(np.random.default_rng(0), 1, 0.8)
    return Cropper(image, load_parameters("geady")).crop(Mask.trimmed(mask))


def test_shuffling_keeps_shape_and_histogram_and_destroys_texture(crop):
    control = controls.shuffled(crop, np.random.default_rng(0))
    real, shuffled = (
        pd.Series(kernels.extract(c.voxels, c.mask, c.spacing, load_parameters("geady"))) for c in (crop, control)
    )
    np.testing.assert_allclose(
        *(features.filter(regex="^original_(shape|firstorder)") for features in (real, shuffled))
    )
    assert real["original_glcm_Correlation"] > 0.6 > 0.05 > abs(shuffled["original_glcm_Correlation"])
    np.testing.assert_array_equal(control.voxels[~crop.mask], crop.voxels[~crop.mask])


@pytest.mark.parametrize("grow", [True, False])
def test_perturbing_changes_the_contour_and_image_a_little(crop, grow):
    for seed in range(5):
        moved = controls.perturbed(crop, np.random.default_rng(seed), grow=grow)
        change = (moved.mask.sum() / crop.mask.sum() - 1) * (1 if grow else -1)
        assert 0 < change <= controls.VOLUME_CHANGE
        assert 0.5 < np.corrcoef(moved.voxels[crop.mask], crop.voxels[crop.mask])[0, 1] < 1


def test_the_noise_estimate():
    noise = np.random.default_rng(0).normal(0, 12, (8, 40, 40)) + np.arange(40) * 30
    assert controls.noise_level(noise, np.ones(noise.shape, bool)) == pytest.approx(12, rel=0.05)


def test_influence_is_the_risk_without_that_lesion(tmp_path):
    lesions, outcomes = tables(60, texture_effect=1)
    results = analyse(
        tmp_path,
        cohorts={"c": cohort(tmp_path, "c", lesions, outcomes)},
        aggregation={"cohort": "c", "methods": ["vwa", "largest"], "repeats": 1, "min_lesions": 1} | PAPER,
    )
    (tmp_path / "vwa.json").write_bytes(results.files()["models/vwa.json"])
    influence = results.tables["lesion_influence"]
    for row in influence[influence["model"] == "vwa"].head(6).itertuples():
        rest = lesions[(lesions["patient_id"] == row.patient_id) & (lesions["lesion"] != row.lesion)]
        assert predict(load_model(str(tmp_path / "vwa.json")), rest)[0]["risk"].item() == pytest.approx(
            row.risk_without
        )
    drivers = influence.query("model == 'largest' and drives_risk").set_index("patient_id")["lesion"]
    largest = lesions.sort_values("original_shape_VoxelVolume").groupby("patient_id")["lesion"].last()
    assert drivers.to_dict() == largest[lesions.groupby("patient_id").size() > 1].to_dict()


def test_a_failed_control_cannot_favour_the_real_voxels():
    lesion = LesionRecord("GTV", "GTV", "", 8, 8.0, (0, 0, 0), [], {"": OnImage("", Acquisition(), 0, 0, "", "")}, "")
    vectors = {
        (0, "real"): Vector.of({NAMES[0]: 3.0}),
        (0, "shuffled"): Vector(failure="its worker died", transient=True),
    }
    extracted = collect(
        [PatientFeatures(PatientRecord("P", [lesion]), vectors)], Extraction(RoiRules(), None), Listing([], 0)
    )
    assert (extracted.shuffled[NAMES[0]].tolist(), extracted.log.failed_controls) == ([3.0], 1)
