"""The report's parts on models. Apart from the page, since a run with no model should not wait for their imports."""

from typing import Any

from lesionwise.report.answers import answers, secondary_note
from lesionwise.report.drivers import driver_listings, driver_sentences, extremes
from lesionwise.report.finding import definition, finding
from lesionwise.report.model_listings import method_listings, model_listings, most_chosen
from lesionwise.report.model_names import model_name, words_of
from lesionwise.report.model_text import main_model_sentence, selection_sentence
from lesionwise.report.wording import cohorts_name
from lesionwise.results import Analysis, Results


def model_variables(results: Results) -> dict[str, Any]:
    """For the templates."""
    endpoints = list(map(_endpoint, results.analyses))
    return {"endpoints": endpoints, "model_name": model_name, "selection_sentence": selection_sentence}


def _endpoint(analysis: Analysis) -> dict[str, Any]:
    comparison, tables, study = analysis.comparison, analysis.tables, analysis.study
    by_subgroup = {
        name: method_listings(tables[name], analysis) for name in ("aggregation", "holdout") if name in tables
    }
    validation = tables["validation"].groupby("cohort", sort=False) if "validation" in tables else []

    def cohorts(*names: str) -> str:
        return cohorts_name([name for name in dict.fromkeys(names) if analysis.cohorts[name].has_endpoint])

    of_main = [study.aggregation.cohort, *study.aggregation.validation] if comparison and study.aggregation else []
    of_signature = (
        [study.signature.train, *study.signature.validation] if analysis.signature and study.signature else []
    )
    return {
        "analysis": analysis,
        "about": lambda cohorts, models: f"{words_of(analysis).title} · {cohorts} · {models}",
        "words": words_of(analysis),
        "definition": definition(analysis),
        "finding": finding(analysis),
        "trained_in": cohorts(analysis.trained_in().name),
        "scored_in": cohorts(*of_main or of_signature),
        "signature_in": cohorts(*of_signature),
        "everyone": cohorts(*of_main, *of_signature),
        "secondary": secondary_note(analysis),
        "answers": answers(analysis, analysis.verdicts),
        "main": main_model_sentence(analysis) if comparison and comparison.main else "",
        "why": driver_sentences(analysis) if "drivers" in tables else "",
        "extremes": extremes(analysis),
        "tables": model_listings(analysis) | (driver_listings(analysis) if "drivers" in tables else {}),
        "methods": by_subgroup.get("aggregation"),
        "holdout": by_subgroup.get("holdout"),
        "validation": {name: method_listings(rows, analysis) for name, rows in validation},
        "chosen": most_chosen(comparison) if comparison else [],
    }
