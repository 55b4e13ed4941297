"""Scoring patients with a frozen model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.models.calibration import Forecast
from lesionwise.models.combat import unseen_batch
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.steps import why_unscorable
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import YEAR
from lesionwise.study.clinical import OutcomeKind
from lesionwise.support.arrays import Array, Floats

HORIZON_YEARS = (1, 2, 3, 5)
HORIZON_DAYS = YEAR * np.array(HORIZON_YEARS)


def out_of_scope(model: FrozenModel, patients: Patients) -> Array:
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


def assess(model: FrozenModel, patients: Patients) -> tuple[Floats, Array]:
    """Each patient's risk, or NaN and the reason why they have none."""
    risk, reasons = np.full(len(patients), np.nan), out_of_scope(model, patients)
    if len(able := np.flatnonzero(reasons == "")):
        rows, fillable = model.rows(patients[able]), np.array([term.fill is not None for term in model.terms])
        reasons[able] = why_unscorable(rows, fillable, model.covariates)
        if (whole := reasons[able] == "").any():
            risk[able[whole]] = model.risk(replace(rows, values=rows.values[whole]))
    return risk, reasons


def score_patients(model: FrozenModel, patients: Patients, sites: Array) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each patient who can be scored, and a reason for each who cannot."""
    _, reasons = assess(model, patients)
    if model.competing:
        reasons = np.where(reasons == "", assess(model.competing, patients)[1], reasons)
    unscored = {patient: reason for patient, reason in zip(patients.ids, reasons, strict=True) if reason}
    patients = patients[reasons == ""]
    forecast = model.forecast(patients, sites[reasons == ""].tolist()) if len(patients) else Forecast([], model, [])
    scores = {
        "patient_id": patients.ids,
        "risk": forecast.risks,
        **chance_columns(model.predicts, forecast.chances(HORIZON_DAYS)),
        "risk_group": np.where(forecast.is_high_risk, "high", "low"),
    }
    flags = _flags(model, patients) if len(patients) else []
    return pd.DataFrame(scores).join(pd.DataFrame(flags, columns=["outside_training_range", "filled_in"])), unscored


def _flags(model: FrozenModel, patients: Patients) -> list[tuple[str, str]]:
    """For each patient: the terms over a standard deviation beyond anything in training, and those that they lack."""
    rows = model.rows(patients)
    margins = np.array([term.training_sd or term.scale for term in model.terms])
    low = np.array([term.training_low for term in model.terms]) - margins
    high = np.array([term.training_high for term in model.terms]) + margins
    flags = []
    for patient, values in enumerate(rows.values):
        no_category = [name for name in model.covariates if patients.covariates[name][patient] is None]
        outside = rows.names[(values < low) | (values > high)]
        flags.append(("; ".join(outside), "; ".join([*rows.names[np.isnan(values)], *no_category])))
    return flags


def chance_columns(kind: OutcomeKind, chances: Floats) -> dict[str, Floats]:
    """From the chances of the event at HORIZON_YEARS."""
    if kind == "probability":
        return {kind: chances[:, 0]}
    shown = 1 - chances if kind == "survival" else chances
    return {f"{kind}_{years}y": column for years, column in zip(HORIZON_YEARS, shown.T, strict=True)}
