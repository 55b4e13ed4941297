"""`lesionwise.plot`: the report's figures, in a notebook."""

import html
from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from lesionwise.analyses.comparison.design import MAIN
from lesionwise.analyses.comparison.drivers import driver_tables
from lesionwise.api.scoring import as_model, scored_alone, scored_with_outcomes
from lesionwise.errors import InputError, in_words
from lesionwise.evaluation.accuracy import Predictions, calibration, decision_curve, roc
from lesionwise.models.file import ModelFile
from lesionwise.report import outcome_figures
from lesionwise.report.drawing import as_svg, styled
from lesionwise.report.drivers import drivers_figure
from lesionwise.report.exhibits import data_uri
from lesionwise.report.wording import Words


class Figures(dict[str, Figure]):
    """Matplotlib figures by name. A notebook shows them all."""

    def _repr_html_(self) -> str:
        pictures = {html.escape(name): data_uri(as_svg(figure), "image/svg+xml") for name, figure in self.items()}
        return "".join(f'<p><img src="{uri}" alt="{name}"></p>' for name, uri in pictures.items())


def plot(
    model: ModelFile,
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    batch: str | None = None,
    rois: str | None = None,
    site: str | None = None,
) -> Figures:
    """Draw what drives a model's risk and, with outcomes, how well it does in other patients.

    Parameters
    ----------
    model
        From `fit` or `load_model`.
    lesions
        Any patients' lesions, with any covariates of the model as columns if there are no `outcomes`.
    outcomes, labels, batch, rois, site
        As for `validate`, which leaves out the model's training patients.

    Returns
    -------
    Figures
        A dictionary of matplotlib figures, which a notebook shows: "drivers" for a linear model, and with outcomes
        "risk_groups" or "roc", "calibration" and "decision_curve".

    Raises
    ------
    InputError
        As for `predict` and `validate`.

    Examples
    --------
    >>> lesionwise.plot(model, lesions)
    >>> lesionwise.plot(model, other_lesions, other_outcomes)["calibration"].savefig("calibration.png")
    """
    model, draws = as_model(model).with_rules(rois, labels), dict[str, Callable[[], Figure]]()
    if outcomes is None:
        cohort, scored = scored_alone(model, lesions, None, batch, None, site)
        if len(scored.patients) < 2:
            raise InputError(
                f"the figure needs several patients whom the model can score. {in_words(scored.exclusions)}"
            )
    else:
        cohort, scored, known = scored_with_outcomes(model, lesions, outcomes, batch, site)
        if known.shortfall:
            raise InputError(f"there are {known.shortfall}")
        predictions = Predictions.of([model.model.forecast(scored.patients, scored.sites)], scored.patients.ids, known)
        draws = _against_outcomes(predictions, Words(model.outcome, known.kind))
    if not model.model.own_learner:
        tables = driver_tables(model.model, scored.patients, None, cohort.lesions.places)
        draws["drivers"] = partial(drivers_figure, tables["drivers"], tables["driver_groups"])
    figures = Figures({name: styled(draw) for name, draw in draws.items()})
    if "drivers" in figures:
        figures["drivers"].suptitle(f"What moves the risk among these {len(scored.patients):,} patients", size=10)
    return figures


def _against_outcomes(predictions: Predictions, words: Words) -> dict[str, Callable[[], Figure]]:
    title = words.size(len(predictions.outcomes), predictions.outcomes.events)
    draws: dict[str, Callable[[], Figure]] = {}
    if words.kind == "probability":
        draws["roc"] = partial(outcome_figures.roc_curves, {title: roc(predictions).assign(model=MAIN)})
    else:
        draws["risk_groups"] = partial(outcome_figures.risk_groups, {title: predictions}, words)
    if len(table := calibration(predictions)):
        draws["calibration"] = partial(outcome_figures.calibration, {title: table}, words)
    if len(table := decision_curve(predictions)):
        draws["decision_curve"] = partial(outcome_figures.decision_curves, {title: table.assign(model=MAIN)})
    return draws
