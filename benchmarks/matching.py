"""How well lesions are linked in synthetic pairs of scans, made from a real CT by ../shared/make_pairs.py.

python -m benchmarks.matching [PAIRS [CT_FOLDER]]
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.common import ARCHIVES, row, unpacked
from lesionwise.imaging.exam import Lesion
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.visits.matching import match_by_position
from lesionwise.imaging.volumes.reading import read_volume

TRUE_STATUS = {"vanished": "gone", "outside_followup": "not_covered", "new": "new", "outside_baseline": "not_covered"}


def make_pairs(ct, folder, count, seed, peak_mm):
    script = ARCHIVES.parents[1] / "make_pairs.py"
    subprocess.run([sys.executable, *map(str, (script, ct, folder, count, seed, peak_mm))], check=True)
    return sorted(Path(folder).iterdir())


def visit(folder, name):
    """Each lesion has its own ROI name, so that names tell nothing."""
    image = read_volume(folder / f"{name}.nii", "image").image
    labels = read_volume(folder / f"{name}_labels.nii.gz", "mask").image.voxels
    numbers = np.unique(labels)[1:].tolist()
    return image, [Lesion(str(n), f"{name} {n}", n, Mask.trimmed(labels == n)) for n in numbers]


def score(folders):
    counts = Counter()
    for folder in folders:
        scans, truth = (
            (*visit(folder, "baseline"), *visit(folder, "followup")),
            json.loads((folder / "truth.json").read_text()),
        )
        started = time.process_time()
        links = match_by_position(*scans)
        counts["seconds"] += time.process_time() - started
        true_pairs = {(str(old), str(new)) for old, new in truth["links"]}
        alone = {
            (str(n), "") if kind in ("vanished", "outside_followup") else ("", str(n)): status
            for kind, status in TRUE_STATUS.items()
            for n in truth[kind]
        }
        counts["true"] += len(true_pairs)
        for link in links:
            pair = link.earlier_lesion, link.lesion
            is_right = pair in true_pairs if all(pair) else link.status in (alone.get(pair), "not_covered")
            counts.update(links=1, found=all(pair), right=all(pair) and is_right, doubted=bool(link.doubt))
            counts.update(wrong=not is_right, silently_wrong=not (is_right or link.doubt))
    return counts


def main(pairs, ct):
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    row(
        "deformation, mm",
        "precision",
        "recall",
        "links",
        "doubted",
        "wrong",
        "wrong and not doubted",
        "CPU-seconds a pair",
    )
    for peak_mm in (20, 50):
        with tempfile.TemporaryDirectory() as folder:
            counts = score(make_pairs(ct, folder, pairs, 100 + peak_mm, peak_mm))
        shares = counts["right"] / counts["found"], counts["right"] / counts["true"]
        row(
            peak_mm,
            *shares,
            *(counts[name] for name in ("links", "doubted", "wrong", "silently_wrong")),
            counts["seconds"] / pairs,
        )


if __name__ == "__main__":
    with unpacked("nsclc_LUNG1-002") as case:
        main(int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2] if sys.argv[2:] else case / "dicom" / "image")
