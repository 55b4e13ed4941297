"""Linking by position: real visits, synthetic pairs on a real CT, and scans that must not be trusted."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy import ndimage

import lesionwise
from benchmarks.matching import make_pairs, score
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.imaging.visits.matching import match_by_position
from lesionwise.imaging.volumes.reading import read_volume
from lesionwise.synthetic.cohort import ellipsoid
from tests.visits.bodies import BODY, body, lesions_at

SHAPE = {"featureClass": {"shape": ["VoxelVolume"]}}


def statuses(links):
    return {(link.earlier_lesion, link.lesion): link.status for link in links}


def slab(image, lesions, first, stop):
    """Those slices of a scan, with the lesions that lie in them, at an origin far away."""
    grid = replace(image.grid, size=(*image.grid.size[:2], stop - first), origin=np.array([300.0, -200, 900]))
    masks = {name: ellipsoid(BODY, np.array(at, float), np.full(3, r))[first:stop] for name, (at, r) in lesions.items()}
    kept = [Lesion(name, name, 1, Mask.trimmed(mask)) for name, mask in masks.items() if mask.any()]
    return Image(image.voxels[first:stop], grid), kept


def test_each_fate_of_a_lesion():
    before = {
        "stays": ((-40, -40, -60), 10),
        "goes": ((40, -40, -60), 8),
        "left": ((-12, 35, -60), 8),
        "right": ((12, 35, -60), 8),
        "whole": ((0, -30, 0), 20),
        "outside": ((0, 0, 90), 8),
    }
    after = {
        "smaller": ((-38, -40, -60), 6),
        "joined": ((0, 35, -60), 20),
        "part 1": ((-11, -30, 0), 7),
        "part 2": ((11, -30, 0), 7),
        "fresh": ((40, 40, 10), 7),
    }
    links = match_by_position(body(), lesions_at(before), *slab(body(), after, 0, 44))
    assert statuses(links) == {
        ("stays", "smaller"): "matched",
        ("goes", ""): "gone",
        ("left", "joined"): "merged",
        ("right", "joined"): "merged",
        ("whole", "part 1"): "split",
        ("whole", "part 2"): "split",
        ("outside", ""): "not_covered",
        ("", "fresh"): "new",
    }
    assert {link.status for link in links if link.doubt} == {"merged", "split"}


@pytest.mark.parametrize("later", ["another patient", "another place"])
def test_scans_that_cannot_be_aligned_give_no_silent_link(later):
    places = {"a": ((0, 0, -70), 10), "b": ((30, 30, -50), 8), "c": ((0, 0, 70), 10)}
    other = slab(body(1), places, 0, 30) if later == "another patient" else slab(body(), places, 34, 64)
    links = match_by_position(*slab(body(), places, 0, 30), *other)
    assert all(link.doubt for link in links)
    assert not {link.status for link in links} & {"gone", "new"}


def test_a_lesion_cut_by_the_edge_is_doubted():
    places = {"a": ((0, 0, 20), 15)}
    (link,) = match_by_position(body(), lesions_at(places), *slab(body(), places, 0, 38))
    assert "edge cuts it" in link.doubt


@pytest.mark.parametrize("slices", [1, 3, 12])
def test_a_thin_scan_never_makes_a_lesion_outside_it_gone(slices):
    places = {"a": ((0, 0, 2), 15), "b": ((30, 0, 80), 8)}
    links = match_by_position(body(), lesions_at(places), *slab(body(), places, 32, 32 + slices))
    assert statuses(links)["b", ""] == "not_covered"


def test_names_are_no_proof_but_a_tracking_uid_is():
    here, there = ((-40, 0, 0), 8), ((40, 0, 0), 8)
    before, after = lesions_at({"1": here, "2": there}), lesions_at({"1": there, "2": here})
    links = match_by_position(body(), before, body(), after)
    assert set(statuses(links)) == {("1", "2"), ("2", "1")}
    assert all("names and positions disagree" in link.doubt for link in links)
    tracked = [[replace(lesion, tracking_uid=lesion.name) for lesion in own] for own in (before, after)]
    links = match_by_position(body(), tracked[0], body(), tracked[1])
    assert set(statuses(links)) == {("1", "1"), ("2", "2")}
    assert all("far from where it was expected" in link.doubt for link in links)


@pytest.mark.slow
def test_synthetic_pairs_on_a_real_ct(unpack, tmp_path):
    counts = score(make_pairs(unpack("nsclc_LUNG1-002") / "dicom" / "image", tmp_path, 8, 7, 20))
    assert not counts["silently_wrong"]  # precision takes more pairs: see benchmarks/matching.py
    assert counts["right"] / counts["true"] >= 0.97


@pytest.mark.slow
def test_five_real_brain_visits_link_into_one_lesion_after_their_headers_are_moved(real_visits, tmp_path):
    folder, rows = real_visits / "proteas_p01", []
    visits = json.loads((folder / "expected.json").read_text())["visits"]
    for own in visits:
        labels = sitk.ReadImage(folder / own["visit"] / "mask.nii.gz")
        volumes = {"image": sitk.ReadImage(folder / own["visit"] / "t1c.nii.gz"), "mask": (labels > 0) & (labels < 3)}
        for role, volume in volumes.items():
            if move := own.get("made_up_move"):
                volume.SetOrigin(move["origin"])
                volume.SetDirection(move["direction"])
            sitk.WriteImage(volume, tmp_path / f"{own['visit']}-{role}.nrrd")
        files = {role: f"{own['visit']}-{role}.nrrd" for role in volumes}
        rows.append({"patient": "P01", "visit": own["visit"], "day": own["days"], "modality": "MR"} | files)
    pd.DataFrame(rows).to_csv(tmp_path / "sheet.csv", index=False)
    followed = lesionwise.follow(
        lesionwise.extract(tmp_path / "sheet.csv", params=SHAPE, visits=[own["visit"] for own in visits])
    )
    assert followed.links["status"].tolist() == ["matched"] * 4
    assert followed.links["distance_mm"].max() < 5
    assert not followed.links["doubt"].any()
    expected = [own["mask"] for own in visits]
    assert followed.response["total_volume_mm3"].tolist() == pytest.approx([own["core_volume_mm3"] for own in expected])
    assert followed.response["sum_of_diameters_mm"].tolist() == pytest.approx(
        [own["longest_axial_edges_mm"] for own in expected], abs=0.01
    )


@pytest.mark.slow
def test_real_head_and_neck_masks_give_their_links(real_visits):
    def visit(path):
        """They have no images, so the scan is blank. A lesion is a part of a label, named by its rank in size."""
        labels, lesions = read_volume(path, "mask").image, []
        for label in (1, 2):
            if whole := Mask.trimmed(labels.voxels == label) if (labels.voxels == label).any() else None:
                parts, count = ndimage.label(whole.voxels, np.ones((3, 3, 3)))
                ranked = sorted(range(1, count + 1), key=lambda part: -np.sum(parts == part))
                for rank, part in enumerate(ranked, 1):
                    own = Mask.trimmed(parts == part)
                    lesions.append(Lesion(f"{label}.{rank}", path.name, 1, replace(own, start=own.start + whole.start)))
        return Image(np.zeros_like(labels.voxels), labels.grid), lesions

    folder = real_visits / "hntsmrg_masks"
    for patient, truth in json.loads((folder / "expected.json").read_text())["patients"].items():
        links = match_by_position(*visit(folder / patient / "pre.nii.gz"), *visit(folder / patient / "mid.nii.gz"))
        expected = {(link["pre"], link["mid"]) for link in truth["links"]}
        expected |= {(name, "") for name in truth["vanished"]} | {("", name) for name in truth["new"]}
        assert set(statuses(links)) == expected, patient
