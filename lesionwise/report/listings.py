"""The report's tables, as text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.cohorts.clinical import columns_of, stage_name
from lesionwise.cohorts.join import CohortData
from lesionwise.features.names import VOLUMES
from lesionwise.report.answers import c_index, difference
from lesionwise.results import Results
from lesionwise.stats.curves import kaplan_meier
from lesionwise.stats.outcomes import Outcomes

Column = str | Callable[[Any], object]


@dataclass(frozen=True)
class Listing:
    header: list[str]
    rows: list[list[str]]


def listing(table: pd.DataFrame | None, columns: dict[str, Column]) -> Listing | None:
    """Each column is a name in `table` or a function of a row. Columns with nothing in them are left out."""
    if table is None or table.empty:
        return None
    records = table.to_dict("records")
    cells = {
        title: [cell(row.get(c) if isinstance(c, str) else c(row)) for row in records] for title, c in columns.items()
    }
    cells = {title: column for title, column in cells.items() if any(column)}
    return Listing(list(cells), [list(row) for row in zip(*cells.values(), strict=True)])


def cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | float | np.number):
        return (
            f"{value:,.0f}"
            if float(value).is_integer() or abs(float(value)) >= 100
            else f"{value:.3g}".replace("-", "\u2212")
        )
    return str(value)


def _minus(rival: str) -> Column:
    def text(row: Any) -> str:
        if f"delta_{rival}" not in row or row.get("method") == "total_volume":
            return ""
        return difference(row, rival) + " ★" * (row.get(f"beats_{rival}") is True)

    return text


def _cohort(row: Any) -> str:
    return f"{row['cohort']} (in-sample)" if row["in_sample"] is True else str(row["cohort"])


_COUNTS: dict[str, Column] = {"Patients": "n_patients", "Events": "n_events"}
_COMPARISON: dict[str, Column] = {
    "Method": "method",
    **_COUNTS,
    "C-index": c_index,
    "Minus volume": _minus("volume"),
    "Minus shuffled": _minus("shuffled"),
    "Why there is no number": "reason",
}
_COLUMNS: dict[str, dict[str, Column]] = {
    "published_protocol": {
        "Least lesions": "min_lesions",
        "Method": "method",
        "Bootstrap median": "bootstrap_median",
        "Same, outcomes shuffled": "bootstrap_median_shuffled",
        "Refit on test set": "test_refit",
        "Refit, outcomes shuffled": "test_refit_shuffled",
        "Note": "reason",
    },
    "signature": {
        "Cohort": _cohort,
        "Model": "model",
        **_COUNTS,
        "C-index": c_index,
        **{f"Minus {rival}": _minus(rival) for rival in ("volume", "stage", "shuffled")},
        "Why there is no number": "reason",
    },
    "signature_subgroups": {
        "Cohort": _cohort,
        "Subgroup": lambda row: f"{row['variable']}: {row['level']}",
        **_COUNTS,
        "C-index": lambda row: "too few" if row["reason"] else c_index(row),
        "Minus volume": _minus("volume"),
        "Levels' scores differ, p": "risk_differs_p",
    },
    "signature_accuracy": {
        "Cohort": _cohort,
        "Log-rank\u00a0p": "log_rank_p",
        **{f"AUC, {years}\u00a0y": f"auc_{years}y" for years in (1, 2, 3, 5)},
        "Integrated Brier": "integrated_brier",
        "Brier with no model": "integrated_brier_no_model",
        "Up to year": "brier_up_to_years",
    },
    "cluster_tests": {
        "Variable": "variable",
        "Patients": "n_patients",
        "χ²": "chi_squared",
        "p": "p_value",
        "Smallest expected count": "smallest_expected_count",
    },
    "scanners": {"Cohort": "cohort", "Factor": "factor", "Patients at each level": "levels"},
}


def comparison_listings(table: pd.DataFrame) -> dict[int, Listing | str | None]:
    """For each subgroup a table or, if no row has a number, the reason."""
    return {
        n: listing(rows, _COMPARISON) if rows["c_index"].notna().any() else str(rows["reason"].iloc[-1])
        for n, rows in table.groupby("min_lesions")
    }


def study_listings(results: Results) -> dict[str, Listing | None]:
    tables = dict(results.tables)
    if (published := tables.get("published_protocol")) is not None:
        real, shuffled = (published[published["outcomes"] == kind] for kind in ("real", "shuffled"))
        tables["published_protocol"] = real.merge(shuffled, on=["min_lesions", "method"], suffixes=("", "_shuffled"))
    if (scanners := tables.get("scanners")) is not None:
        levels = scanners["level"].astype(str) + " (" + scanners["patients"].astype(str) + ")"
        tables["scanners"] = (
            levels.groupby([scanners["cohort"], scanners["factor"]], sort=False)
            .agg("; ".join)
            .reset_index(name="levels")
        )
    listings = {name: listing(tables.get(name), columns) for name, columns in _COLUMNS.items()}
    summaries = {
        "scanner_effects": _scanner_effects,
        "feature_screen": _screen,
        "lesion_influence": _influence,
        "stability": _stability,
    }
    listings |= {name: _plain(summarise(tables[name])) for name, summarise in summaries.items() if name in tables}
    listings |= {
        "flow": _plain(_flow(results)),
        "exclusions": _plain(_exclusions(results.exclusions)),
        "cohorts": _plain(_cohorts(results.cohorts.values())),
    }
    if results.signature and results.signature.model:
        listings["terms"] = _plain(_terms(results))
    if results.comparison:
        listings["left_out"] = _plain(_left_out(results.comparison.left_out))
        listings["drivers"] = _plain(_drivers(results.comparison.influence))
    return listings


def _plain(table: pd.DataFrame) -> Listing | None:
    return listing(table, {str(name): name for name in table.columns})


def _flow(results: Results) -> pd.DataFrame:
    rows = []
    for name, cohort in results.cohorts.items():
        kept = set(cohort.clinical.index)
        lost = {e.patient_id for e in cohort.exclusions} - kept - {""}
        clinical = {e.patient_id for e in cohort.exclusions if e.stage == "clinical"}
        unimaged = clinical - cohort.found_ids
        counts = (
            len(kept | lost),
            len(unimaged),
            len(lost - clinical),
            len(clinical - unimaged),
            len(kept),
            len(cohort.lesions),
        )
        unmodelled = results.exclusions.query("stage == 'model' and cohort == @name")["patient_id"].nunique()
        rows.append((name, *counts, sum(e.patient_id in kept for e in cohort.exclusions), unmodelled))
    titles = [
        "Cohort",
        "Patients found",
        "Only in the clinical table",
        "No usable lesion",
        "No outcome",
        "In the results",
        "Their lesions",
        "Their lesions excluded",
        "Patients left out of a model",
    ]
    return pd.DataFrame(rows, columns=titles)


def _exclusions(table: pd.DataFrame) -> pd.DataFrame:
    who = table["patient_id"].replace("", "unknown") + (" (" + table["lesion"] + ")").where(table["lesion"] != "", "")
    grouped = who.groupby([table["cohort"], table["stage"], table["reason"]]).agg(["size", ", ".join])
    return grouped.reset_index().set_axis(["Cohort", "Stage", "Reason", "Count", "Patients and lesions"], axis=1)


def _spread(values: pd.Series) -> str:
    middle, low, high = values.quantile([0.5, 0.25, 0.75])
    return f"{cell(middle)} ({cell(low)} to {cell(high)})"


def _median_years(outcomes: Outcomes) -> str:
    curve = kaplan_meier(outcomes)["survival"]
    return f"{curve.index[curve <= 0.5][0] / 365.25:.1f}" if (curve <= 0.5).any() else "not reached"


def _cohorts(cohorts: Iterable[CohortData]) -> pd.DataFrame:
    columns = {}
    for cohort in (cohort for cohort in cohorts if len(cohort.lesions)):
        lesions, clinical = cohort.lesions, cohort.clinical
        volumes = lesions[next(name for name in ("volume_mm3", *VOLUMES) if name in lesions)].groupby(
            lesions["patient_id"]
        )
        facts = {
            "Patients": cell(len(clinical)),
            "Lesions a patient": _spread(volumes.size()),
            "Total volume, ml": _spread(volumes.sum() / 1000),
        }
        if "time" in clinical:
            outcomes = Outcomes.of(clinical)
            facts |= {"Events": cell(outcomes.events), "Median survival, years": _median_years(outcomes)}
            facts["Median follow-up, years (reverse Kaplan-Meier)"] = _median_years(
                Outcomes(outcomes.time, ~outcomes.event)
            )
        stages = columns_of(clinical, "stage").map(stage_name, na_action="ignore")
        for name, column in (
            item
            for table in (columns_of(clinical, "covariate"), stages, columns_of(clinical, "subgroup"))
            for item in table.items()
        ):
            levels = column.value_counts().head(12).sort_index()
            measured = column.dtype == float and column.nunique() > 10
            facts[name] = (
                _spread(column) if measured else "; ".join(f"{cell(level)}: {n}" for level, n in levels.items())
            )
            facts[name] += f"; {missing} missing" if (missing := column.isna().sum()) else ""
        columns[f"Cohort {cohort.name}"] = facts
    return pd.DataFrame(columns).rename_axis("Measure").reset_index()


def _left_out(table: pd.DataFrame) -> pd.DataFrame:
    grouped = table["min_lesions"].astype(str).groupby([table["method"], table["reason"]], sort=False).agg(", ".join)
    return grouped.reset_index().set_axis(["Left out", "Why", "In subgroups of at least"], axis=1)


def _terms(results: Results) -> pd.DataFrame:
    assert results.signature and results.signature.model
    terms = pd.DataFrame(
        [(t.name, np.exp(t.weight)) for t in results.signature.model.terms],
        columns=["Feature", "Hazard ratio for each SD"],
    )
    if (found := results.tables.get("volume_correlation")) is None:
        return terms
    correlations = found.pivot(index="feature", columns="cohort", values="spearman").add_prefix(
        "Spearman with volume in "
    )
    return terms.set_index("Feature").reindex([*terms["Feature"], "signature"]).join(correlations).reset_index()


def _screen(table: pd.DataFrame) -> pd.DataFrame:
    counts = table.groupby(table.apply(_cohort, axis=1), sort=False)["significant"].agg(["size", "sum"])
    validation = table[~table["in_sample"]]
    if (cohorts := validation["cohort"].nunique()) > 1:
        hits = validation.groupby("feature")["significant"].sum()
        counts.loc["every validation cohort"] = len(hits), (hits == cohorts).sum()
    return counts.reset_index().set_axis(["Cohort", "Features", "Split survival at FDR 10%"], axis=1)


def _stability(table: pd.DataFrame) -> pd.DataFrame:
    summary = table.groupby("source").agg(
        a=("n_subjects", "first"),
        b=("icc", "median"),
        c=("icc", lambda icc: (icc >= 0.9).sum()),
        d=("icc", "size"),
    )
    return summary.reset_index().set_axis(["Source", "Tumours", "Median ICC", "ICC of 0.9 or more", "Features"], axis=1)


def _scanner_effects(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (cohort, factor), own in table.groupby(["cohort", "factor"], sort=False):
        top = own[own["follows"]].nlargest(3, "variance_explained")
        strongest = ", ".join(
            f"{name} ({share:.0%})" for name, share in zip(top["feature"], top["variance_explained"], strict=True)
        )
        rows.append((cohort, factor, f"{own['follows'].sum():,} of {len(own):,}", strongest))
    return pd.DataFrame(
        rows,
        columns=["Cohort", "Factor", "Features that follow it", "Strongest, with rank variance explained"],
    )


def _influence(table: pd.DataFrame) -> pd.DataFrame:
    worst = (
        table.assign(size=table["change_in_sd"].abs())
        .groupby(["model", "patient_id"], sort=False)[["size", "changes_risk_group"]]
        .max()
    )
    summary = worst.groupby("model", sort=False).agg(
        a=("size", "size"), b=("size", "median"), c=("changes_risk_group", lambda c: f"{c.mean():.0%}")
    )
    return summary.reset_index().set_axis(
        [
            "Model",
            "Patients with a lesion to spare",
            "Median largest move, in SD of risk",
            "Can change risk group",
        ],
        axis=1,
    )


def _drivers(table: pd.DataFrame) -> pd.DataFrame:
    """Under the method chosen in training, or failing that the first."""
    if table.empty:
        return table
    model = max(table["model"].unique(), key=lambda name: name.startswith("best_by_cv"))
    own = table[(table["model"] == model) & table["drives_risk"]]
    top = own.loc[
        own["change_in_sd"].abs().sort_values(ascending=False).index[:8],
        ["model", "patient_id", "lesion", "change_in_sd", "changes_risk_group"],
    ]
    return top.set_axis(
        ["Model", "Patient", "Lesion that drives the risk", "Move without it, in SD", "Changes risk group"],
        axis=1,
    )
