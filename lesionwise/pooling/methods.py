"""The ways to make one row of a patient's lesions. To add one, add it to METHODS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from lesionwise.errors import FitError
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.compiling import compiled
from lesionwise.survival.selection import FillMissing, Rows, Step, independent_of, varies

Family = Literal["one lesion", "some lesions", "all lesions", "chosen in training", "baseline", "clinical"]
SELECTED_FEATURES = 10


@dataclass(frozen=True)
class Method:
    family: Family
    description: str
    combine: Callable[[Patients, int], Rows]  # given N, the subgroup's least number of lesions
    selects: int = SELECTED_FEATURES  # how many features mRMR picks; 0 if the row is used as it is
    label: str = ""  # only patients with a lesion of this label take part
    compares_lesions: bool = False  # needs two lesions or more, on a common scale

    def covers(self, patients: Patients) -> Bools:
        return (patients.labelled(self.label) if self.label else patients).counts > 0


def _lesion_at(patients: Patients, rank: int | Ints) -> Rows:
    lesions = patients.lesions
    return Rows(lesions.values[patients.rows[patients.starts + rank]], lesions.features, lesions.volume_feature)


def _averaged(patients: Patients, weights: Floats) -> Rows:
    """Shape features are summed; the rest are averaged with these weights."""
    lesions = patients.lesions
    layout = patients.rows, np.append(patients.starts, len(patients.rows))
    shape = len(patients), len(lesions.values)
    shares = weights / np.bincount(patients.owners, weights)[patients.owners]
    values = csr_array((shares, *layout), shape) @ lesions.values
    values[:, lesions.is_shape] = np.add.reduceat(
        lesions.values[np.ix_(patients.rows, lesions.is_shape)], patients.starts
    )
    return Rows(values, lesions.features, lesions.volume_feature)


def _volume_weighted(patients: Patients) -> Rows:
    return _averaged(patients, patients.volumes)


def _side_by_side(patients: Patients, count: int) -> Rows:
    values = np.hstack([_lesion_at(patients, rank).values for rank in range(count)])
    names = np.concatenate([patients.lesions.features + f"@{rank + 1}" for rank in range(count)])
    return Rows(values, names, "total_volume").plus({"total_volume": patients.largest(count).total_volumes})


def _dissimilarity(patients: Patients) -> Rows:
    mean, most = _cosine_dissimilarities(patients.values, patients.counts)
    return _just(patients, {"mean_dissimilarity": mean, "max_dissimilarity": most})


def _log_volume(patients: Patients) -> Rows:
    return _just(patients, {"log_total_volume": np.log(patients.total_volumes)})


def _just(patients: Patients, columns: dict[str, Array]) -> Rows:
    return Rows(np.empty((len(patients), 0)), np.array([], object)).plus(columns, forced=True)


METHODS = {
    "largest": Method("one lesion", "the largest lesion", lambda p, n: _lesion_at(p, 0)),
    "largest_plus_count": Method(
        "one lesion",
        "the largest lesion, with lesion count forced in",
        lambda p, n: _lesion_at(p, 0).plus({"lesion_count": p.counts}, forced=True),
        selects=SELECTED_FEATURES - 1,
    ),
    "smallest": Method("one lesion", "the smallest lesion", lambda p, n: _lesion_at(p, p.counts - 1)),
    "primary": Method(
        "one lesion",
        "the largest primary",
        lambda p, n: _lesion_at(p.labelled("primary"), 0),
        label="primary",
    ),
    "lung": Method(
        "one lesion", "the largest lung lesion", lambda p, n: _lesion_at(p.labelled("lung"), 0), label="lung"
    ),
    "vwa_n_largest": Method(
        "some lesions", "the N largest, weighted by volume", lambda p, n: _volume_weighted(p.largest(n))
    ),
    "vwa_top3": Method(
        "some lesions", "up to three largest, weighted by volume", lambda p, n: _volume_weighted(p.largest(3))
    ),
    "concatenation": Method("some lesions", "the N largest side by side, and their total volume", _side_by_side),
    "cosine": Method(
        "some lesions",
        "how unlike each other N random lesions are",
        lambda p, n: _dissimilarity(p.drawn(n)),
        selects=0,
        compares_lesions=True,
    ),
    "uwa": Method("all lesions", "all lesions, averaged", lambda p, n: _averaged(p, np.ones(len(p.rows)))),
    "vwa": Method("all lesions", "all lesions, weighted by volume", lambda p, n: _volume_weighted(p)),
    "cosine_all": Method(
        "all lesions",
        "how unlike each other all lesions are",
        lambda p, n: _dissimilarity(p),
        selects=0,
        compares_lesions=True,
    ),
    "total_volume": Method(
        "baseline",
        "total lesion volume",
        lambda p, n: _log_volume(p),
        selects=0,
    ),
    "lesion_count": Method(
        "baseline", "the number of lesions", lambda p, n: _just(p, {"lesion_count": p.counts}), selects=0
    ),
    "clinical": Method("clinical", "the clinical covariates", lambda p, n: _just(p, {}), selects=0),
    "clinical_plus_volume": Method(
        "clinical", "the covariates and total volume", lambda p, n: _log_volume(p), selects=0
    ),
}
RADIOMIC = [name for name, method in METHODS.items() if method.family not in ("baseline", "clinical")]


class Aggregator(Step):
    def __init__(self, method: str, min_lesions: int = 1) -> None:
        self.method, self.min_lesions = method, min_lesions

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        return self

    def transform(self, patients: Patients) -> Rows:
        return replace(METHODS[self.method].combine(patients, self.min_lesions), covariates=patients.covariates)


class LesionScaler(Step):
    """Filters features and standardises them over all training lesions.

    Within one patient, any two lesions would come out as exact opposites.
    """

    def fit(self, patients: Patients, outcomes: Outcomes | None = None) -> Self:
        unfilled = Rows(patients.values, patients.lesions.features)
        values = FillMissing().fit(unfilled).transform(unfilled).values
        is_volume = patients.lesions.features == patients.lesions.volume_feature
        kept = varies(values) & (is_volume | independent_of(patients.volumes, values))
        if np.count_nonzero(kept) < 2:
            raise FitError("fewer than two features are left to compare lesions on")
        self.features_ = patients.lesions.features[kept]
        self.mean_, self.scale_ = values[:, kept].mean(axis=0), values[:, kept].std(axis=0)
        return self

    def transform(self, patients: Patients) -> Patients:
        patients = patients.with_features(self.features_)
        return patients.with_values(np.nan_to_num((patients.lesions.values - self.mean_) / self.scale_))

    @classmethod
    def restored(cls, features: list[str], mean: Floats, scale: Floats) -> Self:
        scaler = cls()
        scaler.features_, scaler.mean_, scaler.scale_ = np.array(features, object), mean, scale
        return scaler


@compiled
def _cosine_dissimilarities(values: Floats, counts: Ints) -> tuple[Floats, Floats]:
    lengths = np.sqrt((values**2).sum(axis=1))
    mean, most = np.zeros(len(counts)), np.zeros(len(counts))
    start = 0
    for patient, count in enumerate(counts):
        for a in range(start, start + count):
            for b in range(start, a):
                unlike = 1 - (values[a] * values[b]).sum() / max(lengths[a] * lengths[b], 1e-300)
                mean[patient] += unlike / (count * (count - 1) / 2)
                most[patient] = max(most[patient], unlike)
        start += count
    return mean, most
