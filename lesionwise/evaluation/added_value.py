"""Does radiomics add to size, or to size and the covariates? The terms that the global test allows for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from lesionwise.cohort.lesions import CHANGE
from lesionwise.errors import FitError
from lesionwise.evaluation.baselines import baseline, measured
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.scanners import TOGETHER
from lesionwise.features.names import SIZES
from lesionwise.models.specs import ModelSpec, with_gaps
from lesionwise.models.steps import fit_in_turn, medians
from lesionwise.pooling.methods import lesion_changes
from lesionwise.pooling.patients import Patients
from lesionwise.stats.added_value import added_value_p, beyond_others, restricted_cubic_spline, signal_needed
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats

POWER = 0.8
ONLY_SIZE = "there is no feature but size"
_OWN_SLOPES = 50  # patients


@dataclass(frozen=True)
class AddedValue:
    """The global test: whether the features predict anything beyond the terms that they are `adjusted_for`."""

    p_value: float  # the largest of `p_values`, since a yes must survive each
    n_patients: int
    n_events: int
    n_features: int
    adjusted_for: list[str]
    p_values: dict[str, float] = field(default_factory=dict)  # under "", and within each scanner factor's levels
    detectable_ratio: float | None = None  # for one feature's standard deviation, with 80% power; None if none is

    @property
    def weakest_within(self) -> str:
        return max(self.p_values, key=self.p_values.__getitem__, default="")


def global_test(spec: ModelSpec, data: ModelData, members: Bools, *, covariates: bool = False) -> AddedValue:
    """On all the features as `spec` pools them. Raises FitError if there are too few patients or no features.

    A patient who lacks a confounder is left out. No filled-in value or indicator stops features standing in for it.
    """
    members = _tested(spec, data, members)
    for column in data.patients.covariates.values() if covariates else ():
        members &= pd.notna(column)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if outcomes.shortfall:
        raise FitError(("those with every covariate are " if covariates else "") + outcomes.shortfall)
    others = {"the covariates": _covariate_terms(patients)} if covariates else {}
    return _beyond_size(_features(spec, patients), others, data, members, spec.seed)


def regions_test(spec: ModelSpec, data: ModelData, members: Bools, regional: Collection[str]) -> AddedValue:
    """Do the `regional` features add to size and the lesion's own? Raises FitError as `global_test` does."""
    members = _tested(spec, data, members)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if outcomes.shortfall:
        raise FitError(outcomes.shortfall)
    features = _features(spec, patients)
    is_regional = features.columns.isin(list(regional))
    if is_regional.all() or not is_regional.any():
        raise FitError("the regions' features are blank for most patients, or the main model does not use them")
    own, of_regions = features.loc[:, ~is_regional], features.loc[:, is_regional]
    beyond, terms = beyond_others(of_regions.to_numpy(), own.to_numpy(), outcomes)
    left = pd.DataFrame(beyond, columns=of_regions.columns, copy=False)
    return _beyond_size(left, {"the lesion's own features": terms}, data, members, spec.seed)


def _tested(spec: ModelSpec, data: ModelData, members: Bools) -> Bools:
    return members & spec.covers(data.patients) & _are_measured(data.patients, members)


def _beyond_size(
    named: pd.DataFrame, others: dict[str, Floats], data: ModelData, members: Bools, seed: int
) -> AddedValue:
    """And beyond the `others`, overall and within each scanner factor."""
    patients, outcomes = data.patients[members], data.outcomes[members]
    features, changes = named.to_numpy(), named.columns.str.startswith(CHANGE) & patients.has_landmark
    terms = _size_terms(patients) | _change_terms(patients)
    slopes = _by_site(
        np.column_stack([columns.reshape(len(patients), -1)[:, 0] for columns in terms.values()]), outcomes
    )
    terms |= others
    adjusted_for = np.column_stack([*terms.values(), slopes])
    p_values = {"": added_value_p(features, adjusted_for, outcomes, seed, changes)}
    for factor, more, within, known in _scanner_tests(data, members):
        try:
            every_term = np.column_stack([adjusted_for, more])
            p_values[factor] = added_value_p(features[known], every_term[known], within[known], seed, changes)
        except FitError:  # the factor cannot be told from the features
            p_values[factor] = 1.0
    return _result(p_values, features, adjusted_for, list(terms), outcomes, seed)


def change_test(data: ModelData, members: Bools, seed: int) -> AddedValue:
    """Does the change in size by the landmark add to the first size? Raises FitError as `global_test` does."""
    members = members & _are_measured(data.patients, members)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if outcomes.shortfall:
        raise FitError(outcomes.shortfall)
    changes = np.column_stack(
        [patients.at_landmark(name) for name in ("volume_change", "diameter_change", "new_lesions")]
    )
    changes = changes[:, np.fmax.reduce(changes) > np.fmin.reduce(changes)]
    terms = _size_terms(patients)
    adjusted_for = np.column_stack(
        [*terms.values(), _by_site(terms["total volume"][:, :1], outcomes), patients.at_landmark("interval")]
    )
    p_value = added_value_p(changes, adjusted_for, outcomes, seed)
    return _result({"": p_value}, changes, adjusted_for, list(terms), outcomes, seed)


def _result(
    p_values: dict[str, float], features: Floats, adjusted_for: Floats, terms: list[str], outcomes: Outcomes, seed: int
) -> AddedValue:
    names = [*terms, *(["site"] if len(outcomes.by_site()) > 1 else [])]
    events = outcomes.events * (1 - outcomes.event.mean()) if outcomes.is_yes_or_no else outcomes.events
    squared = signal_needed(features, adjusted_for, outcomes, POWER, seed) ** 2
    ratio = float(np.exp(np.sqrt(squared / (events - squared / 2)))) if events > 0.6 * squared else None
    return AddedValue(max(p_values.values()), len(outcomes), outcomes.events, features.shape[1], names, p_values, ratio)


def _are_measured(patients: Patients, members: Bools) -> Bools:
    """Who has each measure of size or uptake that most of these patients have."""
    has_all = np.ones(len(patients), bool)
    for name in patients.lesions.measures.keys() & {"diameter", "suv_max", "tlg"}:
        has_any = np.logical_or.reduceat(~np.isnan(patients.measure(name)), patients.starts)
        has_all &= has_any | (has_any[members].mean() < 0.5)
    return has_all


def _by_site(sizes: Floats, outcomes: Outcomes) -> Floats:
    """Size may matter more in one hospital than another. Each site that is large enough gets slopes of its own."""
    large = [own for own in outcomes.by_site() if len(own) >= _OWN_SLOPES and not outcomes[own].shortfall]
    inside = [np.isin(np.arange(len(sizes)), own)[:, np.newaxis] for own in large if len(own) < len(sizes)]
    return np.column_stack([sizes[:, :0], *(sizes * flags for flags in inside)])


def _scanner_tests(data: ModelData, members: Bools) -> Iterator[tuple[str, Floats, Outcomes, Bools]]:
    """For each scanner factor, and then all together: more terms, the strata, and who is in the test."""
    outcomes, factors = data.outcomes[members], data.scanners_among(members)
    for factor, levels in factors.items():
        amounts = data.scanners[factor][members]
        more = amounts if amounts.dtype == float else np.zeros(len(amounts))
        yield factor, more, outcomes.within(levels[members]), pd.notna(amounts)
    if len(factors) > 1:
        yield TOGETHER, data.scanner_terms(members), outcomes, np.ones(len(outcomes), bool)


def events_for(ratio: float, power: float, spec: ModelSpec, patients: Patients) -> int:
    """With d events and a log hazard ratio b, a feature's standardised score has the mean b sqrt(d / (1 + b^2 / 2))."""
    unknown = Outcomes(np.zeros(len(patients)), np.zeros(len(patients), bool))
    terms, effect = (
        np.column_stack(list((_size_terms(patients) | _change_terms(patients)).values())),
        np.log(ratio) ** 2,
    )
    signal = signal_needed(_features(spec, patients).to_numpy(), terms, unknown, power, spec.seed)
    return int(np.ceil(signal**2 * (1 + effect / 2) / effect))


def has_only_sizes(patients: Patients) -> bool:
    return all(_is_size(name, patients) for name in patients.features.names)


def _is_size(name: str, patients: Patients) -> bool:
    return name == patients.features.volume or name.endswith(SIZES)


def _features(spec: ModelSpec, patients: Patients) -> pd.DataFrame:
    """With their gaps. Volume and the diameters are size itself, and would pass wherever a spline is not exact."""
    steps = replace(spec, selection=None, size_terms=(), covariates=False).row_steps(patients)
    rows = with_gaps(fit_in_turn(steps, patients, None), patients)
    names = [name.partition("@")[0] for name in rows.names[: rows.free.shape[1]]]
    is_size = np.array([name == rows.volume or _is_size(name, patients) for name in names], bool)
    if is_size.all():
        raise FitError(ONLY_SIZE)
    return pd.DataFrame(rows.free, columns=names, copy=False).loc[:, ~is_size]


def _size_terms(patients: Patients) -> dict[str, Floats]:
    """Every way that size may act. Whatever is left out here would be credited to radiomics."""
    terms = {"total volume": restricted_cubic_spline(np.log(patients.total_volumes))}
    measures, has_several = patients.lesions.measures, patients.counts.max() > 1
    if has_several:
        terms["lesion count"] = np.column_stack([patients.counts, np.log(patients.counts)])
        terms["the largest lesion's volume"] = np.log(patients.largest(1).summed_volumes)
    if has_several and "primary" in patients.lesions.labels and len(patients.labelled("primary").rows):
        terms["the primary's volume"] = _filled(_log(patients.labelled("primary").largest(1).summed_volumes))
    if "diameter" in measures:
        diameters = patients.measure("diameter")
        others = [np.add.reduceat(np.nan_to_num(diameters), patients.starts)] if has_several else []
        others += [diameters[patients.starts]] if has_several else []
        if "axial_diameter" in measures:
            others.append(np.fmax.reduceat(patients.measure("axial_diameter"), patients.starts))
        longest = _curved(_log(measured(baseline("longest_diameter"), patients)))
        terms["diameter"] = np.column_stack([longest, *(_filled(_log(values)) for values in others)])
    for name, title in (("total_tlg", "total lesion glycolysis"), ("suv_max", "SUVmax")):
        if name.removeprefix("total_") in measures:
            terms[title] = _curved(_log(measured(baseline(name), patients)))
    return terms


def _change_terms(patients: Patients) -> dict[str, Floats]:
    """With a landmark, size means its change too."""
    if not patients.has_landmark:
        return {}
    ratio, new, response = map(patients.at_landmark, ("volume_change", "new_lesions", "response"))
    columns = [
        restricted_cubic_spline(patients.log_volume_change),
        ratio,
        restricted_cubic_spline(np.log(patients.at_landmark("later_volume") + 0.01 * patients.total_volumes), 3),
        _filled(np.log(patients.at_landmark("diameter_change") + 0.01)),
        np.equal.outer(response, np.arange(4)),
        new,
        new > 0,
        patients.at_landmark("interval"),
    ]
    if patients.counts.max() > 1:  # a method may take one lesion's features, and those follow its own change
        columns += [_curved(np.log(own + 0.01)) for own in lesion_changes(patients).values()]
    return {"the change in size": np.column_stack(columns).astype(float)}


def _covariate_terms(patients: Patients) -> Floats:
    """A number may act in its own units, or if it is skewed more as its rank does."""
    columns = []
    for column in patients.covariates.values():
        if column.dtype == object:
            columns.append(np.equal.outer(column, np.unique(column)))
        else:
            columns += [column, restricted_cubic_spline(ndtri((rankdata(column) - 0.5) / len(column)))]
    return np.column_stack(columns).astype(float)


def _log(values: Floats) -> Floats:
    return np.log(np.where(values > 0, values, np.nan))


def _filled(values: Floats) -> Floats:
    """Two columns: the values with their median for a gap, and where the gaps were."""
    return np.column_stack([np.where(np.isnan(values), medians(values[:, np.newaxis]), values), np.isnan(values)])


def _curved(values: Floats) -> Floats:
    filled, gaps = _filled(values).T
    return np.column_stack([restricted_cubic_spline(filled, 3), gaps])
