"""What went into a run, and how that differs from the run before."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from lesionwise.errors import some
from lesionwise.pipeline.plan import Plan
from lesionwise.results import Results, versions
from lesionwise.store import FORMAT_VERSION
from lesionwise.support.hashing import digest

Provenance = dict[str, Any]


def describe_inputs(results: Results) -> Provenance:
    """The part of provenance.json that is known once lesions are extracted."""
    plan, extracted = results.plan, {name: cohort.extracted for name, cohort in results.cohorts.items()}
    audits = [audit for own in extracted.values() for audit in own.audits]
    return {
        "format_version": FORMAT_VERSION,
        "created": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "study": plan.study.model_dump(mode="json", by_alias=True, exclude_none=True),
        "extraction": plan.parameters and asdict(plan.parameters),
        "versions": versions(),
        "input_hashes": plan.input_hashes,
        "lesions_computed": sum(own.computed for own in extracted.values()),
        "lesions_cached": sum(own.cached for own in extracted.values()),
        "engine": next((own.engine for own in extracted.values() if own.engine), None),
        "engine_check": {
            "agrees": not any(a.disagreements for a in audits) if audits else None,
            "lesions": list(map(asdict, audits)),
        },
        "to_retry": sum(own.failed_controls + sum(e.transient for e in own.exclusions) for own in extracted.values()),
        "data_credits": {
            name: cohort.listing.credits for name, cohort in plan.cohorts.items() if cohort.listing.credits
        },
        "notices": results.notices,
        "patients": {name: own.contents for name, own in extracted.items()},
        "exclusions_hash": digest(
            [
                (name, e.patient_id, e.lesion, e.stage)
                for name, cohort in results.cohorts.items()
                for e in cohort.exclusions
            ],
            [own.failed_controls for own in extracted.values()],
        ),
    }


def is_up_to_date(previous: Provenance | None, plan: Plan) -> bool:
    """Known from listings alone, without opening a scan or a cache entry."""
    return bool(previous and previous["input_hashes"] == plan.input_hashes and not previous["to_retry"])


def changes(previous: Provenance, current: Provenance) -> list[str]:
    """Empty if the results would be the same. A file that was only touched or moved is no change."""
    found = []
    for cohort, now in current["patients"].items():
        before = previous["patients"].get(cohort, {})
        differences = {
            "added": [patient for patient in now if patient not in before],
            "changed": [patient for patient in now if before.get(patient, now[patient]) != now[patient]],
            "gone": [patient for patient in before if patient not in now],
        }
        found += [f"{cohort}: {len(ids)} {what} ({some(ids, quote=False)})" for what, ids in differences.items() if ids]
    for name, value in current["input_hashes"].items():
        if not name.endswith(("/images", "/features")) and previous["input_hashes"].get(name) != value:
            found.append(
                "the settings or lesionwise's version changed" if name == "settings" else f"the {name} table changed"
            )
    return found or ["the exclusions changed"] * (previous["exclusions_hash"] != current["exclusions_hash"])
