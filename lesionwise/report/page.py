"""report.html, with the figures and the tables that only it needs."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from lesionwise.errors import counted
from lesionwise.report import wording
from lesionwise.report.checklist import checklist
from lesionwise.report.cohort_listings import cohort_listings
from lesionwise.report.exhibits import Exhibits
from lesionwise.report.flow import flow_table
from lesionwise.report.gallery import gallery
from lesionwise.report.methods_text import methods_paragraphs
from lesionwise.report.over_time import over_time
from lesionwise.report.readers import readers
from lesionwise.report.table1 import table1
from lesionwise.results import Results
from lesionwise.support.versions import versions
from lesionwise.tables.writing import to_csv


def report_tables(results: Results) -> dict[str, pd.DataFrame]:
    """By file name."""
    tables = {"flow": flow_table(results), "table1": table1(results)}
    if results.analyses:
        from lesionwise.report.answers import comparison_table, verdict_table  # slow to import

        tables |= {"verdicts": verdict_table(results), "comparisons": comparison_table(results)}
    return {name: table for name, table in tables.items() if len(table)}


def report_files(results: Results) -> dict[str, bytes]:
    tables, exhibits = report_tables(results), Exhibits({})
    on_models: dict[str, Any] = {"endpoints": []}
    if results.analyses or results.follow_ups:
        from lesionwise.report.figures import figures_of  # slow to import
        from lesionwise.report.model_page import model_variables

        exhibits, on_models = Exhibits(figures_of(results)), model_variables(results)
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
        exhibits=exhibits,
        warnings={warning: wording.for_a_reader(warning) for warning in results.warnings},
        tables=cohort_listings(results, tables),
        gallery=gallery(results),
        over_time=over_time(results) if results.follow_ups else None,
        readers=readers(results),
        methods=methods_paragraphs(results),
        checklist=checklist(results),
        counted=counted,
        wording=wording,
        **on_models,
    )
    return (
        {"report.html": page.encode()} | exhibits.files | {f"{name}.csv": to_csv(own) for name, own in tables.items()}
    )
