"""The study's questions, each decided once. The report only puts them into words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from lesionwise.cohort.admission import Cohort
from lesionwise.evaluation.added_value import AddedValue
from lesionwise.evaluation.scores import Difference, Evaluation, Score
from lesionwise.stats.intervals import Estimate
from lesionwise.support.arrays import Bools
from lesionwise.support.grouping import group

Question = Literal[
    "adds_to_size",
    "beats_volume",
    "adds_to_clinical",
    "beats_shuffled",
    "holds_elsewhere",
    "holds_across_sites",
    "change_adds_to_baseline",
    "regions_add_to_lesion",
]
ASKED: dict[Question, str] = {
    "adds_to_size": "Does radiomics add to size?",
    "beats_volume": "Does it rank patients better than size?",
    "adds_to_clinical": "Does it add to the clinical model?",
    "beats_shuffled": "Does it beat shuffled voxels?",
    "holds_elsewhere": "Does it hold in other cohorts?",
    "holds_across_sites": "Does it hold in each hospital?",
    "change_adds_to_baseline": "Does the change in size add to the first size?",
    "regions_add_to_lesion": "Do the regions add to the lesion itself?",
}
QUESTIONS: tuple[Question, ...] = get_args(Question)[:6]  # those that every study is asked
Answer = Literal["Yes", "No", "Not shown", "In part", "In training only", "Not tested"]
LEVEL = 0.05
SMALLEST_GAIN = 0.01  # in the C-index, for a yes
USEFUL_GAIN = 0.02  # a no rules this out
CROSS_VALIDATION, HELD_OUT = "cross-validation", "the held-out set"
NO_CONTROL = "it needs images, with the negative control left on"


@dataclass(frozen=True)
class Contest:
    """A model against one rival, among some patients."""

    where: str  # CROSS_VALIDATION, HELD_OUT, or the name of a cohort or site
    model: str
    rival: str
    score: Score  # in which the difference goes by the rival's name
    rival_score: Score | None = None  # among all the patients whom it scores, as in the tables
    missing_rivals: tuple[str, ...] = ()  # baselines of the training cohort that might have done better here
    has_endpoint: bool = True
    conditions: dict[str, "Contest"] = field(default_factory=dict)  # what a win must survive, by confounder or rival

    @classmethod
    def of(
        cls,
        evaluation: Evaluation,
        among: Bools,
        where: str,
        model: str,
        rivals: Sequence[str],
        also: Sequence[str] = (),
    ) -> "Contest":
        """Against the strongest of the rivals, which leaves the model the least gain. A win must `also` beat those."""

        def against(judged: Evaluation, members: Bools, names: Sequence[str]) -> Contest:
            score = judged.score(model, members, {name: name for name in names})
            gains = {name: difference.gain.value for name, difference in score.differences.items()}
            rival = min(gains, key=gains.__getitem__, default=names[0])
            return cls(where, model, rival, score, judged.score(rival, members) if gains else None)

        contest = against(evaluation, among, rivals)
        if not contest.wins_alone(LEVEL):
            return contest
        conditions = {name: against(evaluation, among, [name]) for name in also}
        conditions = {name: own for name, own in conditions.items() if own.is_decided}
        for factor, judged, members in evaluation.within_factors(model, among):
            conditions[factor] = against(judged, members, rivals)
        return replace(contest, conditions=conditions)

    @property
    def difference(self) -> Difference:
        return self.score.differences[self.rival]

    @property
    def is_decided(self) -> bool:
        return self.rival in self.score.differences

    @property
    def indices(self) -> tuple[Estimate, Estimate]:
        """The model's and the rival's, each as the tables give it. The contest must be decided."""
        assert self.score.c_index and self.rival_score and self.rival_score.c_index
        return self.score.c_index, self.rival_score.c_index

    @property
    def gain(self) -> float:
        return self.difference.gain.value

    @property
    def p_value(self) -> float:
        return self.difference.gain.p_value

    def beats_chance(self, level: float) -> bool:
        c_index = self.score.c_index
        return bool(c_index and c_index.value - c_index.margin(level / 2) > 0.5)

    def has_gain(self, level: float) -> bool:
        return self.is_decided and self.gain >= SMALLEST_GAIN and self.p_value < level

    def wins_alone(self, level: float) -> bool:
        """Beating an unlucky rival is not enough."""
        return self.has_gain(level) and self.beats_chance(level)

    def undone_by(self, level: float) -> str:
        """The confounder or further rival that the win does not survive, if there is one."""
        return next((factor for factor, contest in self.conditions.items() if not contest.wins_alone(level)), "")

    def is_won(self, level: float) -> bool:
        return self.wins_alone(level) and not self.missing_rivals and not self.undone_by(level)

    @property
    def is_lost(self) -> bool:
        return self.is_decided and self.gain < 0 and self.p_value < LEVEL

    @property
    def rules_out_a_gain(self) -> bool:
        """Not by an interval of no width, which comes of too few pairs to tell two rankings apart."""
        return self.is_decided and self.gain < self.difference.gain.interval()[1] < USEFUL_GAIN


def unscored(cohort: Cohort, model: str, rival: str, reason: str) -> Contest:
    return Contest(cohort.name, model, rival, Score(0, 0, reason=reason), has_endpoint=cohort.has_endpoint)


@dataclass(frozen=True)
class Verdict:
    """By a global test, by cross-validation and any held-out set, or by contests that must all be won."""

    question: Question
    contests: list[Contest] = field(default_factory=list)  # beside a test, they show whether the features hurt
    test: AddedValue | None = None
    reason: str = ""  # why it was not tested
    correction: float = 1  # what the p-value is multiplied by, for a secondary endpoint

    @classmethod
    def by_contests(cls, question: Question, contests: Sequence[Contest]) -> "Verdict":
        if contests[0].where == CROSS_VALIDATION and not contests[0].is_decided:
            return not_tested(question, contests[0].score.reason or f"too few patients have {contests[0].rival}")
        if not any(contest.is_decided for contest in contests):
            reasons = (f"in {own.where}, {own.score.reason or f'there is no {own.rival}'}" for own in contests)
            return not_tested(question, "; ".join(reasons))
        return cls(question, [contest for contest in contests if contest.has_endpoint])

    @property
    def level(self) -> float:
        return LEVEL / self.correction

    @property
    def raw_p_value(self) -> float | None:
        """Of several cohorts or sites the largest, since a yes needs them all."""
        if self.reason or self.test:
            return self.test.p_value if self.test else None
        deciding = self.contests[:1] if self._is_cross_validated else self.contests
        return max(contest.p_value for contest in deciding if contest.is_decided)

    @property
    def p_value(self) -> float | None:
        return None if self.raw_p_value is None else min(self.correction * self.raw_p_value, 1)

    @property
    def answer(self) -> Answer:
        if self.reason:
            return "Not tested"
        if self.test:
            if self.test.p_value >= self.level:
                return "Not shown"
            return "In training only" if self.hurts_in else "Yes"
        wins = [contest.is_won(self.level) for contest in self.contests]
        if all(wins):
            return "Yes"
        if self._is_cross_validated and not wins[0]:
            return "No" if self.contests[0].rules_out_a_gain else "Not shown"
        if any(contest.is_lost for contest in self.contests):
            return "No"
        if any(wins):
            return "In part"
        return "No" if all(contest.rules_out_a_gain for contest in self.contests) else "Not shown"

    @property
    def hurts_in(self) -> list[str]:
        return [contest.where for contest in self.contests if contest.where != CROSS_VALIDATION and contest.is_lost]

    @property
    def undone_by(self) -> str:
        """The confounder that stands between this and a yes, if one does."""
        if self.test:
            return self.test.weakest_within if self.test.p_values[""] < self.level <= self.test.p_value else ""
        return next(filter(None, (contest.undone_by(self.level) for contest in self.contests)), "")

    @property
    def _is_cross_validated(self) -> bool:
        return self.contests[0].where == CROSS_VALIDATION


def not_tested(question: Question, reason: str) -> Verdict:
    return Verdict(question, reason=reason)


def why_no_sites(cohort: Cohort) -> str:
    is_known = cohort.clinical.site.notna().any()
    return (
        "the training patients are from one site"
        if is_known
        else "the study does not say which hospital each patient is from"
    )


def by_holm(endpoints: Sequence[list[Verdict]]) -> None:
    """Correct each question for the number of endpoints that it was put to. The lists are changed in place."""
    places = [(verdicts, place) for verdicts in endpoints for place in range(len(verdicts))]
    tested = [(verdicts, place, p) for verdicts, place in places if (p := verdicts[place].raw_p_value) is not None]
    for family in group(tested, lambda item: item[0][item[1]].question).values():
        corrected = 0.0
        for rank, (verdicts, place, p_value) in enumerate(sorted(family, key=lambda item: item[2])):
            corrected = max(corrected, (len(family) - rank) * p_value)
            correction = corrected / p_value if p_value else len(family) - rank
            verdicts[place] = replace(verdicts[place], correction=correction)
