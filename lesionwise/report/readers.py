"""The report's part on the readers of a review: how well they agree, and what they dispute."""

from typing import Any

from lesionwise.report.listings import listing
from lesionwise.results import Results

_MOST_LISTED = 200


def readers(results: Results) -> dict[str, Any] | None:
    """Nothing, unless there are two readers or a decision that was not applied."""
    if (decisions := results.tables.get("review_decisions")) is None:
        return None
    cohort: dict[str, Any] = {"Cohort": "cohort"} if len(results.reviews) > 1 else {}
    agreement = {"About": "about", "Reader": "reader", "Other reader": "other_reader", "Both decided": "n"}
    agreement |= {"Agreement, %": "percent_agreement", "Cohen's kappa": "kappa"}
    subject = {"Patient": "patient_id", "Visit": "visit", "Lesion": "lesion", "About": "about"}
    said = {"By": "by", "Decision": "decision", "Reason": "reason", "Effect": "effect"}
    unapplied = decisions[~decisions["effect"].isin(["applied", "left_out"])]
    names = {own.reader for findings in results.reviews.values() for own in findings.review.readers}
    if len(names) < 2 and unapplied.empty:
        return None
    return {
        "count": len(names),
        "agreement": listing(results.tables.get("reader_agreement"), cohort | agreement),
        "unapplied": listing(unapplied.head(_MOST_LISTED), cohort | subject | said),
        "unlisted": max(len(unapplied) - _MOST_LISTED, 0),
    }
