"""Which figures a run has."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from lesionwise.analyses.comparison.analysis import Comparison
from lesionwise.analyses.comparison.design import BEST, MAIN, tested_methods
from lesionwise.analyses.signature.analysis import SignatureResult
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS
from lesionwise.report import aggregation_figures, outcome_figures, over_time_figures, signature_figures
from lesionwise.report.drawing import short
from lesionwise.report.drivers import drivers_figure
from lesionwise.report.finding import pictured
from lesionwise.report.flow import flow_table
from lesionwise.report.flow_figure import flow_diagram
from lesionwise.report.model_listings import ranked_methods
from lesionwise.report.model_names import contender_name, sample_name, words_of
from lesionwise.report.signature_figures import cohort_title
from lesionwise.results import Analysis, Results

Figures = dict[str, Callable[[], Figure]]


def figures_of(results: Results) -> Figures:
    """By path under figures/, without the suffix."""
    figures: Figures = {}
    if "perturbation" in results.tables:
        figures["perturbation"] = partial(aggregation_figures.perturbation_icc, results.tables["perturbation"])
    if (
        "response" in results.tables
        and (response := results.tables["response"])[over_time_figures.CHANGE].notna().any()
    ):
        visits = {name: list(own.visits) for name, own in results.follow_ups.items()}
        figures["waterfall"] = partial(over_time_figures.waterfall, response)
        figures["spider"] = partial(over_time_figures.spider, response, visits)
    if settings := results.study.aggregation:
        counts = results.cohorts[settings.cohort].lesions.rows["patient_id"].value_counts().to_numpy()
        if counts.max(initial=0) > 1:
            figures["lesions_per_patient"] = partial(aggregation_figures.lesions_per_patient, counts)
    flow = flow_table(results)
    for analysis in results.analyses:
        words = words_of(analysis)
        of_endpoint: Figures = {"flow": partial(flow_diagram, flow[flow["endpoint"] == analysis.endpoint], words)}
        if contests := pictured(analysis):
            names = [contender_name(contest, analysis) for contest in contests]
            of_endpoint["overview"] = partial(aggregation_figures.overview, contests, names, words)
        if analysis.comparison and analysis.comparison.tables:
            of_endpoint |= _of_main_model(analysis, analysis.comparison) | _of_methods(analysis, analysis.comparison)
        if analysis.signature and analysis.signature.predictions and results.study.signature:
            of_endpoint |= _of_signature(analysis, analysis.signature, results.study.signature.train)
        (across_sites,) = [verdict for verdict in analysis.verdicts if verdict.question == "holds_across_sites"]
        if sites := [contest for contest in across_sites.contests if contest.is_decided]:
            of_endpoint["sites"] = partial(aggregation_figures.sites_forest, sites, words)
        figures |= {analysis.folder + name: draw for name, draw in of_endpoint.items()}
    return figures


def _of_main_model(analysis: Analysis, comparison: Comparison) -> Figures:
    def title(sample: str) -> str:
        return sample_name(short(sample, 30))

    def by_sample(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        return {title(sample): rows for sample, rows in table.groupby("sample", sort=False)}

    figures: Figures = {}
    tables = comparison.tables
    if "drivers" in tables:
        figures["drivers"] = partial(drivers_figure, tables["drivers"], tables["driver_groups"])
    for model, name in ((MAIN, "main"), (CLINICAL_PLUS_RADIOMICS, "clinical")):
        samples = {
            title(sample): scored for (sample, which), scored in comparison.predictions.items() if which == model
        }
        if samples and analysis.kind != "probability":
            figures[f"{name}_risk_groups"] = partial(outcome_figures.risk_groups, samples, words_of(analysis))
        if "model_calibration" in tables and (
            panels := by_sample(tables["model_calibration"].query("model == @model"))
        ):
            figures[f"{name}_calibration"] = partial(outcome_figures.calibration, panels, words_of(analysis))
    if "decision_curve" in tables:
        figures["decision_curve"] = partial(outcome_figures.decision_curves, by_sample(tables["decision_curve"]))
    if "roc" in tables:
        figures["roc"] = partial(outcome_figures.roc_curves, by_sample(tables["roc"]))
    return figures


def _of_methods(analysis: Analysis, comparison: Comparison) -> Figures:
    figures: Figures = {}
    table, selections = (
        ranked_methods(comparison.tables["aggregation"], analysis),
        comparison.tables["selected_features"],
    )
    if table["c_index"].notna().any():
        figures["methods"] = partial(aggregation_figures.methods_by_subgroup, table, words_of(analysis))
    for rival in ("volume", "shuffled"):
        if table.loc[table["method"].isin(tested_methods()), f"delta_{rival}"].notna().any():
            figures[f"against_{rival}"] = partial(aggregation_figures.differences, table, rival, words_of(analysis))
    selecting = selections[selections["method"].isin(set(table["method"]) & set(tested_methods()) - {BEST})]
    if len(selecting):
        widest = selecting["min_lesions"].min()
        figures["selected_features"] = partial(aggregation_figures.selection_frequency, selecting, widest)
    return figures


def _of_signature(analysis: Analysis, found: SignatureResult, training: str) -> Figures:
    def by_cohort(name: str) -> dict[str, pd.DataFrame]:
        table = found.tables[name].assign(model="signature")
        return {cohort_title(cohort, training): rows for cohort, rows in table.groupby("cohort", sort=False)}

    tables = found.tables
    figures: Figures = {
        "signature": partial(signature_figures.concordance, tables["signature"], training, words_of(analysis).index)
    }
    if "signature_roc" in tables:
        figures["signature_roc"] = partial(outcome_figures.roc_curves, by_cohort("signature_roc"))
    else:
        samples = {cohort_title(cohort, training): scored for cohort, scored in found.predictions.items()}
        figures["kaplan_meier"] = partial(outcome_figures.risk_groups, samples, words_of(analysis))
    if "calibration" in tables:
        figures["calibration"] = partial(outcome_figures.calibration, by_cohort("calibration"), words_of(analysis))
    if "signature_decision_curve" in tables:
        curves = by_cohort("signature_decision_curve")
        figures["signature_decision_curve"] = partial(outcome_figures.decision_curves, curves)
    if found.clustering:
        figures["clusters"] = partial(signature_figures.cluster_map, found.clustering, training)
    if "gene_sets" in tables and tables["gene_sets"]["significant"].any():
        figures["gene_sets"] = partial(signature_figures.enrichment_map, tables["gene_sets"])
    return figures
