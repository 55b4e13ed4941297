"""Every command and every call of the short API, on small and large inputs of each kind."""

import copy
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom import uid

import lesionwise
from benchmarks.common import ARCHIVES, row, unpacked
from benchmarks.speed import scans
from benchmarks.speed.timing import LESIONWISE, afresh, cpu_seconds, program
from lesionwise.support.locations import filesystem
from lesionwise.synthetic.tables import make_tables
from tests import services

MANY = 12  # patients: enough for the command to start Prefect and Dask
STUDIES = ARCHIVES.parents[1] / "studies"


def main(folder):
    warnings.simplefilter("ignore")
    inputs = {name: write(folder / write.__name__) for name, write in INPUTS.items()}
    afresh(folder, "extract", inputs["CT, RTSTRUCT"][1], "--rois", ".*")  # compiles, and makes Prefect's database
    row("input", "`extract`, 1 patient", f"{MANY} patients", "`lesionwise.extract`, 1 patient", f"{MANY} patients")
    for name, sources in inputs.items():
        _extracting(folder, name, sources)
    with services.moto() as endpoint:
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark")
        os.environ.update(keys, AWS_ENDPOINT_URL=endpoint, AWS_DEFAULT_REGION="eu-west-1", NO_PROXY="127.0.0.1")
        os.environ.update(AWS_EC2_METADATA_DISABLED="true")
        s3, bucket = filesystem("s3://scans")
        s3.mkdir(bucket, region_name="eu-west-1")
        s3.put(f"{inputs['CT, RTSTRUCT'][1]}/", bucket, recursive=True)
        _extracting(folder, "CT, RTSTRUCT, on S3", ["s3://scans/P000", "s3://scans"])
    print()
    _commands(folder, *inputs["CT, RTSTRUCT"])
    print()
    _calls(folder)


def _extracting(folder, name, sources):
    commands = [afresh(folder, "extract", source, "--rois", ".*").cpu for source in sources]
    _quietly(lesionwise.extract, sources[0], rois=".*")
    row(name, *commands, *(_quietly(lesionwise.extract, source, rois=".*") for source in sources))


def _quietly(call, *arguments, **options):
    with redirect_stderr(StringIO()):
        return cpu_seconds(lambda: call(*arguments, **options))


def _dicom(folder, case=scans.CT, **options):
    """The input of one patient, and that of them all."""
    written = [scans.write_patient(folder, number, case, **options) for number in range(MANY)]
    return written[0], folder


def ct(folder):
    return _dicom(folder)


def seg(folder):
    """In 12 bits with an intercept, as many scanners store it."""
    slices = copy.deepcopy(scans.series(scans.CT)[1])
    for dataset in slices:
        stored = np.clip(dataset.pixel_array + 1024, 0, 4095).astype(np.uint16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 12)
        dataset.RescaleIntercept = -1024
    return _dicom(folder, slices=slices, as_seg=True)


def jpeg_ls(folder):
    slices = copy.deepcopy(scans.series(scans.CT)[1])
    for dataset in slices:
        dataset.compress(uid.JPEGLSLossless)
    return _dicom(folder, slices=slices)


def mr(folder):
    return _dicom(folder, scans.MR)


def pet(folder):
    return _dicom(folder, scans.PET)


def nifti(folder):
    image, rows = scans.series(scans.CT)[0], []
    for number in range(MANY):
        labels = np.zeros(image.grid.shape, np.uint8)
        for label, mask in enumerate(scans.lesions(scans.CT, number), 1):
            labels[mask.box][mask.voxels] = label
        rows.append({"patient": number, "image": f"{number}.nii.gz", "mask": f"{number}-mask.nii.gz"})
        scans.write_volume(image.voxels + np.int16(number), image.grid, folder / rows[-1]["image"])
        scans.write_volume(labels, image.grid, folder / rows[-1]["mask"])
    for count in (1, MANY):
        pd.DataFrame(rows[:count]).to_csv(folder / f"{count}.csv", index=False)
    return folder / "1.csv", folder / f"{MANY}.csv"


INPUTS = {
    "CT, RTSTRUCT": ct,
    "CT, rescaled, SEG": seg,
    "CT, JPEG-LS": jpeg_ls,
    "CT, NIfTI": nifti,
    "MR": mr,
    "PET": pet,
}


def _commands(folder, one, many):
    with unpacked("sarcoma_cohort") as cohort:
        shutil.move(cohort, folder)
    study, out, scores = shutil.copy(STUDIES / "sarcoma.yaml", folder), folder / "sarcoma", folder / "scores.csv"

    def timed(what, *arguments):
        row(what, *program(LESIONWISE, *arguments)[:2])

    row("command", "wall, s", "CPU, s")
    timed("`--help`", "--help")
    timed("`inspect`, 1 CT", "inspect", one)
    timed(f"`inspect`, {MANY} CTs", "inspect", many)
    timed("`plan`, 24 sarcoma CTs", "plan", study, "--out", out)
    timed("`run`, the same, with the default checks and the report", "run", study, "--out", out)
    timed("`run`, the same again", "run", study, "--out", out)
    row("`run`, the HNSCC table of 399 patients", *afresh(folder, "run", STUDIES / "hnscc.yaml")[:2])
    row("`run`, a signature from tables", *afresh(folder, "run", STUDIES / "lung1-signature.yaml")[:2])
    published = min(out.glob("runs/*"))
    model = published / "models" / "main.json"
    timed("`predict`, a table", "predict", model, published / "lesions.csv", "--out", scores)
    timed("`predict`, 1 CT", "predict", model, one, "--rois", ".*", "--out", scores)
    timed(f"`predict`, {MANY} CTs", "predict", model, many, "--rois", ".*", "--out", scores)
    timed("`review --all`, the 24 sarcoma CTs", "review", study, "--all", "--results", out, "--out", folder / "review")
    row("`ui`, until it is up", _until_it_speaks("ui", "--port", "0"), "")
    row("`serve`, until it is up", _until_it_speaks("serve", study, "--cron", "0 0 29 2 *", "--out", out), "")


def _until_it_speaks(*arguments):
    started = time.monotonic()
    with subprocess.Popen([LESIONWISE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        said = process.stdout.readline()
        process.kill()
    assert b"http://" in said, arguments
    return time.monotonic() - started


def _calls(folder):
    sizes, times = (100, 1000), []
    for patients in (sizes[0], *sizes):  # the first is for imports and compiling
        lesions, outcomes = make_tables(patients, texture_effect=1, seed=1)
        model, others = lesionwise.fit(lesions, outcomes), make_tables(patients, texture_effect=1, seed=2)
        calls = {
            "aggregate": (lesions, "vwa"),
            "fit": (lesions, outcomes),
            "added_value": (lesions, outcomes),
            "compare_methods": (lesions, outcomes),
            "validate": (model, *others),
            "recalibrate": (model, *others),
            "predict": (model, lesions),
            "explain": (model, lesions),
            "plot": (model, *others),
            "events_needed": (lesions,),
            "follow": (pd.concat([lesions.assign(visit="T0"), lesions.assign(visit="T1")]),),
        }
        times.append([_quietly(getattr(lesionwise, name), *arguments) for name, arguments in calls.items()])
    row("call, CPU-seconds", *(f"{count:,} synthetic patients" for count in sizes))
    for name, *own in zip(calls, *times[1:], strict=True):
        row(f"`lesionwise.{name}`", *own)
    seconds = _quietly(lesionwise.run, folder / "sarcoma.yaml", Path(tempfile.mkdtemp(dir=folder)))
    print(f"\n`lesionwise.run` on the 24 sarcoma CTs: {seconds:.3g} CPU-seconds")
