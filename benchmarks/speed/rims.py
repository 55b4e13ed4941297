"""What a 5 mm rim adds to a lesion's time, beside the time of a round lesion with the rim's volume."""

from functools import partial

import numpy as np

from benchmarks.common import real_scans, row
from benchmarks.speed.scans import CT
from benchmarks.speed.timing import cpu_seconds
from lesionwise.features.lesions import LesionJob, compute, crop_lesions
from lesionwise.features.parameters import load_parameters
from lesionwise.features.records import Extraction
from lesionwise.imaging.exam import Exam, Lesion
from lesionwise.imaging.geometry import Mask
from lesionwise.imaging.masks.regions import region_masks
from lesionwise.study import RoiRules
from lesionwise.synthetic.cohort import ellipsoid

PRESETS = ("geady", "aerts", "ibsi")
PLAIN, WITH_RIM = RoiRules(), RoiRules(regions={"rim": {"outside_mm": 5}})


def measure(exam, rules, preset):
    extraction = Extraction(rules, load_parameters(preset))
    views, _ = crop_lesions(exam, extraction.settings("", "CT"), extraction)
    assert np.isfinite(compute(LesionJob(views[0], "real", 0), extraction).values).all()


def main():
    (real,) = real_scans(CT)
    grid, tumour = real.image.grid, real.lesions[0].mask
    centre = grid.to_points((np.argwhere(tumour.voxels).mean(axis=0) + tumour.start)[::-1])

    def with_ball(radius):
        return Exam.of(real.outlined, [Lesion("", "", 1, Mask.trimmed(ellipsoid(grid, centre, np.full(3, radius))))])

    row("lesion", "its rim, ml", *PRESETS)
    for name, exam in {"1 cm": with_ball(5), "3 cm": with_ball(15), "whole tumour": real}.items():
        mm3 = region_masks(exam, exam.lesions[0], WITH_RIM)["rim"].count * grid.spacing.prod()
        jobs, cells = [(exam, WITH_RIM), (exam, PLAIN), (with_ball(np.cbrt(0.75 * mm3 / np.pi)), PLAIN)], []
        for preset in PRESETS:
            both, lesion, ball = (1000 * cpu_seconds(partial(measure, *job, preset), 7) for job in jobs)
            cells.append(f"{both - lesion:.0f} ms, against {ball:.0f}")
        row(name, mm3 / 1000, *cells)
