"""One row a patient: what pooling gives, and a learner takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lesionwise.pooling.patients import Patients
from lesionwise.support.arrays import Array, Floats


@dataclass(frozen=True)
class Rows:
    """The last `forced` columns pass every filter."""

    patients: Patients
    values: Floats
    names: Array
    volume: str = ""  # the column that says how large the row's lesions are
    forced: int = 0

    @classmethod
    def of_features(cls, patients: Patients, values: Floats) -> "Rows":
        return cls(patients, values, patients.features.names, patients.features.volume)

    @classmethod
    def empty(cls, patients: Patients) -> "Rows":
        return cls(patients, np.empty((len(patients), 0)), np.array([], object))

    @property
    def free(self) -> Floats:
        return self.values[:, : len(self.names) - self.forced]

    def plus(self, columns: Mapping[str, Array], *, forced: bool = False) -> "Rows":
        """With more columns. Free ones must come before any forced ones."""
        values = np.column_stack([self.values, *columns.values()])
        names = np.append(self.names, np.array(list(columns), object))
        return replace(self, values=values, names=names, forced=self.forced + (len(columns) if forced else 0))
