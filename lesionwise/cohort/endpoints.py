"""An outcome, tied to its patients by ID."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, some
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study.clinical import SURVIVAL
from lesionwise.support.arrays import Array

_PARTS = ("time", "event", "competing")


@dataclass(frozen=True)
class Endpoint:
    name: str
    table: pd.DataFrame  # as `Outcomes.of` takes it, by the ID of each patient who has the outcome

    @property
    def patient_ids(self) -> pd.Index:
        return self.table.index

    def outcomes(self, patient_ids: Sequence[str] | Array) -> Outcomes:
        return Outcomes.of(self.table.loc[list(patient_ids)])


def side_by_side(outcomes: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Every endpoint in one frame, from which `outcome_columns` takes each back."""
    return pd.concat([table.add_suffix(_suffix(name)) for name, table in outcomes.items()], axis=1)


def outcome_columns(clinical: pd.DataFrame, endpoint: str) -> pd.DataFrame:
    """One endpoint's `event`, with `time` in days and `competing` where it has them."""
    names = {part + _suffix(endpoint): part for part in _PARTS}
    return clinical.filter(list(names)).rename(columns=names)


def has_any_outcome(clinical: pd.DataFrame, endpoints: Iterable[str]) -> pd.Series:
    return pd.concat([outcome_columns(clinical, name).notna().all(axis=1) for name in endpoints], axis=1).any(axis=1)


def _suffix(endpoint: str) -> str:
    return "" if endpoint == SURVIVAL else f":{endpoint}"


def by_patient(frame: pd.DataFrame, what: str, columns: Sequence[str]) -> pd.DataFrame:
    """A notebook's frame of one row a patient, indexed by ID. It must have these columns."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"the {what} must be a DataFrame, not {type(frame).__name__}")
    frame = frame if "patient_id" in frame else frame.reset_index()
    if absent := [name for name in ("patient_id", *columns) if name not in frame]:
        raise InputError(f"the {what} have no column {some(absent)}")
    frame = frame.set_index(frame["patient_id"].astype(str))
    if (repeated := frame.index.duplicated()).any():
        raise InputError(f"the {what} list {some(frame.index[repeated])} twice")
    return frame


def endpoint_in(outcomes: pd.DataFrame, patient_ids: Array, covariates: Sequence[str] = ()) -> Endpoint:
    """From a notebook's frame, in which each of these patients must have an outcome."""
    given = set(by_patient(outcomes, "outcomes", []))
    is_yes_or_no = "outcome" in given and not {"time", "event"} <= given
    columns = ["outcome"] if is_yes_or_no else ["time", "event", *(given & {"competing"})]
    if leaked := [name for name in covariates if name in (*columns, *_PARTS)]:
        raise InputError(f"{some(leaked)} is the outcome, so it cannot also be a predictor")
    table = by_patient(outcomes, "outcomes", columns)
    if len(absent := pd.Index(patient_ids).difference(table.index)):
        raise InputError(f"the outcomes do not list {some(absent, 5)}; their IDs are like {some(table.index[:3])}")
    table = table.loc[patient_ids, columns]
    table = table.apply(pd.to_numeric, errors="coerce").astype(float).rename(columns={"outcome": "event"})
    valid, needed = table["event"].isin([0, 1]), "an outcome of 0 or 1"
    if not is_yes_or_no:
        valid &= table["time"].between(0, np.inf, "left")
        needed = "a time of 0 or more and an event of 0 or 1"
    if not valid.all():
        raise InputError(f"{some(table.index[~valid])} need {needed}")
    if "competing" in table:
        odd = ~table["competing"].isin([0, 1]) | (table["competing"] + table["event"] > 1)
        if odd.any():
            raise InputError(f"{some(table.index[odd])} need a `competing` of 0 or 1, and of 0 if they had the event")
    return Endpoint(SURVIVAL, table)
