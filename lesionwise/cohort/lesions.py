"""The lesion table: one row a lesion, checked once and then held as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.features.names import VOLUMES, feature_columns, is_shape, volume_column
from lesionwise.study import parse_rules
from lesionwise.study.sections import matches
from lesionwise.study.sources import VolumeColumn
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.hashing import seed_from

MASK_VOLUME = "volume_mm3"  # on the image's own grid, and so known even for a lesion that has no features
_MEASURES = ("tlg", "suv_max")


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
class LesionTable:
    """Each patient's lesions stand together, largest first."""

    features: Features
    values: Floats  # lesion x feature
    patient_ids: Array
    names: Array
    volumes: Floats
    has_features: Bools  # a lesion without any still counts, and adds to total volume
    lots: Floats  # a seeded random number for each lesion, the same in any company
    labels: dict[str, Bools]
    measures: dict[str, Floats]  # of PET, for its baselines
    source_rows: Ints  # each lesion's position in the frame that it came from

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        labels: Mapping[str, str] | None = None,
        seed: int = 0,
        features: Sequence[str] | None = None,
        volume: str | None = None,
    ) -> "LesionTable":
        """From `patient_id`, optionally `lesion`, and `features`, which are those with PyRadiomics' names if None."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"the lesions must be a DataFrame, not {type(frame).__name__}")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"the seed must be a whole number of 0 or more, not {seed!r}")
        names = feature_columns(frame.columns) if features is None else list(features)
        volume = volume or volume_among(names, "the lesion table")
        ids, volumes = _patient_ids(frame), _volumes(frame, volume)
        columns = Features(
            np.array(names, object), np.array([is_shape(name) or name == volume for name in names]), volume
        )
        values = _numbers(frame, names)
        values[:, names.index(volume)] = volumes
        lesions = frame["lesion"].astype(str).to_numpy(object) if "lesion" in frame else np.full(len(frame), "", object)
        rois = frame["roi"].astype(str).to_numpy(object) if "roi" in frame else lesions
        # Equal volumes are common among small lesions, and row order must not be what settles them.
        order = np.lexsort((np.nansum(values, axis=1), lesions, -volumes, ids))
        _refuse_repeats(ids, lesions, values, order)
        counts = zip(*np.unique(ids, return_counts=True), strict=True)
        return cls(
            columns,
            values[order],
            ids[order],
            lesions[order],
            volumes[order],
            _has_features(values, columns)[order],
            np.array(
                [seed_from(int(seed), patient, rank) for patient, count in counts for rank in range(count)], float
            ),
            {
                label: _matching(pattern, rois[order])
                for label, pattern in parse_rules({"labels": labels or {}}).labels.items()
            },
            {
                name: _numbers(frame, [name])[order, 0]
                for name in _MEASURES
                if name in frame and frame[name].notna().any()
            },
            order,
        )

    @classmethod
    def stacked(cls, tables: Sequence["LesionTable"]) -> "LesionTable":
        """Tables with the same features, one after another. A label that a table lacks marks none of its lesions."""
        if len(tables) == 1:
            return tables[0]
        arrays = {name: np.concatenate([getattr(table, name) for table in tables]) for name in _BY_LESION}
        labels = {
            label: np.concatenate([table.labels.get(label, np.zeros(len(table), bool)) for table in tables])
            for label in tables[0].labels
        }
        measures = {
            name: np.concatenate([table.measures.get(name, np.full(len(table), np.nan)) for table in tables])
            for name in tables[0].measures
        }
        return cls(tables[0].features, labels=labels, measures=measures, **arrays)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Ints, columns: Ints) -> "LesionTable":
        arrays = {name: getattr(self, name)[rows] for name in _BY_LESION if name != "values"}
        labels = {label: flags[rows] for label, flags in self.labels.items()}
        measures = {name: values[rows] for name, values in self.measures.items()}
        return LesionTable(
            self.features[columns], self.values[np.ix_(rows, columns)], labels=labels, measures=measures, **arrays
        )


_BY_LESION = ("values", "patient_ids", "names", "volumes", "has_features", "lots", "source_rows")


def with_own(columns: Iterable[object], own_features: Iterable[str]) -> list[str]:
    """The features among these columns: those with PyRadiomics' names, and then the user's own."""
    return list(dict.fromkeys([*feature_columns(columns), *own_features]))


def volume_among(features: Sequence[str], where: str) -> str:
    """The mask's volume is among the features only where the user has said which column sizes the lesions."""
    return MASK_VOLUME if MASK_VOLUME in features else volume_column(features, where)


def with_volume(frame: pd.DataFrame, volume: VolumeColumn) -> pd.DataFrame:
    """With the user's column as `volume_mm3`."""
    if volume.column not in frame:
        raise InputError(f"the lesion table has no column {volume.column!r} to size its lesions by")
    return frame.assign(**{MASK_VOLUME: _numbers(frame, [volume.column])[:, 0] * volume.mm3})


def lesion_volumes(frame: pd.DataFrame) -> pd.Series:
    """For describing a cohort: the masks' own volumes where they are known."""
    if MASK_VOLUME in frame and frame[MASK_VOLUME].notna().all():
        return frame[MASK_VOLUME]
    return pd.Series(_volumes(frame, volume_column(frame.columns, "the lesion table")), frame.index)


def _patient_ids(frame: pd.DataFrame) -> Array:
    if "patient_id" not in frame or frame["patient_id"].isna().any():
        raise InputError("the lesion table needs a `patient_id` column, not an index, with an ID in every row")
    ids = frame["patient_id"].astype(str)
    if "cohort" in frame:
        cohorts = frame["cohort"].groupby(ids.to_numpy()).nunique()
        if shared := cohorts.index[cohorts > 1].tolist():
            raise InputError(
                f"the IDs {some(shared, 5)} are each in several cohorts, and would be taken for one patient. "
                f"Give the rows of one cohort at a time: {some(frame['cohort'].unique())}"
            )
    return np.asarray(ids.to_numpy(object))


def _refuse_repeats(ids: Array, names: Array, values: Floats, order: Ints) -> None:
    """As a careless merge leaves them. They would double the patient's volume. In `order`, they are neighbours."""
    first, second = order[:-1], order[1:]
    alike = (ids[first] == ids[second]) & (names[first] == names[second])
    first, second = first[alike], second[alike]
    # Volume alone can be equal by chance.
    equal = (values[first] == values[second]).sum(axis=1)
    if (repeated := (equal > 1) & (equal == np.isfinite(values[first]).sum(axis=1))).any():
        raise InputError(f"the lesion table has the same row twice for {some(np.unique(ids[first][repeated]), 5)}")


def _volumes(frame: pd.DataFrame, feature: str) -> Floats:
    volumes = _numbers(frame, [feature])[:, 0]
    if MASK_VOLUME in frame:
        volumes = np.where(np.isnan(volumes), _numbers(frame, [MASK_VOLUME])[:, 0], volumes)
    if not (sized := volumes > 0).all():
        raise InputError(f"lesions of {some(frame['patient_id'][~sized])} have no positive {feature}")
    return volumes


def _numbers(frame: pd.DataFrame, names: list[str]) -> Floats:
    try:
        values = np.array(frame[names].to_numpy(float, na_value=np.nan), order="C")
    except (ValueError, TypeError):
        text = [name for name in names if not pd.api.types.is_numeric_dtype(frame[name])]
        raise InputError(f"the features {some(text)} are not numbers") from None
    if values.shape[1] != len(names):
        raise InputError(f"the lesion table has two columns named {some(frame.columns[frame.columns.duplicated()])}")
    values[np.isinf(values)] = np.nan
    return values


def _has_features(values: Floats, features: Features) -> Bools:
    described = (
        np.array([not name.endswith((*VOLUMES, MASK_VOLUME)) for name in features.names], bool) & ~features.is_volume
    )
    if not described.any():
        return np.ones(len(values), bool)
    return np.asarray(~np.isnan(values)[:, described].all(axis=1))


def _matching(pattern: str, names: Array) -> Bools:
    return np.array([bool(matches(pattern, name)) for name in names], bool)
