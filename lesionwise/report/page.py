"""report.html and figures/."""

import base64
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from lesionwise.aggregation.design import BEST, tested_methods
from lesionwise.pooling.methods import METHODS
from lesionwise.report import aggregation_figures, signature_figures
from lesionwise.report.answers import answers
from lesionwise.report.drawing import render, subgroup_name
from lesionwise.report.gallery import gallery
from lesionwise.report.listings import comparison_listings, study_listings
from lesionwise.report.methods_text import checklist, methods_paragraph, selection_sentence
from lesionwise.results import Results, versions

Figures = dict[str, Callable[[], Figure]]


def report_files(results: Results) -> dict[str, bytes]:
    drawings = {
        name: render(draw) for name, draw in (_comparison_figures(results) | _signature_figures(results)).items()
    }
    environment = Environment(
        loader=PackageLoader("lesionwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["split_marks"] = partial(re.split, r"(\[AUTHOR: [^\]]*\])")
    found = results.comparison
    page = environment.get_template("report.html").render(
        study=results.study,
        results=results,
        created=f"{datetime.now(UTC):%Y-%m-%d}",
        version=versions()["lesionwise"],
        answers=answers(results),
        figures={name: data_uri(drawing.svg, "image/svg+xml") for name, drawing in drawings.items()},
        tables=study_listings(results),
        comparison=found and comparison_listings(found.table),
        holdout=comparison_listings(found.holdout) if found and found.holdout is not None else None,
        chosen=found
        and found.selections[found.selections["method"] == BEST].groupby("min_lesions").head(3).to_dict("records"),
        descriptions={
            name: method.description for name, method in METHODS.items() if found and name in set(found.table["method"])
        },
        selection_sentence=selection_sentence,
        subgroup_name=subgroup_name,
        gallery=gallery(results),
        methods=methods_paragraph(results),
        checklist=checklist(results),
    )
    files = {
        f"figures/{name}.{form}": getattr(drawing, form)
        for name, drawing in drawings.items()
        for form in ("svg", "png")
    }
    return files | {"report.html": page.encode()}


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _comparison_figures(results: Results) -> Figures:
    figures: Figures = {}
    if "perturbation" in results.tables:
        figures["perturbation"] = partial(aggregation_figures.perturbation_icc, results.tables["perturbation"])
    if not (found := results.comparison) or not len(found.lesion_counts):
        return figures
    figures["lesions_per_patient"] = partial(aggregation_figures.lesions_per_patient, found.lesion_counts)
    if found.table["c_index"].notna().any():
        figures["methods"] = partial(aggregation_figures.methods_by_subgroup, found.table)
    for rival in ("volume", "shuffled"):
        if found.table.loc[found.table["method"].isin(tested_methods()), f"delta_{rival}"].notna().any():
            figures[f"against_{rival}"] = partial(aggregation_figures.differences, found.table, rival)
    selecting = found.selections[found.selections["method"].isin(set(tested_methods()) - {BEST})]
    if len(selecting):
        figures["selected_features"] = partial(
            aggregation_figures.selection_frequency, selecting, selecting["min_lesions"].min()
        )
    return figures


def _signature_figures(results: Results) -> Figures:
    found, spec = results.signature, results.study.signature
    if not (found and found.model and spec and found.predictions):
        return {}
    figures: Figures = {
        "signature": partial(signature_figures.concordance, found.tables["signature"], spec.train),
        "kaplan_meier": partial(signature_figures.survival_curves, found.predictions, spec.train),
    }
    if "calibration" in found.tables:
        figures["calibration"] = partial(signature_figures.calibration, found.tables["calibration"], spec.train)
    if found.clustering:
        figures["clusters"] = partial(signature_figures.cluster_map, found.clustering, spec.train)
    if "gene_sets" in found.tables and found.tables["gene_sets"]["significant"].any():
        figures["gene_sets"] = partial(signature_figures.enrichment_map, found.tables["gene_sets"])
    return figures
