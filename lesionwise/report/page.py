"""report.html, verdicts.csv and figures/."""

import base64
import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lesionwise.errors import counted
from lesionwise.report.cohort_listings import cohort_listings, gallery
from lesionwise.report.methods_text import checklist, methods_paragraphs
from lesionwise.report.over_time import over_time
from lesionwise.report.readers import readers
from lesionwise.results import Results
from lesionwise.support.versions import versions


def report_files(results: Results) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    on_models: dict[str, Any] = {"endpoints": []}
    if results.analyses or results.follow_ups:
        from lesionwise.report.model_page import model_files, model_variables

        files, on_models = model_files(results), model_variables(results)
    drawings = {name.removeprefix("figures/"): content for name, content in files.items() if name.endswith(".svg")}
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
        figures={name.removesuffix(".svg"): data_uri(svg, "image/svg+xml") for name, svg in drawings.items()},
        tables=cohort_listings(results),
        gallery=gallery(results),
        over_time=over_time(results) if results.follow_ups else None,
        readers=readers(results),
        methods=methods_paragraphs(results),
        checklist=checklist(results),
        counted=counted,
        **on_models,
    )
    return {"report.html": page.encode()} | files


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
