"""A cohort's lesions as arrays, grouped by patient, largest first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.features.names import feature_columns, is_shape, volume_column
from lesionwise.study import matches
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.hashing import seed_from


@dataclass(frozen=True)
class Lesions:
    """The table that every subset of patients shares, so that taking a fold copies no features."""

    values: Floats
    features: Array
    is_shape: Bools
    volume_feature: str
    volumes: Floats
    names: Array
    labels: dict[str, Bools]
    lots: Floats  # a seeded random number for each lesion, the same in any company
    source_rows: Ints  # each lesion's position in the table that it came from


@dataclass(frozen=True)
class Patients:
    lesions: Lesions
    ids: Array
    counts: Ints
    rows: Ints  # into `lesions`: the first patient's, then the second's, and so on
    covariates: dict[str, Array] = field(default_factory=dict)
    batches: Array | None = None

    @classmethod
    def of(cls, table: pd.DataFrame, labels: Mapping[str, str] | None = None, seed: int = 0) -> "Patients":
        """From one row a lesion: `patient_id`, optionally `lesion`, and features under PyRadiomics' names."""
        features = feature_columns(table.columns)
        volume = volume_column(features, "the lesion table")
        if "patient_id" not in table or table["patient_id"].isna().any():
            raise InputError("the lesion table needs a `patient_id` in every row")
        if not (sized := table[volume] > 0).all():
            raise InputError(f"lesions of {some(table['patient_id'][~sized])} have no positive {volume}")
        values = table[features].to_numpy(float)
        names = table["lesion"].astype(str).to_numpy(object) if "lesion" in table else np.full(len(table), "", object)
        ids = table["patient_id"].astype(str).to_numpy(object)
        volumes = table[volume].to_numpy(float)
        # Equal volumes are common among small lesions, and row order must not be what settles them.
        order = np.lexsort((np.nansum(values, axis=1), names, -volumes, ids))
        unique, counts = np.unique(ids, return_counts=True)
        rois = table["roi"].to_numpy(object)[order] if "roi" in table else names[order]
        lots = [seed_from(seed, patient, rank) for patient, n in zip(unique, counts, strict=True) for rank in range(n)]
        lesions = Lesions(
            np.ascontiguousarray(values[order]),
            np.array(features, object),
            np.array([is_shape(name) for name in features]),
            volume,
            volumes[order],
            names[order],
            {
                label: np.array([bool(matches(pattern, roi)) for roi in rois], bool)
                for label, pattern in (labels or {}).items()
            },
            np.array(lots, float),
            order,
        )
        return cls(lesions, unique, counts, np.arange(len(table)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, which: Array) -> "Patients":
        counts = self.counts[which]
        positions = np.repeat(self.starts[which] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        covariates = {name: column[which] for name, column in self.covariates.items()}
        batches = None if self.batches is None else self.batches[which]
        return Patients(self.lesions, self.ids[which], counts, self.rows[positions], covariates, batches)

    def only(self, lesions: Bools) -> "Patients":
        """The same patients with some of their lesions."""
        counts = np.bincount(self.owners[lesions], minlength=len(self))
        return replace(self, counts=counts, rows=self.rows[lesions])

    def with_values(self, values: Floats, features: Array | slice = slice(None)) -> "Patients":
        """With new values, one row for each of `rows`, for the features at the given positions."""
        old, rows = self.lesions, self.rows
        lesions = Lesions(
            values,
            old.features[features],
            old.is_shape[features],
            old.volume_feature,
            old.volumes[rows],
            old.names[rows],
            {label: flags[rows] for label, flags in old.labels.items()},
            old.lots[rows],
            old.source_rows[rows],
        )
        return replace(self, lesions=lesions, rows=np.arange(len(rows)))

    def with_features(self, names: Iterable[str]) -> "Patients":
        position = {name: index for index, name in enumerate(self.lesions.features)}
        columns = np.array([position[name] for name in names], int)
        return self.with_values(self.lesions.values[np.ix_(self.rows, columns)], columns)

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
    def values(self) -> Floats:
        return self.lesions.values[self.rows]

    @property
    def volumes(self) -> Floats:
        return self.lesions.volumes[self.rows]

    @property
    def total_volumes(self) -> Floats:
        return np.bincount(self.owners, self.volumes, len(self)).astype(float)

    def largest(self, count: int) -> "Patients":
        return self.only(self.ranks < count)

    def labelled(self, label: str) -> "Patients":
        return self.only(self.lesions.labels[label][self.rows])

    def drawn(self, count: int) -> "Patients":
        """With `count` lesions each, at random."""
        by_lot = np.lexsort((self.lesions.lots[self.rows], self.owners))
        return self.only(np.isin(np.arange(len(self.rows)), by_lot[self.ranks < count]))
