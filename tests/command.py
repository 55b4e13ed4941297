"""Running a study, by the installed command or in this process, and reading what it published."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pandas as pd

import lesionwise
from tests.services import BIN


class Command:
    def __init__(self, env=None):
        self.env = env or {}

    def __call__(self, *arguments, status=0, env=None, cwd=None, **options):
        done = subprocess.run(
            [BIN / "lesionwise", *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=900,
            env=os.environ | self.env | (env or {}),
            cwd=cwd,
            **options,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert status != 2 or "Traceback" not in done.stderr
        return done

    def run(self, study, out, *arguments, **options):
        self("run", study, "--out", out, *arguments, **options)
        return Run(out)


class Run:
    """The latest run in an output folder."""

    def __init__(self, out):
        self.folder = Path(out, "runs", json.loads(Path(out, "latest.json").read_text())["run"])
        self.provenance = json.loads((self.folder / "provenance.json").read_text())
        self.lesions = pd.read_parquet(self.folder / "lesions.parquet")
        self.exclusions = pd.read_csv(self.folder / "exclusions.csv", dtype=str, keep_default_na=False)
        self.report = (self.folder / "report.html").read_text()

    def table(self, name):
        return pd.read_csv(self.folder / f"{name}.csv")

    @property
    def work(self):
        return self.provenance["lesions_computed"], self.provenance["lesions_cached"]


def run_here(study, out):
    lesionwise.run(study, out)
    return Run(out)


def everything_stored(out):
    """The names and unzipped content of all results and cache."""
    paths = [path for path in Path(out).rglob("*") if path.is_file()]
    contents = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths]
    return b"\n".join([*(str(path.relative_to(out)).encode() for path in paths), *contents])


def write_study(path, **study):
    """JSON is YAML."""
    path.write_text(json.dumps({"name": path.stem} | study, default=str))
    return path
