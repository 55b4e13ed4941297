"""A Dask worker preload that plants faults. A lesion is marked for one by the intensity it is filled with."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np

CRASHES, HANGS, KILLS_ONCE, WAITS = 1001, 1002, 1003, 1004


def dask_setup(worker):
    from lesionwise.features import kernels
    from lesionwise.features.kernels import zones
    from lesionwise.imaging import files

    folder, extract, zone_features, open_file = (
        Path(os.environ["SABOTAGE"]),
        kernels.extract,
        zones.features,
        files._open,
    )
    faults = (folder / "faults").read_text().split()

    def faulty(voxels, mask, *rest):
        mark = np.median(voxels[mask])
        if "crash" in faults and mark == CRASHES:
            ctypes.string_at(0)
        if "hang" in faults and mark == HANGS:
            ctypes.PyDLL(None).sleep(3600)  # without letting go of the interpreter
        if "kill" in faults and mark == KILLS_ONCE and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if "wait" in faults and mark == WAITS:
            (folder / "waiting").touch()
            time.sleep(3600)
        return extract(voxels, mask, *rest)

    def only_own_disk(url):
        return open_file(url if "://" in url or url.startswith(worker.local_directory) else f"/another/machine{url}")

    kernels.extract = faulty
    if "wrong" in faults:
        zones.features = lambda *given: {name: 1.001 * value for name, value in zone_features(*given).items()}
    if "no-disk" in faults:
        files._open = only_own_disk


def environment(folder, *faults):
    (folder / "faults").write_text(" ".join(faults))
    return {"SABOTAGE": str(folder), "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__file__])}
