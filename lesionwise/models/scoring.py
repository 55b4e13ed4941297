"""Scoring patients with a frozen model."""

import numpy as np
import pandas as pd

from lesionwise.errors import some
from lesionwise.models.calibration import Forecast
from lesionwise.models.combat import unseen_batch
from lesionwise.models.frozen import LinearModel
from lesionwise.models.steps import MISSING_LEVEL
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import YEAR
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.arrays import Array, Floats

HORIZON_YEARS = (1, 2, 3, 5)
HORIZON_DAYS = YEAR * np.array(HORIZON_YEARS)


def out_of_scope(model: LinearModel, patients: Patients) -> Array:
    """Why the model is not meant for each patient; empty for those it is."""
    reasons = np.full(len(patients), "", object)
    method = model.pooling
    if model.combat:
        assert patients.batches is not None
        for patient, batch in enumerate(patients.batches):
            if batch not in model.combat:
                reasons[patient] = unseen_batch([batch or "an unknown batch"], model.combat)
    reasons[~method.covers(patients)] = f"no lesion has the label `{method.label}`"
    reasons[patients.counts < model.min_lesions] = f"the model is for patients with {model.min_lesions} or more lesions"
    return reasons


def unknown_levels(covariates: dict[str, list[str] | None], patients: Patients) -> Array:
    """For each patient with a category that training never saw, the reason not to score them."""
    reasons = np.full(len(patients), "", object)
    for name, levels in covariates.items():
        if levels is None:
            continue
        for patient, level in enumerate(patients.covariates[name]):
            if (level or MISSING_LEVEL) not in levels:
                unknown = f"its {name!r} is {level!r}, and the model knows {some(filter(None, levels))}"
                reasons[patient] = unknown if level else f"no value for {name!r}"
    return reasons


def assess(model: LinearModel, patients: Patients) -> tuple[Floats, Array]:
    """Each patient's risk, or NaN and the reason why they have none."""
    risk, reasons = np.full(len(patients), np.nan), out_of_scope(model, patients)
    reasons = np.where(reasons == "", unknown_levels(model.covariates, patients), reasons)
    if len(able := np.flatnonzero(reasons == "")):
        values, names = model.term_values(patients[able]), np.array([term.name for term in model.terms], object)
        risk[able] = model.risk(values)
        for row in np.flatnonzero(np.isnan(values).any(axis=1)):
            reasons[able[row]] = f"no value for {some(names[np.isnan(values[row])], 3)}"
    return risk, reasons


def score_patients(model: LinearModel, patients: Patients) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each patient who can be scored, and a reason for each who cannot."""
    _, reasons = assess(model, patients)
    if model.competing:
        reasons = np.where(reasons == "", assess(model.competing, patients)[1], reasons)
    unscored = {patient: reason for patient, reason in zip(patients.ids, reasons, strict=True) if reason}
    patients = patients[reasons == ""]
    if not len(patients):
        return no_scores(model.predicts), unscored
    scores = forecast_table(model.forecast(patients), patients.ids)
    return scores.assign(outside_training_range=_outside_training_range(model, patients)), unscored


def forecast_table(forecast: Forecast, patient_ids: Array) -> pd.DataFrame:
    predicted = chance_columns(forecast.calibration.predicts, forecast.chances(HORIZON_DAYS))
    groups = np.where(forecast.is_high_risk, "high", "low")
    return pd.DataFrame({"patient_id": patient_ids, "risk": forecast.risks, **predicted, "risk_group": groups})


def chance_columns(kind: OutcomeKind, chances: Floats) -> dict[str, Floats]:
    """From the chances of the event at HORIZON_YEARS."""
    if kind == "probability":
        return {kind: chances[:, 0]}
    shown = 1 - chances if kind == "survival" else chances
    return {f"{kind}_{years}y": column for years, column in zip(HORIZON_YEARS, shown.T, strict=True)}


def no_scores(kind: OutcomeKind) -> pd.DataFrame:
    chances = chance_columns(kind, np.empty((0, len(HORIZON_YEARS))))
    return pd.DataFrame(columns=["patient_id", "risk", *chances, "risk_group", "outside_training_range"])


def _outside_training_range(model: LinearModel, patients: Patients) -> list[str]:
    """The terms that lie more than one training standard deviation beyond it."""
    values, names = model.term_values(patients), np.array([term.name for term in model.terms])
    margins = np.array([term.training_sd or term.scale for term in model.terms])
    low = np.array([term.training_low for term in model.terms]) - margins
    high = np.array([term.training_high for term in model.terms]) + margins
    return ["; ".join(names[outside]) for outside in (values < low) | (values > high)]
