"""A synthetic lesion table and outcomes with a known cause."""

import numpy as np
import pandas as pd

from lesionwise.features.names import VOLUMES

_FACTORS = 8


def make_tables(
    patients: int,
    *,
    features: int = 40,
    most_lesions: int = 5,
    volume_effect: float = 0,
    texture_effect: float = 0,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Lesions, and outcomes of which about a third are censored.

    Features come in correlated blocks, a quarter follow volume, and a patient's lesions are alike.
    Effects are log hazard ratios: for each unit of log total volume, and for each standard deviation
    of the patient's trait behind the first block.
    """
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, most_lesions + 1, patients)
    owners = np.repeat(np.arange(patients), counts)
    traits = rng.normal(size=(patients, _FACTORS))
    factors = traits[owners] + 0.5 * rng.normal(size=(len(owners), _FACTORS))
    log_volume = rng.normal(8, 1, len(owners))
    values = factors[:, np.arange(features) % _FACTORS] + 0.6 * rng.normal(size=(len(owners), features))
    values[:, 3::4] += log_volume[:, np.newaxis]
    ids = np.array([f"SYN-{number:05}" for number in range(patients)])
    lesions = pd.DataFrame(values, columns=[f"original_glcm_Synthetic{number}" for number in range(features)])
    lesions.insert(0, VOLUMES[0], np.exp(log_volume))
    lesions.insert(0, "lesion", [f"T{rank + 1}" for count in counts for rank in range(count)])
    lesions.insert(0, "patient_id", ids[owners])
    log_hazard = volume_effect * (np.log(np.bincount(owners, np.exp(log_volume))) - 9.2) + texture_effect * traits[:, 0]
    death, end = 700 * rng.exponential(size=patients) * np.exp(-log_hazard), rng.uniform(0, 2200, patients)
    return lesions, pd.DataFrame({"patient_id": ids, "time": np.ceil(np.minimum(death, end)), "event": death <= end})
