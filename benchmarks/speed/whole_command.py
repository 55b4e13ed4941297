"""The command from DICOM, start-up included, beside the scripts that a user could write in its place."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import SimpleITK as sitk

from benchmarks.common import real_scans, row, unpacked
from benchmarks.speed import scans
from benchmarks.speed.timing import afresh, cpu_seconds, program
from lesionwise import features
from lesionwise.features import reference
from lesionwise.features.cropping import Cropper
from lesionwise.features.parameters import load_parameters
from lesionwise.imaging.geometry import Mask
from lesionwise.support.limits import LESION_LITRES
from lesionwise.synthetic.cohort import ellipsoid

HERE = Path(__file__).parent
FEWER = 20  # patients; enough to start a cluster, and each layout of lesions twice
SMALL_CT = "ibsi_STS_002_CT"


def cohort(folder, peer_python, patients, rounds):
    """The tools take turns, since a shared machine's speed drifts."""
    has_peer = subprocess.run([peer_python, "-c", "import pictologics"], capture_output=True).returncode == 0
    inputs = {1: folder / "dicom/some/one", FEWER: folder / "dicom/some", patients: folder / "dicom"}
    jobs = []
    for number in range(patients):
        written = scans.write_patient(inputs[min(count for count in inputs if count > number)], number)
        jobs.append({"series": str(written / "image"), "lesions": _for_peer(folder, number % scans.LAYOUTS)})
    os.sync()
    os.environ["NUMBA_THREADING_LAYER"] = "workqueue"  # for pictologics, whose processes are forked

    def ours(count):
        return afresh(folder, "extract", inputs[count], "--rois", ".*", *(["--workers", "2"] if count > 1 else []))

    def peer(count):
        (folder / "jobs.json").write_text(json.dumps(jobs[:count]))
        return program(peer_python, HERE / "pictologics_script.py", folder / "jobs.json")

    def reading(job):
        _into_memory(Path(job["series"]))
        return cpu_seconds(lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(job["series"])))

    tools = {"lesionwise": ours} | ({"pictologics": peer} if has_peer else {})
    for tool in tools.values():
        tool(FEWER)  # to compile
    costs, readings = {(name, count): [] for count in inputs for name in tools}, []
    for _ in range(rounds):
        for name, count in costs:
            _into_memory(inputs[count])
            costs[name, count].append(tools[name](count))
        readings += map(reading, jobs[FEWER::4])
    row("tool", "patients", "wall, s", "its range", "CPU, s", "largest process, GB")
    typical = {key: np.median(own, axis=0).tolist() for key, own in costs.items()}
    for key, (wall, cpu, peak) in typical.items():
        row(*key, wall, f"{min(costs[key]).wall:.3g} to {max(costs[key]).wall:.3g}", cpu, peak)
    added = (typical["lesionwise", patients][1] - typical["lesionwise", FEWER][1]) / (patients - FEWER)
    print(f"\nEach added patient: {added:.3f} CPU-seconds, {added / median(readings):.2f} of SimpleITK's reading")
    if has_peer:
        ratio = typical["lesionwise", patients][0] / typical["pictologics", patients][0]
        print(f"{patients} patients: {ratio:.2f} of the wall time of SimpleITK and pictologics")
    else:
        print("pictologics is not installed; see --peer-python")


def peers(folder, peer_python):
    """The whole job from DICOM and RTSTRUCT, for one patient with four lesions, start-up included."""
    patient, geady = scans.write_patient(folder, 0), Path(features.__file__).parent / "presets" / "geady.yaml"
    row("tool", "wall, s", "CPU, s")
    row("lesionwise", *min(afresh(folder, "extract", patient, "--rois", ".*") for _ in range(2))[:2])
    row("rt-utils and PyRadiomics", *program(peer_python, HERE / "rtutils_script.py", patient, geady)[:2])
    row("MIRP", *program(peer_python, HERE / "mirp_script.py", patient)[:2])


def _into_memory(folder):
    """Or the first tool to read a file would pay for the disk, and the next would not."""
    for path in folder.rglob("*.dcm"):
        path.read_bytes()


@cache
def _for_peer(folder, layout):
    image, described = scans.series(scans.CT)[0], []
    cropper = Cropper(image, load_parameters("geady"))
    for index, mask in enumerate(scans.lesions(scans.CT, layout)):
        path, crop = folder / "masks" / f"{layout}-{index}.nrrd", cropper.crop(mask)
        scans.write_volume(mask.voxels, scans.box_grid(mask, image.grid), path)
        lowest = {
            name: float(voxels[crop.mask].min())
            for kind in ("Original", "Wavelet")
            for name, voxels in reference.filtered(kind, crop.voxels, crop.mask, crop.spacing, {})
        }
        described.append({"mask": str(path), "lowest": lowest})
    return described


def start(folder, rounds):
    """One scan with one lesion, beside a PyRadiomics script with the same settings."""
    grid, defaults = scans.series(scans.CT)[0].grid, folder / "defaults.yaml"
    defaults.write_text("imageType: {Original: {}}")
    full_size = scans.write_patient(folder, 0, masks=scans.lesions(scans.CT, 0)[3:])
    scans.write_volume(scans.whole(scans.lesions(scans.CT, 0)[3], grid), grid, full_size / "mask.nrrd")
    with unpacked(SMALL_CT) as case:
        small = shutil.move(case / "dicom", folder / "small")
    (exam,) = real_scans(SMALL_CT)
    scans.write_volume(scans.whole(exam.lesions[0].mask, exam.image.grid), exam.image.grid, small / "mask.nrrd")
    cases = {
        "a full-size CT, PyRadiomics' defaults": (full_size, defaults),
        "a cropped CT, `geady`": (small, Path(features.__file__).parent / "presets" / "geady.yaml"),
        "a cropped CT, PyRadiomics' defaults": (small, defaults),
    }
    row("one scan", "`extract`, wall, s", "CPU, s", "the script, wall, s", "CPU, s", "ratio of wall times")
    for name, (patient, params) in cases.items():
        script = sys.executable, HERE / "pyradiomics_script.py", patient / "image", patient / "mask.nrrd", params
        command = "extract", patient, "--rois", ".*", "--params", params
        pairs = [(afresh(folder, *command), program(*script)) for _ in range(1 + rounds)]
        ours, theirs = np.median(pairs[1:], axis=0).tolist()  # the first compiles
        row(name, *ours[:2], *theirs[:2], ours[0] / theirs[0])


def demo(folder):
    """With nothing compiled and no Prefect database, and then as later runs find things."""
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "numba")
    row("the demo", "wall, s", "CPU, s")
    row("the first time", *afresh(folder, "demo")[:2])
    row("compiled", *afresh(folder, "demo")[:2])
    del os.environ["NUMBA_CACHE_DIR"]


def memory(folder):
    """Round outlines in a full-size CT: just within the limit for a lesion, and as large as a trunk."""
    grid = scans.series(scans.CT)[0].grid
    middle = grid.to_points(np.array(grid.size) / 2)
    row("outline, litres", "`geady`, GB", "`aerts`, GB")
    for number, litres in enumerate((0.01, 2, 0.99 * LESION_LITRES, 35)):
        ball = Mask.trimmed(ellipsoid(grid, middle, np.full(3, np.cbrt(litres * 1e6 * 3 / 4 / np.pi))))
        patient = scans.write_patient(folder, number, masks=[ball, scans.lesions(scans.CT, 0)[0]])
        costs = [afresh(folder, "extract", patient, "--rois", ".*", "--params", name) for name in ("geady", "aerts")]
        row(litres, *(cost.peak_gb for cost in costs))
