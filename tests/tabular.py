"""Whole analyses of synthetic tables, in this process and without Prefect."""

from lesionwise.evaluation.runner import one_by_one
from lesionwise.features.reference import catalogue
from lesionwise.pipeline import analysis
from lesionwise.pipeline.plan import make_plan
from lesionwise.study import parse_study
from lesionwise.synthetic.tables import make_tables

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
    return analysis.analyse(plan, {name: cohort.extracted for name, cohort in plan.cohorts.items()}, one_by_one)


def verdicts(results, endpoint=0):
    """By question."""
    return {verdict.question: verdict for verdict in results.analyses[endpoint].verdicts}
