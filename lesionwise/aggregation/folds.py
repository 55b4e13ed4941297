"""One split of the patients: fit every method on one part and score the other. The unit of parallel work."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from lesionwise.aggregation.pipeline import Recipe, fit_method, score
from lesionwise.errors import FitError
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.outcomes import Outcomes, stratified_folds
from lesionwise.support.arrays import Bools, Floats, Ints

BEST = "best_by_cv"
COMBINED = "clinical_plus_radiomics"
FOLDS = 5
INNER_FOLDS = 3
SMALLEST_BATCH = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Data:
    """What every job of one comparison shares."""

    patients: Patients
    outcomes: Outcomes
    recipe: Recipe
    shuffled: Floats | None = None  # the negative control's values, row for row

    def in_subgroup(self, min_lesions: int, training: Bools) -> Bools:
        """With ComBat, only patients from a batch large enough here for every training fold to hold some."""
        members, batches = self.patients.counts >= min_lesions, self.patients.batches
        if batches is None:
            return members
        names, sizes = np.unique(batches[members & training], return_counts=True)
        return members & np.isin(batches, names[(sizes >= SMALLEST_BATCH) & (names != "")])


class Runner(Protocol):
    """Gives `function(data, job)` for each job, in order."""

    def __call__(self, function: Callable[[Data, Job], Result], data: Data, jobs: Sequence[Job], /) -> list[Result]: ...


def one_by_one(function: Callable[[Data, Job], Result], data: Data, jobs: Sequence[Job], /) -> list[Result]:
    return [function(data, job) for job in jobs]


@dataclass(frozen=True)
class Subgroup:
    min_lesions: int
    methods: list[str]  # the rows of the results
    candidates: list[str]  # what best_by_cv chooses among, or else the one method that covariates join


@dataclass(frozen=True)
class Split:
    subgroup: Subgroup
    train: list[int]
    test: list[int]
    shuffled: bool = False


@dataclass(frozen=True)
class Scores:
    """What one method gave on one split."""

    risks: list[float | None] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    chosen: str = ""
    failure: str = ""


def assign_folds(patients: Patients, outcomes: Outcomes, folds: int, seed: int) -> Ints:
    return stratified_folds(folds, seed, outcomes.event, patients.counts)


def fit_all(data: Data, split: Split) -> dict[str, Any]:
    """Each method's pipeline, or its FitError. Nothing about `split.test` is looked at."""
    train, subgroup = np.array(split.train), split.subgroup
    patients, outcomes = _patients(data, split)[train], data.outcomes[train]
    recipe = replace(data.recipe, min_lesions=subgroup.min_lesions)
    fitted: dict[str, Any] = {}
    chosen: list[str] = []

    def fit(name: str) -> Any:
        if name not in (BEST, COMBINED):
            return fit_method(name, patients, outcomes, recipe)
        chosen[:] = chosen or [choose_method(subgroup.candidates, patients, outcomes, recipe)]
        return (name == BEST and fitted.get(chosen[0])) or fit_method(
            chosen[0], patients, outcomes, recipe, covariates=name == COMBINED
        )

    for name in subgroup.methods:
        try:
            fitted[name] = fit(name)
        except FitError as error:
            fitted[name] = error
    return fitted


def choose_method(candidates: list[str], patients: Patients, outcomes: Outcomes, recipe: Recipe) -> str:
    """The candidate with the best cross-validated concordance among these patients."""
    if len(candidates) == 1:
        return candidates[0]
    folds = assign_folds(patients, outcomes, INNER_FOLDS, recipe.seed)
    indices = {}
    for name in candidates:
        risk = np.empty(len(patients))
        with suppress(FitError):  # a method that cannot be fitted is not chosen
            for held_out in (folds == fold for fold in range(INNER_FOLDS)):
                risk[held_out] = score(
                    fit_method(name, patients[~held_out], outcomes[~held_out], recipe), patients[held_out]
                )
            indices[name] = np.nan_to_num(count_pairs(outcomes, risk, folds).c_index)
    if not indices:
        raise FitError("no method could be fitted in the inner folds")
    return max(indices, key=indices.__getitem__)


def score_split(data: Data, split: Split) -> dict[str, Scores]:
    held_out = _patients(data, split)[np.array(split.test)]
    return {name: _scores(pipeline, held_out) for name, pipeline in fit_all(data, split).items()}


def _scores(pipeline: Any, held_out: Patients) -> Scores:
    if isinstance(pipeline, FitError):
        return Scores(failure=str(pipeline))
    try:
        risks = [None if np.isnan(risk) else risk for risk in score(pipeline, held_out).tolist()]
    except FitError as error:
        return Scores(failure=str(error))
    method = pipeline["aggregate"].method
    return Scores(risks, pipeline["learn"].names_.tolist() if METHODS[method].selects else [], method)


def _patients(data: Data, split: Split) -> Patients:
    if not split.shuffled:
        return data.patients
    assert data.shuffled is not None
    return replace(data.patients, lesions=replace(data.patients.lesions, values=data.shuffled))
