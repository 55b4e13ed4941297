"""The report's first screen: four questions, answered in plain words."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from lesionwise.aggregation.design import TESTED, VOLUME
from lesionwise.aggregation.folds import BEST, COMBINED
from lesionwise.results import Results

Verdict = Literal["Yes", "No", "In part", "Not tested"]
Finding = tuple[Verdict, str]
QUESTIONS = (
    "Does radiomics beat tumour volume?",
    "Does it beat shuffled voxels?",
    "Does it add to the clinical model?",
    "Are there enough events to say?",
)
USEFUL_GAIN = 0.05  # in C-index


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: Verdict
    text: str


def answers(results: Results) -> list[Answer]:
    """From the aggregation study if there is one, else from the signature's validation cohorts."""
    if results.comparison:
        findings = _from_comparison(results.comparison.table, results.comparison.holdout)
    elif results.signature:
        findings = _from_signature(results.signature.tables["signature"], results.signature.failure)
    else:
        return []
    return [Answer(question, *finding) for question, finding in zip(QUESTIONS, findings, strict=True)]


def interval(row: Any, value: str, low: str, high: str, sign: str = "") -> str:
    if pd.isna(row[value]):
        return ""
    return f"{row[value]:{sign}.3f} ({row[low]:{sign}.3f} to {row[high]:{sign}.3f})".replace("-", "\u2212")


def c_index(row: Any) -> str:
    return interval(row, "c_index", "ci_low", "ci_high")


def difference(row: Any, rival: str) -> str:
    bound = f"delta_{rival}" if f"delta_{rival}_low" in row else "delta"
    return interval(row, f"delta_{rival}", f"{bound}_low", f"{bound}_high", "+")


def _named(row: Any) -> str:
    method = "the method chosen inside each training fold" if row["method"] == BEST else f"“{row['method']}”"
    return method + (f" in patients with {row['min_lesions']} or more lesions" if row["min_lesions"] > 1 else "")


def _from_comparison(table: pd.DataFrame, holdout: pd.DataFrame | None) -> list[Finding]:
    tried = table[table["method"].isin(TESTED)].dropna(subset="delta_volume")
    if tried.empty:
        why = next((reason for reason in table["reason"] if reason), "no radiomic method applies")
        return [
            ("Not tested", f"No radiomic model could be evaluated: {why}."),
            *[_UNTESTED] * 2,
            ("No", "There is no estimate."),
        ]
    winners = tried[tried["beats_volume"]]
    # The method chosen in training is the fair summary, since the top row of many flatters.
    pool = winners if len(winners) else tried
    row = pool.assign(other=pool["method"] != BEST).sort_values(["min_lesions", "other"], kind="stable").iloc[0]
    volume = table[(table["method"] == VOLUME) & (table["min_lesions"] == row["min_lesions"])].iloc[0]
    gain = (
        f"the C-index is {row['c_index']:.3f} against {row['c_index'] - row['delta_volume']:.3f} for total volume, a "
        f"difference of {difference(row, 'volume')}."
    )
    if len(winners):
        first: Finding = (
            "Yes",
            f"Radiomics beats tumour volume in {len(winners)} of {len(tried)} comparisons, after correcting for them "
            f"all. For {_named(row)}, {gain}",
        )
    else:
        first = (
            "No",
            f"Radiomics adds nothing to tumour volume that this study can show: none of {len(tried)} comparisons "
            f"beats it, after correcting for them all. For {_named(row)}, {gain}",
        )
    if holdout is not None:
        own = holdout[(holdout["method"] == row["method"]) & (holdout["min_lesions"] == row["min_lesions"])].iloc[0]
        found = (
            f"the difference is {difference(own, 'volume')}"
            if pd.notna(own["delta_volume"])
            else f"there is no estimate: {own['reason']}"
        )
        unconfirmed = first[0] == "Yes" and not own["delta_low"] > 0
        first = ("In part" if unconfirmed else first[0], f"{first[1]} In the held-out set {found}.")
    precision = _enough(
        int(volume["n_patients"]),
        int(volume["n_events"]),
        row["delta_low"],
        row["delta_high"],
        len(winners) > 0,
    )
    return [first, _shuffled(row, tried), _clinical(table), precision]


_UNTESTED: Finding = ("Not tested", "There is no model to compare.")
_NO_CONTROL: Finding = ("Not tested", "This needs images, with the negative control left on.")


def _shuffled(row: Any, tried: pd.DataFrame) -> Finding:
    if pd.isna(row["delta_shuffled"]):
        return ("Not tested", f"There is no estimate: {row['reason']}.") if row["reason"] else _NO_CONTROL
    found = f"For {_named(row)}, real voxels differ from shuffled ones by {difference(row, 'shuffled')}."
    if row["beats_shuffled"]:
        return "Yes", f"Radiomics beats shuffled voxels, so the arrangement of voxels matters. {found}"
    if count := tried["beats_shuffled"].sum():
        return "In part", f"{found} That does not survive correction, but {count} other comparisons do."
    return (
        "No",
        f"Shuffling the voxels inside each lesion does no harm that this study can show, after correction. {found}",
    )


def _clinical(table: pd.DataFrame) -> Finding:
    rows = table[table["method"] == COMBINED]
    if rows.empty:
        return "Not tested", "List `covariates` in the study file to fit a clinical model."
    row = rows.iloc[0]
    if pd.isna(row["delta_clinical"]):
        return "Not tested", f"There is no estimate: {row['reason']}."
    text = f"Adding radiomics, volume included, to the covariates changes the C-index by {difference(row, 'clinical')}."
    if not row["beats_clinical"] and rows["beats_clinical"].any():
        return "In part", f"{text} It adds only among patients with more lesions."
    return "Yes" if row["beats_clinical"] else "No", text


def _enough(patients: int, events: int, low: float, high: float, shown: bool) -> Finding:
    found = (
        f"{events:,} events in {patients:,} patients fix the difference from volume to within ±{(high - low) / 2:.3f}."
    )
    if shown:
        return "Yes", f"{found} That is enough to show a gain of this size."
    if high < USEFUL_GAIN:
        return "Yes", f"{found} That rules out a gain of {USEFUL_GAIN} or more."
    return "No", f"{found} A real gain of up to {high:.2f} could have been missed."


def _from_signature(table: pd.DataFrame, failure: str) -> list[Finding]:
    validation = table[table["in_sample"].eq(False)].dropna(subset="c_index")
    signature = validation[validation["model"] == "signature"].dropna(subset="delta_volume")
    if signature.empty:
        why = (
            f"The signature could not be fitted: {failure}."
            if failure
            else "No validation cohort gives an estimate, and in-sample figures cannot tell."
        )
        return [("Not tested", why), *[_UNTESTED] * 2, ("No", "There is no estimate.")]
    volume = _in_cohorts(signature, "volume", "The signature minus volume")
    if volume[0] == "No":
        volume = ("No", f"Radiomics adds nothing to tumour volume that this study can show. {volume[1]}")
    row = signature.loc[signature["n_events"].idxmax()]
    enough = _enough(
        int(row["n_patients"]),
        int(row["n_events"]),
        row["delta_volume_low"],
        row["delta_volume_high"],
        row["delta_volume_low"] > 0,
    )
    shuffled, staged = (
        signature.dropna(subset="delta_shuffled"),
        validation[validation["model"] == "signature_plus_stage"].dropna(subset="delta_stage"),
    )
    return [
        volume,
        _in_cohorts(shuffled, "shuffled", "Real minus shuffled voxels") if len(shuffled) else _NO_CONTROL,
        _in_cohorts(staged, "stage", "The signature with stage, minus stage alone")
        if len(staged)
        else ("Not tested", "Name a `stage` column in the training and validation cohorts."),
        (enough[0], f"In {row['cohort']}, {enough[1]}"),
    ]


def _in_cohorts(rows: pd.DataFrame, rival: str, subject: str) -> Finding:
    """Yes needs every validation cohort, so that adding cohorts cannot buy a yes."""
    above = rows[f"delta_{rival}_low"] > 0
    found = "; ".join(f"{difference(row, rival)} in {row['cohort']}" for _, row in rows.iterrows())
    return "Yes" if above.all() else "In part" if above.any() else "No", f"{subject}, in C-index: {found}."
