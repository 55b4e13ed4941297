"""Real public data through whole runs, against known answers."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from lesionwise.analyses.comparison import analysis
from lesionwise.features import kernels, reference
from lesionwise.features.names import group_of
from lesionwise.features.parameters import load_parameters
from lesionwise.stats.cox import SEARCH_FOLDS
from lesionwise.study import load_study
from tests.command import run_here, write_study
from tests.extraction import assert_equal, ours
from tests.flows.geady import Hnscc
from tests.phantoms import Read
from tests.tabular import analyse, verdicts

pytestmark = pytest.mark.slow

CASES = [
    *("dcmqi_23x38x3", "dcmqi_ct_3slice", "highdicom_gapped_ct", "highdicom_single_slice", "ibsi1_ct_phantom"),
    *("ibsi_STS_002_CT", "ibsi_STS_002_MR_T1", "ibsi_STS_002_PET", "ibsi_STS_035_CT", "nsclc_LUNG1-002"),
    *("rtutils_phantom_hole", "sts_raw_STS_001_MR_oblique", "sts_raw_STS_001_PET", "ibsi1_digital_phantom"),
]


def test_sarcoma(shared, unpack, tmp_path):
    (tmp_path / "sarcoma_cohort").symlink_to(unpack("sarcoma_cohort"))
    run = run_here(shutil.copy(shared / "studies" / "sarcoma.yaml", tmp_path), tmp_path / "out")
    expected = pd.read_csv(tmp_path / "sarcoma_cohort" / "expected.csv")
    pd.testing.assert_frame_equal(run.lesions[expected.columns], expected, check_dtype=False, rtol=1e-6)
    assert run.lesions["voxel_count"].tolist() == expected["voxel_count"].tolist()
    assert run.table("aggregation").dropna(subset="c_index")["min_lesions"].unique().tolist() == [1]


def test_every_imaging_case_gives_its_expected_values(lesionwise, shared, unpack, tmp_path):
    cohorts, expected = {}, {}
    for case in CASES:
        for number, mask in enumerate(json.loads((unpack(case) / "expected.json").read_text())["masks"]):
            name, folder = f"{case}-{number}", tmp_path / f"{case}-{number}"
            folder.mkdir()
            if mask["modality"] == "NIfTI":
                (folder / "sheet.csv").write_text(
                    f"patient,image,mask\n1,{unpack(case)}/image.nii.gz,{unpack(case)}/{mask['file']}\n"
                )
                cohorts[name] = {"source": {"samplesheet": folder / "sheet.csv"}}
            else:
                (folder / "image").symlink_to(unpack(case) / "dicom" / "image")
                (folder / "mask").symlink_to(unpack(case) / mask["file"])
                cohorts[name] = {"source": {"dicom": folder}, "rois": ".*"}
            expected |= {(name, roi): answer for roi, answer in mask["rois"].items() if "gapped" not in case}
    # This PET's answers are in Bq/ml, and it is read as SUV.
    suv = json.loads((shared / "data" / "imaging" / "sts_raw_STS_001_PET.suv.json").read_text())
    for (name, _), answer in expected.items():
        if name.startswith("sts_raw_STS_001_PET"):
            answer["mean_intensity"] *= suv["suvbw_per_bq_ml"]
    (tmp_path / "any.yaml").write_text("featureClass: {shape: [], firstorder: []}")  # no bin width suits them all
    run = lesionwise.run(write_study(tmp_path / "cases.yaml", extraction="any.yaml", cohorts=cohorts), tmp_path / "out")
    found = run.lesions.set_index(["cohort", "lesion"])
    assert set(found.index) == set(expected)
    for key, answer in expected.items():
        row = found.loc[key]
        assert row["voxel_count"] == answer["voxel_count"], key
        np.testing.assert_allclose(
            [row["volume_mm3"], row["mean_intensity"]], [answer["volume_mm3"], answer["mean_intensity"]], rtol=1e-5
        )
        np.testing.assert_allclose(
            row[["centroid_x", "centroid_y", "centroid_z"]].astype(float), answer["centroid_lps_mm"], atol=0.05
        )
    assert run.exclusions["cohort"].tolist() == [f"highdicom_gapped_ct-{number}" for number in range(3)]
    assert run.exclusions["reason"].str.contains("a gap of 202.5 mm is too wide").all()
    assert run.provenance["engine_check"]["agrees"]


def shared_study(shared, name):
    return load_study(str(shared / "studies" / f"{name}.yaml")).model_dump(by_alias=True, exclude_unset=True)


def test_hnscc(shared, tmp_path, monkeypatch):
    """Other folds would move a score by more than the methods differ, so the independent answer is given ours."""
    folds, evaluate = [], analysis.evaluate

    def noting_folds(specs, split, data, *rest):
        if split.training.all():
            for train, test in ((np.array(fold.train), np.array(fold.test)) for fold in split.folds):
                inner = data.outcomes[train].folds(SEARCH_FOLDS, specs[0].seed)
                folds.append((data.patients.ids[train], inner, data.patients.ids[test]))
        return evaluate(specs, split, data, *rest)

    monkeypatch.setattr(analysis, "evaluate", noting_folds)
    study, methods = shared_study(shared, "hnscc"), ["largest", "uwa", "vwa"]
    study["aggregation"] |= {"methods": methods, "selection": "geady", "learner": "ridge_cox", "repeats": 1}
    run = run_here(write_study(tmp_path / "hnscc.yaml", **study), tmp_path / "out")
    table = run.table("aggregation").set_index(["method", "min_lesions"])
    assert (len(run.lesions), table.loc["vwa", "n_patients"].tolist(), table.loc[("vwa", 1), "n_events"]) == (
        1177,
        [399, 337, 198],
        84,
    )
    assert table.loc[("total_volume", 1), "c_index"] == pytest.approx(0.593, abs=0.005)
    independent = Hnscc(shared / "data" / "tables")
    for method in methods:
        assert table.loc[(method, 1), "c_index"] == pytest.approx(independent.c_index(method, folds), abs=1e-6)
    reasons = run.exclusions["reason"]
    assert (reasons.str.contains("no feature values").sum(), reasons.str.startswith("no outcome").sum()) == (1, 1)


@pytest.mark.parametrize(
    ("training", "validation", "prototype"),
    [("hnscc", None, 0.691), ("lung1", None, 0.567), ("lung1", "hn1", 0.635), ("hnscc", "hn1", 0.616)],
)
def test_the_main_model_on_real_cohorts(shared, tmp_path, training, validation, prototype):
    """The figures are those of an independent prototype."""
    cohorts = shared_study(shared, "hnscc")["cohorts"] | shared_study(shared, "lung1-signature")["cohorts"]
    aggregation = {"cohort": training, "methods": "weighted_mean", "min_lesions": 1}
    aggregation |= {"validate": validation, "repeats": 1} if validation else {}
    used = {name: cohorts[name] for name in (training, validation) if name}
    results = analyse(tmp_path, cohorts=used, aggregation=aggregation)
    scores = results.tables["validation" if validation else "aggregation"].set_index("method")["c_index"]
    assert scores["weighted_mean"] == pytest.approx(prototype, abs=0.02)
    assert verdicts(results)["adds_to_size"].answer == {"hnscc": "Yes", "lung1": "Not shown"}[training]
    if (training, validation) == ("hnscc", None):
        assert scores["primary_volume"] == pytest.approx(0.657, abs=0.005)
        assert verdicts(results)["beats_volume"].contests[0].rival == "primary_volume"


def test_the_lung1_signature(shared, tmp_path):
    run = run_here(shared / "studies" / "lung1-signature.yaml", tmp_path)
    table = run.table("signature").query("model in ('signature', 'volume')")
    assert table[["n_patients", "n_events"]].to_numpy().tolist() == [[388, 343]] * 2 + [[118, 64]] * 2
    np.testing.assert_allclose(table["c_index"], [0.578, 0.578, 0.625, 0.631], atol=0.003)

    study = shared_study(shared, "lung1-signature")
    for name, stage in (("lung1", "Overall.Stage"), ("hn1", "ajcc_stage")):
        study["cohorts"][name]["clinical"]["stage"] = stage
    # Stage is at chance in Lung1, and a negative weight for it would cost 0.1 in H&N1.
    rows = analyse(tmp_path, **study).tables["signature"].set_index(["cohort", "model"])
    assert rows.loc[("hn1", "signature_plus_stage"), "delta_stage"] > 0

    del study["signature"]["features"]
    terms = analyse(tmp_path, **study).analyses[0].signature.model.terms
    assert [group_of(term.name) for term in terms] == ["intensity", "shape", "texture", "wavelet"]


@pytest.mark.parametrize("preset", ["geady", "aerts"])
@pytest.mark.parametrize(
    "case",
    ["highdicom_single_slice", "rtutils_phantom_hole", "ibsi_STS_002_MR_T1", "ibsi_STS_002_PET"],
)
def test_kernels_on_other_real_lesions(unpack, case, preset):
    """benchmarks/agreement.py does every real lesion, which takes PyRadiomics too long for a test."""
    found, parameters = Read(unpack(case) / "dicom"), load_parameters(preset)
    (mask,) = found.masks.values()
    assert_equal(*(ours(engine, parameters, found.scans[0].image, mask) for engine in (kernels, reference)), kernels)
