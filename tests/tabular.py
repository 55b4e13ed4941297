"""Whole analyses of synthetic tables, in this process and without Prefect."""

from dataclasses import replace

import pandas as pd

from lesionwise.api.arguments import cohort_of
from lesionwise.cohort.clinical import Clinical
from lesionwise.cohort.follow_up import endpoint_in
from lesionwise.features.reference import catalogue
from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import analyse_cohorts
from lesionwise.pooling.patients import Patients
from lesionwise.study import parse_study
from lesionwise.support.executor import IN_PROCESS
from lesionwise.synthetic.tables import make_tables
from lesionwise.tables.reading import Table

NAMES = [
    f"{image}_{kind}_{name}"
    for image, kind, count in (
        ("original", "glcm", 12),
        ("original", "firstorder", 10),
        ("original", "shape", 6),
        ("wavelet-HLH", "glrlm", 12),
    )
    for name in list(catalogue()[kind])[:count]
]


def tables(patients, prefix="P", **options):
    """As `make_tables`, under real feature names so that a file of them can be read."""
    lesions, outcomes = make_tables(patients, **options)
    lesions.columns = [*lesions.columns[:3], *NAMES]
    return [table.assign(patient_id=prefix + table["patient_id"]) for table in (lesions, outcomes)]


def cohort(folder, name, lesions, outcomes=None, rules=None, **clinical):
    """Write the tables, and return the cohort's part of a study."""
    lesions.to_csv(folder / f"{name}.csv", index=False)
    spec = {"source": {"features": f"{name}.csv", "patient": "patient_id", "lesion": "lesion"}} | (rules or {})
    if outcomes is None:
        return spec
    outcomes.to_csv(folder / f"{name}-outcomes.csv", index=False)
    columns = {"patient": "patient_id", "time": "time", "time_unit": "days", "event": "event"}
    return spec | {"clinical": {"table": f"{name}-outcomes.csv"} | columns | clinical}


def analyse(folder, **study):
    plan = make_plan(parse_study({"name": "synthetic", "synthetic": True} | study, str(folder)))
    return analyse_cohorts(plan, plan.tables, IN_PROCESS)


def verdicts(results, endpoint=0):
    """By question."""
    return {verdict.question: verdict for verdict in results.analyses[endpoint].verdicts}


def patients_of(lesions, labels=None, seed=0):
    admitted = cohort_of(lesions, None, labels, None, None)
    return Patients.of(admitted, admitted.lesions.features, seed)


def with_outcomes(ids):
    """A clinical table in which each of these patients has an outcome."""
    table = Table.of(pd.DataFrame({"patient_id": list(ids), "time": 1, "event": 1}), "outcomes")
    return replace(Clinical.blank(table.cells.index), endpoints={"survival": endpoint_in(table)}).by_patient(
        table, "patient_id"
    )
