"""Scoring patients with a frozen model."""

import numpy as np
import pandas as pd

from lesionwise.errors import some
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Array, Floats
from lesionwise.survival.combat import unseen_batch
from lesionwise.survival.model import HORIZON_YEARS, CoxModel

SURVIVAL_COLUMNS = [f"survival_{years}y" for years in HORIZON_YEARS]
COLUMNS = ["patient_id", "risk", *SURVIVAL_COLUMNS, "risk_group", "outside_training_range"]


def out_of_scope(model: CoxModel, patients: Patients) -> Array:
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


def obstacles(model: CoxModel, patients: Patients) -> Array:
    """Why each patient cannot be scored; empty for those who can."""
    reasons = out_of_scope(model, patients)
    if len(able := np.flatnonzero(reasons == "")):
        gaps, names = np.isnan(model.term_values(patients[able])), np.array([term.name for term in model.terms], object)
        for row in np.flatnonzero(gaps.any(axis=1)):
            reasons[able[row]] = f"no value for {some(names[gaps[row]], 3)}"
    return reasons


def risks(model: CoxModel, patients: Patients) -> Floats:
    """NaN for a patient who cannot be scored."""
    able, risk = obstacles(model, patients) == "", np.full(len(patients), np.nan)
    if able.any():
        risk[able] = model.risk(model.term_values(patients[able]))
    return risk


def score_patients(model: CoxModel, patients: Patients) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each patient who can be scored, and a reason for each who cannot."""
    reasons = obstacles(model, patients)
    unscored = {patient: reason for patient, reason in zip(patients.ids, reasons, strict=True) if reason}
    patients = patients[reasons == ""]
    if not len(patients):
        return pd.DataFrame(columns=COLUMNS), unscored
    values = model.term_values(patients)
    risk = model.risk(values)
    # Far outside is more than one training standard deviation beyond the training range.
    low, high = np.array([(t.training_low - t.scale, t.training_high + t.scale) for t in model.terms]).T
    names = np.array([term.name for term in model.terms])
    columns = [
        patients.ids,
        risk,
        *model.survival(risk, 365.25 * np.array(HORIZON_YEARS)).T,
        np.where(risk > model.risk_threshold, "high", "low"),
        ["; ".join(names[outside]) for outside in (values < low) | (values > high)],
    ]
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True))), unscored
