"""The one way that models are evaluated: C-indices on unseen patients, and paired differences between them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from lesionwise.cohort.admission import Cohort
from lesionwise.errors import FitError
from lesionwise.evaluation.accuracy import Predictions, accuracy, calibration, decision_curve, roc
from lesionwise.evaluation.baselines import measured
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import Fold, FoldJob, FoldScores, Split, score_fold
from lesionwise.evaluation.scanners import TOGETHER, as_levels
from lesionwise.models.specs import ModelSpec
from lesionwise.stats.concordance import count_pairs
from lesionwise.stats.intervals import Estimate
from lesionwise.support.arrays import Bools, Floats
from lesionwise.support.executor import IN_PROCESS, Executor

GAPS = "missing_features"


def shuffled(name: str) -> str:
    """The name of a model's negative control."""
    return f"{name}_shuffled"


@dataclass(frozen=True)
class Difference:
    """A model against a rival, on the patients whom both score."""

    gain: Estimate
    rival_index: float
    patients: int
    is_reversed: bool = False  # the rival's


@dataclass
class Score:
    """One model among some patients. `reason` says why anything is missing."""

    patients: int
    events: int
    c_index: Estimate | None = None
    differences: dict[str, Difference] = field(default_factory=dict)  # by rival
    reason: str = ""
    is_reversed: bool = False  # for a size baseline: whether smaller counts as the higher risk

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"n_patients": self.patients, "n_events": self.events, "reason": self.reason}
        row["reversed"] = self.is_reversed
        if self.c_index:
            row["c_index"] = self.c_index.value
            row["ci_low"], row["ci_high"] = self.c_index.interval(lowest=0)
        for rival, difference in self.differences.items():
            row[f"delta_{rival}"] = difference.gain.value
            row[f"delta_{rival}_low"], row[f"delta_{rival}_high"] = difference.gain.interval()
        return row


@dataclass(frozen=True)
class Evaluation:
    data: ModelData
    split: Split
    specs: dict[str, ModelSpec]
    results: dict[str, list[FoldScores]]  # by model, and then by fold
    _estimates: dict[tuple[str, bytes], Estimate] = field(default_factory=dict)  # a rival is met many times
    _risks: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of_risks(cls, data: ModelData, risks: Mapping[ModelSpec, Floats]) -> "Evaluation":
        """For models that were fitted elsewhere, from their risks for every patient."""
        split = Split([Fold([], list(range(len(data.patients))))], data.training)
        results = {spec.name: [FoldScores(risk.tolist())] for spec, risk in risks.items()}
        return cls(data, split, {spec.name: spec for spec in risks}, results)

    @property
    def models(self) -> list[str]:
        """Those that have a row in the tables."""
        return [name for name, spec in self.specs.items() if name == spec.name and not spec.is_hidden]

    def within_factors(self, name: str, among: Bools) -> Iterator[tuple[str, "Evaluation", Bools]]:
        """For each confounder: the same risks with patients compared only within its levels, and those who have one."""
        patients, factors = self.data.patients, self.data.scanners_among(among)
        if len(factors) > 1:  # their combinations would be too many, so the levels are of the risk that they explain
            risks, terms = np.ma.masked_invalid(self.risks(name)).mean(axis=0), self.data.scanner_terms(among)
            explained = np.full(len(patients), np.nan)
            explained[among] = terms @ np.linalg.lstsq(terms, risks[among].filled(risks.mean()))[0]
            factors[TOGETHER] = as_levels(100 * explained / (risks.std() or 1))
        # A model can learn who had their features filled in, and that may follow the outcome.
        gaps = np.isnan(patients.lesions.values[patients.rows[patients.starts]]).sum(axis=1)
        if np.ptp(gaps[among]):
            factors[GAPS] = as_levels(np.where(among, gaps, np.nan))
        for factor, levels in factors.items():
            data = replace(self.data, outcomes=self.data.outcomes.within(levels))
            yield factor, replace(self, data=data, _estimates={}), among & pd.notna(levels)

    def risks(self, name: str) -> Floats:
        """Fold x patient. NaN for a patient whom that fold did not score."""
        if name not in self._risks:
            self._risks[name] = self._gather_risks(name)
        return self._risks[name]

    def _gather_risks(self, name: str) -> Floats:
        results = self.results[name]
        if self.specs[name].family == "baseline":  # nothing is fitted
            sizes = measured(self.specs[name], self.data.patients)
            results = [FoldScores(sizes[fold.test].tolist()) for fold in self.split.folds]
        if failures := [result.failure for result in results if result.failure]:
            how_often = f" in {len(failures)} of {len(results)} fits" if len(results) > 1 else ""
            raise FitError(f"{name} failed{how_often}: {failures[0]}")
        risks = np.full((len(results), len(self.data.patients)), np.nan)
        for row, fold, result in zip(risks, self.split.folds, results, strict=True):
            row[fold.test] = np.array(result.risks, float)
        is_control = name != self.specs[name].name
        return np.where(self.data.has_control, risks, np.nan) if is_control else risks

    def scored(self, name: str) -> Bools:
        return np.asarray(~np.isnan(self.risks(name)).all(axis=0))

    def score(
        self, name: str, among: Bools, rivals: Mapping[str, str] | None = None, sample: Bools | None = None
    ) -> Score:
        """`rivals` gives, for each kind of difference, the model to pair this one with on the patients both score.

        A size baseline runs whichever way suits the whole `sample`, since a model is free to learn either.
        """
        spec, sample = self.specs[name], among if sample is None else sample
        covered = spec.covers(self.data.patients)
        score = self._counted(among & covered)
        if among.any() and not score.patients:
            score.reason = f"no lesion is labelled {spec.method.label}"
        among, learned_from = among & covered, self.split.training & (covered | (spec.family == "baseline"))
        if not score.reason and (self.data.outcomes[learned_from].shortfall or not self.split.folds):
            score.reason = "too few training patients or events"
        if not score.reason and spec.covariates:
            score.reason = self.data.unlike_covariates.get(self.data.cohorts[among][0], "")
        if score.reason:
            return score
        try:
            among = among & self.scored(name)
            score = self._counted(among)
            if not score.reason:
                score.is_reversed = self._is_reversed(name, sample)
                score.c_index = self._index(name, among, sample).widened(self.split.widening)
                for kind, rival in (rivals or {}).items():
                    self._add_difference(score, name, among, sample, kind, rival)
        except FitError as error:
            score.reason = str(error)
        return score

    def predictions(self, name: str, among: Bools) -> Predictions:
        """Of a model that was among the `forecasts`, and whose `score` has an estimate."""
        forecasts, positions = [], []
        for fold, result in zip(self.split.folds, self.results[name], strict=True):
            if result.forecast:
                scored = np.array(fold.test)[[risk is not None for risk in result.risks]]
                forecasts.append(result.forecast.of_some(among[scored]))
                positions.append(scored[among[scored]])
        members = np.concatenate(positions)
        return Predictions.of(
            forecasts, self.data.patients.ids[members], self.data.outcomes[members], self.split.widening
        )

    def _add_difference(self, score: Score, name: str, among: Bools, sample: Bools, kind: str, rival: str) -> None:
        if rival not in self.results:
            return
        spec = self.specs[self.specs[name].same_as or name]
        # Where the features carry nothing, the main model falls back to size, and so learns little noise.
        is_size = self.specs[rival].family == "baseline" or self.specs[rival].is_hidden
        is_steady = spec.is_main and spec.size_terms and not spec.selection and is_size
        try:
            both = among & self.scored(rival)
            if not self.data.outcomes[both].shortfall:
                other = self._index(rival, both, sample)
                gain = (self._index(name, both, sample) - other).widened(1 if is_steady else self.split.widening)
                score.differences[kind] = Difference(
                    gain, other.value, int(both.sum()), self._is_reversed(rival, sample)
                )
        except FitError as error:
            score.reason = str(error)

    def _is_reversed(self, name: str, sample: Bools) -> bool:
        return self.specs[name].family == "baseline" and self._estimate(name, sample & self.scored(name)).value < 0.5

    def _index(self, name: str, among: Bools, sample: Bools) -> Estimate:
        index = self._estimate(name, among)
        return Estimate(1 - index.value, -index.influence, index.events) if self._is_reversed(name, sample) else index

    def _counted(self, among: Bools) -> Score:
        outcomes = self.data.outcomes[among]
        return Score(len(outcomes), outcomes.events, reason=outcomes.shortfall)

    def _estimate(self, name: str, among: Bools) -> Estimate:
        """From pairs within each fold, since the risks of different folds' models are not on one scale."""
        key, outcomes = (name, among.tobytes()), self.data.outcomes
        if key in self._estimates:
            return self._estimates[key]
        risks = self.risks(name)
        if np.nanmin(risks[:, among]) == np.nanmax(risks[:, among]):
            raise FitError(f"{self.specs[name].method.title} gives every patient the same risk")
        pairs = reduce(add, (count_pairs(outcomes, np.where(among, risk, np.nan)) for risk in risks))
        if np.isnan(pairs.c_index):
            raise FitError("no pair of held-out patients can be put in order")
        self._estimates[key] = Estimate.of(pairs, outcomes[among].information)
        return self._estimates[key]


def evaluate(
    specs: Sequence[ModelSpec],
    split: Split,
    data: ModelData,
    executor: Executor = IN_PROCESS,
    forecasts: Collection[str] = (),
) -> Evaluation:
    """Every model on the same folds. Where there are shuffled voxels, each radiomic model is fitted to those too.

    The models named in `forecasts` also predict each patient's chances, from the first fold that scores them.
    """
    has_control = [spec for spec in specs if spec.is_radiomic and data.shuffled is not None]
    fitted = [spec for spec in specs if spec.family != "baseline"]
    distinct = [spec for spec in fitted if not spec.same_as]
    controls = [spec for spec in has_control if not spec.same_as]
    jobs, scored = [], set[int]()
    for fold in split.folds:
        jobs.append(FoldJob(distinct, fold, forecasts=tuple(forecasts) if scored.isdisjoint(fold.test) else ()))
        scored.update(fold.test)
    jobs += [FoldJob(controls, fold, shuffled=True) for fold in split.folds if controls]
    by_name = {spec.name: spec for spec in specs} | {shuffled(spec.name): spec for spec in has_control}
    results: dict[str, list[FoldScores]] = {name: [] for name in by_name}
    for job, by_model in zip(jobs, executor.map_shared(score_fold, data, jobs), strict=True):
        for spec in has_control if job.shuffled else fitted:
            name = shuffled(spec.name) if job.shuffled else spec.name
            results[name].append(by_model[spec.same_as or spec.name])
    return Evaluation(data, split, by_name, results)


def describe_sample(
    evaluation: Evaluation, name: str, volume: str, cohort: Cohort, predictions: Predictions
) -> dict[str, pd.DataFrame]:
    """`name` and `volume` are two of the evaluation's models."""
    return {
        "accuracy": pd.DataFrame([accuracy(predictions, evaluation.data.outcomes[evaluation.split.training])]),
        "calibration": calibration(predictions),
        "decision_curve": decision_curve(predictions),
        "roc": roc(predictions),
        "subgroups": _subgroups(evaluation, name, volume, cohort, predictions),
    }


def _subgroups(
    evaluation: Evaluation, name: str, volume: str, cohort: Cohort, predictions: Predictions
) -> pd.DataFrame:
    """Beside the model named `volume`, with a test of whether the model's score differs between levels."""
    rows, everyone = [], pd.Index(evaluation.data.patients.ids)
    sample = everyone.isin(predictions.patient_ids) & (evaluation.data.cohorts == cohort.name)
    for variable, column in cohort.clinical.as_written(cohort.clinical.subgroups).loc[predictions.patient_ids].items():
        levels = {level: (column == level).to_numpy() for level in sorted(column.dropna().unique())}
        risks = [predictions.risk[members] for members in levels.values()]
        p_value = stats.kruskal(*risks).pvalue if len(risks) > 1 and predictions.risk.std() else float("nan")
        for level, members in levels.items():
            among = everyone.isin(predictions.patient_ids[members]) & sample
            score = evaluation.score(name, among, {"volume": volume}, sample)
            rows.append({"variable": variable, "level": level, "model": name, **score.row(), "risk_differs_p": p_value})
    return pd.DataFrame(rows)
