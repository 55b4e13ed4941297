"""The report's tables about patients and scanners."""

import pandas as pd

from lesionwise.errors import some
from lesionwise.report.flow import CAUSES
from lesionwise.report.listings import TextTable, as_it_is, listing
from lesionwise.report.table1 import SMD
from lesionwise.report.wording import Words, number
from lesionwise.results import Results
from lesionwise.review.applying import Tally

_MOST_NAMED = 30  # exclusions.csv has them all


def cohort_listings(results: Results, of_report: dict[str, pd.DataFrame]) -> dict[str, TextTable | None]:
    tables = results.tables
    return {
        "flow": _flow(results, of_report["flow"]),
        "review": as_it_is(_review(results)) if _has_review(results) else None,
        "exclusions": as_it_is(_exclusions(results.exclusions)),
        "cohorts": _patients(of_report["table1"]) if "table1" in of_report else None,
        "scanners": _scanners(tables["scanners"]) if "scanners" in tables else None,
        "scanner_effects": as_it_is(_scanner_effects(tables["scanner_effects"]))
        if "scanner_effects" in tables
        else None,
    }


def _flow(results: Results, table: pd.DataFrame) -> TextTable | None:
    """A cause that took nobody has no column."""
    names = {own.endpoint: Words(own.trained_in().outcome_name, own.kind).title for own in results.analyses}
    causes = {title: cause for cause, title in CAUSES.items() if table[cause].any()}
    titles = {"Endpoint": "endpoint", "Cohort": "cohort", "Patients found": "found", **causes, "Analysed": "analysed"}
    titles |= {"Their lesions": "lesions", "Events or positives": "events"}
    titles |= {
        title: name for name, title in (("held_out", "Held out"), ("not_scored", "Not scored")) if table[name].any()
    }
    return listing(table.assign(endpoint=table["endpoint"].map(names)), {**titles})


def _patients(table: pd.DataFrame) -> TextTable:
    header = [
        "Characteristic",
        *(
            f"SMD, {title.removeprefix(SMD)}" if kind.kind == "f" else title
            for title, kind in table.dtypes.iloc[1:].items()
        ),
    ]
    return TextTable(
        header, [[own if isinstance(own, str) else number(own, ".2f") for own in row] for row in table.to_numpy()]
    )


def _has_review(results: Results) -> bool:
    return any(cohort.review for cohort in results.study.cohorts.values())


def _review(results: Results) -> pd.DataFrame:
    rows = {}
    for name, cohort in results.cohorts.items():
        tally = Tally.of(cohort.lesions)
        rows[name] = {
            "Lesions reviewed": tally.reviewed,
            "Kept as drawn": tally.kept,
            "Corrected": tally.corrected,
            "Rejected": tally.rejected,
            "Patients rejected whole": tally.patients_rejected,
        }
    return pd.DataFrame(rows).T.rename_axis("Cohort").reset_index()


def _exclusions(table: pd.DataFrame) -> pd.DataFrame:
    part = (table.get("visit", "") + " " + table["lesion"]).str.strip()
    who = table["patient_id"].replace("", "unknown") + (" (" + part + ")").where(part != "", "")
    grouped = who.groupby([table["cohort"], table["stage"], table["reason"]]).agg(
        ["size", lambda names: some(names, _MOST_NAMED, quote=False)]
    )
    return grouped.reset_index().set_axis(["Cohort", "Stage", "Reason", "Count", "Patients and lesions"], axis=1)


def _scanners(table: pd.DataFrame) -> TextTable | None:
    levels = table["level"].astype(str) + " (" + table["patients"].astype(str) + ")"
    joined = levels.groupby([table["cohort"], table["factor"]], sort=False).agg("; ".join).reset_index(name="levels")
    return listing(joined, {"Cohort": "cohort", "Factor": "factor", "Patients at each level": "levels"})


def _scanner_effects(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (cohort, factor), tests in table.groupby(["cohort", "factor"], sort=False):
        top = tests[tests["follows"]].nlargest(3, "variance_explained")
        strongest = ", ".join(
            f"{name} ({share:.0%})" for name, share in zip(top["feature"], top["variance_explained"], strict=True)
        )
        rows.append((cohort, factor, f"{tests['follows'].sum():,} of {len(tests):,}", strongest))
    return pd.DataFrame(
        rows,
        columns=["Cohort", "Factor", "Features that follow it", "Strongest, with rank variance explained"],
    )
