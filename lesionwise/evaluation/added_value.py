"""Does radiomics add to size, or to size and the covariates? The terms that the global test allows for."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from lesionwise.errors import FitError
from lesionwise.evaluation.baselines import baseline, measured
from lesionwise.evaluation.data import ModelData
from lesionwise.features.names import SIZES
from lesionwise.models.specs import ModelSpec, with_gaps
from lesionwise.models.steps import fit_in_turn, medians
from lesionwise.pooling.patients import Patients
from lesionwise.stats.added_value import added_value_p, restricted_cubic_spline, signal_needed
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Bools, Floats

POWER = 0.8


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

    A patient who lacks a covariate is left out. No filled-in value or indicator stops features standing in for it.
    """
    members = members & spec.covers(data.patients)
    for column in data.patients.covariates.values() if covariates else ():
        members &= pd.notna(column)
    patients, outcomes = data.patients[members], data.outcomes[members]
    if outcomes.shortfall:
        raise FitError(("those with every covariate are " if covariates else "") + outcomes.shortfall)
    features, terms = _features(spec, patients), _size_terms(patients)
    if covariates:
        terms["the covariates"] = _covariate_terms(patients)
    adjusted_for = np.column_stack(list(terms.values()))
    p_values = {"": added_value_p(features, adjusted_for, outcomes, spec.seed)}
    for factor, levels in data.scanners_among(members).items():
        amounts = data.scanners[factor][members]
        more = [_filled(amounts)] if amounts.dtype == float else []
        try:
            within = outcomes.within(levels[members])
            p_values[factor] = added_value_p(features, np.column_stack([adjusted_for, *more]), within, spec.seed)
        except FitError:  # the factor cannot be told from the features
            p_values[factor] = 1.0
    names = [*terms, *(["site"] if len(outcomes.by_site()) > 1 else [])]
    events = outcomes.events * (1 - outcomes.event.mean()) if outcomes.is_yes_or_no else outcomes.events
    squared = signal_needed(features, adjusted_for, outcomes, POWER, spec.seed) ** 2
    ratio = float(np.exp(np.sqrt(squared / (events - squared / 2)))) if events > 0.6 * squared else None
    return AddedValue(max(p_values.values()), len(outcomes), outcomes.events, features.shape[1], names, p_values, ratio)


def events_for(ratio: float, power: float, spec: ModelSpec, patients: Patients) -> int:
    """With d events and a log hazard ratio b, a feature's standardised score has the mean b sqrt(d / (1 + b^2 / 2))."""
    unknown = Outcomes(np.zeros(len(patients)), np.zeros(len(patients), bool))
    terms, effect = np.column_stack(list(_size_terms(patients).values())), np.log(ratio) ** 2
    signal = signal_needed(_features(spec, patients), terms, unknown, power, spec.seed)
    return int(np.ceil(signal**2 * (1 + effect / 2) / effect))


def _features(spec: ModelSpec, patients: Patients) -> Floats:
    """With their gaps. Volume and the diameters are size itself, and would pass wherever a spline is not exact."""
    steps = replace(spec, selection=None, size_terms=(), covariates=False).row_steps(patients)
    rows = with_gaps(fit_in_turn(steps, patients, None), patients)
    names = [name.partition("@")[0] for name in rows.names[: rows.free.shape[1]]]
    sizes = {rows.volume, patients.features.volume}
    is_size = np.array([name in sizes or name.endswith(SIZES) for name in names], bool)
    if is_size.all():
        raise FitError("there is no feature but size")
    return rows.free[:, ~is_size]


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
