import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lesionwise.cohort.lesions import LesionKey, LesionTable
from lesionwise.features.description import far_islands
from lesionwise.features.records import OnImage
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.notes import DOUBTS, Note
from lesionwise.review.doubts import what_to_look_for, with_cohort_doubts
from tests.command import run_here, write_study
from tests.phantoms import GRID, box
from tests.review.sarcoma import SHIFTED, WITH_ISLAND, plant_faults


@given(st.tuples(st.integers(0, 9), st.integers(0, 19), st.integers(0, 23)))
def test_a_speck_is_an_island_when_over_ten_millimetres_away(speck):
    voxels = box()
    gap = np.linalg.norm((np.argwhere(voxels) - speck) * GRID.spacing[::-1], axis=1).min()
    voxels[speck] = True
    note = far_islands(Mask.trimmed(voxels), GRID)
    assert (note and note.text) == (f"1 island of 0.003 ml, {gap:.0f} mm from the rest" if gap > 10 else None)


def test_one_skipped_thick_slice_makes_no_island():
    thick = replace(GRID, spacing=np.array([1, 1, 7.5]))
    assert far_islands(Mask.trimmed(box() | box(z=(7, 8))), thick) is None
    assert "22 mm" in far_islands(Mask.trimmed(box() | box(z=(8, 9))), thick).text


def test_an_outlines_digest_stays_as_reviewers_files_have_it():
    assert Mask.trimmed(box()).digest == "v24937f56713"
    assert Mask.trimmed(box(x=(6, 13))).digest != Mask.trimmed(box()).digest


@pytest.mark.parametrize("code", DOUBTS)
def test_every_doubt_says_what_to_look_for(code):
    assert what_to_look_for(Note(code, "")).endswith(("?", "."))


def codes(*lesions):
    """Of each lesion that has any, given each one's modality, mean, standard deviation and millilitres."""
    keys = [LesionKey(str(number), "GTV") for number in range(len(lesions))]
    table = pd.DataFrame(keys, columns=LesionKey._fields)
    table = table.assign(voxel_count=100, volume_mm3=[1000.0 * own[3] for own in lesions])
    images = {
        key: {"": OnImage("", Acquisition(modality), mean, sd, "", "")}
        for key, (modality, mean, sd, _) in zip(keys, lesions, strict=True)
    }
    found = with_cohort_doubts(LesionTable(table, [], images=images, notes={key: [] for key in keys}))
    return {int(key.patient_id): [note.code for note in own] for key, own in found.notes.items() if own}


def test_lesions_are_set_against_their_own_kind_of_scan():
    usual = [("CT", 40, 20, 10)] * 12
    odd = [("CT", -15, 20, 10), ("CT", 40, 60, 10), ("CT", 40, 20, 30), ("CT", 85, 1, 25), ("MR", 900, 300, 10)]
    assert codes(*odd, *usual) == {0: ["odd_mean"], 1: ["odd_spread"], 2: ["odd_size"]}
    assert codes(*odd, *usual[:4]) == {}


def test_uptake_is_compared_by_ratio():
    usual = [("PT", mean, mean / 3, 10) for mean in np.geomspace(2, 20, 15)]
    assert codes(("PT", 0.05, 0, 10), ("PT", 40, 12, 10), *usual) == {0: ["odd_mean"]}


@pytest.mark.slow
def test_planted_faults_rank_first_in_the_real_sarcomas(unpack, tmp_path):
    plant_faults(unpack("sarcoma_cohort") / "dicom", tmp_path / "dicom")
    (tmp_path / "quick.yaml").write_text("imageType: {Original: {}}\nfeatureClass: {firstorder: [Mean]}\n")
    cohorts = {"sarcoma": {"source": {"dicom": "dicom"}, "rois": "GTV.*"}}
    run = run_here(write_study(tmp_path / "study.yaml", extraction="quick.yaml", cohorts=cohorts), tmp_path / "out")
    suspects = re.findall(r'class="suspect">.*?<strong>(.*?)<', run.report, re.DOTALL)
    assert suspects == [SHIFTED, WITH_ISLAND, "STS_035"]  # the last holds bone, as it was drawn
    notes = run.lesions.set_index("patient_id")["notes"]
    assert "its mean is -590 HU" in notes[SHIFTED] and "1 island of 0.94 ml" in notes[WITH_ISLAND]
    line = "3 lesions in doubt (far-off island 1, unusual intensity 2)"
    assert line in run.report.partition("<nav>")[0] and line in run.provenance["notices"][0]
