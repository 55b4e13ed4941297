"""The whole command from DICOM, start-up included. Linux only, since it reads peak memory from /proc.

python -m benchmarks.commands [added_lesions] [memory] [many_scans] [first_run]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import balls, command, real_scans, row, whole
from lesionwise.imaging.geometry import Grid, Image
from lesionwise.synthetic import dicom
from lesionwise.synthetic.cohort import make_scan, save


def full_size_ct():
    """LUNG1-002, repeated along its axis to 512 x 512 x 200, and its tumour."""
    (scan,) = real_scans("nsclc_LUNG1-002")
    grid = scan.image.grid
    voxels = np.concatenate([scan.image.voxels, scan.image.voxels[::-1]])[:200]
    return Image(voxels, Grid((512, 512, 200), grid.spacing, grid.origin, grid.direction)), scan.lesions[0].mask


def write(folder, name, image, contours):
    slices = dicom.ct_series(name, image)
    save([*slices, dicom.rtstruct(slices, [(f"L{number}", own) for number, own in enumerate(contours)])], folder / name)


def outlines(image, masks):
    return [dicom.outline(whole(mask, image), image.grid) for mask in masks]


def plain_seconds(image, mask):
    import SimpleITK as sitk

    from benchmarks.lesions import best_of
    from benchmarks.peers import plain

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    return best_of(1, plain(image, mask))


def added_lesions(folder):
    """What each 1 cm lesion adds to the wall time, on one worker: 101 lesions against 1."""
    image, _ = full_size_ct()
    masks = balls(image, 10, 101)
    write(folder, "P", image, outlines(image, masks))
    baseline = plain_seconds(image, masks[0])
    row("engine", "1 lesion, s", "101 lesions, s", "each added, s", "plain PyRadiomics, s", "ratio")
    for engine in ("kernels", "pyradiomics"):
        one, many = (
            min(
                command(
                    "extract",
                    folder / "P",
                    "--rois",
                    rois,
                    "--workers",
                    1,
                    "--engine",
                    engine,
                    out=tempfile.mkdtemp(dir=folder),
                ).seconds
                for _ in range(2)
            )
            for rois in ("L0", "L.*")
        )
        row(engine, one, many, (many - one) / 100, baseline, baseline * 100 / (many - one))


def memory(folder):
    image, tumour = full_size_ct()
    write(folder, "P", image, outlines(image, [tumour, *balls(image, 30, 2)]))
    row("preset", "engine", "worker, GB")
    for preset in ("aerts", "geady"):
        for engine in ("kernels", "pyradiomics"):
            run = command(
                "extract",
                folder / "P",
                "--rois",
                ".*",
                "--params",
                preset,
                "--engine",
                engine,
                "--workers",
                1,
                out=folder / f"{preset}-{engine}",
            )
            row(preset, engine, run.worker_gb)


def many_scans(folder):
    grid = Grid((60, 60, 16), np.array([0.98, 0.98, 4.0]), np.array([-29.0, -29.0, -30.0]), np.eye(3))
    row("scans", "first run, s", "of which extraction, s", "command, GB", "worker, GB", "unchanged re-run, s")
    for start, count in ((0, 100), (100, 1000)):
        for number in range(start, count):
            image, masks = make_scan(np.random.default_rng(number), 1, 0.5, grid)
            write(folder / "dicom", f"P{number}", image, [dicom.outline(mask, grid) for mask in masks])
        first, again = (command("extract", folder / "dicom", "--rois", ".*", out=folder / str(count)) for _ in range(2))
        assert (first.provenance["lesions_computed"], again.provenance["lesions_computed"]) == (count, 0)
        row(
            count,
            first.seconds,
            first.provenance["timings"]["Extract lesions"],
            first.command_gb,
            first.worker_gb,
            again.seconds,
        )


def first_run(folder):
    """The demo with nothing compiled and no Prefect database, and then as later runs find things."""
    os.environ.update(NUMBA_CACHE_DIR=str(folder / "numba"), PREFECT_HOME=str(folder / "prefect"))
    row("demo, first time, s", "demo, compiled, s")
    row(*(command("demo", out=folder / name).seconds for name in ("cold", "warm")))
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "numba-again")
    program = (
        "from lesionwise.features import kernels, parameters; import numpy as np; v = "
        "np.random.default_rng(0).integers(0, 99, (20, 20, 20)); kernels.extract(v, np.pad(np.ones((8, 8, 8), bool), "
        "6), np.ones(3), parameters.load_parameters('geady'))"
    )
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", program], check=True)
    row("compiling the feature kernels, s", time.monotonic() - started)


if __name__ == "__main__":
    for benchmark in (added_lesions, memory, many_scans, first_run):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
