"""The checks that concern a cohort's features, whatever model is fitted to them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.checks.scanners import FACTORS, scanner_effects, tabulate_scanners
from lesionwise.cohorts.join import CohortData
from lesionwise.cohorts.lesions import lesion_volumes
from lesionwise.features.names import feature_columns
from lesionwise.stats.agreement import agreement_table


@dataclass(frozen=True)
class CohortChecks:
    scanners: pd.DataFrame
    scanner_effects: pd.DataFrame
    perturbation: pd.DataFrame  # empty unless three patients were perturbed


def check_cohort(cohort: CohortData) -> CohortChecks:
    """On each patient's largest lesion, since a patient's lesions are not independent."""
    lesions = cohort.lesions[cohort.lesions[cohort.features].notna().any(axis=1)]
    largest = lesions.loc[lesion_volumes(lesions).groupby(lesions["patient_id"]).idxmax()].set_index("patient_id")
    described = largest.filter(FACTORS).join(cohort.clinical.filter(["site"]))
    factors = described.mask(described == "").dropna(axis=1, how="all").infer_objects()
    effects = scanner_effects(factors, largest[cohort.features])
    return CohortChecks(tabulate_scanners(factors), effects, perturbation_agreement(cohort))


def perturbation_agreement(cohort: CohortData) -> pd.DataFrame:
    repeats = [values for patient, values in cohort.extracted.perturbed.items() if patient in cohort.clinical.index]
    if len(repeats) < 3:
        return pd.DataFrame()
    return agreement_table(np.array(repeats), feature_columns(cohort.extracted.lesions.columns))
