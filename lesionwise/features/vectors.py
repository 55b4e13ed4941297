"""A lesion's features in the forms that the command holds and stores."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from lesionwise.features.records import Features
from lesionwise.store import pack
from lesionwise.support.arrays import Floats


@dataclass(frozen=True)
class Vector:
    """Features in an eighth of the memory that a dictionary takes, since equal names are held once."""

    names: tuple[str, ...] = ()
    values: Floats = field(default_factory=lambda: np.empty(0))
    failure: str = ""
    transient: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _shared(self.names))

    def __reduce__(self) -> tuple[Any, ...]:
        """By way of the constructor, so that names from different workers are shared too."""
        return Vector, (self.names, self.values, self.failure, self.transient)

    @classmethod
    def of(cls, features: Features) -> "Vector":
        return cls(tuple(features.values), np.array(list(features.values.values())), features.failure)

    def under(self, names: tuple[str, ...]) -> Floats:
        if names == self.names:
            return self.values
        known = dict(zip(self.names, self.values, strict=True))
        return np.array([known.get(name, np.nan) for name in names])


@dataclass(frozen=True)
class Packed:
    """Made on a worker: the command serves them all, so work left to it limits how many it can keep busy."""

    vector: Vector
    cache_entry: bytes

    @classmethod
    def of(cls, features: Features) -> "Packed":
        return cls(Vector.of(features), pack(features))


@lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names
