"""The report's first screen: four questions, answered in plain words."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from lesionwise.aggregation.design import BEST, tested_methods
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS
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
_ADDS_NOTHING = "Radiomics adds nothing to tumour volume that this study can show"
_NO_CONTROL: Finding = ("Not tested", "This needs images, with the negative control left on.")


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: Verdict
    text: str


def answers(results: Results) -> list[Answer]:
    """From the aggregation study if there is one, else from the signature's validation cohorts."""
    signature = results.signature and results.signature.tables["signature"]
    if results.comparison:
        findings = _from_comparison(results.comparison.table, results.comparison.holdout)
        findings[0] = findings[0] if signature is None else _with_validation(findings[0], signature)
    elif results.signature:
        findings = _from_signature(signature, results.signature.failure)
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
    tried = table[table["method"].isin(tested_methods())].dropna(subset="delta_volume")
    if tried.empty:
        why = next((reason for reason in table["reason"] if reason), "no radiomic method applies")
        return _untested(f"No radiomic model could be evaluated: {why}.")
    winners = tried[tried["beats_volume"]]
    # The method chosen in training is the fair summary, since the top row of many flatters.
    pool = winners if len(winners) else tried
    row = pool.assign(other=pool["method"] != BEST).sort_values(["min_lesions", "other"], kind="stable").iloc[0]
    volume = _with_holdout(_volume(row, tried, table), holdout, row, "volume")
    return [
        volume,
        _with_holdout(_shuffled(row, tried), holdout, row, "shuffled"),
        _clinical(table, holdout),
        _enough(f"For {_named(row)}", row, row["delta_low"], row["delta_high"], shown=volume[0] == "Yes"),
    ]


def _untested(why: str) -> list[Finding]:
    nothing: Finding = ("Not tested", "There is no model to compare.")
    return [("Not tested", why), nothing, nothing, ("No", "There is no estimate.")]


def _row_like(table: pd.DataFrame, row: Any, method: str) -> Any:
    """That method's row in the same subgroup, or None."""
    found = table[(table["method"] == method) & (table["min_lesions"] == row["min_lesions"])]
    return found.iloc[0] if len(found) else None


def _volume(row: Any, tried: pd.DataFrame, table: pd.DataFrame) -> Finding:
    gain = (
        f"For {_named(row)}, the C-index is {row['c_index']:.3f} against {row['c_index'] - row['delta_volume']:.3f} "
        f"for total volume, a difference of {difference(row, 'volume')}."
    )
    if not row["beats_volume"]:
        several = f": none of {len(tried)} comparisons beats it, after correcting for them all" * (len(tried) > 1)
        return (
            "No",
            f"{_ADDS_NOTHING}{several}. {gain}",
        )
    text = (
        f"Radiomics beats tumour volume in {tried['beats_volume'].sum()} of {len(tried)} comparisons, after "
        f"correcting for them all. {gain}"
    )
    count = _row_like(table, row, "lesion_count")
    if count is not None and count["c_index"] >= row["ci_low"]:
        return "In part", f"{text} But counting lesions does about as well, at {count['c_index']:.3f}."
    return "Yes", text


def _with_holdout(finding: Finding, holdout: pd.DataFrame | None, row: Any, rival: str) -> Finding:
    """A yes stands only if the held-out set confirms it."""
    if holdout is None or finding[0] == "Not tested":
        return finding
    own, (verdict, text) = _row_like(holdout, row, row["method"]), finding
    low, high = (own[f"delta_{end}" if rival == "volume" else f"delta_{rival}_{end}"] for end in ("low", "high"))
    found = f"the difference is {difference(own, rival)}" if pd.notna(low) else f"there is no estimate: {own['reason']}"
    if verdict != "No" and high < 0:
        return "No", f"The held-out set contradicts cross-validation: there {found}. In cross-validation: {text}"
    return "In part" if verdict == "Yes" and not low > 0 else verdict, f"{text} In the held-out set {found}."


def _with_validation(finding: Finding, signature: pd.DataFrame) -> Finding:
    rows = _validated(signature, "signature").dropna(subset="delta_volume")
    if rows.empty:
        return finding
    verdict, text = finding
    _, validated = _in_cohorts(rows, "volume", "The signature minus volume")
    contradicted = verdict == "Yes" and (rows["delta_volume_high"] < 0).any()
    return "In part" if contradicted else verdict, f"{text} {validated}"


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


def _clinical(table: pd.DataFrame, holdout: pd.DataFrame | None) -> Finding:
    rows = table[table["method"] == CLINICAL_PLUS_RADIOMICS]
    if rows.empty:
        return "Not tested", "List covariates in the study file to fit a clinical model."
    row = rows.iloc[0]
    if pd.isna(row["delta_clinical"]):
        return "Not tested", f"There is no estimate: {row['reason']}."
    base = row["c_index"] - row["delta_clinical"]
    text = (
        f"The covariates with total volume score {base:.3f}. With radiomics, that changes by "
        f"{difference(row, 'clinical')}."
    )
    if not row["beats_clinical"] and rows["beats_clinical"].any():
        return "In part", f"{text} It adds only among patients with more lesions."
    return _with_holdout(("Yes" if row["beats_clinical"] else "No", text), holdout, row, "clinical")


def _enough(subject: str, row: Any, low: float, high: float, *, shown: bool) -> Finding:
    found = (
        f"{subject}, {row['n_events']:,.0f} events in {row['n_patients']:,.0f} patients fix the difference from "
        f"volume to within ±{(high - low) / 2:.3f}."
    )
    if shown:
        return "Yes", f"{found} That is enough to show a gain of this size."
    if high < USEFUL_GAIN:
        return "Yes", f"{found} That rules out a gain of {USEFUL_GAIN} or more for that model."
    return "No", f"{found} A gain of up to {high:.2f} is neither shown nor ruled out."


def _validated(table: pd.DataFrame, model: str) -> pd.DataFrame:
    return table[table["in_sample"].eq(False) & (table["model"] == model)]


def _from_signature(table: pd.DataFrame, failure: str) -> list[Finding]:
    signature = _validated(table, "signature")
    if signature["delta_volume"].isna().all():
        why = "No validation cohort gives an estimate, and in-sample figures cannot tell."
        return _untested(f"The signature could not be fitted: {failure}." if failure else why)
    verdict, text = _in_cohorts(signature, "volume", "The signature minus volume")
    added, together = _in_cohorts(
        _validated(table, "signature_plus_volume"), "volume", "The two together, minus volume"
    )
    if verdict == "No" and added in ("Yes", "In part"):
        verdict, text = "In part", f"The signature does not beat volume, but adds to it. {text}"
    row = signature.loc[signature.dropna(subset="delta_volume")["n_events"].idxmax()]
    low, high, staged = row["delta_volume_low"], row["delta_volume_high"], _validated(table, "signature_plus_stage")
    return [
        (verdict, f"{_ADDS_NOTHING}. " * (verdict == "No") + f"{text} {together}"),
        _in_cohorts(signature, "shuffled", "Real minus shuffled voxels")
        if signature["delta_shuffled"].notna().any()
        else _NO_CONTROL,
        _in_cohorts(staged, "stage", "The signature with stage, minus stage")
        if len(staged)
        else ("Not tested", "Name a stage column in the training and validation cohorts."),
        _enough(f"In {row['cohort']}", row, low, high, shown=low > 0 and row["ci_low"] > 0.5),
    ]


def _in_cohorts(rows: pd.DataFrame, rival: str, subject: str) -> Finding:
    """Yes needs every validation cohort, so that adding cohorts cannot buy one, and a model better than chance."""
    above = (rows[f"delta_{rival}_low"] > 0) & (rows["ci_low"] > 0.5)
    found = "; ".join(
        f"{difference(row, rival)} in {row['cohort']}"
        + ", where the model is no better than chance" * bool(row["ci_low"] <= 0.5)
        if pd.notna(row[f"delta_{rival}"])
        else f"no estimate in {row['cohort']} ({row['reason'] or f'no {rival} to compare with'})"
        for _, row in rows.iterrows()
    )
    if rows[f"delta_{rival}"].isna().all():
        return "Not tested", f"{subject}: {found}."
    return "Yes" if above.all() else "In part" if above.any() else "No", f"{subject}: {found}."
