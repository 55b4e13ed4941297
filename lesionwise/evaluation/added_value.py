"""Does radiomics add to size, or to size and the covariates? The terms that the global test allows for."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.pipeline import Pipeline

from lesionwise.errors import FitError
from lesionwise.models.specs import ModelSpec
from lesionwise.models.steps import AddCovariates, FillMissing
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.stats.added_value import added_value_p, restricted_cubic_spline
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Floats


@dataclass(frozen=True)
class AddedValue:
    """The global test: whether the features predict anything beyond the terms that they are `adjusted_for`."""

    p_value: float
    n_patients: int
    n_events: int
    n_features: int
    adjusted_for: list[str]


def global_test(spec: ModelSpec, patients: Patients, outcomes: Outcomes, *, covariates: bool = False) -> AddedValue:
    """On all the features as `spec` pools them. Raises FitError if there are too few patients or no features."""
    covered = spec.covers(patients)
    patients, outcomes = patients[covered], outcomes[covered]
    if outcomes.shortfall:
        raise FitError(outcomes.shortfall)
    steps = replace(spec, selection=None, size_terms=(), covariates=False).row_steps(patients)
    rows = Pipeline(steps).fit_transform(patients, outcomes)
    # A volume feature is size itself, and would pass for radiomics wherever the spline is not exact.
    is_size = np.array([name.partition("@")[0] in (rows.volume, patients.features.volume) for name in rows.names])
    features = rows.free[:, ~is_size[: rows.free.shape[1]]]
    if not features.shape[1]:
        raise FitError("there is no feature but volume")
    terms = _size_terms(patients)
    if covariates:
        clinical = Pipeline([("add", AddCovariates()), ("fill", FillMissing())]).fit_transform(Rows.empty(patients))
        terms["the covariates"] = clinical.values
    p_value = added_value_p(features, np.column_stack(list(terms.values())), outcomes, spec.seed)
    return AddedValue(p_value, len(outcomes), outcomes.events, features.shape[1], list(terms))


def _size_terms(patients: Patients) -> dict[str, Floats]:
    """Every way that size may act. Whatever is left out here would be credited to radiomics."""
    terms = {"total volume": restricted_cubic_spline(np.log(patients.total_volumes))}
    if patients.counts.max() == 1:
        return terms
    terms["lesion count"] = np.column_stack([patients.counts, np.log(patients.counts)])
    terms["the largest lesion's volume"] = np.log(patients.largest(1).summed_volumes)
    if "primary" in patients.lesions.labels:
        primary = patients.labelled("primary").largest(1).summed_volumes
        terms["the primary's volume"] = np.column_stack([np.log(np.where(primary > 0, primary, 1)), primary > 0])
    return terms
