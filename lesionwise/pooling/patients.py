"""What pooling takes and gives: some patients' lesions, and one row for each patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.clinical import Levels
from lesionwise.pooling.lesions import Features, LesionArrays
from lesionwise.support.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True)
class Patients:
    lesions: LesionArrays
    ids: Array
    counts: Ints
    rows: Ints  # into `lesions`: the first patient's, then the second's, and so on
    covariates: dict[str, Array] = field(default_factory=dict)  # floats, or categories as text with None for a gap
    stages: dict[str, Array] = field(default_factory=dict)
    batches: Array | None = None  # for ComBat
    perturbed: Floats | None = None  # patient x perturbation x feature; NaN for a patient who has none

    @classmethod
    def of(cls, cohort: Cohort, features: Sequence[str], seed: int = 0, levels: Levels | None = None) -> "Patients":
        """Everyone in the cohort, in order of ID, with the covariates that a model of these `levels` knows."""
        lesions = LesionArrays.of(cohort, features, seed)
        owners, ids = pd.factorize(lesions.patient_ids)
        covariates = cohort.clinical.take(ids).covariates_like(levels) if levels else {}
        return cls(lesions, ids, np.bincount(owners), np.arange(len(lesions)), covariates)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Array) -> "Patients":
        counts = self.counts[which]
        new_starts = np.cumsum(counts) - counts
        positions = np.repeat(self.starts[which] - new_starts, counts) + np.arange(counts.sum())
        return Patients(
            self.lesions,
            self.ids[which],
            counts,
            self.rows[positions],
            {name: column[which] for name, column in self.covariates.items()},
            {name: column[which] for name, column in self.stages.items()},
            None if self.batches is None else self.batches[which],
            None if self.perturbed is None else self.perturbed[which],
        )

    def only(self, lesions: Bools) -> "Patients":
        """The same patients with some of their lesions."""
        counts = np.bincount(self.owners[lesions], minlength=len(self))
        return replace(self, counts=counts, rows=self.rows[lesions])

    def with_features(self, names: Sequence[str] | Array) -> "Patients":
        """With a table of their own, which holds their lesions and these features."""
        lesions = self.lesions.take(self.rows, self.features.positions(names))
        return replace(self, lesions=lesions, rows=np.arange(len(self.rows)))

    def with_values(self, values: Floats) -> "Patients":
        """With new values, in the shape of `values`."""
        bare = self.with_features([])
        return replace(bare, lesions=replace(bare.lesions, features=self.features, values=values))

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.counts)

    @property
    def ranks(self) -> Ints:
        """Each lesion's place by size within its patient, from 0."""
        return np.arange(len(self.rows)) - self.starts[self.owners]

    @property
    def features(self) -> Features:
        return self.lesions.features

    @property
    def values(self) -> Floats:
        return self.lesions.values[self.rows]

    @property
    def volumes(self) -> Floats:
        return self.lesions.volumes[self.rows]

    @property
    def total_volumes(self) -> Floats:
        """With each voxel counted once."""
        return np.bincount(self.owners, self.lesions.unshared[self.rows], len(self)).astype(float)

    @property
    def summed_volumes(self) -> Floats:
        return np.bincount(self.owners, self.volumes, len(self)).astype(float)

    def measure(self, name: str) -> Floats:
        return self.lesions.measures[name][self.rows]

    def at_landmark(self, name: str) -> Floats:
        """One of AT_LANDMARK, for each patient. NaN if nobody has it."""
        return self.measure(name)[self.starts] if name in self.lesions.measures else np.full(len(self), np.nan)

    @property
    def has_landmark(self) -> bool:
        return "volume_change" in self.lesions.measures

    @property
    def log_volume_change(self) -> Floats:
        """With 1% of the baseline added, so that a complete response has a log."""
        return np.log(self.at_landmark("volume_change") + 0.01)

    def largest(self, count: int) -> "Patients":
        return self.only(self.ranks < count)

    def labelled(self, label: str) -> "Patients":
        return self.only(self.lesions.labels[label][self.rows])

    def with_known_features(self) -> "Patients":
        """Without the lesions that have no features, unless a patient has no other."""
        known = self.lesions.has_features[self.rows]
        has_none = np.bincount(self.owners, known, len(self)) == 0
        return self.only(known | has_none[self.owners])

    def drawn(self, count: int) -> "Patients":
        """With `count` lesions each, at random."""
        by_lot = np.lexsort((self.lesions.lots[self.rows], self.owners))
        return self.only(np.isin(np.arange(len(self.rows)), by_lot[self.ranks < count]))


@dataclass(frozen=True)
class Rows:
    """The last `forced` columns pass every filter."""

    patients: Patients
    values: Floats
    names: Array
    volume: str = ""  # the column that says how large the row's lesions are
    forced: int = 0

    @classmethod
    def of_features(cls, patients: Patients, values: Floats) -> "Rows":
        return cls(patients, values, patients.features.names, patients.features.volume)

    @classmethod
    def empty(cls, patients: Patients) -> "Rows":
        return cls(patients, np.empty((len(patients), 0)), np.array([], object))

    @property
    def free(self) -> Floats:
        return self.values[:, : len(self.names) - self.forced]

    def plus(self, columns: Mapping[str, Array], *, forced: bool = False) -> "Rows":
        """With more columns. Free ones must come before any forced ones."""
        values = np.column_stack([self.values, *columns.values()])
        names = np.append(self.names, np.array(list(columns), object))
        return replace(self, values=values, names=names, forced=self.forced + (len(columns) if forced else 0))
