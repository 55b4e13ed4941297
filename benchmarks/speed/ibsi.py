"""The `ibsi` preset on real CTs: its values and speed against MIRP's, and its speed against the default standard's."""

import json
import re
import subprocess
from functools import partial
from pathlib import Path

from ruamel.yaml import YAML

import lesionwise
from benchmarks.common import real_scans, row
from benchmarks.speed.scans import whole, write_volume
from benchmarks.speed.timing import cpu_seconds
from lesionwise.features.audit import relative_differences
from tests.features.ibsi_tags import TAGS
from tests.paths import PRESETS

CASES = ("ibsi_STS_035_CT", "ibsi_STS_002_CT", "ibsi1_ct_phantom", "nsclc_LUNG1-002")
FROM_THE_MESH = ("MeshVolume", "SurfaceArea", "SurfaceVolumeRatio", "Sphericity")


def from_mirp(values):
    """MIRP's values under our names. It adds its settings to each tag."""
    bare = {re.sub(r"_d1(_a0.0)?|_fb[sn]_.*", "", tag).replace("_3d", "_3D"): value for tag, value in values.items()}
    return {name: bare[tag] for name, tag in TAGS.items()}


def largest_differences(found, expected):
    """Of the features that come from the surface's mesh, and of the rest."""
    shared = found.index.intersection(list(expected))
    differences = relative_differences(found[shared].to_dict(), {name: expected[name] for name in shared})
    of_mesh = [differences.pop(name) for name in shared if name.endswith(FROM_THE_MESH)]
    return max(of_mesh), max(differences.values())


def main(folder, peer_python):
    default = YAML(typ="safe").load(PRESETS / "ibsi.yaml") | {"standard": "pyradiomics"}
    row("CT", "ml", "`ibsi`, ms", "default, ms", "MIRP, times", "without shape", "mesh's difference", "the rest's")
    for case in CASES:
        (exam,), files = real_scans(case), [folder / "image.nrrd", folder / "mask.nrrd"]
        grid, mask = exam.image.grid, exam.lesions[0].mask
        write_volume(exam.image.voxels, grid, files[0])
        write_volume(whole(mask, grid), grid, files[1])
        ours, theirs = (cpu_seconds(partial(lesionwise.extract, *files, params), 5) for params in ("ibsi", default))
        line = [peer_python, Path(__file__).with_name("mirp_ibsi_script.py"), *files]
        *seconds, values = json.loads(subprocess.run(line, capture_output=True, check=True).stdout.splitlines()[-1])
        differences = largest_differences(lesionwise.extract(*files, "ibsi").iloc[0], from_mirp(values))
        ml = mask.count * grid.spacing.prod() / 1000
        row(case, ml, 1000 * ours, 1000 * theirs, *(mirp / ours for mirp in seconds), *differences)
