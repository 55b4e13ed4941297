"""report.html, verdicts.csv and figures/."""

import base64
import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lesionwise.errors import counted
from lesionwise.report import wording
from lesionwise.report.answers import answers, secondary_note, verdict_table
from lesionwise.report.checklist import checklist
from lesionwise.report.cohort_listings import cohort_listings
from lesionwise.report.drawing import render
from lesionwise.report.figures import figures_of
from lesionwise.report.gallery import gallery
from lesionwise.report.methods_text import methods_paragraphs
from lesionwise.report.model_listings import method_listings, model_listings, most_chosen
from lesionwise.report.model_text import main_model_sentence, selection_sentence
from lesionwise.results import Analysis, Results
from lesionwise.support.versions import versions
from lesionwise.tables.writing import to_csv


def report_files(results: Results) -> dict[str, bytes]:
    drawings = {name: render(draw) for name, draw in figures_of(results).items()}
    environment = Environment(
        loader=PackageLoader("lesionwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["split_marks"] = partial(re.split, r"(\[AUTHOR: [^\]]*\])")
    page = environment.get_template("report.html").render(
        study=results.study,
        results=results,
        created=f"{datetime.now(UTC):%Y-%m-%d}",
        version=versions()["lesionwise"],
        endpoints=[_endpoint(analysis) for analysis in results.analyses],
        figures={name: data_uri(drawing.svg, "image/svg+xml") for name, drawing in drawings.items()},
        tables=cohort_listings(results),
        gallery=gallery(results),
        methods=methods_paragraphs(results),
        checklist=checklist(results),
        counted=counted,
        wording=wording,
        selection_sentence=selection_sentence,
    )
    files = {"report.html": page.encode()}
    for name, drawing in drawings.items():
        files |= {f"figures/{name}.svg": drawing.svg, f"figures/{name}.png": drawing.png}
    if results.analyses:
        files["verdicts.csv"] = to_csv(verdict_table(results))
    return files


def _endpoint(analysis: Analysis) -> dict[str, Any]:
    comparison, signature, tables = analysis.comparison, analysis.signature, analysis.tables
    by_subgroup = {
        name: method_listings(tables[name], analysis) for name in ("aggregation", "holdout") if name in tables
    }
    validation = tables["validation"].groupby("cohort", sort=False) if "validation" in tables else []
    repeats = tables["aggregation"].query("same_as != ''") if "aggregation" in tables else None
    return {
        "analysis": analysis,
        "title": wording.capital(wording.endpoint_name(analysis)) if analysis.folder else "",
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


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
