"""`lesionwise plan`: what a run would fetch and do. It writes nothing and starts no server."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.from_scans import foresee
from lesionwise.cohort.landmark import at_landmark
from lesionwise.errors import counted
from lesionwise.pipeline.plan import Plan, make_plan
from lesionwise.review.applying import apply_review
from lesionwise.stats.outcomes import YEAR
from lesionwise.store import Store
from lesionwise.study import Study, load_study
from lesionwise.support.progress import printable
from lesionwise.tasks.workers import Workers


def preview(study: str, out: str, *, as_json: bool) -> str:
    settings, store = load_study(study), Store(out)
    store.check_bucket()
    with Workers() as executor:
        plan = make_plan(settings, store, remember=False, executor=executor)
    tables = {name: apply_review(plan.cohorts[name].review, table) for name, table in plan.tables.items()}
    admitted = plan.admit(tables | {name: foresee(*scans) for name, scans in plan.scans.items()})
    admitted |= {name: at_landmark(admitted[name], settings.landmark) for name in settings.modelled_cohorts}
    cohorts = {name: _facts(plan, cohort, store) for name, cohort in admitted.items()}
    steps = [step for step in ("aggregation", "signature") if getattr(settings, step)]
    problems = list(dict.fromkeys(_problems(settings, admitted)))
    if as_json:
        return json.dumps(
            {"name": settings.name, "cohorts": cohorts, "analyses": steps, "problems": problems}, indent=1
        )
    lines = [f"The study {settings.name!r} {'can run, but:' if problems else 'is sound.'}"]
    lines += [f"  {problem}" for problem in problems]
    for name, facts in cohorts.items():
        kept = counted(facts["patients_kept"], "patient")
        found = f" of the {facts['patients']:,} found" if facts["left_out"] else ""
        lines.append(f"{name}: {kept}{found}, {facts['features']:,} features a lesion")
        lines += [f"  {count:,} left out: {reason}" for reason, count in list(facts["left_out"].items())[:5]]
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


def _facts(plan: Plan, cohort: Cohort, store: Store) -> dict[str, Any]:
    """Of outcomes, the primary endpoint's."""
    planned, scans = plan.cohorts[cohort.name], plan.scans.get(cohort.name)
    listing = scans.listing if scans else None
    patients = scans.listing.patients if scans else []
    cached = {p.patient_id for p in patients}
    cached -= {
        p.patient_id for p in patients if scans and not store.has_cached("patients", scans.extraction.patient_key(p))
    }
    outcomes = next((endpoint.table.dropna() for endpoint in cohort.clinical.endpoints.values()), None)
    reasons = {
        e.patient_id: e.reason for e in cohort.lesions.exclusions if e.patient_id not in {"", *cohort.clinical.ids}
    }
    return {
        "patients": len(planned.patient_ids),
        "patients_kept": len(cohort),
        "left_out": dict(Counter(reasons.values()).most_common()),
        "series": listing.series if listing else 0,
        "download_bytes": sum(size for name, size in listing.download_bytes.items() if name not in cached)
        if listing
        else 0,
        "patients_cached": len(cached),
        "features": len(planned.features),
        "patients_with_outcome": None if outcomes is None else len(outcomes),
        "events": None if outcomes is None else int(outcomes["event"].sum()),
        "median_years": outcomes["time"].median() / YEAR
        if outcomes is not None and len(outcomes) and "time" in outcomes
        else None,
        "only_in_clinical_table": len(cohort.only_listed),
        "credits": listing.credits if listing else [],
        "notices": [*(listing.notices if listing else []), *cohort.readings],
    }


def _problems(study: Study, cohorts: dict[str, Cohort]) -> Iterator[str]:
    """What will keep the run from answering a question well."""
    for name in sorted(study.modelled_cohorts):
        cohort = cohorts[name].for_endpoint(next(iter(cohorts[name].clinical.endpoints)))
        if shortfall := cohort.outcomes(cohort.clinical.ids).shortfall:
            yield f"cohort {name!r} keeps {shortfall}."
    aggregation = study.aggregation
    for trained_in, name in study.validated_pairs:
        training = cohorts[trained_in].without_holdout()
        endpoint = next(shared for shared in training.clinical.endpoints if shared in cohorts[name].clinical.endpoints)
        cohort, is_compared = cohorts[name].for_endpoint(endpoint), aggregation and name in aggregation.validation
        combat = aggregation.combat if aggregation and is_compared else None
        is_foreseen = combat and (combat == "site" or training.batches(combat).any())  # TCIA's listing does not say
        if training.clinical.site.notna().any() and cohort.clinical.site.isna().all():
            yield f"{trained_in!r} has a `site` and {name!r} has none. Give it one, unless it is a single hospital."
        if warning := cohort.outlines_unlike(training):
            yield warning
        if reason := cohort.unfit_to_validate(training, combat if is_foreseen else None):
            yield f"nobody in {name!r} can be validated: {reason}."
        elif is_compared and (reason := cohort.clinical.unlike_covariates(training.clinical.levels)):
            yield f"no clinical model can be validated in {name!r}: {reason}."
