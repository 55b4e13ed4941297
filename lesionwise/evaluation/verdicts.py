"""The study's questions, each decided once. The report only puts them into words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from lesionwise.cohort.admission import Cohort
from lesionwise.evaluation.added_value import AddedValue
from lesionwise.evaluation.scores import Margin, Score

Question = Literal["adds_to_size", "beats_volume", "adds_to_clinical", "beats_shuffled", "holds_elsewhere"]
QUESTIONS: tuple[Question, ...] = get_args(Question)
Answer = Literal["Yes", "No", "In part", "Not tested"]
LEVEL = 0.05
CROSS_VALIDATION, HELD_OUT = "cross-validation", "the held-out set"
NO_CONTROL = "it needs images, with the negative control left on"


@dataclass(frozen=True)
class Contest:
    """A model against one rival, among some patients."""

    where: str  # CROSS_VALIDATION, HELD_OUT or a cohort's name
    model: str
    rival: str
    score: Score  # in which the difference goes by the rival's name
    endpoints: int = 1  # how many share the 5%
    missing_rivals: tuple[str, ...] = ()  # baselines of the training cohort that might have done better here
    has_endpoint: bool = True

    @property
    def margin(self) -> Margin:
        return self.score.margins[self.rival]

    @property
    def is_decided(self) -> bool:
        return self.rival in self.score.margins

    @property
    def gain(self) -> float:
        return self.margin.gain.value

    @property
    def p_value(self) -> float:
        return min(self.endpoints * self.margin.gain.p_value, 1)

    @property
    def beats_chance(self) -> bool:
        c_index = self.score.c_index
        return bool(c_index and c_index.value - c_index.margin(LEVEL / 2 / self.endpoints) > 0.5)

    @property
    def has_gain(self) -> bool:
        return self.is_decided and self.gain > 0 and self.p_value < LEVEL

    @property
    def is_won(self) -> bool:
        """Beating an unlucky rival is not enough."""
        if self.missing_rivals:
            return False
        return self.has_gain and self.beats_chance

    @property
    def is_lost(self) -> bool:
        return self.is_decided and self.gain < 0 and self.p_value < LEVEL


def unscored(cohort: Cohort, model: str, rival: str, reason: str) -> Contest:
    return Contest(cohort.name, model, rival, Score(0, 0, reason=reason), has_endpoint=cohort.has_endpoint)


@dataclass(frozen=True)
class Verdict:
    question: Question
    answer: Answer
    p_value: float | None = None  # corrected, for a secondary endpoint
    contests: list[Contest] = field(default_factory=list)
    test: AddedValue | None = None
    reason: str = ""  # why it was not tested


def not_tested(question: Question, reason: str) -> Verdict:
    return Verdict(question, "Not tested", reason=reason)


def by_global_test(question: Question, test: AddedValue, endpoints: int, contests: Sequence[Contest] = ()) -> Verdict:
    """Any contests only show how much is added."""
    p_value = min(endpoints * test.p_value, 1)
    return Verdict(question, "Yes" if p_value < LEVEL else "No", p_value, list(contests), test)


def by_cross_validation(question: Question, contest: Contest, held_out: Contest | None) -> Verdict:
    """A yes stands only if any held-out set confirms it."""
    if not contest.is_decided:
        return not_tested(question, contest.score.reason or f"too few patients have {contest.rival}")
    answer: Answer = "Yes" if contest.is_won else "No"
    if held_out and answer == "Yes" and not held_out.is_won:
        answer = "No" if held_out.is_lost else "In part"
    return Verdict(question, answer, contest.p_value, [contest, held_out] if held_out else [contest])


def in_every_cohort(question: Question, contests: Sequence[Contest]) -> Verdict:
    """Yes needs every cohort that has the endpoint, so that adding cohorts cannot buy one. The largest p counts."""
    if not any(contest.is_decided for contest in contests):
        reasons = [
            f"in {contest.where}, {contest.score.reason or f'there is no {contest.rival}'}" for contest in contests
        ]
        return not_tested(question, "; ".join(reasons))
    contests = [contest for contest in contests if contest.has_endpoint]
    wins = [contest.is_won for contest in contests]
    answer: Answer = "Yes" if all(wins) else "In part" if any(wins) else "No"
    return Verdict(question, answer, max(contest.p_value for contest in contests if contest.is_decided), list(contests))


def holds_elsewhere(against_size: Sequence[Contest]) -> Verdict:
    """A model that holds size itself beats chance wherever size does, so that alone earns only "in part"."""
    verdict = in_every_cohort("holds_elsewhere", against_size)
    if verdict.answer == "No" and all(
        contest.beats_chance and not contest.is_lost for contest in against_size if contest.is_decided
    ):
        return Verdict(verdict.question, "In part", verdict.p_value, verdict.contests)
    return verdict
