"""What a model is: pooling, selection and learner, fitted as one chain of steps from lesions to risk."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from lesionwise.cohort.clinical import Levels
from lesionwise.errors import FitError
from lesionwise.models import selection, steps
from lesionwise.models.combat import ComBat
from lesionwise.models.learners import LEARNERS, RankRidge, ScikitSurvival
from lesionwise.models.steps import Steps
from lesionwise.pooling.methods import METHODS, Family, Method
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.numerics import one_thread

INNER_FOLDS = 3
RANK_RIDGE = "rank_ridge"
_NOT_A_NUMBER = "the model gives a risk that is not a number"


@dataclass(frozen=True)
class PaperSelection:
    """Geady's steps: drop what is near constant or follows volume, then choose by mRMR."""

    volume_correlation: float = 0.1
    count: int = 10


@dataclass(frozen=True)
class ModelSpec:
    name: str
    pooling: str | Method  # a key of METHODS, or the user's own
    learner: Any  # a key of LEARNERS, or a scikit-survival estimator
    selection: PaperSelection | tuple[str, ...] | None = None  # or the names of the features to use
    size_terms: tuple[str, ...] = ()  # forced in beside the pooled features
    covariates: bool = False
    score_of: "ModelSpec | None" = None  # another model, whose score is this one's first term
    candidates: tuple["ModelSpec", ...] = ()  # if any, the one that does best in training is fitted in its place
    same_as: str = ""  # another model in the same evaluation, which these patients make identical to this one
    fills_gaps: bool = True  # or else a patient with a missing value is neither learned from nor scored
    penalty: float | None = None  # for rank ridge, which otherwise chooses its own
    min_icc: float | None = None
    min_lesions: int = 1
    seed: int = 0
    is_main: bool = False
    is_hidden: bool = False  # a rival that has no row in the tables

    @property
    def method(self) -> Method:
        return METHODS[self.pooling] if isinstance(self.pooling, str) else self.pooling

    @property
    def family(self) -> Family:
        if self.covariates:
            return "clinical"
        if self.score_of:
            return self.score_of.family
        return "chosen in training" if self.candidates else self.method.family

    @property
    def is_radiomic(self) -> bool:
        """Whether it rests on the images' features, and not on clinical data too."""
        return self.method.is_radiomic and not self.covariates

    def covers(self, patients: Patients) -> Bools:
        return self.method.covers(patients)

    def fit(self, patients: Patients, outcomes: Outcomes) -> "Fitted":
        """To those of these patients whom the method covers. Raises FitError if it cannot be."""
        if self.candidates:
            return self.fit_best(patients, outcomes, cache(lambda candidate: candidate.fit(patients, outcomes)))
        usable = self.covers(patients)
        if not self.fills_gaps:
            usable[usable] = self._are_complete(patients[usable], outcomes[usable])
        if not outcomes[usable].information:
            raise FitError("the training patients' outcomes are all alike")
        patients, outcomes = patients[usable], outcomes[usable]
        with one_thread():
            return Fitted(self, steps.fit_in_turn(self._all_steps(patients), patients, outcomes), usable)

    def fit_best(self, patients: Patients, outcomes: Outcomes, fit: Callable[["ModelSpec"], "Fitted"]) -> "Fitted":
        """The candidate with the best cross-validated concordance among these patients, all of whom `fit` uses."""
        folds = assign_folds(patients, outcomes, INNER_FOLDS, self.seed)
        parts = [(which, patients[which]) for fold in range(INNER_FOLDS) for which in (folds != fold, folds == fold)]
        scores = []
        for candidate in self.candidates:
            with suppress(FitError):  # a method that cannot be fitted is not chosen
                inner = candidate
                if candidate.learner == RANK_RIDGE:  # searching for the penalty again would be most of the work
                    inner = replace(candidate, penalty=fit(candidate).step("learn").penalty_)
                with one_thread():
                    risk = inner._held_out_risks(patients, outcomes, parts)
                scores.append((np.nan_to_num(count_pairs(outcomes, risk, folds).c_index), candidate))
        if not scores:
            raise FitError("no method could be fitted in the inner folds")
        return fit(max(scores, key=lambda scored: scored[0])[1])

    def _held_out_risks(self, patients: Patients, outcomes: Outcomes, parts: list[tuple[Bools, Patients]]) -> Floats:
        """`parts` has each fold's training patients, and then its held-out ones."""
        inputs: list[Any] = [part for _, part in parts]
        # Pooling sees one patient at a time, so if no step learns before it, once is enough for all the folds.
        if is_pooled := next(iter(self.row_steps(patients))) == "pool":
            rows = steps.Pool(self.method, self.min_lesions).transform(patients)
            inputs = [replace(rows, patients=part, values=rows.values[which]) for which, part in parts]
        risk = np.empty(len(patients))
        for (which, _), training, held_out in zip(parts[::2], inputs[::2], inputs[1::2], strict=True):
            if not outcomes[which].information:
                raise FitError("the training patients' outcomes are all alike")
            chain = dict(list(self._all_steps(patients).items())[is_pooled:])
            risk[~which] = steps.apply(steps.fit_in_turn(chain, training, outcomes[which]), held_out)
        if not np.isfinite(risk).all():
            raise FitError(_NOT_A_NUMBER)
        return risk

    def row_steps(self, patients: Patients) -> Steps:
        """From lesions to the model's terms, in their own units."""
        method = self.method
        paper = self.selection if isinstance(self.selection, PaperSelection) else None
        chosen: Steps = {}
        if method.is_radiomic and self.min_icc:
            chosen["stable"] = steps.DropUnstable(self.min_icc)
        if method.is_radiomic and patients.batches is not None:
            chosen["combat"] = ComBat()
        if method.compares_lesions:
            chosen["lesion_scale"] = steps.LesionScaler(paper.volume_correlation if paper else None)
        chosen["pool"] = steps.Pool(method, self.min_lesions)
        if self.score_of:
            chosen["score"] = AddScore(self.score_of)
        if isinstance(self.selection, tuple):
            chosen["named"] = selection.KeepNamed(self.selection)
        elif method.is_radiomic:
            chosen["known"] = selection.DropMostlyMissing()
        if self.fills_gaps:
            chosen["fill"] = steps.FillMissing()
        if paper and not method.compares_lesions:
            chosen["vary"] = selection.DropNearConstant()
            chosen["not_volume"] = selection.DropVolumeProxies(paper.volume_correlation)
            chosen["mrmr"] = selection.MinimumRedundancyMaximumRelevance(paper.count)
        elif self.selection is None and method.is_radiomic:
            chosen["vary"] = selection.DropConstant()
        if self.size_terms:
            chosen["size"] = steps.AddSize(self.size_terms)
        if self.covariates:
            chosen["covariates"] = steps.AddCovariates()
            chosen["fill_covariates"] = steps.FillMissing()
        return chosen

    def _all_steps(self, patients: Patients) -> Steps:
        chosen = self.row_steps(patients)
        if not isinstance(self.learner, str):
            return chosen | {"scale": steps.Standardise(), "learn": ScikitSurvival(self.learner, self.seed)}
        if self.learner == RANK_RIDGE:
            return chosen | {
                "rank": steps.NormalScores(),
                "scale": steps.Standardise(),
                "learn": RankRidge(self.penalty),
            }
        return chosen | {"scale": steps.Standardise(), "learn": LEARNERS[self.learner](self.seed)}

    def _are_complete(self, patients: Patients, outcomes: Outcomes) -> Bools:
        rows = steps.apply(steps.fit_in_turn(self.row_steps(patients), patients, outcomes), patients)
        complete = np.asarray(~np.isnan(rows.values).any(axis=1))
        if not complete.all() and (shortfall := outcomes[complete].shortfall):  # a whole fold may be smaller
            raise FitError(f"those with every term of the model are {shortfall}")
        return complete


@dataclass(frozen=True)
class Fitted:
    spec: ModelSpec
    steps: Steps
    learned_from: Bools  # of the patients that `fit` was given

    def step(self, name: str) -> Any:
        return self.steps.get(name)

    @property
    def terms(self) -> list[str]:
        return list(self.step("scale").names_)

    def rows(self, patients: Patients) -> Rows:
        """The terms in their own units, with their gaps. The method must cover every patient."""
        return with_gaps({name: self.steps[name] for name in self.spec.row_steps(patients)}, patients)

    @property
    def levels(self) -> Levels:
        step = self.step("covariates")
        return step.levels_ if step else {}

    def may_score(self, patients: Patients, training: Patients) -> Bools:
        able = self.spec.covers(patients)
        if able.any():
            fillable = steps.fillable(self.rows(training[self.learned_from]))
            able[able] = steps.why_unscorable(self.rows(patients[able]), fillable, self.levels) == ""
        return able

    def risk(self, patients: Patients) -> Floats:
        """NaN for a patient whom the model cannot score."""
        covered, risk = self.spec.covers(patients), np.full(len(patients), np.nan)
        if covered.any():
            risk[covered] = steps.apply(self.steps, patients if covered.all() else patients[covered])
        if self.spec.fills_gaps and not np.isfinite(risk[covered]).all():
            raise FitError(_NOT_A_NUMBER)
        return risk


def with_gaps(fitted: Steps, patients: Patients) -> Rows:
    """What these steps give, if none of them fills anything in."""
    rows: Rows = steps.apply(
        {n: step for n, step in fitted.items() if not isinstance(step, steps.FillMissing)}, patients
    )
    return rows


class AddScore(steps.Step):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def fit(self, rows: Rows, outcomes: Outcomes) -> Self:
        self.model_ = self.spec.fit(rows.patients, outcomes)
        return self

    def transform(self, rows: Rows) -> Rows:
        values = np.column_stack([self.model_.risk(rows.patients), rows.values])
        return replace(rows, values=values, names=np.append(self.spec.name, rows.names))


def assign_folds(patients: Patients, outcomes: Outcomes, folds: int, seed: int) -> Ints:
    return outcomes.folds(folds, seed, patients.counts)
