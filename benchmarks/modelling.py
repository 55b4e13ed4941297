"""The comparison of methods at 400 and 4,000 synthetic patients, with about four lesions and 1,218 features each.

python -m benchmarks.modelling
"""

import tempfile
from pathlib import Path

from benchmarks.common import command, row
from lesionwise.features.parameters import feature_names, load_parameters
from lesionwise.synthetic.tables import make_tables

STUDY = """
name: scale
synthetic: true
cohorts:
  c:
    source: {features: lesions.parquet, patient: patient_id, lesion: lesion}
    labels: {primary: T1}
    clinical: {table: outcomes.csv, patient: patient_id, time: time, time_unit: days, event: event}
aggregation: {cohort: c, repeats: 1}  # time is in proportion to repeats
signature: {train: c}
"""


def main(folder):
    names = [name for name in feature_names(load_parameters("geady"), "geady") if not name.endswith("VoxelVolume")]
    (folder / "study.yaml").write_text(STUDY)
    row("patients", "lesions", "comparison, s", "command, s", "worker, GB", "command, GB", "report, MB")
    for patients in (400, 4000):
        lesions, outcomes = make_tables(patients, features=len(names), most_lesions=7, texture_effect=0.5)
        lesions.set_axis([*lesions.columns[:3], *names], axis=1).to_parquet(folder / "lesions.parquet")
        outcomes.to_csv(folder / "outcomes.csv", index=False)
        run = command("run", folder / "study.yaml", out=folder / str(patients))
        seconds, size = (
            run.provenance["timings"]["Analyse"],
            (run.folder / "report.html").stat().st_size,
        )
        row(patients, len(lesions), seconds, run.seconds, run.worker_gb, run.command_gb, size / 1e6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
