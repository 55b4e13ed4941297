"""The ways to make one row of a patient's lesions. To add one, add it to METHODS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from lesionwise.pooling.patients import Patients, Rows
from lesionwise.support.arrays import Bools, Floats, Ints
from lesionwise.support.numerics import compiled

Family = Literal["one lesion", "some lesions", "all lesions", "chosen in training", "baseline", "clinical"]


@dataclass(frozen=True)
class Method:
    family: Family
    title: str  # as the report names it
    combine: Callable[[Patients, int], Rows]  # given N, the subgroup's least number of lesions
    label: str = ""  # only patients with a lesion of this label take part
    compares_lesions: bool = False  # needs two lesions or more, on a common scale; its columns are never filtered
    keeps_names: bool = True  # its columns are the lesions' features and no others, as a signature needs

    @property
    def is_radiomic(self) -> bool:
        return self.family not in ("baseline", "clinical")

    def covers(self, patients: Patients) -> Bools:
        return (patients.labelled(self.label) if self.label else patients).counts > 0


def _lesion_at(patients: Patients, rank: int | Ints) -> Rows:
    return Rows.of_features(patients, patients.lesions.values[patients.rows[patients.starts + rank]])


def _smallest(patients: Patients) -> Rows:
    patients = patients.with_known_features()
    return _lesion_at(patients, patients.counts - 1)


def _highest(patients: Patients) -> Rows:
    highest = _lesion_at(patients, 0)
    for rank in range(1, patients.counts.max(initial=0)):
        more = patients.counts > rank
        highest.values[more] = np.fmax(highest.values[more], _lesion_at(patients[more], rank).values)
    return highest


def _weighted_mean(patients: Patients, weights: Floats) -> Floats:
    """Each feature over the lesions that have it."""
    shares = weights / np.bincount(patients.owners, weights)[patients.owners]
    layout = patients.rows, np.append(patients.starts, len(patients.rows))
    means = csr_array((shares, *layout), (len(patients), len(patients.lesions))) @ patients.lesions.values
    if (with_gaps := np.isnan(means).any(axis=1)).any():
        others, own_weights = patients[with_gaps], weights[with_gaps[patients.owners], np.newaxis]
        known_weight = np.add.reduceat(own_weights * ~np.isnan(others.values), others.starts)
        totals = np.add.reduceat(own_weights * np.nan_to_num(others.values), others.starts)
        means[with_gaps] = totals / np.where(known_weight > 0, known_weight, np.nan)
    return np.asarray(means)


def _summed(patients: Patients, columns: Bools) -> Floats:
    """A lesion that lacks a value is taken to add in proportion to its volume."""
    values = patients.lesions.values[np.ix_(patients.rows, columns)]
    missing_volume = np.add.reduceat(patients.volumes[:, np.newaxis] * np.isnan(values), patients.starts)
    known_share = 1 - missing_volume / patients.summed_volumes[:, np.newaxis]
    totals = np.add.reduceat(np.nan_to_num(values), patients.starts)
    return np.asarray(totals / np.where(known_share > 1e-12, known_share, np.nan))


def _averaged(patients: Patients, weights: Floats) -> Rows:
    """Shape features are summed; the rest are averaged with these weights."""
    values, is_shape = _weighted_mean(patients, weights), patients.features.is_shape
    values[:, is_shape] = _summed(patients, is_shape)
    return Rows.of_features(patients, values)


def _volume_weighted(patients: Patients) -> Rows:
    return _averaged(patients, patients.volumes)


def _side_by_side(patients: Patients, count: int) -> Rows:
    values = np.hstack([_lesion_at(patients, rank).values for rank in range(count)])
    names = np.concatenate([patients.features.names + f"@{rank + 1}" for rank in range(count)])
    return Rows(patients, values, names, "total_volume").plus({"total_volume": patients.largest(count).total_volumes})


def _dissimilarity(patients: Patients) -> Rows:
    lengths = np.linalg.norm(patients.values, axis=1, keepdims=True)
    mean, most = _cosine_dissimilarities(patients.values / np.maximum(lengths, 1e-300), patients.counts)
    return Rows.empty(patients).plus({"mean_dissimilarity": mean, "max_dissimilarity": most})


def _just(patients: Patients, name: str, values: Floats | Ints) -> Rows:
    return Rows.empty(patients).plus({name: values}, forced=True)


def lesion_changes(patients: Patients) -> dict[str, Floats]:
    """At a landmark, the volume ratio of each patient's largest lesion, and of any labelled one. NaN for none."""
    chosen = {"largest": patients} | {
        label: patients.labelled(label) for label in ("primary", "lung") if label in patients.lesions.labels
    }
    ratios = {}
    for name, own in chosen.items():
        ratios[f"{name}_change"] = np.full(len(patients), np.nan)
        ratios[f"{name}_change"][own.counts > 0] = own.largest(1).measure("lesion_change")
    return ratios


def _every_size(patients: Patients) -> Rows:
    sizes = {"volume": patients.total_volumes, "count": patients.counts}
    if "primary" in patients.lesions.labels:
        sizes["primary"] = patients.labelled("primary").largest(1).summed_volumes
    for name in patients.lesions.measures.keys() & {"diameter", "suv_max", "tlg"}:
        sizes[name] = (np.add if name == "tlg" else np.fmax).reduceat(patients.measure(name), patients.starts)
    if patients.has_landmark:
        sizes |= {name: patients.at_landmark(name) + 0.01 for name in ("volume_change", "diameter_change")}
        sizes |= {name: ratios + 0.01 for name, ratios in lesion_changes(patients).items()}
        sizes |= {name: patients.at_landmark(name) + 1 for name in ("new_lesions", "response")}
    logs = {name: np.log(np.where(size > 0, size, np.nan)) for name, size in sorted(sizes.items())}
    return Rows.empty(patients).plus(logs, forced=True)


METHODS = {
    "largest": Method("one lesion", "largest lesion", lambda p, n: _lesion_at(p, 0)),
    "largest_plus_count": Method(
        "one lesion",
        "largest lesion and lesion count",
        lambda p, n: _lesion_at(p, 0).plus({"lesion_count": p.counts}, forced=True),
        keeps_names=False,
    ),
    "smallest": Method("one lesion", "smallest lesion", lambda p, n: _smallest(p)),
    "primary": Method(
        "one lesion", "primary tumour", lambda p, n: _lesion_at(p.labelled("primary"), 0), label="primary"
    ),
    "lung": Method("one lesion", "largest lung lesion", lambda p, n: _lesion_at(p.labelled("lung"), 0), label="lung"),
    "vwa_n_largest": Method(
        "some lesions", "N largest, weighted by volume", lambda p, n: _volume_weighted(p.largest(n))
    ),
    "vwa_top3": Method("some lesions", "up to three, weighted by volume", lambda p, n: _volume_weighted(p.largest(3))),
    "concatenation": Method("some lesions", "N largest, side by side", _side_by_side, keeps_names=False),
    "cosine": Method(
        "some lesions",
        "dissimilarity of N random lesions",
        lambda p, n: _dissimilarity(p.with_known_features().drawn(n)),
        compares_lesions=True,
        keeps_names=False,
    ),
    "uwa": Method("all lesions", "plain mean, shape summed", lambda p, n: _averaged(p, np.ones(len(p.rows)))),
    "vwa": Method("all lesions", "volume-weighted, shape summed", lambda p, n: _volume_weighted(p)),
    "weighted_mean": Method(
        "all lesions",
        "volume-weighted mean",
        lambda p, n: Rows.of_features(p, _weighted_mean(p, p.volumes)),
    ),
    "max": Method(
        "all lesions",
        "highest value in any lesion",
        lambda p, n: _highest(p),
    ),
    "cosine_all": Method(
        "all lesions",
        "dissimilarity of all lesions",
        lambda p, n: _dissimilarity(p.with_known_features()),
        compares_lesions=True,
        keeps_names=False,
    ),
    "total_volume": Method(
        "baseline", "total volume", lambda p, n: _just(p, "log_total_volume", np.log(p.total_volumes))
    ),
    "primary_volume": Method(
        "baseline",
        "primary tumour volume",
        lambda p, n: _just(p, "log_primary_volume", np.log(p.labelled("primary").largest(1).summed_volumes)),
        label="primary",
    ),
    "longest_diameter": Method(
        "baseline",
        "longest diameter",
        lambda p, n: _just(p, "longest_diameter", np.fmax.reduceat(p.measure("diameter"), p.starts)),
    ),
    "total_tlg": Method(
        "baseline",
        "total lesion glycolysis",
        lambda p, n: _just(p, "total_tlg", np.add.reduceat(p.measure("tlg"), p.starts)),
    ),
    "suv_max": Method(
        "baseline",
        "highest SUV",
        lambda p, n: _just(p, "suv_max", np.fmax.reduceat(p.measure("suv_max"), p.starts)),
    ),
    "volume_change": Method(
        "baseline", "change in volume", lambda p, n: _just(p, "volume_change", p.at_landmark("volume_change"))
    ),
    "later_volume": Method(
        "baseline", "volume at the landmark", lambda p, n: _just(p, "later_volume", p.at_landmark("later_volume"))
    ),
    "response": Method(
        "baseline", "RECIST-like response", lambda p, n: _just(p, "response", p.at_landmark("response"))
    ),
    "lesion_count": Method("baseline", "lesion count", lambda p, n: _just(p, "lesion_count", p.counts)),
    "every_size": Method("clinical", "every measure of size together", lambda p, n: _every_size(p)),
    "stage": Method("clinical", "stage", lambda p, n: Rows.empty(p).plus(p.stages, forced=True)),
    "clinical": Method("clinical", "covariates", lambda p, n: Rows.empty(p)),
}


def radiomic_methods() -> list[str]:
    return [name for name, method in METHODS.items() if method.is_radiomic]


@compiled
def _cosine_dissimilarities(directions: Floats, counts: Ints) -> tuple[Floats, Floats]:
    """NaN for a patient with one lesion, or with a missing value."""
    mean, most = np.zeros(len(counts)), np.zeros(len(counts))
    start = 0
    for patient, count in enumerate(counts):
        for a in range(start, start + count):
            for b in range(start, a):
                unlike = 1.0
                for feature in range(directions.shape[1]):  # array expressions take seconds to compile
                    unlike -= directions[a, feature] * directions[b, feature]
                mean[patient] += unlike / (count * (count - 1) / 2)
                most[patient] = max(most[patient], unlike)
        if count < 2 or np.isnan(mean[patient]):
            mean[patient] = most[patient] = np.nan
        start += count
    return mean, most
