"""Pooling and its evaluation on DataFrames, for a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from lesionwise.analyses.comparison.analysis import cross_validate
from lesionwise.analyses.comparison.tables import method_table
from lesionwise.api import with_exclusions
from lesionwise.api.arguments import (
    GivenVisits,
    Pooling,
    clinical_of,
    cohort_of,
    design_of,
    require_applicable,
    settings_of,
    spec_of,
)
from lesionwise.errors import FitError, InputError
from lesionwise.evaluation.data import ModelData
from lesionwise.models.specs import RANK_RIDGE, PaperSelection
from lesionwise.models.steps import LesionScaler, Pool
from lesionwise.pooling.patients import Patients
from lesionwise.support.executor import IN_PROCESS


def aggregate(
    lesions: pd.DataFrame,
    method: Pooling,
    *,
    min_lesions: int = 1,
    labels: Mapping[str, str] | None = None,
    features: str | None = None,
    volume: str | None = None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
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
        A way of pooling, such as "vwa" or "largest". Or a function from one patient's lesions to a Series. It is
        given a DataFrame of their features, indexed by lesion name, with the largest first.
    min_lesions
        Patients with fewer lesions are left out. It is also the N of the methods that take N lesions.
    labels
        Patterns for lesion names, such as `{"primary": "GTVp"}`.
    features
        A pattern for more columns to take as features, such as `r"deep_\\d+"`.
    volume
        The column with each lesion's volume in cubic millimetres, if PyRadiomics' own is not there.
    visits
        As in a study file, for a table with a `visit` or `day` column. A table from `extract` carries its own.
        With no `landmark`, the baseline is used.
    landmark
        A follow-up visit. Each lesion gains the change in its features by then, as under `aggregation` in a study file.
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
    spec = spec_of(method, RANK_RIDGE, seed, min_lesions)
    cohort = cohort_of(lesions, None, labels, features, volume, visits, landmark)
    pooling, patients = spec.method, Patients.of(cohort, cohort.lesions.features, spec.seed)
    require_applicable(spec, patients)
    patients = patients[(patients.counts >= spec.min_lesions) & pooling.covers(patients)]
    if not len(patients):
        raise InputError(f"no patient has {min_lesions} lesions that {spec.name} can use")
    if pooling.compares_lesions:
        try:
            patients = LesionScaler(PaperSelection().volume_correlation).fit(patients).transform(patients)
        except FitError as error:
            raise InputError(f"{spec.name} does not apply: {error}") from None
    rows = Pool(pooling, spec.min_lesions).transform(patients)
    return pd.DataFrame(rows.values, pd.Index(patients.ids, name="patient_id"), rows.names.tolist())


def compare_methods(
    lesions: pd.DataFrame,
    outcomes: pd.DataFrame,
    *,
    methods: Sequence[Pooling] | None = None,
    min_lesions: Sequence[int] = (1, 2, 3),
    labels: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    site: str | None = None,
    repeats: int = 5,
    learner: Any = RANK_RIDGE,
    selection: Literal["none", "geady"] = "none",
    features: str | None = None,
    volume: str | None = None,
    visits: GivenVisits | None = None,
    landmark: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate each way of pooling lesions, beside tumour volume and on the same folds.

    Parameters
    ----------
    lesions
        One row a lesion, as for `aggregate`.
    outcomes
        One row a patient: `patient_id`, `time` in days, `event` as 0 or 1, and any covariates. Add `competing`, as
        0 or 1, where another event competes. For a yes or no, give `outcome` in place of `time` and `event`.
    methods
        Names or functions, as for `aggregate`. A function goes by its own name. The default is every built-in method.
    learner
        A name, as under `aggregation` in a study file, or any scikit-survival estimator. A copy is fitted in each fold.
    min_lesions, repeats, selection
        As under `aggregation` in a study file.
    features, volume, visits, landmark
        As for `aggregate`. If `time` starts before the baseline scan, give that scan's day in `baseline_offset`.
    labels, covariates, seed
        As in a study file. `covariates` names columns of `outcomes`.
    site
        The column of `outcomes` that names each patient's hospital. Patients are then compared within hospitals only.

    Returns
    -------
    pandas.DataFrame
        The rows of aggregation.csv. Where there are too few patients for an estimate, `reason` says so.
        `attrs["exclusions"]` lists each patient or lesion that was left out, as in a study. A warning tells of them.

    Raises
    ------
    InputError
        If a column or setting is wrong, or a lesion is listed twice.

    Examples
    --------
    >>> table = lesionwise.compare_methods(lesions, outcomes, methods=["largest", "vwa"])
    >>> table[["min_lesions", "method", "c_index", "beats_volume"]]
    """
    design = design_of(methods, learner, seed, min_lesions=min_lesions, selection=selection, landmark=landmark)
    cohort = cohort_of(lesions, clinical_of(outcomes, covariates, site), labels, features, volume, visits, landmark)
    seed = design.template.seed
    data = ModelData.of([cohort], cohort.lesions.features, seed)
    evaluations = cross_validate(data, design.subgroups(data), settings_of(repeats=repeats).repeats, seed, IN_PROCESS)
    return with_exclusions(method_table(evaluations, data.training, seed), cohort.lesions.exclusions)
