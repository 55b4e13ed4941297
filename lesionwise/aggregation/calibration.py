"""How much a unit of a model's risk really multiplies the hazard."""

from contextlib import suppress

import numpy as np

from lesionwise.aggregation.folds import FOLDS, assign_folds
from lesionwise.aggregation.pipeline import Recipe, fit_method, score
from lesionwise.errors import FitError
from lesionwise.pooling.patients import Patients
from lesionwise.stats.cox import fit_cox
from lesionwise.stats.outcomes import Outcomes
from lesionwise.survival.model import central_range


def log_hazard_per_sd(method: str, patients: Patients, outcomes: Outcomes, recipe: Recipe) -> float:
    """From held-out scores, each in standard deviations of its own model's training scores. Never below 0.

    The weights cannot say. A penalty chosen for ranking can shrink them a hundredfold, and selection inflates them.
    """
    folds, standard = assign_folds(patients, outcomes, FOLDS, recipe.seed), np.full(len(patients), np.nan)
    for held_out in (folds == fold for fold in range(FOLDS)):
        with suppress(FitError):  # the other folds still give an estimate
            risk = score(fit_method(method, patients[~held_out], outcomes[~held_out], recipe), patients)
            risk = risk.clip(*central_range(risk[~held_out]))
            standard[held_out] = (risk[held_out] - risk[~held_out].mean()) / (risk[~held_out].std() or np.inf)
    scored = ~np.isnan(standard)
    return max(float(fit_cox(standard[scored, np.newaxis], outcomes[scored], penalty=1)[0]), 0)
