"""The ways that things go wrong, sorted by who can put them right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


class InputError(ValueError):
    """A mistake in the user's input. The command prints the message alone and exits with status 2."""


class RunError(RuntimeError):
    """The run cannot go on, through no fault of its input. Status 1."""


class Unusable(ValueError):
    """One scan or lesion cannot be used. It becomes an exclusion and the cohort carries on."""


class DamagedScan(Unusable):
    """Found while one lesion is looked at, but it is the whole scan that cannot be used."""


class Transient(RuntimeError):
    """A failure that may pass. It becomes an exclusion that is never cached."""


class DownloadFailed(Transient):
    """A series could not be fetched whole."""


class FitError(ValueError):
    """A model cannot be fitted to these patients. It is reported in place of a score."""


# `unapplied` marks a reviewer's decision that does not fit its lesion. It stops the run, so no results have it.
Stage = Literal[
    "fetch", "headers", "selection", "image", "mask", "review", "unapplied", "extraction", "clinical", "model"
]


@dataclass(frozen=True, order=True)
class Exclusion:
    """Why a lesion is not in the results. An empty `lesion` stands for the whole visit, or with none the patient."""

    patient_id: str
    lesion: str
    stage: Stage
    reason: str
    transient: bool = False
    visit: str = ""

    @property
    def is_of_patient(self) -> bool:
        return not (self.lesion or self.visit)


@contextmanager
def on_image(name: str) -> Iterator[None]:
    """Says which of a patient's images was unusable, if they have names."""
    try:
        yield
    except Unusable as error:
        if not name:
            raise
        raise Unusable(f"image {name}: {error}") from error


def some(items: Iterable[object], most: int = 8, *, quote: bool = True) -> str:
    """List the first few items for a message, and count the rest."""
    names = [repr(item) if quote and isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest if names else "none"


def cause(error: BaseException) -> str:
    """One line on a failure, without the file name that an OSError carries: paths may name patients."""
    if isinstance(error, Unusable | Transient | FitError):
        return str(error)
    detail = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return f"{type(error).__name__}: {' '.join(detail.split())[:200]}".removesuffix(": ")


def safe_cause(error: BaseException) -> str:
    """For errors from parsing a scan, whose text can quote a file's name or its damaged bytes."""
    return str(error) if isinstance(error, Unusable) else type(error).__name__


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_words(exclusions: list[Exclusion]) -> str:
    named = []
    for exclusion in exclusions:
        who = " ".join(filter(None, [exclusion.patient_id, exclusion.visit, exclusion.lesion])) or "a file"
        named.append(f"{who} ({exclusion.reason})")
    return some(named, 3, quote=False)
