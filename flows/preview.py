"""`lesionwise plan`: what a run would fetch and do. It writes nothing and starts no server."""

import json
from typing import Any

from lesionwise.cohort.endpoints import outcome_columns
from lesionwise.errors import counted
from lesionwise.pipeline.plan import CohortPlan, make_plan
from lesionwise.store import Store
from lesionwise.study import load_study
from lesionwise.support.progress import printable
from lesionwise.tasks.local import map_on_workers


def preview(study: str, out: str, *, as_json: bool) -> str:
    settings, store = load_study(study), Store(out)
    store.check_bucket()
    plan = make_plan(settings, store, remember=False, spread=map_on_workers)
    cohorts = {
        name: _facts(cohort, next(iter(settings.cohorts[name].outcomes), ""), store)
        for name, cohort in plan.cohorts.items()
    }
    steps = [step for step in ("aggregation", "signature") if getattr(settings, step)]
    if as_json:
        return json.dumps({"name": settings.name, "cohorts": cohorts, "analyses": steps}, indent=1)
    lines = [f"The study {settings.name!r} is sound."]
    for name, facts in cohorts.items():
        lines.append(f"{name}: {counted(facts['patients'], 'patient')}, {facts['features']:,} features a lesion")
        if facts["series"]:
            lines.append(
                f"  {facts['series']:,} series; {facts['patients_cached']:,} patients are already cached in {store.url}"
            )
        if facts["download_bytes"]:
            lines.append(f"  at most {facts['download_bytes'] / 1e9:,.1f} GB to download")
        if facts["patients_with_outcome"]:
            median = "" if facts["median_years"] is None else f", median time {facts['median_years']:.3g} years"
            lines.append(
                f"  {facts['patients_with_outcome']:,} have an outcome: {counted(facts['events'], 'event')}{median}"
            )
        if facts["only_in_clinical_table"]:
            lines.append(f"  {facts['only_in_clinical_table']:,} more are only in the clinical table")
        lines += [
            f"  doi:{credit['doi']}, {credit['licence']}. {credit['citation']}".rstrip() for credit in facts["credits"]
        ]
        lines += [f"  {notice}" for notice in facts["notices"]]
    return "\n".join(map(printable, [*lines, f"Analyses: {', '.join(steps) or 'none'}."]))


def _facts(cohort: CohortPlan, endpoint: str, store: Store) -> dict[str, Any]:
    """Of outcomes, the primary endpoint's."""
    listing, extraction = cohort.listing, cohort.extraction
    cached = {
        p.patient_id for p in listing.patients if extraction and store.has_cached("patients", extraction.patient_key(p))
    }
    outcomes = median_years = None
    if cohort.clinical is not None:
        outcomes = outcome_columns(cohort.clinical.loc[list(cohort.listed_as.values())], endpoint).dropna()
        if len(outcomes) and "time" in outcomes:
            median_years = outcomes["time"].median() / 365.25
    return {
        "patients": len(cohort.patient_ids),
        "series": listing.series,
        "download_bytes": sum(size for patient, size in listing.download_bytes.items() if patient not in cached),
        "patients_cached": len(cached),
        "features": len(cohort.features),
        "patients_with_outcome": None if outcomes is None else len(outcomes),
        "events": None if outcomes is None else int(outcomes["event"].sum()),
        "median_years": median_years,
        "only_in_clinical_table": 0 if cohort.clinical is None else len(cohort.clinical) - len(cohort.listed_as),
        "credits": listing.credits,
        "notices": [*listing.notices, *cohort.readings],
    }
