"""Reading synthetic feature tables with very many columns."""

import numpy as np
import pandas as pd

from benchmarks.common import row
from benchmarks.speed.timing import LESIONWISE, cpu_seconds, program
from lesionwise.api.arguments import cohort_of
from lesionwise.features.reference import catalogue

PATIENTS = 100
WIDTHS = (5_000, 50_000)
STUDY = """
name: wide
cohorts:
  wide:
    source: {{features: {file}, patient: patient_id{keys}}}
    clinical: {{table: outcomes.csv, patient: patient_id, time: days, time_unit: days, event: died}}
"""


def tables(width):
    """With PyRadiomics' names on many images, and with the user's own."""
    random = np.random.default_rng(0)
    keys = pd.DataFrame(
        {"patient_id": [f"P{n}" for n in range(PATIENTS)], "VoxelVolume": random.uniform(1e3, 1e5, PATIENTS)}
    )
    values = random.normal(size=(PATIENTS, width)).round(6)
    known = list(catalogue()["glcm"])
    standard = [f"image{n // len(known)}_original_glcm_{known[n % len(known)]}" for n in range(width)]
    return [keys.join(pd.DataFrame(values, columns=names)) for names in (standard, [f"deep_{n}" for n in range(width)])]


def costs(folder, width):
    standard, own = tables(width)
    outcomes = standard[["patient_id"]].assign(days=range(1, PATIENTS + 1), died=np.arange(PATIENTS) % 2)
    outcomes.to_csv(folder / "outcomes.csv", index=False)
    standard.to_csv(folder / "standard.csv", index=False)
    standard.to_parquet(folder / "standard.parquet")
    own.to_csv(folder / "own.csv", index=False)

    def plan(file, keys=""):
        (folder / "study.yaml").write_text(STUDY.format(file=file, keys=keys))
        cost = program(LESIONWISE, "plan", folder / "study.yaml", "--out", folder / "out")
        return f"{cost.cpu:.1f} s, {cost.peak_gb:.1f} GB"

    def api(table, pattern=None):
        return f"{cpu_seconds(lambda: cohort_of(table, None, None, pattern, None)):.1f} s"

    return {
        "`plan`, CSV with PyRadiomics' names": plan("standard.csv"),
        "`plan`, the same as parquet": plan("standard.parquet"),
        "`plan`, CSV of `own_features`": plan("own.csv", ", own_features: 'deep_.*'"),
        "`plan`, CSV whose columns are ignored": plan("own.csv"),
        "a DataFrame with PyRadiomics' names": api(standard),
        "a DataFrame of own features": api(own, "deep_.*"),
    }


def main(folder):
    by_width = [costs(folder, width) for width in WIDTHS]
    row(f"{PATIENTS} rows, CPU time", *(f"{width:,} columns" for width in WIDTHS))
    for name in by_width[0]:
        row(name, *(found[name] for found in by_width))
