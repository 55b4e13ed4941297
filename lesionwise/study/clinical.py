"""The keys that describe a clinical table and its endpoints."""

import re
from typing import Literal, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from lesionwise.errors import some
from lesionwise.study.sections import (
    Location,
    Names,
    Section,
    TableFormat,
)
from lesionwise.support import limits

TimeUnit = Literal["days", "weeks", "months", "years"]
# What a model predicts: survival, incidence where another event competes, or the probability of a yes.
OutcomeKind = Literal["survival", "incidence", "probability"]
SURVIVAL = "survival"  # the name of a study's only endpoint, if it gives none

_SAYS_NOTHING = (
    r"\b(event|status|outcome|censor(ed)?|time|follow.?up|days|weeks|months|years|yes|no|true|false)\b|[\W\d]"
)


class Outcome(Section):
    """The columns of one endpoint: a time to an event, or a yes or no."""

    time: Names | None = None
    time_unit: TimeUnit | None = None
    start: str | None = None
    end: Names | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    event: str | None = None
    event_values: Names | None = None
    censored_values: Names | None = None
    competing_values: Names | None = None
    competing_endpoint: str | None = None
    competing_within_days: float = Field(default=180, ge=0)
    outcome: str | None = None
    positive_values: Names | None = None
    negative_values: Names | None = None

    @property
    def kind(self) -> OutcomeKind:
        if self.outcome:
            return "probability"
        return "incidence" if self.competing_values or self.competing_endpoint else "survival"

    @property
    def columns(self) -> list[str]:
        """Those that tell the outcome. `start` does not."""
        return [*(self.time or []), *(self.end or []), *filter(None, [self.event, self.outcome])]

    @property
    def codes(self) -> list[str]:
        """All that are listed for the `event` or `outcome` column."""
        lists = (self.event_values, self.censored_values, self.competing_values)
        return [code for codes in (*lists, self.positive_values, self.negative_values) for code in codes or ()]

    @property
    def follow_up(self) -> str:
        """The columns that give the time, in words."""
        columns = " or else ".join(self.time or self.end or [])
        return f"{self.start} to {columns}" if self.start else columns

    @property
    def name(self) -> str:
        """From the first column or code that says more than "event" or "time"."""
        titles = [
            self.outcome or self.event or "",
            *(self.time or ()),
            *(self.event_values or self.positive_values or ()),
        ]
        telling = (title for title in titles if re.sub(_SAYS_NOTHING, "", title.replace("_", " "), flags=re.I))
        return next((f"“{title.replace('_', ' ')}”" for title in telling), "the outcome")

    def mistake(self) -> str:
        """What is wrong with these keys, if anything."""
        if self.outcome:
            if self.time or self.end or self.event or self.event_values or self.censored_values:
                return "`outcome` is for a yes or no, and `event` with its time for an event; give one of them"
            if self.competing_values or self.competing_endpoint:
                return "nothing can compete with a yes-or-no `outcome`"
            if self.negative_values and not self.positive_values:
                return "`negative_values` needs `positive_values`"
            return ""
        if not self.event:
            return "give the `event` column with its follow-up, or an `outcome` column for a yes or no"
        if self.positive_values or self.negative_values:
            return "`positive_values` go with `outcome`; for an `event`, give `event_values`"
        by_dates = bool(self.start and self.end and not self.time)
        by_time = bool(self.time and self.time_unit and not self.start and not self.end)
        if not (by_dates or by_time):
            return "give follow-up as `time` with `time_unit`, or as the dates `start` and `end`"
        return "`censored_values` needs `event_values`" if self.censored_values and not self.event_values else ""


class ClinicalSettings(TableFormat, Outcome):
    table: Location
    patient: str
    endpoints: dict[str, Outcome] = Field(default={}, max_length=limits.ENDPOINTS)
    covariates: Names = []
    site: str | None = None
    baseline_offset: str | None = None
    stage: Names = []
    subgroups: Names = []
    rename: dict[str, str] = {}
    recode: dict[str, dict[str, str]] = {}

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """By endpoint, the primary first. `time_unit`, `start` and `date_order` may be given once for all."""
        if not self.endpoints:
            return {SURVIVAL: self}
        outcomes = {}
        for name, outcome in self.endpoints.items():
            shared = ("start", "date_order") if outcome.end else ("time_unit",)
            outcomes[name] = outcome.model_copy(
                update={key: getattr(outcome, key) or getattr(self, key) for key in shared}
            )
        return outcomes

    def renamed(self, column: str) -> str:
        return next((new for old, new in self.rename.items() if old.casefold() == column.casefold()), column)

    @model_validator(mode="after")
    def _has_sound_endpoints(self) -> Self:
        beside = [key for key in Outcome.model_fields if key not in ("time_unit", "start", "date_order")]
        if self.endpoints and (stray := [key for key in beside if key in self.model_fields_set and getattr(self, key)]):
            raise ValueError(f"with `endpoints`, put {some(stray)} under an endpoint's name")
        outcomes = self.outcomes
        for name, outcome in outcomes.items():
            where = f"endpoint {name!r}: " if self.endpoints else ""
            if mistake := outcome.mistake():
                raise ValueError(where + mistake)
            others = [other for other, rival in outcomes.items() if other != name and rival.kind == "survival"]
            if outcome.competing_endpoint and outcome.competing_endpoint not in others:
                raise ValueError(
                    f"{where}`competing_endpoint` must name another plain time to an event: {some(others)}"
                )
        listed = {name.casefold() for name in (*self.covariates, *self.stage, *self.subgroups)}
        if unknown := [name for name in self.rename if name.casefold() not in listed]:
            raise ValueError(f"`rename` has {some(unknown)}, which is not under `covariates`, `stage` or `subgroups`")
        if len({self.renamed(name).casefold() for name in listed}) < len(listed):
            raise ValueError("`rename` gives two columns one name")
        told = {column.casefold() for outcome in outcomes.values() for column in outcome.columns}
        if leaked := [name for name in (*self.covariates, *self.stage) if name.casefold() in told]:
            raise ValueError(f"{some(leaked)} is the outcome, so it cannot also be a predictor")
        return self

    @field_validator("endpoints")
    @classmethod
    def _can_name_folders(cls, endpoints: dict[str, Outcome]) -> dict[str, Outcome]:
        for name in endpoints:
            if not re.fullmatch(r"\w[\w ()+-]{0,59}(?<! )", name):
                raise ValueError(f"{name!r} will name a folder, so use up to 60 letters, digits, spaces and _-+()")
        if len({name.casefold() for name in endpoints}) < len(endpoints):
            raise ValueError("two names differ only in letter case")
        return endpoints
