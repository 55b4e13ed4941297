"""The patients of one analysis, from every cohort that takes part, with their outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import LesionTable
from lesionwise.evaluation.scanners import as_levels, followed_factors
from lesionwise.pooling.lesions import LesionArrays
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Bools, Floats
from lesionwise.support.hashing import digest

SMALLEST_BATCH = 8


@dataclass(frozen=True)
class ModelData:
    """What every fit of one analysis shares."""

    patients: Patients
    outcomes: Outcomes
    cohorts: Array  # each patient's
    training: Bools  # all others are only ever scored
    shuffled: Floats | None = None  # the negative control's values, row for row; NaN in a cohort that has none
    unlike_covariates: dict[str, str] = field(default_factory=dict)  # by cohort, why no clinical model scores it
    scanners: dict[str, Array] = field(default_factory=dict)  # each factor, in the cohorts whose features follow it

    @classmethod
    def of_one_cohort(cls, patients: Patients, outcomes: Outcomes) -> "ModelData":
        return cls(patients, outcomes, np.full(len(patients), "", object), np.ones(len(patients), bool))

    @classmethod
    def of(
        cls, cohorts: Sequence[Cohort], features: Sequence[str], seed: int, combat: str | None = None
    ) -> "ModelData":
        """The first cohort trains, less any patients that it holds out."""
        levels = cohorts[0].without_holdout().clinical.levels
        parts = [Patients.of(cohort, features, seed, levels) for cohort in cohorts]
        each = list(zip(cohorts, parts, strict=True))
        lesions = LesionArrays.stacked([part.lesions for part in parts])
        patients = Patients(
            lesions,
            np.concatenate([part.ids for part in parts]),  # two validation cohorts may each number theirs from 1
            np.concatenate([part.counts for part in parts]),
            np.arange(len(lesions)),
            {name: np.concatenate([part.covariates[name] for part in parts]) for name in levels},
            _stages([cohort.clinical.stage.loc[part.ids] for cohort, part in each]),
            np.concatenate([cohort.batches(combat)[part.ids] for cohort, part in each]) if combat else None,
        )
        endpoints = [cohort.outcome_table.loc[part.ids] for cohort, part in each]
        training = np.zeros(len(patients), bool)
        training[: len(parts[0])] = ~cohorts[0].clinical.held_out[parts[0].ids]
        scanners = pd.concat([followed_factors(cohort).reindex(part.ids) for cohort, part in each])
        has_control = cohorts[0].lesions.shuffled is not None
        return cls(
            patients,
            Outcomes.of(pd.concat(endpoints)),
            np.concatenate([np.full(len(part), cohort.name, object) for cohort, part in each]),
            training,
            np.concatenate([_shuffled(cohort.lesions, part.lesions) for cohort, part in each]) if has_control else None,
            {cohort.name: reason for cohort in cohorts[1:] if (reason := cohort.clinical.unlike_covariates(levels))},
            {factor: column.to_numpy() for factor, column in scanners.items()},
        )

    def with_perturbations(self, lesions: LesionTable) -> "ModelData":
        if lesions.perturbed is None:
            return self
        perturbed = lesions.repeats(self.patients.ids, self.patients.features.names)
        return replace(self, patients=replace(self.patients, perturbed=perturbed))

    @cached_property
    def control(self) -> Patients:
        """The same patients, with the features of their shuffled voxels."""
        assert self.shuffled is not None
        return replace(self.patients, lesions=replace(self.patients.lesions, values=self.shuffled))

    @cached_property
    def has_control(self) -> Bools:
        if self.shuffled is None:
            return np.zeros(len(self.patients), bool)
        return np.asarray(~np.isnan(self.shuffled[self.patients.starts]).all(axis=1))

    def scanners_among(self, members: Bools) -> dict[str, Array]:
        """The levels of each factor that divides these patients further than their sites do. NaN where unknown."""
        levels = {factor: as_levels(np.where(members, column, np.nan)) for factor, column in self.scanners.items()}
        return {
            name: own
            for name, own in levels.items()
            if (pd.Series(own[members]).groupby(self.outcomes.strata[members]).nunique() > 1).any()
        }

    def scanner_terms(self, members: Bools) -> Floats:
        """For these patients, an indicator for each level of those factors, and the millimetres themselves."""
        levels = {name: own[members] for name, own in self.scanners_among(members).items()}
        amounts = pd.DataFrame({name: self.scanners[name][members] for name in levels}).select_dtypes(float)
        indicators = pd.get_dummies(pd.DataFrame(levels, dtype=object), dummy_na=True)
        return np.column_stack([indicators, amounts.fillna(amounts.median())]).astype(float)

    def subgroup(self, min_lesions: int) -> Bools:
        """With ComBat, only patients from a batch large enough here for every training fold to hold some."""
        members, batches = self.patients.counts >= min_lesions, self.patients.batches
        if batches is None:
            return members
        names, sizes = np.unique(batches[members & self.training], return_counts=True)
        return members & np.isin(batches, names[(sizes >= SMALLEST_BATCH) & (names != "")])

    @cached_property
    def fingerprint(self) -> str:
        return _digest(self)


def _digest(value: Any) -> str:
    if is_dataclass(value):
        return digest(*(_digest(getattr(value, field.name)) for field in fields(value)))
    if isinstance(value, dict):
        return digest(list(value), *map(_digest, value.values()))
    if isinstance(value, np.ndarray):
        return digest(value.shape, value.tolist() if value.dtype == object else np.ascontiguousarray(value).data)
    return digest(value)


def _stages(tables: list[pd.DataFrame]) -> dict[str, Array]:
    """Matched between cohorts by their order in the study file."""
    names = list(tables[0].columns)
    renamed = [table.set_axis(names, axis=1) if table.shape[1] == len(names) else table[[]] for table in tables]
    return {name: column.to_numpy(float) for name, column in pd.concat(renamed).items()}


def _shuffled(lesions: LesionTable, arrays: LesionArrays) -> Floats:
    if lesions.shuffled is None:
        return np.full_like(arrays.values, np.nan)
    shuffled = lesions.shuffled.reindex(lesions.rows.index[arrays.source_rows], columns=arrays.features.names)
    # Whatever does not come from the voxels, such as the volume of a lesion with no features, stays as it is.
    return np.ascontiguousarray(np.where(shuffled.isna(), arrays.values, shuffled))
