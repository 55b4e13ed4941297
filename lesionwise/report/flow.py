"""Who was found, and why each was or was not analysed for each endpoint. These are counts of patients."""

from collections import Counter

import pandas as pd

from lesionwise.cohort.admission import COPY_OF, LEARNED_FROM, NO_SITE
from lesionwise.errors import Exclusion
from lesionwise.results import Analysis, Results
from lesionwise.support.grouping import group

# By each one's column in flow.csv.
CAUSES = {
    "only_in_clinical_table": "Only in the clinical table",
    "rejected_in_review": "Rejected or disputed in review",
    "no_usable_scan": "No usable scan or lesion",
    "no_outcome": "No outcome",
    "no_site": "No site",
    "repeated": "A repeat of another patient",
    "lacks_endpoint": "Lacks this endpoint",
    "not_at_landmark": "No scan or not at risk at the landmark",
}


def flow_table(results: Results) -> pd.DataFrame:
    """A row for each endpoint and each cohort that it models, and one for any other cohort."""
    rows = []
    for name in results.cohorts:
        modelled = [
            own for own in results.analyses if name in results.study.modelled_cohorts and own.cohorts[name].has_endpoint
        ]
        lost = lost_before_any_model(results, name)
        rows += [_row(results, name, lost, analysis) for analysis in modelled] or [_row(results, name, lost, None)]
    counts = ["found", *CAUSES, "analysed", "lesions", "events", "held_out", "not_scored"]
    table = pd.DataFrame(rows, columns=["endpoint", "cohort", *counts]).astype(dict.fromkeys(counts, "Int64"))
    order = [*results.study.endpoints, ""]
    return table.sort_values("endpoint", key=lambda names: names.map(order.index), kind="stable", ignore_index=True)


def lost_before_any_model(results: Results, name: str) -> Counter[str]:
    cohort, only_listed = results.cohorts[name], set(results.cohorts[name].only_listed)
    by_patient = group(results.left_out(name), lambda own: own.patient_id)
    return Counter(
        "only_in_clinical_table" if patient in only_listed else _cause(exclusions)
        for patient, exclusions in by_patient.items()
        if patient and patient not in cohort.clinical.ids
    )


def _cause(exclusions: list[Exclusion]) -> str:
    stages = {own.stage for own in exclusions}
    if any(own.reason.startswith((LEARNED_FROM, COPY_OF)) for own in exclusions):
        return "repeated"
    if any(own.reason == NO_SITE for own in exclusions):
        return "no_site"
    return "no_outcome" if "clinical" in stages else "rejected_in_review" if "review" in stages else "no_usable_scan"


def causes_in_words(lost: Counter[str]) -> str:
    return "; ".join(f"{title.lower()}, {lost[cause]:,}" for cause, title in CAUSES.items() if lost[cause])


def _row(results: Results, name: str, lost: Counter[str], analysis: Analysis | None) -> dict[str, object]:
    cohort = results.cohorts[name]
    row: dict[str, object] = {"endpoint": "", "cohort": name, "found": len(cohort) + lost.total()}
    if analysis:
        known = int(cohort.clinical.endpoints[analysis.endpoint].is_known.sum())
        lost = lost + Counter(lacks_endpoint=len(cohort) - known, not_at_landmark=known - len(analysis.cohorts[name]))
        cohort = analysis.cohorts[name]
        row |= {
            "endpoint": analysis.endpoint,
            "events": int(cohort.outcome_table["event"].sum()),
            "held_out": int(cohort.clinical.held_out.sum()),
            "not_scored": _not_scored(analysis, name),
        }
    return row | {cause: lost[cause] for cause in CAUSES} | {"analysed": len(cohort), "lesions": len(cohort.lesions)}


def _not_scored(analysis: Analysis, name: str) -> int:
    """By the main model or, in a cohort that only the signature meets, by that."""
    settings = analysis.study.aggregation
    if analysis.comparison and settings and name in (settings.cohort, *settings.validation):
        # A small cohort has risks and no estimate, while a forest has no model file.
        tables = (
            analysis.tables.get(file, pd.DataFrame(columns=["cohort", "model", "patient_id"]))
            for file in ("risks", "out_of_fold")
        )
        scored_ids = {
            patient
            for rows in tables
            for patient in rows["patient_id"][(rows["cohort"] == name) & (rows["model"] == "main")]
        }
        return len(analysis.cohorts[name]) - len(scored_ids)
    scored = analysis.signature.predictions.get(name) if analysis.signature else None
    return len(analysis.cohorts[name]) - (len(scored.patient_ids) if scored else 0)
