"""`lesionwise.read_outcomes`: a clinical table, read for a notebook as it is for a study."""

import os
from typing import Any

import pandas as pd

from lesionwise.cohort.clinical import columns_of, read_clinical
from lesionwise.cohort.endpoints import outcome_columns
from lesionwise.cohort.follow_up import refuse_one_sided
from lesionwise.errors import InputError
from lesionwise.study.clinical import ClinicalSettings
from lesionwise.study.sections import parse_section
from lesionwise.support.locations import as_location


def read_outcomes(table: str | os.PathLike[str], *, endpoint: str | None = None, **keys: Any) -> pd.DataFrame:
    """Read a clinical table into the outcomes that `fit` and the others take.

    Parameters
    ----------
    table
        A CSV, TSV, xlsx or parquet file.
    endpoint
        Which of `endpoints` to read, if the keys give several. The default is the first.
    keys
        Those of `clinical` in a study file, such as `patient`, `time`, `time_unit`, `event` and `covariates`.

    Returns
    -------
    pandas.DataFrame
        A row for each patient who has the outcome: `patient_id`, then `time` in days and `event`, or `outcome`, and
        any covariates.

    Raises
    ------
    InputError
        For a wrong key, column or code, as in a study.

    Examples
    --------
    >>> outcomes = lesionwise.read_outcomes(
    ...     "clinical.xlsx", patient="ID", time="OS", time_unit="months", event="Status", event_values=["Dead"]
    ... )
    >>> lesions = lesions[lesions["patient_id"].isin(outcomes["patient_id"])]
    """
    spec = parse_section(ClinicalSettings, keys | {"table": as_location(table, "table")})
    endpoint = endpoint or next(iter(spec.outcomes))
    if endpoint not in spec.outcomes:
        raise InputError(f"there is no endpoint {endpoint!r} under `endpoints`")
    clinical, read = read_clinical(spec)
    outcomes = outcome_columns(clinical, endpoint)
    refuse_one_sided(read, spec.outcomes[endpoint], outcomes)
    if spec.outcomes[endpoint].outcome:
        outcomes = outcomes.rename(columns={"event": "outcome"})
    return outcomes.dropna().join(columns_of(clinical, "covariate")).reset_index()
