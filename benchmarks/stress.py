"""Ten times the demo, with a tenth of the scans broken and a worker killed every 30 seconds.

python -m benchmarks.stress

Fails unless every patient and lesion is in the results or the exclusions, exactly once.
"""

import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pydicom

from benchmarks.common import command, row
from lesionwise.synthetic.cohort import write_cohort


def edit(path, **attributes):
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    dataset.save_as(path)


def empty_first_roi(path):
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence[0].ContourSequence = []
    dataset.save_as(path)


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


FAULTS = [
    lambda slices, mask: [path.unlink() for path in slices[7:30]],
    lambda slices, mask: cut(slices[5], 0.7),
    lambda slices, mask: cut(slices[5], 0.02),
    lambda slices, mask: cut(mask, 0.6),
    lambda slices, mask: mask.unlink(),
    lambda slices, mask: [path.unlink() for path in slices],
    lambda slices, mask: edit(slices[9], PixelSpacing=[2, 2]),
    lambda slices, mask: edit(slices[9], Rows=60000, Columns=60000),
    lambda slices, mask: edit(shutil.copy(mask, mask.with_name("second")), SOPInstanceUID="1.2.3"),
    lambda slices, mask: empty_first_roi(mask) if mask.name.startswith("RT") else shutil.rmtree(mask.parent),
]


def main(folder):
    study, lesions = write_cohort(folder, 600, broken=0), {}
    for number, patient in enumerate(sorted((folder / "dicom").iterdir())):
        (mask,) = patient.glob("[RS]*")
        dataset = pydicom.dcmread(mask)
        lesions[patient.name] = [
            f"Tumour_{n + 1}" for n in range(len(dataset.get("SegmentSequence") or dataset.StructureSetROISequence))
        ]
        if number % 20 in (0, 1):
            FAULTS[number // 20 % len(FAULTS)](
                sorted(patient.glob("CT*"), key=lambda path: pydicom.dcmread(path).InstanceNumber), mask
            )
    kills = [time.monotonic()]

    def kill_one(workers):
        if workers and time.monotonic() - kills[-1] > 30:
            kills.append(time.monotonic())
            workers[len(kills) % len(workers)].kill()

    run = command("run", study, out=folder / "out", each_tick=kill_one)
    results, exclusions = (
        pd.read_parquet(run.folder / "lesions.parquet"),
        pd.read_csv(run.folder / "exclusions.csv").fillna(""),
    )
    seen = Counter(zip(results["patient_id"], results["lesion"], strict=True))
    for patient, lesion in zip(exclusions["patient_id"], exclusions["lesion"], strict=True):
        seen.update((patient, name) for name in ([lesion] if lesion else lesions[patient]))
    assert seen == Counter((patient, name) for patient, names in lesions.items() for name in names)
    row("lesions", "in the results", "exclusion rows", "workers killed", "to retry", "seconds", "command, GB")
    row(
        len(seen),
        len(results),
        len(exclusions),
        len(kills) - 1,
        run.provenance["to_retry"],
        run.seconds,
        run.command_gb,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
