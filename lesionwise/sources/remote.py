"""What NBIA and IDC have in common: a series to download, and patience."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from lesionwise.errors import Transient

ATTEMPTS = 4
CONTROLLED_ACCESS = (
    "lesionwise cannot download controlled collections, such as RADCURE and HEAD-NECK-RADIOMICS-HN1. "
    "Apply as https://www.cancerimagingarchive.net/nih-controlled-data-access-policy/ describes, "
    "download with TCIA's Data Retriever, and use `source: {dicom: FOLDER}`"
)

Value = TypeVar("Value")


@dataclass(frozen=True)
class RemoteSeries:
    uid: str
    patient_id: str
    study_uid: str
    modality: str
    files: int
    size: int
    revision: str  # changes when the archive replaces the series
    licence: str
    doi: str
    third_party: str = ""  # the analysis result that it belongs to, if any
    idc_prefix: str = ""
    day_number: int | None = None  # of its study


class Refused(Transient):
    """Asking again now would not help, though another run may fare better."""


class Busy(Transient):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def refuse_if_untrusted(error: Exception, service: str, variable: str) -> None:
    """`variable` is the one that tells the service's client library which certificates to trust."""
    if reason := re.search(r"certificate verify failed: [^(]*", str(error)):
        raise Refused(
            f"{service}'s {reason[0].strip()}. If a proxy inspects your traffic, "
            f"set {variable} to a file that holds its certificate"
        ) from error


def with_retries(action: Callable[[], Value]) -> Value:
    def wait(state: RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
        return float(max(min(asked, 120), wait_random_exponential(multiplier=2, min=0.5, max=30)(state)))

    worth_retrying = retry_if_exception(lambda error: isinstance(error, Transient) and not isinstance(error, Refused))
    return Retrying(retry=worth_retrying, wait=wait, stop=stop_after_attempt(ATTEMPTS), reraise=True)(action)


def day_number(date: object) -> int | None:
    """NBIA's dates are MM-DD-YYYY, or like IDC's, YYYY-MM-DD."""
    for form in ("%Y-%m-%d", "%m-%d-%Y"):
        with suppress(ValueError):
            return datetime.strptime(str(date)[:10], form).toordinal()
    return None


def slug(name: str) -> str:
    """A collection's name as IDC spells it."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower())
