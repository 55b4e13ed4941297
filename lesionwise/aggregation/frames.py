"""Pooling and its evaluation on DataFrames, for a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from lesionwise.aggregation.comparison import cross_validate, design
from lesionwise.aggregation.design import inapplicable
from lesionwise.aggregation.tables import method_table
from lesionwise.cohorts.endpoints import endpoint_in
from lesionwise.errors import FitError, InputError, some
from lesionwise.evaluation.data import Data
from lesionwise.evaluation.runner import one_by_one
from lesionwise.pooling.methods import METHODS, radiomic_methods
from lesionwise.pooling.patients import Patients, covariate_arrays
from lesionwise.study import Aggregation, Learner, parse_section
from lesionwise.survival.specs import PaperSelection
from lesionwise.survival.steps import LesionScaler, Pool


def aggregate(
    lesions: pd.DataFrame,
    method: str,
    *,
    min_lesions: int = 1,
    labels: Mapping[str, str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Pool each patient's lesions into one row.

    The cosine methods learn a scale from the lesions given, so do not validate a model on their output.
    `compare_methods` learns it inside each training fold.

    Parameters
    ----------
    lesions
        One row a lesion: `patient_id`, optionally `lesion`, and features under their full PyRadiomics names.
    method
        A way of pooling, such as "vwa" or "largest".
    min_lesions
        Patients with fewer lesions are left out. It is also the N of the methods that take N lesions.
    labels
        Patterns for lesion names, such as `{"primary": "GTVp"}`.
    seed
        For the methods that draw lesions at random.

    Returns
    -------
    pandas.DataFrame
        Indexed by patient ID, with a row for each patient whom the method covers.

    Raises
    ------
    InputError
        If the table lacks IDs or volumes, or the method is unknown or applies to nobody.

    Examples
    --------
    >>> lesionwise.aggregate(lesions, "vwa")
    """
    if method not in radiomic_methods():
        raise InputError(f"unknown method {method!r}; choose from {some(radiomic_methods(), 20)}")
    (min_lesions,) = _settings(min_lesions=min_lesions).min_lesions
    pooling, patients = METHODS[method], Patients.of(lesions, labels, seed)
    if reason := inapplicable(pooling, min_lesions, patients):
        raise InputError(f"{method} does not apply: {reason}")
    patients = patients[(patients.counts >= min_lesions) & pooling.covers(patients)]
    if not len(patients):
        raise InputError(f"no patient has {min_lesions} lesions that {method} can use")
    if pooling.compares_lesions:
        try:
            patients = LesionScaler(PaperSelection().volume_correlation).fit(patients).transform(patients)
        except FitError as error:
            raise InputError(f"{method} does not apply: {error}") from None
    rows = Pool(pooling, min_lesions).transform(patients)
    return pd.DataFrame(rows.values, pd.Index(patients.ids, name="patient_id"), rows.names.tolist())


def compare_methods(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    methods: Sequence[str] | None = None,
    min_lesions: Sequence[int] = (1, 2, 3),
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    repeats: int = 5,
    learner: Learner = "ridge_cox",
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate each way of pooling lesions, beside tumour volume and on the same folds.

    Parameters
    ----------
    lesions
        One row a lesion, as for `aggregate`.
    outcomes
        One row a patient: `patient_id`, `time` in days, `event` as 0 or 1, and any covariates.
    methods, min_lesions, repeats, learner
        As under `aggregation` in a study file.
    labels, covariates, seed
        As in a study file. `covariates` names columns of `outcomes`.

    Returns
    -------
    pandas.DataFrame
        The rows of aggregation.csv. Where there are too few patients for an estimate, `reason` says so.

    Raises
    ------
    InputError
        If a patient has no usable outcome, or a column or setting is wrong.

    Examples
    --------
    >>> table = lesionwise.compare_methods(lesions, outcomes, methods=["largest", "vwa"])
    >>> table[["min_lesions", "method", "c_index", "beats_volume"]]
    """
    settings = _settings(methods=methods, min_lesions=min_lesions, repeats=repeats, learner=learner)
    data = data_of(Patients.of(lesions, labels, seed), outcomes, covariates)
    evaluations = cross_validate(data, design(data, settings, seed), settings.repeats, seed, one_by_one)
    return method_table(evaluations, data.training, seed)


def data_of(patients: Patients, outcomes: pd.DataFrame, covariates: Sequence[str]) -> Data:
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    endpoint, columns = endpoint_in(outcomes, patients.ids, covariates)
    patients = replace(patients, covariates=covariate_arrays(columns))
    return Data.of_one_cohort(patients, endpoint.outcomes(patients.ids))


def _settings(**keys: object) -> Aggregation:
    """Checked as a study file's are."""
    return parse_section(Aggregation, {"cohort": "-"} | keys)
