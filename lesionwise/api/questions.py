"""The main question on DataFrames: its answer, and the events that it needs."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from lesionwise.api.arguments import GivenVisits, Pooling, clinical_of, cohort_of, data_for, require_applicable, spec_of
from lesionwise.errors import FitError, InputError
from lesionwise.evaluation.added_value import POWER, AddedValue, change_test, events_for, global_test
from lesionwise.models.specs import RANK_RIDGE
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import MIN_PATIENTS
from lesionwise.study import DEFAULT_METHOD


def added_value(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    of: Literal["features", "change"] = "features",
    method: Pooling = DEFAULT_METHOD,
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    site: str | None = None,
    features: str | None = None,
    volume: str | None = None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
    seed: int = 0,
) -> AddedValue:
    """Test whether the features predict anything that size does not.

    Parameters
    ----------
    lesions, outcomes, site, features, volume, visits, landmark
        As for `compare_methods`. With a landmark, size means the baseline's and its change.
    of
        "features", or "change" to ask whether the change in size by the landmark adds to the first size.
    method
        How lesions are pooled, as for `aggregate`. Choose it before you look: the p-value allows for one try.
    labels
        With `{"primary": "GTVp"}`, the primary's volume counts as size too.
    covariates
        Columns of `outcomes` to allow for as well, which makes the question "does it add to the clinical model?".
    seed
        For the permutations.

    Returns
    -------
    AddedValue
        `p_value`, which is never under 0.0002, with `n_patients`, `n_events`, `n_features` and `adjusted_for`.
        Where the features follow a scanner factor, `p_values` has the test within each, and `p_value` is the largest.
        `detectable_ratio` is the hazard or odds ratio that the test had 80% power to find.

    Raises
    ------
    InputError
        If a column or setting is wrong, or there are too few patients or events.

    Examples
    --------
    >>> lesionwise.added_value(lesions, outcomes).p_value
    """
    if of != "features" and (of != "change" or not landmark or covariates):
        raise InputError('`of` must be "features", or "change" with a `landmark` and no `covariates`')
    spec = spec_of(method, RANK_RIDGE, seed)
    cohort = cohort_of(lesions, clinical_of(outcomes, covariates, site), labels, features, volume, visits, landmark)
    data = data_for(spec, cohort)
    try:
        if of == "change":
            return change_test(data, data.training, spec.seed)
        return global_test(spec, data, data.training, covariates=bool(data.patients.covariates))
    except FitError as error:
        raise InputError(f"the test cannot be made: {error}") from None


def events_needed(
    lesions: pd.DataFrame,
    hazard_ratio: float = 1.5,
    *,
    power: float = POWER,
    method: Pooling = DEFAULT_METHOD,
    labels: Mapping[str, str] | None = None,
    features: str | None = None,
    volume: str | None = None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
    seed: int = 0,
) -> int:
    """Estimate how many events `added_value` needs. It takes no outcome, so it can be used to plan a study.

    Parameters
    ----------
    lesions, method, labels, features, volume, visits, landmark, seed
        As for `added_value`. The lesions only show how the features are correlated, so a pilot's will do.
    hazard_ratio
        For one standard deviation of one feature, once size is allowed for. The feature is not known in advance.
    power
        The chance of a yes, from 0.1 to 0.99.

    Returns
    -------
    int
        For a yes or no, take the ratio as an odds ratio, and divide by the share of noes to get the yeses needed.

    Raises
    ------
    InputError
        If a column or setting is wrong, or there are under 20 patients.

    Examples
    --------
    >>> lesionwise.events_needed(lesions, hazard_ratio=1.5)
    """
    if not (isinstance(hazard_ratio, Real) and 0 < float(hazard_ratio) < np.inf and hazard_ratio != 1):
        raise InputError(f"`hazard_ratio` must be a positive number other than 1, not {hazard_ratio!r}")
    if not (isinstance(power, Real) and 0.1 <= float(power) <= 0.99):
        raise InputError(f"`power` must be from 0.1 to 0.99, not {power!r}")
    spec = spec_of(method, RANK_RIDGE, seed)
    cohort = cohort_of(lesions, None, labels, features, volume, visits, landmark)
    patients = Patients.of(cohort, cohort.lesions.features, spec.seed)
    require_applicable(spec, patients)
    if len(patients := patients[spec.covers(patients)]) < MIN_PATIENTS:
        raise InputError(f"the features' correlations need {MIN_PATIENTS} patients, and there are {len(patients)}")
    try:
        return events_for(hazard_ratio, power, spec, patients)
    except FitError as error:
        raise InputError(f"the test cannot be made: {error}") from None
