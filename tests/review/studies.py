"""A small synthetic study with a review folder, used as a reviewer would."""

import csv
import json
import secrets

import numpy as np
import SimpleITK as sitk

from lesionwise.flows.commands import review
from lesionwise.imaging.geometry import Mask
from lesionwise.pipeline.review import ToShow
from lesionwise.review.runs import Runs
from tests.command import run_here, write_study
from tests.phantoms import GRID, box, write_patient

NODE = box(z=(6, 9), y=(12, 17), x=(14, 21))
ROIS = {"GTV": box(), "Node": NODE}
SMALLER = box(x=(5, 10))
_QUICK = "imageType: {Original: {}}\nfeatureClass: {firstorder: [Mean, Maximum], shape: [VoxelVolume]}\n"


class Study:
    def __init__(self, home, patients=("P1", "P2", "P3"), rois=ROIS, **cohort):
        self.home, self.folder = home, home / "review"
        for seed, patient in enumerate(patients):
            write_patient(home / "dicom", patient, rois, seed)
        (home / "quick.yaml").write_text(_QUICK)
        self.cohort = {"source": {"dicom": "dicom"}, "rois": ".*"} | cohort
        self.others = {}
        self.settings = {"extraction": "quick.yaml", "engine": "pyradiomics"}  # or auditing kernels takes most time

    def _file(self, **keys):
        cohorts = {name: own | keys for name, own in ({"main": self.cohort} | self.others).items()}
        return write_study(self.home / "study.yaml", cohorts=cohorts, **self.settings)

    def review(self, everyone=True, patients=(), out=None):
        study = self._file(review="review/review.csv")
        review(str(study), str(out or self.folder), str(self.home / "results"), ToShow(everyone, patients), None)

    def run(self, reviewed=True):
        return run_here(self._file(**{"review": "review/review.csv"} if reviewed else {}), self.home / "results")

    def rows(self, folder=None):
        with open((folder or self.folder) / "review.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def row(self, patient, lesion):
        (row,) = [row for row in self.rows() if (row["patient_id"], row["lesion"]) == (patient, lesion)]
        return row

    def write(self, rows):
        self.folder.mkdir(exist_ok=True)
        with open(self.folder / "review.csv", "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(title for row in rows for title in row)))
            writer.writeheader()
            writer.writerows(rows)

    def decide(self, patient, lesion, decision, **cells):
        """Returns the row's number, as a spreadsheet shows it."""
        rows, key = self.rows(), {"patient_id": patient, "lesion": lesion}
        key |= {"visit": cells["visit"]} if "visit" in cells else {}
        if not any(row.items() >= key.items() for row in rows):
            rows.append(key)
        (place,) = [place for place, row in enumerate(rows) if row.items() >= key.items()]
        rows[place] |= {"decision": decision, **cells}
        self.write(rows)
        return place + 2

    def mask(self, patient, lesion):
        return self.folder / self.row(patient, lesion)["mask"]

    def redraw(self, patient, lesion, voxels):
        """As ITK-SNAP saves a mask: on the same grid, and without Slicer's fields."""
        path = self.mask(patient, lesion)
        edited = sitk.GetImageFromArray(voxels.astype(np.uint16))
        edited.CopyInformation(sitk.ReadImage(path))
        sitk.WriteImage(edited, path)

    def save(self, *decisions, name=None):
        """As the page would."""
        path = self.folder / (name or f"lesionwise-decisions-{secrets.token_hex(4)}.json")
        path.write_text(json.dumps({"lesionwise_decisions": 1, "decisions": decisions}))
        return path


def said(reader, patient, lesion, decision, *, replaces=(), voxels=None, **parts):
    """A decision in a reader's file, about a lesion as it is in ROIS."""
    if voxels is not None:
        parts["voxels"] = vars(Runs.of(Mask.trimmed(voxels), GRID))
    return {
        "id": secrets.token_hex(8),
        "reader": reader,
        "time": "2025-01-01T00:00:00Z",
        "replaces": [earlier["id"] for earlier in replaces],
        "saw_others": False,
        "cohort": "main",
        "patient_id": patient,
        "visit": "",
        "lesion": lesion,
        "decision": decision,
        "outline": Mask.trimmed(ROIS.get(lesion, NODE)).digest if lesion else "",
    } | parts


def excluded(run):
    return {(row.patient_id, row.lesion): row.reason for row in run.exclusions.itertuples() if row.stage == "review"}


def accepted(run):
    return {key for key, note in notes(run).items() if note == "accepted in review"}


def summary(run):
    return " ".join(run.provenance["notices"])


def features(run):
    return run.lesions.set_index(["patient_id", "lesion"]).filter(like="original_")


def notes(run):
    return run.lesions.set_index(["patient_id", "lesion"])["notes"]
