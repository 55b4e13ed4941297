"""A user's own way of pooling: a function from one patient's lesions to a Series."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from lesionwise.errors import InputError, cause, some
from lesionwise.pooling.methods import Method
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.support.arrays import Floats

PoolingFunction = Callable[[pd.DataFrame], pd.Series]


def function_name(function: PoolingFunction) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def as_method(function: PoolingFunction) -> Method:
    return Method("all lesions", "a function of the user's own", _OnePatientAtATime(function), keeps_names=False)


class _OnePatientAtATime:
    """The function never sees a second patient or an outcome, so it has nothing to leak."""

    def __init__(self, function: PoolingFunction) -> None:
        self._function, self._name = function, function_name(function)
        self._first: tuple[str, pd.Index] | None = None  # a patient, and the columns that they were given
        self._pooled: dict[tuple[bytes, tuple[str, ...]], Floats] = {}  # every fold asks for the same patients

    def __call__(self, patients: Patients, min_lesions: int) -> Rows:
        patients = patients.with_known_features()
        features, values = pd.Index(patients.features.names.tolist()), []
        for patient, rows in zip(patients.ids, np.split(patients.rows, patients.starts[1:]), strict=True):
            lesion_values, names = patients.lesions.values[rows], tuple(patients.lesions.names[rows])
            if (key := (lesion_values.tobytes(), names)) not in self._pooled:
                self._pooled[key] = self._pool(
                    patient, pd.DataFrame(lesion_values, pd.Index(names, name="lesion"), features)
                )
            values.append(self._pooled[key])
        assert self._first
        return Rows(patients, np.array(values), self._first[1].astype(str).to_numpy(object), patients.features.volume)

    def _pool(self, patient: str, lesions: pd.DataFrame) -> Floats:
        who = f"the function {self._name!r}"
        try:
            row = self._function(lesions)
        except Exception as error:
            raise InputError(f"{who} failed for patient {patient!r}: {cause(error)}") from error
        if not isinstance(row, pd.Series) or row.empty:
            raise InputError(f"{who} must return a Series of numbers, and for {patient!r} gave {_described(row)}")
        if row.index.has_duplicates:
            raise InputError(f"{who} returns the columns {some(row.index[row.index.duplicated()])} twice")
        self._first = self._first or (patient, row.index)
        first, columns = self._first
        if not row.index.equals(columns):
            if len(odd := columns.symmetric_difference(row.index, sort=False)):
                raise InputError(
                    f"{who} returns different columns for patients {first!r} and {patient!r}: only one has {some(odd)}"
                )
            row = row[columns]
        try:
            values = row.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            raise InputError(f"{who} returns values that are not numbers for patient {patient!r}") from None
        return np.where(np.isfinite(values), values, np.nan)


def _described(value: object) -> str:
    return "an empty one" if isinstance(value, pd.Series) else f"a value of type {type(value).__name__}"
