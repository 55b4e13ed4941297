"""How a patient's risk moves when one of their lesions is left out, as if it had not been outlined."""

import numpy as np
import pandas as pd

from lesionwise.pooling.patients import Patients
from lesionwise.survival.frozen import LinearModel
from lesionwise.survival.scoring import assess


def lesion_influence(model: LinearModel, patients: Patients) -> pd.DataFrame:
    """One row for each lesion that the patient can still be scored without."""
    patients = patients.with_features(model.lesion_features)
    risk, _ = assess(model, patients)
    spare = np.flatnonzero((patients.counts[patients.owners] > 1) & ~np.isnan(risk[patients.owners]))
    owners = patients.owners[spare]
    copies = patients[owners]
    without, _ = assess(model, copies.only(copies.rows != patients.rows[spare][copies.owners]))
    table = pd.DataFrame(
        {
            "patient_id": patients.ids[owners],
            "lesion": patients.lesions.names[spare],
            "risk": risk[owners],
            "risk_without": without,
            "change_in_sd": (without - risk[owners]) / (np.nanstd(risk) or np.inf) if len(spare) else [],
            "changes_risk_group": (without > model.risk_threshold) != (risk[owners] > model.risk_threshold),
        }
    ).dropna()
    size = table["change_in_sd"].abs()
    return table.assign(drives_risk=(size > 0) & (size == size.groupby(table["patient_id"]).transform("max")))
