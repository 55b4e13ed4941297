"""One lesion's features, from the worker that computes them until they are a row of the lesion table."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NotRequired

import numpy as np
from pydantic import TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from lesionwise.support.arrays import Floats


class CacheEntry(TypedDict):
    values: dict[str, float]
    failure: str
    computed_by: NotRequired[str]


CACHE_ENTRY = TypeAdapter(CacheEntry)


@dataclass(frozen=True)
class Vector:
    """Features in an eighth of the memory that a dictionary takes, since equal names are held once."""

    names: tuple[str, ...] = ()
    values: Floats = field(default_factory=lambda: np.empty(0))
    failure: str = ""  # why there are none
    transient: bool = False
    computed_by: str = ""  # the libraries and their versions

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _shared(self.names))

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the constructor, so that names from different workers are shared too."""
        return Vector, (self.names, self.values, self.failure, self.transient, self.computed_by)

    @classmethod
    def of(cls, values: dict[str, float], failure: str = "", computed_by: str = "not recorded") -> "Vector":
        return cls(tuple(values), np.array(list(values.values())), failure, computed_by=computed_by)

    def cache_entry(self) -> CacheEntry:
        values = dict(zip(self.names, self.values.tolist(), strict=True))
        return {"values": values, "failure": self.failure, "computed_by": self.computed_by}

    def under(self, names: tuple[str, ...]) -> Floats:
        """The values in this order, with NaN for any that it lacks."""
        if names == self.names:
            return self.values
        known = dict(zip(self.names, self.values, strict=True))
        return np.array([known.get(name, np.nan) for name in names])


@lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names
