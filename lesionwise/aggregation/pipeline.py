"""Every step that learns anything, in one scikit-learn Pipeline from lesions to risk."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline

from lesionwise.errors import FitError
from lesionwise.pooling.methods import METHODS, Aggregator, LesionScaler
from lesionwise.pooling.patients import Patients
from lesionwise.stats.agreement import intraclass_correlation
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Learner
from lesionwise.support.arrays import Floats
from lesionwise.survival import selection
from lesionwise.survival.combat import ComBat
from lesionwise.survival.learners import LEARNERS, LargerIsWorse


@dataclass(frozen=True)
class Recipe:
    """How to fit, whatever the method."""

    min_lesions: int = 1
    learner: Learner = "ridge_cox"
    seed: int = 0
    min_icc: float | None = None
    perturbed: dict[str, Floats] = field(default_factory=dict)  # by patient: perturbation x feature


class DropUnstable(selection.Step):
    """Keeps volume, and features whose ICC over the training patients' perturbations is high enough."""

    def __init__(self, perturbed: dict[str, Floats], min_icc: float) -> None:
        self.perturbed, self.min_icc = perturbed, min_icc

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        own = [self.perturbed[patient] for patient in patients.ids if patient in self.perturbed]
        if len(own) < 3:
            raise FitError("fewer than three training patients could be perturbed")
        is_volume = patients.lesions.features == patients.lesions.volume_feature
        self.features_ = patients.lesions.features[is_volume | (intraclass_correlation(np.array(own)) >= self.min_icc)]
        return self

    def transform(self, patients: Patients) -> Patients:
        return patients.with_features(self.features_)


def make_pipeline(name: str, recipe: Recipe, *, harmonise: bool = False, covariates: bool = False) -> Any:
    method = METHODS[name]
    radiomic = method.family not in ("baseline", "clinical")
    learner = LargerIsWorse if method.family == "baseline" else LEARNERS[recipe.learner]
    steps = {
        "stable": DropUnstable(recipe.perturbed, recipe.min_icc) if radiomic and recipe.min_icc else None,
        "combat": radiomic and harmonise and ComBat(),
        "lesion_scale": method.compares_lesions and LesionScaler(),
        "aggregate": Aggregator(name, recipe.min_lesions),
        "covariates": (covariates or method.family == "clinical") and selection.AddCovariates(),
        "fill": selection.FillMissing(),
        "vary": method.selects and selection.DropNearConstant(),
        "not_volume": method.selects and selection.DropVolumeProxies(),
        # Neither relevance nor correlation depends on scale, so only the chosen need standardising.
        "mrmr": method.selects and selection.MinimumRedundancyMaximumRelevance(method.selects),
        "scale": selection.Standardise(),
        "learn": learner(recipe.seed),
    }
    return Pipeline([(key, step) for key, step in steps.items() if step])


def fit_method(name: str, patients: Patients, outcomes: Outcomes, recipe: Recipe, *, covariates: bool = False) -> Any:
    """A pipeline fitted to those of these patients that the method covers."""
    covered = METHODS[name].covers(patients)
    if not outcomes[covered].events:
        raise FitError("there is no event among the training patients")
    pipeline = make_pipeline(name, recipe, harmonise=patients.batches is not None, covariates=covariates)
    return pipeline.fit(patients[covered], outcomes[covered])


def score(pipeline: Any, patients: Patients) -> Floats:
    """Each patient's risk, or NaN where the method does not cover them."""
    covered = METHODS[pipeline["aggregate"].method].covers(patients)
    risk = np.full(len(patients), np.nan)
    if covered.any():
        risk[covered] = pipeline.predict(patients[covered])
    if not np.isfinite(risk[covered]).all():
        raise FitError("the model gives a risk that is not a number")
    return risk
