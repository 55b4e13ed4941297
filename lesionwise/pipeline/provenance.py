"""What went into a run, and how that differs from the run before."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from lesionwise.cohort.lesions import RECIPE, LesionTable
from lesionwise.errors import some
from lesionwise.pipeline.history import Provenance
from lesionwise.pipeline.plan import Plan
from lesionwise.store import FORMAT_VERSION
from lesionwise.support.hashing import digest
from lesionwise.support.locations import is_url
from lesionwise.support.versions import versions

_ONLY_SCHEDULE = {"prefect", "distributed"}  # no number depends on these


def describe_inputs(plan: Plan, extracted: Mapping[str, LesionTable]) -> Provenance:
    """The part of provenance.json that is known once lesions are extracted."""
    logs = {name: lesions.log for name, lesions in extracted.items() if lesions.log}
    audits = [audit for log in logs.values() for audit in log.audits]
    computed_by = sum((log.computed_by for log in logs.values()), Counter[str]())
    settings = {
        name: {image: asdict(parameters) for image, parameters in lesions.settings.items()}
        for name, lesions in extracted.items()
    }
    rows = {name: _row_digests(lesions.rows) for name, lesions in extracted.items()}
    transient = sum(exclusion.transient for lesions in extracted.values() for exclusion in lesions.exclusions)
    return {
        "format_version": FORMAT_VERSION,
        "created": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "study": _without_locations(plan.study.model_dump(mode="json", by_alias=True, exclude_none=True)),
        "study_key": plan.study.key,
        "extraction": next((parameters for by_image in settings.values() for parameters in by_image.values()), None),
        "extractions": settings,
        "versions": versions(),
        "features_computed_by": [{"versions": names, "lesions": count} for names, count in computed_by.most_common()],
        "input_hashes": plan.input_hashes,
        "lesions_computed": sum(log.computed for log in logs.values()),
        "lesions_cached": sum(log.cached for log in logs.values()),
        "engine": next((log.extraction.engine for log in logs.values()), None),
        "engine_check": {
            "agrees": not any(audit.disagreements for audit in audits) if audits else None,
            "lesions": list(map(asdict, audits)),
        },
        "to_retry": transient + sum(log.failed_controls for log in logs.values()),
        "data_credits": {name: log.listing.credits for name, log in logs.items() if log.listing.credits},
        "patients": rows | {name: log.contents for name, log in logs.items()},
        "lesion_rows": rows,
        "exclusions_hash": digest([(name, *_exclusions(lesions)) for name, lesions in extracted.items()]),
    }


def is_up_to_date(previous: Provenance, plan: Plan) -> bool:
    """Known from listings alone, without opening a scan or a cache entry."""
    return previous["input_hashes"] == plan.input_hashes and not previous["to_retry"] and not _upgrades(previous)


def changes(previous: Provenance, current: Provenance) -> list[str]:
    """Empty if the results would be the same. A file that was only touched or moved is no change."""
    news = [change for cohort in current["patients"] for change in _patient_changes(cohort, previous, current)]
    for name, value in current["input_hashes"].items():
        if name.endswith(("/images", "/features")) or previous["input_hashes"].get(name) == value:
            continue
        news.append(
            "the settings or lesionwise's version changed" if name == "settings" else f"the {name} table changed"
        )
    news += _upgrades(previous)
    if not news and previous["exclusions_hash"] != current["exclusions_hash"]:
        return ["the exclusions changed"]
    return news


def _patient_changes(cohort: str, previous: Provenance, current: Provenance) -> list[str]:
    before, now = previous["patients"].get(cohort, {}), current["patients"][cohort]
    rows_now = current["lesion_rows"][cohort]
    rows_before = previous.get("lesion_rows", {}).get(cohort, rows_now)  # version 0.1.0 stored none
    differences = {
        "added": [patient for patient in now if patient not in before],
        "changed": [
            patient
            for patient in now
            if patient in before
            and (before[patient], rows_before.get(patient)) != (now[patient], rows_now.get(patient))
        ],
        "gone": [patient for patient in before if patient not in now],
    }
    return [f"{cohort}: {len(ids)} {what} ({some(ids, quote=False)})" for what, ids in differences.items() if ids]


def _upgrades(previous: Provenance) -> list[str]:
    return [
        f"{name} went from {before} to {now}"
        for name, now in versions().items()
        if name not in _ONLY_SCHEDULE and (before := previous["versions"].get(name, now)) != now
    ]


def _row_digests(lesions: pd.DataFrame) -> dict[str, str]:
    """By patient. These change with a corrected header too, which leaves the voxels as they were."""
    lesions = lesions.drop(columns=RECIPE, errors="ignore")  # a change of settings is told as such
    columns = digest(lesions.columns.tolist())
    rows = pd.util.hash_pandas_object(lesions, index=False).groupby(lesions["patient_id"])
    return {str(patient): digest(columns, sorted(hashes))[:16] for patient, hashes in rows}


def _exclusions(lesions: LesionTable) -> tuple[object, ...]:
    """The words of a passing failure may differ from one try to the next, and that is no news."""
    listed = [
        (e.patient_id, e.lesion, e.stage, "" if e.transient else e.reason, *filter(None, [e.visit]))
        for e in sorted(lesions.exclusions)
    ]
    return listed, lesions.log.failed_controls if lesions.log else 0


def _without_locations(setting: Any) -> Any:
    """A folder or file can be named after a patient."""
    if isinstance(setting, dict):
        return {key: _without_locations(value) for key, value in setting.items()}
    if isinstance(setting, list):
        return [_without_locations(value) for value in setting]
    if isinstance(setting, str) and (os.path.isabs(setting) or is_url(setting)):
        return "(location not stored)"
    return setting
