"""The report's parts on models. Apart from the page, since a run with no model should not wait for their imports."""

from typing import Any

from lesionwise.report import wording
from lesionwise.report.answers import answers, secondary_note, verdict_table
from lesionwise.report.drawing import render
from lesionwise.report.figures import figures_of
from lesionwise.report.listings import capital
from lesionwise.report.model_listings import method_listings, model_listings, most_chosen
from lesionwise.report.model_text import main_model_sentence, selection_sentence
from lesionwise.results import Analysis, Results
from lesionwise.tables.writing import to_csv


def model_files(results: Results) -> dict[str, bytes]:
    files = {"verdicts.csv": to_csv(verdict_table(results))} if results.analyses else {}
    for name, draw in figures_of(results).items():
        drawing = render(draw)
        files |= {f"figures/{name}.svg": drawing.svg, f"figures/{name}.png": drawing.png}
    return files


def model_variables(results: Results) -> dict[str, Any]:
    """For the templates."""
    endpoints = list(map(_endpoint, results.analyses))
    return {"endpoints": endpoints, "wording": wording, "selection_sentence": selection_sentence}


def _endpoint(analysis: Analysis) -> dict[str, Any]:
    comparison, signature, tables = analysis.comparison, analysis.signature, analysis.tables
    by_subgroup = {
        name: method_listings(tables[name], analysis) for name in ("aggregation", "holdout") if name in tables
    }
    validation = tables["validation"].groupby("cohort", sort=False) if "validation" in tables else []
    repeats = tables["aggregation"].query("same_as != ''") if "aggregation" in tables else None
    return {
        "analysis": analysis,
        "title": capital(wording.endpoint_name(analysis)) if analysis.folder else "",
        "index": wording.index_name(analysis),
        "secondary": secondary_note(analysis),
        "answers": answers(analysis, analysis.verdicts),
        "signature_answers": answers(analysis, signature.verdicts) if comparison and signature else [],
        "main": main_model_sentence(comparison.main, analysis.kind) if comparison and comparison.main else "",
        "tables": model_listings(analysis),
        "methods": by_subgroup.get("aggregation"),
        "holdout": by_subgroup.get("holdout"),
        "validation": {name: method_listings(rows, analysis) for name, rows in validation},
        "has_repeats": repeats is not None and len(repeats) > 0,
        "chosen": most_chosen(comparison) if comparison else [],
    }
