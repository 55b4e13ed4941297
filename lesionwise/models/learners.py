"""The last step of a model: from standardised features to a risk, where higher is worse."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from lesionwise.errors import FitError
from lesionwise.models.steps import Step
from lesionwise.pooling.patients import Rows
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.cox import SEARCH_FOLDS, linear_risk
from lesionwise.stats.intervals import Estimate
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.regression import fit_linear, penalty_by_cross_validation
from lesionwise.stats.ridge import SLIGHT_PENALTY, fit_ridge
from lesionwise.support.arrays import Array, Floats

_CATEGORY_SD = 1.5  # so a ratio of up to about 20 is plausible
_STAGE_PENALTY = 0.001  # so that one patient with a rare stage cannot send a weight to infinity


class Learner(Step, ABC):
    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    @abstractmethod
    def transform(self, rows: Rows) -> Floats:
        """Higher is worse."""


class LinearLearner(Learner):
    weights_: Floats
    penalty_: float

    def transform(self, rows: Rows) -> Floats:
        return linear_risk(rows.values, self.weights_)


class LargerIsWorse(Learner):
    """For size and stage: each column raises the risk, unless training clearly shows the opposite.

    A fitted sign would often be wrong where the effect is weak, and anything would then beat the baseline.
    """

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        directions = np.array([direction_of_risk(column, outcomes) for column in rows.values.T], float)
        self.weights_ = directions
        if len(directions) > 1:
            weights = fit_linear(rows.values, outcomes, _STAGE_PENALTY)
            if (agreeing := weights * directions > 0).any():
                self.weights_ = np.where(agreeing, weights, 0)
        return self

    def transform(self, rows: Rows) -> Floats:
        return linear_risk(rows.values, self.weights_)


class JointCox(LinearLearner):
    """A model's score, then size or stage, which keep to the directions that they are given alone."""

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        directions = np.array([0, *(direction_of_risk(column, outcomes) for column in rows.values.T[1:])])
        kept, self.penalty_ = np.ones(len(directions), bool), _STAGE_PENALTY
        while True:
            self.weights_ = np.zeros(len(directions))
            self.weights_[kept] = fit_linear(rows.values[:, kept], outcomes, self.penalty_)
            if not (contrary := self.weights_ * directions < 0).any():
                return self
            kept &= ~contrary


def direction_of_risk(values: Floats, outcomes: Outcomes) -> int:
    """1, unless these patients show clearly that larger is better."""
    return -1 if Estimate.of(count_pairs(outcomes, values), outcomes.information).interval()[1] < 0.5 else 1


class UnpenalisedCox(LinearLearner):
    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        self.penalty_ = 0.0
        self.weights_ = fit_linear(rows.values, outcomes, 0)
        return self


class RankRidge(LinearLearner):
    """The steps before it make normal scores of the features. Size and covariates are all but unpenalised."""

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        forced = rows.values[:, rows.free.shape[1] :]
        # Shrinking a column raises its penalty. Three censored patients in a rare category would otherwise be immortal.
        shrinkage = np.array([_shrinkage(column) for column in forced.T])
        fit = fit_ridge(rows.free, forced * shrinkage, outcomes, self.penalty)
        self.weights_, self.penalty_ = fit.weights * np.append(np.ones(rows.free.shape[1]), shrinkage), fit.penalty
        return self


def _shrinkage(column: Floats) -> float:
    """What gives a term of two values the prior N(0, _CATEGORY_SD^2) on its log ratio."""
    levels = np.unique(column)
    return float(np.sqrt(SLIGHT_PENALTY) * _CATEGORY_SD / np.ptp(levels)) if len(levels) == 2 else 1.0


class RidgeCox(LinearLearner):
    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        self.penalty_ = penalty_by_cross_validation(rows.values, outcomes, self.seed)
        self.weights_ = fit_linear(rows.values, outcomes, self.penalty_)
        return self


class ElasticNetCox(LinearLearner):
    """Half lasso, half ridge, at the best of ten penalties by five-fold concordance."""

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        path = self._path(rows.values, outcomes, n_alphas=11, alpha_min_ratio=0.01)
        penalties = path.alphas_[1:]  # the first leaves every weight at zero
        if not len(penalties):
            raise FitError("the elastic net keeps no feature at any penalty")
        folds = outcomes.folds(SEARCH_FOLDS, self.seed)
        risks = np.zeros((len(outcomes), len(penalties)))
        for fold in range(SEARCH_FOLDS):
            held_out = folds == fold
            weights = self._path(rows.values[~held_out], outcomes[~held_out], alphas=penalties).coef_
            # A path stops early once it has converged; its last weights then stand for the rest.
            risks[held_out] = (
                rows.values[held_out] @ weights[:, np.arange(len(penalties)).clip(max=weights.shape[1] - 1)]
            )
        best = int(np.argmax(np.nan_to_num([count_pairs(outcomes, risk, folds).c_index for risk in risks.T])))
        self.penalty_, self.weights_ = float(penalties[best]), path.coef_[:, best + 1]
        return self

    @staticmethod
    def _path(values: Floats, outcomes: Outcomes, **options: Any) -> Any:
        from sksurv.linear_model import CoxnetSurvivalAnalysis

        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # a penalty that keeps nothing
                return CoxnetSurvivalAnalysis(l1_ratio=0.5, **options).fit(values, _with_times(outcomes))
        except (ArithmeticError, ValueError) as error:
            raise FitError(f"the elastic net cannot be fitted: {error}") from error


class ScikitSurvival(Learner):
    """Any of scikit-survival's estimators, fitted afresh each time."""

    def __init__(self, estimator: Any, seed: int = 0) -> None:
        self.estimator, self.seed = estimator, seed

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        from sklearn.base import clone  # slow to import

        estimator, targets = clone(self.estimator), _with_times(outcomes)
        unseeded = [
            key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
        ]
        try:
            estimator.set_params(**dict.fromkeys(unseeded, self.seed % 2**32))
            self.estimator_ = estimator.fit(rows.values, targets)
        except (ValueError, ArithmeticError) as error:
            raise FitError(f"{type(estimator).__name__} cannot be fitted: {error}") from error
        # Some predict a time, for which higher is better, and no public attribute says so through a wrapper.
        fitted = np.asarray(self.estimator_.predict(rows.values), float)
        self.direction_ = -1 if count_pairs(outcomes, fitted).c_index < 0.5 else 1
        return self

    def transform(self, rows: Rows) -> Floats:
        return np.asarray(self.direction_ * self.estimator_.predict(rows.values))


def _survival_forest(seed: int) -> Learner:
    from sksurv.ensemble import RandomSurvivalForest

    return ScikitSurvival(RandomSurvivalForest(100, min_samples_leaf=5, low_memory=True), seed)


def _with_times(outcomes: Outcomes) -> Array:
    if outcomes.is_yes_or_no:
        raise FitError("this learner needs a time to an event; for a yes or no, use rank_ridge or ridge_cox")
    return outcomes.structured()


LEARNERS: dict[str, Callable[[int], Learner]] = {
    "ridge_cox": RidgeCox,
    "elastic_net_cox": ElasticNetCox,
    "random_survival_forest": _survival_forest,
    "unpenalised_cox": UnpenalisedCox,
    "larger_is_worse": LargerIsWorse,
    "joint_cox": JointCox,
}
