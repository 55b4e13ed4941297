"""The study's five questions, put to the main model."""

from dataclasses import dataclass, replace

from lesionwise.analyses.comparison.details import Sample
from lesionwise.cohort.admission import Cohort
from lesionwise.errors import FitError
from lesionwise.evaluation import verdicts
from lesionwise.evaluation.added_value import global_test
from lesionwise.evaluation.baselines import (
    CLINICAL_PLUS_RADIOMICS,
    CLINICAL_PLUS_VOLUME,
    COUNT,
    PRIMARY_VOLUME,
    SIZE_BASELINES,
    VOLUME,
)
from lesionwise.evaluation.scores import shuffled
from lesionwise.evaluation.verdicts import HELD_OUT, NO_CONTROL, Contest, Question, Verdict, not_tested, unscored


@dataclass(frozen=True)
class Questions:
    main: str
    cross_validated: Sample
    others: list[Sample]  # the held-out set and the validation cohorts
    unusable: list[tuple[Cohort, str]]  # validation cohorts, each with why it could not be scored
    endpoints: int  # how many share the 5%

    def verdicts(self) -> list[Verdict]:
        return [
            self._adds_to_size(),
            self._beats("beats_volume", self._against_size(self.cross_validated)),
            self._adds_to_clinical(),
            self._beats_shuffled(),
            self._holds_elsewhere(),
        ]

    def _adds_to_size(self) -> Verdict:
        return self._global_test("adds_to_size", [])

    def _adds_to_clinical(self) -> Verdict:
        if CLINICAL_PLUS_RADIOMICS not in self.cross_validated.evaluation.specs:
            return not_tested("adds_to_clinical", "the study lists no covariates")
        samples = [self.cross_validated, *self.others]
        contests = [self._contest(sample, CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME) for sample in samples]
        return self._global_test("adds_to_clinical", [contest for contest in contests if contest.is_decided])

    def _beats_shuffled(self) -> Verdict:
        if self.cross_validated.evaluation.data.shuffled is None:
            return not_tested("beats_shuffled", NO_CONTROL)
        return self._beats("beats_shuffled", self._contest(self.cross_validated, self.main, shuffled(self.main)))

    def _holds_elsewhere(self) -> Verdict:
        contests = [self._against_size(sample) for sample in self.others]
        contests += [unscored(cohort, self.main, VOLUME, reason) for cohort, reason in self.unusable]
        if not contests:
            return not_tested("holds_elsewhere", "the study lists no cohort under aggregation.validate")
        return verdicts.holds_elsewhere(contests)

    def _global_test(self, question: Question, contests: list[Contest]) -> Verdict:
        evaluation, members = self.cross_validated.evaluation, self.cross_validated.members
        patients, outcomes = evaluation.data.patients[members], evaluation.data.outcomes[members]
        try:
            test = global_test(
                evaluation.specs[self.main], patients, outcomes, covariates=question == "adds_to_clinical"
            )
        except FitError as error:
            return not_tested(question, str(error))
        return verdicts.by_global_test(question, test, self.endpoints, contests)

    def _beats(self, question: Question, contest: Contest) -> Verdict:
        held_out = [
            self._contest(sample, self.main, contest.rival) for sample in self.others if sample.where == HELD_OUT
        ]
        return verdicts.by_cross_validation(question, contest, held_out[0] if held_out else None)

    def _against_size(self, sample: Sample) -> Contest:
        """Against the strongest measure of size, which is the one that leaves the model the least gain."""
        contests = [self._contest(sample, self.main, rival) for rival in SIZE_BASELINES]
        decided = [contest for contest in contests if contest.is_decided]
        strongest = min(decided, key=lambda contest: contest.gain, default=contests[0])
        # With one lesion each, total volume stands for the primary's; and an even count ranks nobody.
        counts = sample.evaluation.data.patients.counts[sample.members]
        needless = {COUNT, PRIMARY_VOLUME} if counts.max(initial=1) == 1 else {COUNT}
        missing = [
            contest.rival
            for contest in contests
            if not contest.is_decided
            and contest.rival not in needless
            and self._contest(self.cross_validated, self.main, contest.rival).is_decided
        ]
        return replace(strongest, missing_rivals=tuple(missing))

    def _contest(self, sample: Sample, model: str, rival: str) -> Contest:
        score = sample.evaluation.score(model, sample.members, {rival: rival})
        return Contest(sample.where, model, rival, score, self.endpoints)
