"""Scoring patients with a frozen model."""

import numpy as np
import pandas as pd

from lesionwise.errors import some
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Array, Floats
from lesionwise.survival.combat import unseen_batch
from lesionwise.survival.frozen import LinearModel

HORIZON_YEARS = (1, 2, 3, 5)


def out_of_scope(model: LinearModel, patients: Patients) -> Array:
    """Why the model is not meant for each patient; empty for those it is."""
    reasons = np.full(len(patients), "", object)
    method = METHODS[model.method]
    if model.combat:
        assert patients.batches is not None
        for patient, batch in enumerate(patients.batches):
            if batch not in model.combat:
                reasons[patient] = unseen_batch([batch or "an unknown batch"], model.combat)
    reasons[~method.covers(patients)] = f"no lesion has the label `{method.label}`"
    reasons[patients.counts < model.min_lesions] = f"the model is for patients with {model.min_lesions} or more lesions"
    return reasons


def assess(model: LinearModel, patients: Patients) -> tuple[Floats, Array]:
    """Each patient's risk, or NaN and the reason why they have none."""
    risk, reasons = np.full(len(patients), np.nan), out_of_scope(model, patients)
    if len(able := np.flatnonzero(reasons == "")):
        values, names = model.term_values(patients[able]), np.array([term.name for term in model.terms], object)
        risk[able] = model.risk(values)
        for row in np.flatnonzero(np.isnan(values).any(axis=1)):
            reasons[able[row]] = f"no value for {some(names[np.isnan(values[row])], 3)}"
    return risk, reasons


def score_patients(model: LinearModel, patients: Patients) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each patient who can be scored, and a reason for each who cannot."""
    _, reasons = assess(model, patients)
    unscored = {patient: reason for patient, reason in zip(patients.ids, reasons, strict=True) if reason}
    patients = patients[reasons == ""]
    if not len(patients):
        return no_scores(model), unscored
    forecast = model.forecast(patients)
    columns = [
        patients.ids,
        forecast.risks,
        *(1 - forecast.chances(365.25 * np.array(HORIZON_YEARS))).T,
        np.where(forecast.is_high_risk, "high", "low"),
        _outside_training_range(model, patients),
    ]
    return pd.DataFrame(dict(zip(no_scores(model).columns, columns, strict=True))), unscored


def no_scores(model: LinearModel) -> pd.DataFrame:
    chances = [f"survival_{years}y" for years in HORIZON_YEARS]
    return pd.DataFrame(columns=["patient_id", "risk", *chances, "risk_group", "outside_training_range"])


def _outside_training_range(model: LinearModel, patients: Patients) -> list[str]:
    """The terms that lie more than one training standard deviation beyond it."""
    values, names = model.term_values(patients), np.array([term.name for term in model.terms])
    low, high = np.array([(term.training_low - term.scale, term.training_high + term.scale) for term in model.terms]).T
    return ["; ".join(names[outside]) for outside in (values < low) | (values > high)]
