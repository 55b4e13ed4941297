"""The patients of one analysis, from every cohort that takes part, with their outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.cohort.join import CohortData
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import InputError, some
from lesionwise.models.combat import batch_names
from lesionwise.pooling.patients import Patients, covariate_arrays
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

    @classmethod
    def of_one_cohort(cls, patients: Patients, outcomes: Outcomes) -> "ModelData":
        return cls(patients, outcomes, np.full(len(patients), "", object), np.ones(len(patients), bool))

    @classmethod
    def of(cls, cohorts: Sequence[CohortData], features: list[str], seed: int) -> "ModelData":
        """The first cohort trains, less any patients that it holds out."""
        _refuse_shared_scans(cohorts)
        tables = [LesionTable.of(cohort.lesions, cohort.spec.labels, seed, features) for cohort in cohorts]
        parts, lesions = list(map(Patients.all_in, tables)), LesionTable.stacked(tables)
        # Two validation cohorts may each number their patients from 1.
        ids, counts = np.concatenate([part.ids for part in parts]), np.concatenate([part.counts for part in parts])
        patients = Patients(lesions, ids, counts, np.arange(len(lesions)))
        names = np.concatenate([np.full(len(cohort.clinical), cohort.name, object) for cohort in cohorts])
        endpoint = pd.concat([cohort.endpoint.table.loc[cohort.clinical.index] for cohort in cohorts])
        patients = replace(patients, covariates=_covariates(cohorts), stages=_stages(cohorts))
        training = np.zeros(len(patients), bool)
        training[: len(cohorts[0].clinical)] = ~cohorts[0].held_out
        return cls(patients, Outcomes.of(endpoint), names, training, _shuffled(cohorts, tables))

    def with_batches(self, cohorts: Sequence[CohortData], factor: str) -> "ModelData":
        batches = np.concatenate([batches_of(cohort, factor) for cohort in cohorts])
        return replace(self, patients=replace(self.patients, batches=batches))

    def with_perturbations(self, cohort: CohortData) -> "ModelData":
        repeats, patients = cohort.extracted.perturbed, self.patients
        if not repeats:
            return self
        columns = pd.Index(cohort.features).get_indexer(patients.features.names)
        absent = np.full_like(next(iter(repeats.values())), np.nan)
        perturbed = np.array([repeats.get(patient, absent)[:, columns] for patient in patients.ids])
        return replace(self, patients=replace(patients, perturbed=perturbed))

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

    @cached_property
    def has_covariates(self) -> Bools:
        """False throughout a cohort that has no usable values of some covariate."""
        usable = np.ones(len(self.patients), bool)
        for column in self.patients.covariates.values():
            given = known = pd.notna(column)
            if column.dtype == object:
                known = given & pd.Series(column).isin(column[self.training]).to_numpy()
            for members in (self.cohorts == name for name in set(self.cohorts) - {self.cohorts[0]}):
                if known[members].sum() <= given[members].sum() / 2:
                    usable[members] = False
        return usable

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


def _refuse_shared_scans(cohorts: Sequence[CohortData]) -> None:
    """IDs were compared before the run began; this catches one scan under two IDs."""
    first, *others = [set(cohort.lesions.get("image_series_uid", ())) - {""} for cohort in cohorts]
    for cohort, scans in zip(cohorts[1:], others, strict=True):
        if shared := first & scans:
            raise InputError(
                f"the series {some(sorted(shared), 3)} are in both {cohorts[0].name!r} and {cohort.name!r}"
            )


def _covariates(cohorts: Sequence[CohortData]) -> dict[str, Array]:
    """The training cohort's. Another cohort has a gap where it has no column of that name and type."""
    first = cohorts[0].columns("covariate")
    parts = [first]
    for cohort in cohorts[1:]:
        covariates = cohort.columns("covariate").rename(columns=str.casefold)
        alike = [
            name
            for name in first
            if name.casefold() in covariates and covariates[name.casefold()].dtype == first[name].dtype
        ]
        parts.append(pd.DataFrame({name: covariates[name.casefold()] for name in alike}, covariates.index))
    return covariate_arrays(pd.concat(parts))


def _stages(cohorts: Sequence[CohortData]) -> dict[str, Array]:
    """Matched between cohorts by their order in the study file."""
    tables = [cohort.columns("stage") for cohort in cohorts]
    names = list(tables[0].columns)
    renamed = [table.set_axis(names, axis=1) if table.shape[1] == len(names) else table[[]] for table in tables]
    return {name: column.to_numpy(float) for name, column in pd.concat(renamed).items()}


def _shuffled(cohorts: Sequence[CohortData], tables: list[LesionTable]) -> Floats | None:
    if cohorts[0].extracted.shuffled is None:
        return None
    parts = []
    for cohort, table in zip(cohorts, tables, strict=True):
        control = cohort.extracted.shuffled
        if control is None:
            parts.append(np.full_like(table.values, np.nan))
            continue
        shuffled = control.loc[cohort.lesions.index].reindex(columns=table.features.names).to_numpy(float)
        shuffled = shuffled[table.source_rows]
        # Whatever does not come from the voxels, such as the volume of a lesion with no features, stays as it is.
        parts.append(np.where(np.isnan(shuffled), table.values, shuffled))
    return np.ascontiguousarray(np.concatenate(parts))


def batches_of(cohort: CohortData, factor: str) -> Array:
    if factor == "site":
        column = cohort.clinical.reindex(columns=["site"])["site"]
    else:
        column = cohort.lesions.reindex(columns=["patient_id", factor]).groupby("patient_id")[factor].first()
    return batch_names(column.reindex(cohort.clinical.index))
