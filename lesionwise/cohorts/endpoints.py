"""An outcome, tied to its patients by ID."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Array

SURVIVAL = "survival"  # the name of a study's only endpoint, if it gives none


@dataclass(frozen=True)
class Endpoint:
    name: str
    table: pd.DataFrame  # `time` in days and `event`, by the ID of each patient who has both

    @property
    def patient_ids(self) -> pd.Index:
        return self.table.index

    def outcomes(self, patient_ids: Sequence[str] | Array) -> Outcomes:
        return Outcomes.of(self.table.loc[list(patient_ids)])


def endpoint_in(outcomes: pd.DataFrame, patient_ids: Array, covariates: list[str]) -> tuple[Endpoint, pd.DataFrame]:
    """From a notebook's frame, in which each of these patients must have an outcome. Also gives their covariates."""
    if not isinstance(outcomes, pd.DataFrame):
        raise InputError(f"the outcomes must be a DataFrame, not {type(outcomes).__name__}")
    outcomes = outcomes if "patient_id" in outcomes else outcomes.reset_index()
    if absent := [name for name in ("patient_id", "time", "event", *covariates) if name not in outcomes]:
        raise InputError(f"the outcomes have no column {some(absent)}")
    if leaked := [name for name in covariates if name in ("time", "event")]:
        raise InputError(f"{some(leaked)} is the outcome, so it cannot also be a predictor")
    outcomes = outcomes.set_index(outcomes["patient_id"].astype(str))
    if (repeated := outcomes.index.duplicated()).any():
        raise InputError(f"the outcomes list {some(outcomes.index[repeated])} twice")
    outcomes = outcomes.reindex(patient_ids)
    table = outcomes[["time", "event"]].apply(pd.to_numeric, errors="coerce").astype(float)
    if not (valid := table["time"].between(0, np.inf, "left") & table["event"].isin([0, 1])).all():
        raise InputError(f"{some(table.index[~valid])} need a time of 0 or more and an event of 0 or 1")
    return Endpoint(SURVIVAL, table), outcomes[covariates]
