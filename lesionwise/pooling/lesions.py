"""A cohort's lesions as arrays, which thousands of fits can share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import AT_LANDMARK, DIAMETER, MASK_VOLUME, beyond_volume, volume_among
from lesionwise.features.names import image_of, is_shape
from lesionwise.study.sections import matches
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.hashing import seed_from

_MEASURES = ("tlg", "suv_max")
_DIAMETERS = {"diameter": "original_shape_Maximum3DDiameter", "axial_diameter": "original_shape_Maximum2DDiameterSlice"}


@dataclass(frozen=True)
class Features:
    """The table's columns."""

    names: Array
    is_shape: Bools  # the paper's methods sum these over lesions, and ComBat leaves them alone
    volume: str

    def __getitem__(self, which: Array) -> "Features":
        return replace(self, names=self.names[which], is_shape=self.is_shape[which])

    @property
    def is_volume(self) -> Bools:
        return np.asarray(self.names == self.volume)

    def positions(self, names: Sequence[str] | Array) -> Ints:
        position = {name: index for index, name in enumerate(self.names)}
        return np.array([position[name] for name in names], np.int64)


@dataclass(frozen=True)
class LesionArrays:
    """Each patient's lesions stand together, largest first."""

    features: Features
    values: Floats  # lesion x feature
    patient_ids: Array
    names: Array
    volumes: Floats
    unshared: Floats  # each volume, less what lies in a larger lesion too
    has_features: Bools  # a lesion without any still counts, and adds to total volume
    lots: Floats  # a seeded random number for each lesion, the same in any company
    labels: dict[str, Bools]
    measures: dict[str, Floats]  # other measures of size, and PET's uptake
    source_rows: Ints  # each lesion's position in the table that it came from

    @classmethod
    def of(cls, cohort: Cohort, features: Sequence[str], seed: int) -> "LesionArrays":
        lesions, rows, volume = cohort.lesions, cohort.lesions.rows, volume_among(features, "the lesion table")
        names = np.array(features, object)
        columns = Features(names, np.array([is_shape(name) or name == volume for name in names]), volume)
        volumes = rows[volume].where(rows[volume] > 0, rows[MASK_VOLUME]).to_numpy(float)
        values = np.array(rows[list(features)].to_numpy(float), order="C")
        values[:, columns.is_volume] = volumes[:, np.newaxis]
        ids, lesion_names = rows["patient_id"].to_numpy(object), rows["lesion"].to_numpy(object)
        described = rows[beyond_volume(features)]
        measures = {name: lesions.counted_once(name) for name in _MEASURES if name in rows}
        for name, feature in _DIAMETERS.items():  # on the image that gives the volume
            if (column := f"{image_of(volume)}_{feature}".removeprefix("_")) in rows:
                measures[name] = rows[column]
        if lesions.landmark:
            measures |= {name: rows[name] for name in AT_LANDMARK}
            measures.setdefault("diameter", rows.reindex(columns=[DIAMETER])[DIAMETER].where(lambda mm: mm > 0))
        table = cls(
            columns,
            values,
            ids,
            lesion_names,
            volumes,
            unshared=volumes * (lesions.counted_once(MASK_VOLUME) / rows[MASK_VOLUME]).to_numpy(float),
            has_features=described.notna().any(axis=1).to_numpy() | described.columns.empty,
            lots=np.zeros(len(rows)),
            labels={label: _matching(pattern, rows["roi"]) for label, pattern in cohort.rules.labels.items()},
            measures={name: column.to_numpy(float) for name, column in measures.items() if column.notna().any()},
            source_rows=np.arange(len(rows)),
        )
        # Equal volumes are common among small lesions, and row order must not be what settles them.
        table = table.take(np.lexsort((lesion_names, -volumes, ids)), np.arange(len(names)))
        counts = zip(*np.unique(ids, return_counts=True), strict=True)
        lots = [seed_from(seed, patient, rank) for patient, count in counts for rank in range(count)]
        return replace(table, lots=np.array(lots, float))

    @classmethod
    def stacked(cls, tables: Sequence["LesionArrays"]) -> "LesionArrays":
        """Tables with the same features, one after another. A label that a table lacks marks none of its lesions."""
        if len(tables) == 1:
            return tables[0]
        arrays = {name: np.concatenate([getattr(table, name) for table in tables]) for name in _BY_LESION}
        labels = {
            label: np.concatenate([table.labels.get(label, np.zeros(len(table), bool)) for table in tables])
            for label in dict.fromkeys(label for table in tables for label in table.labels)
        }
        measures = {
            name: np.concatenate([table.measures.get(name, np.full(len(table), np.nan)) for table in tables])
            for name in dict.fromkeys(name for table in tables for name in table.measures)
        }
        return cls(tables[0].features, labels=labels, measures=measures, **arrays)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Ints, columns: Ints) -> "LesionArrays":
        arrays = {name: getattr(self, name)[rows] for name in _BY_LESION if name != "values"}
        labels = {label: flags[rows] for label, flags in self.labels.items()}
        measures = {name: values[rows] for name, values in self.measures.items()}
        return LesionArrays(
            self.features[columns], self.values[np.ix_(rows, columns)], labels=labels, measures=measures, **arrays
        )


_BY_LESION = ("values", "patient_ids", "names", "volumes", "unshared", "has_features", "lots", "source_rows")


def _matching(pattern: str, names: pd.Series) -> Bools:
    return np.array([bool(matches(pattern, name)) for name in names], bool)
