"""The report's tables about one endpoint's models."""

from typing import Any

import pandas as pd

from lesionwise.analyses.comparison.analysis import Comparison
from lesionwise.analyses.comparison.design import BEST, MAIN, family_of
from lesionwise.analyses.comparison.details import RECALIBRATED
from lesionwise.errors import counted
from lesionwise.evaluation.baselines import VOLUME
from lesionwise.evaluation.verdicts import CROSS_VALIDATION, HELD_OUT
from lesionwise.models.scoring import HORIZON_YEARS
from lesionwise.report.listings import Column, TextTable, as_it_is, capital, listing
from lesionwise.report.model_names import contender_name, model_title, rival_name, sample_name, words_of
from lesionwise.report.wording import c_index, difference, number, p_value, with_interval
from lesionwise.results import Analysis


def model_listings(analysis: Analysis) -> dict[str, TextTable | None]:
    tables = dict(analysis.tables)
    if (published := tables.get("published_protocol")) is not None:
        real, shuffled = (published[published["outcomes"] == kind] for kind in ("real", "shuffled"))
        tables["published_protocol"] = real.merge(shuffled, on=["min_lesions", "method"], suffixes=("", "_shuffled"))
    if (subgroups := tables.get("model_subgroups")) is not None:
        tables["model_subgroups"] = subgroups[subgroups["model"] == MAIN]
    if (accuracy := tables.get("model_accuracy")) is not None:
        tables["separation"] = accuracy[accuracy["model"] != RECALIBRATED]
    if (sites := tables.get("sites")) is not None:
        tables["sites"] = pd.concat(ranked_methods(rows, analysis) for _, rows in sites.groupby("site", sort=False))
    for name in ("model_subgroups", "signature_subgroups"):
        if name in tables:
            tables[name] = tables[name][tables[name]["n_patients"] > 0]
    listings = {name: listing(tables.get(file), columns) for name, (file, columns) in _plain_tables(analysis).items()}
    listings["comparisons"] = as_it_is(_comparisons(analysis))
    summaries = {"feature_screen": _screen, "lesion_influence": _influence, "stability": _stability}
    listings |= {name: as_it_is(summarise(tables[name])) for name, summarise in summaries.items() if name in tables}
    if "signature_hazard_ratios" in tables:
        listings["terms"] = as_it_is(_terms(analysis))
    if "lesion_influence" in tables and analysis.comparison and (main := analysis.comparison.main):
        listings["driving_lesions"] = as_it_is(_driving_lesions(tables["lesion_influence"], main.name))
    if analysis.comparison:
        listings["left_out"] = as_it_is(_left_out(analysis.comparison.left_out))
        listings["development"] = as_it_is(_development(analysis, analysis.comparison))
    return listings


def ranked_methods(table: pd.DataFrame, analysis: Analysis) -> pd.DataFrame:
    """Best first, with each one's `title`. Rows with no patients, or that only repeat another, are left off."""
    main = analysis.comparison.main if analysis.comparison else None
    is_main = (table["method"] == main.name) & (table["min_lesions"] == main.min_lesions) if main else False
    titles = table["method"].map(model_title)
    table = table.assign(title=titles.mask(table["method"] == (main and main.name), titles + " (main model)"))
    figures = ["min_lesions", "n_patients", "c_index", "ci_low", "ci_high"]
    is_repeat = (table["same_as"] != "") | (table.duplicated(figures) & table["c_index"].notna())
    kept = table[(table["n_patients"] > 0) & (~is_repeat | is_main | (table["method"] == VOLUME))]
    return kept.sort_values(["min_lesions", "c_index"], ascending=[True, False], kind="stable")


def method_listings(table: pd.DataFrame, analysis: Analysis) -> dict[int, TextTable | str | None]:
    """For each subgroup that has patients, a table or, if no row has a number, the reason."""
    columns: dict[str, Column] = {
        "Method": "title",
        **_counts(analysis),
        words_of(analysis).index: c_index,
        "Minus total volume": _minus("volume"),
        "Minus shuffled": _minus("shuffled"),
        "In the files": "method",
        "Why there is no number": "reason",
    }
    return {
        n: listing(rows, columns) if rows["c_index"].notna().any() else str(rows["reason"].iloc[-1])
        for n, rows in ranked_methods(table, analysis).groupby("min_lesions")
    }


def _comparisons(analysis: Analysis) -> pd.DataFrame:
    rows = {}
    for contest in (own for verdict in analysis.verdicts for own in verdict.contests if own.is_decided):
        gain, (model, rival) = contest.difference.gain, contest.indices
        rows[contest.where, contest.model, contest.rival] = {
            "Scored in": contest.where,
            "Model": capital(contender_name(contest, analysis)),
            words_of(analysis).index: number(model.value),
            "Against": capital(rival_name(contest)),
            f"Its {words_of(analysis).index}": number(rival.value),
            "Patients with both": contest.difference.patients,
            "Difference": with_interval(gain.value, *gain.interval(), "+.3f"),
            "p": p_value(contest.p_value),
        }
    return pd.DataFrame(rows.values())


def _counts(analysis: Analysis) -> dict[str, Column]:
    return {"Patients": "n_patients", f"{capital(words_of(analysis).event)}s": "n_events"}


def _minus(rival: str) -> Column:
    def text(row: Any) -> str:
        if f"delta_{rival}" not in row or row.get("method") == VOLUME:
            return ""
        return difference(row, rival) + (" ★" if row.get(f"beats_{rival}") is True else "")

    return text


def _ratio(value: str, low: str, high: str) -> Column:
    return lambda row: with_interval(row[value], row[low], row[high], ".2f") if value in row else ""


def _p(column: str) -> Column:
    return lambda row: p_value(row.get(column))


def _rounded(column: str) -> Column:
    return lambda row: "" if pd.isna(row.get(column)) else number(row[column])


def _cohort(row: Any) -> str:
    return f"{row['cohort']} (in-sample)" if row["in_sample"] is True else str(row["cohort"])


def _plain_tables(analysis: Analysis) -> dict[str, tuple[str, dict[str, Column]]]:
    """Each listing that only words a file: the file, and its columns."""
    index, ratio = words_of(analysis).index, words_of(analysis).ratio
    sample: dict[str, Column] = {"Scored in": lambda row: sample_name(row["sample"])}
    model: dict[str, Column] = {"Model": lambda row: model_title(row["model"])}
    separation: dict[str, Column] = {
        f"{ratio}, high risk against low": _ratio("ratio_high_risk", "ratio_high_risk_low", "ratio_high_risk_high"),
        "Log-rank\u00a0p": _p("log_rank_p"),
        f"{ratio} for each SD": _ratio("ratio_per_sd", "ratio_per_sd_low", "ratio_per_sd_high"),
        "Proportional hazards,\u00a0p": _p("proportional_hazards_p"),
    }
    accuracy: dict[str, Column] = {
        "Uno's\u00a0C": _rounded("uno_c"),
        **{f"AUC, {years}\u00a0y": _rounded(f"auc_{years}y") for years in HORIZON_YEARS},
        "Brier score": _rounded("brier" if analysis.kind == "probability" else "integrated_brier"),
        "With no model": _rounded("brier_no_model" if analysis.kind == "probability" else "integrated_brier_no_model"),
        "Up to year": "brier_up_to_years",
        "Observed over expected": _rounded("observed_over_expected"),
        "Calibration slope": _ratio("calibration_slope", "calibration_slope_low", "calibration_slope_high"),
    }
    subgroups: dict[str, Column] = {
        "Subgroup": lambda row: f"{row['variable']}: {row['level']}",
        **_counts(analysis),
        index: lambda row: "too few" if row["reason"] else c_index(row),
        "Minus total volume": _minus("volume"),
        "Levels' scores differ,\u00a0p": _p("risk_differs_p"),
    }
    ratios: dict[str, Column] = {
        "Model": lambda row: capital(row["model"]),
        "Term": "term",
        "Patients": "n_patients",
        ratio: lambda row: with_interval(row["ratio"], row["ci_low"], row["ci_high"], ".2f") or "no finite estimate",
        "p": _p("p_value"),
        "Proportional hazards,\u00a0p": _p("proportional_hazards_p"),
    }
    published: dict[str, Column] = {
        "Least lesions": "min_lesions",
        "Method": lambda row: model_title(row["method"]),
        "Bootstrap median": "bootstrap_median",
        "Same, outcomes shuffled": "bootstrap_median_shuffled",
        "Refit on test set": "test_refit",
        "Refit, outcomes shuffled": "test_refit_shuffled",
        "Note": "reason",
    }
    volume_filter: dict[str, Column] = {
        "Least lesions": "min_lesions",
        "Method": lambda row: model_title(row["method"]),
        "Features": lambda row: round(row["features"]),
        "Dropped": lambda row: round(row["dropped"]),
    }
    signature: dict[str, Column] = {
        "Cohort": _cohort,
        **model,
        **_counts(analysis),
        index: c_index,
        **{f"Minus {rival}": _minus(rival) for rival in ("volume", "stage", "shuffled")},
        "Why there is no number": "reason",
    }
    clusters: dict[str, Column] = {
        "Variable": "variable",
        "Patients": "n_patients",
        "χ²": "chi_squared",
        "p": _p("p_value"),
        "Smallest expected count": "smallest_expected_count",
    }
    return {
        "sites": (
            "sites",
            {
                "Site": "site",
                "Model": "title",
                **_counts(analysis),
                index: c_index,
                "Minus total volume": _minus("volume"),
                "Observed over expected": _rounded("observed_over_expected"),
                "Why there is no number": "reason",
            },
        ),
        "separation": ("separation", sample | model | separation),
        "accuracy": ("model_accuracy", sample | model | accuracy),
        "hazard_ratios": ("hazard_ratios", ratios),
        "subgroups": ("model_subgroups", sample | subgroups),
        "published_protocol": ("published_protocol", published),
        "volume_filter": ("volume_filter", volume_filter),
        "signature": ("signature", signature),
        "signature_separation": ("signature_accuracy", {"Cohort": _cohort, **separation}),
        "signature_accuracy": ("signature_accuracy", {"Cohort": _cohort, **accuracy}),
        "signature_subgroups": ("signature_subgroups", {"Cohort": _cohort, **subgroups}),
        "cluster_tests": ("cluster_tests", clusters),
    }


def _development(analysis: Analysis, comparison: Comparison) -> pd.DataFrame:
    """The main model, the baselines and the clinical models, with a column for each place that they were scored."""
    if not (main := comparison.main):
        return pd.DataFrame()
    samples = {CROSS_VALIDATION: comparison.tables["aggregation"]}
    if "holdout" in comparison.tables:
        samples[HELD_OUT] = comparison.tables["holdout"]
    if "validation" in comparison.tables:
        samples |= dict(list(comparison.tables["validation"].groupby("cohort", sort=False)))
    columns = {}
    for where, table in samples.items():
        table = table[table["min_lesions"] == main.min_lesions]
        (of_main,) = table[table["method"] == main.name].to_dict("records")
        rows = {row["method"]: row for row in ranked_methods(table, analysis).to_dict("records")}
        rivals = [name for name in rows if family_of(name) in ("baseline", "clinical")]
        columns[sample_name(where)] = {
            "Patients": f"{of_main['n_patients']:,}, with {counted(of_main['n_events'], words_of(analysis).event)}",
            model_title(MAIN): c_index(of_main) or f"none: {of_main['reason']}",
            **{model_title(name): c_index(rows[name]) or f"none: {rows[name]['reason']}" for name in rivals},
        }
    return pd.DataFrame(columns).rename_axis(words_of(analysis).index).reset_index()


def _left_out(table: pd.DataFrame) -> pd.DataFrame:
    names = table["method"].map(model_title)
    grouped = table["min_lesions"].astype(str).groupby([names, table["reason"]], sort=False).agg(", ".join)
    return grouped.reset_index().set_axis(["Left out", "Why", "In subgroups of at least"], axis=1)


def _terms(analysis: Analysis) -> pd.DataFrame:
    ratios = analysis.tables["signature_hazard_ratios"]
    worded = [with_interval(row.ratio, row.ci_low, row.ci_high, ".2f") for row in ratios.itertuples()]
    terms = pd.DataFrame({f"{words_of(analysis).ratio} for each SD": worded}, pd.Index(ratios["term"], name="Feature"))
    if (found := analysis.tables.get("volume_correlation")) is not None:
        correlations = found.pivot(index="feature", columns="cohort", values="spearman")
        terms = terms.reindex([*terms.index, "signature"]).join(correlations.add_prefix("Spearman with volume in "))
    return terms.reset_index()


def _screen(table: pd.DataFrame) -> pd.DataFrame:
    counts = table.groupby(table.apply(_cohort, axis=1), sort=False)["significant"].agg(["size", "sum"])
    validation = table[~table["in_sample"]]
    if (cohorts := validation["cohort"].nunique()) > 1:
        hits = validation.groupby("feature")["significant"].sum()
        counts.loc["every validation cohort"] = len(hits), (hits == cohorts).sum()
    return counts.reset_index().set_axis(["Cohort", "Features", "Split the outcome at FDR 10%"], axis=1)


def _stability(table: pd.DataFrame) -> pd.DataFrame:
    summary = table.groupby("source").agg(
        a=("n_subjects", "first"),
        b=("icc", "median"),
        c=("icc", lambda icc: (icc >= 0.9).sum()),
        d=("icc", "size"),
    )
    return summary.reset_index().set_axis(["Source", "Tumours", "Median ICC", "ICC of 0.9 or more", "Features"], axis=1)


def _influence(table: pd.DataFrame) -> pd.DataFrame:
    moves = table.assign(size=table["change_in_sd"].abs())
    worst = moves.groupby(["model", "patient_id"], sort=False)[["size", "changes_risk_group"]].max()
    by_model = worst.groupby("model", sort=False)
    summary = {
        "Patients with a lesion to spare": by_model.size(),
        "Median largest move, in SD of risk": by_model["size"].median(),
        "Can change risk group": by_model["changes_risk_group"].mean().map("{:.0%}".format),
    }
    return (
        pd.DataFrame(summary)
        .rename(index=lambda name: model_title(name.partition("-min")[0]))
        .reset_index(names="Model")
    )


def _driving_lesions(table: pd.DataFrame, main: str) -> pd.DataFrame:
    drivers = table[(table["model"].str.partition("-min")[0] == main) & table["drives_risk"]]
    top = drivers.loc[drivers["change_in_sd"].abs().nlargest(8).index]
    titles = {
        "patient_id": "Patient",
        "lesion": "Lesion that drives the risk",
        "change_in_sd": "Move without it, in SD",
        "changes_risk_group": "Changes risk group",
    }
    return top[list(titles)].rename(columns=titles)


def most_chosen(comparison: Comparison) -> list[dict[str, Any]]:
    """In each subgroup, the three methods that training chose most often."""
    selections = comparison.tables.get("selected_features", pd.DataFrame(columns=["method", "min_lesions"]))
    return list(selections[selections["method"] == BEST].groupby("min_lesions").head(3).to_dict("records"))
