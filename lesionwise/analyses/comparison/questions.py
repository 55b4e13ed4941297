"""The study's questions, put to the main model."""

from dataclasses import dataclass, field, replace

from lesionwise.analyses.comparison.details import Sample
from lesionwise.cohort.admission import Cohort
from lesionwise.errors import FitError
from lesionwise.evaluation.added_value import ONLY_SIZE, change_test, global_test, has_only_sizes, regions_test
from lesionwise.evaluation.baselines import (
    CLINICAL_PLUS_RADIOMICS,
    CLINICAL_PLUS_VOLUME,
    COUNT,
    FIRST_SIZE,
    PRIMARY_VOLUME,
    SIZE_ALONE,
    SIZE_AND_CHANGE,
    SIZE_BASELINES,
    SIZE_MODELS,
    VOLUME,
)
from lesionwise.evaluation.scores import shuffled
from lesionwise.evaluation.verdicts import (
    HELD_OUT,
    NO_CONTROL,
    QUESTIONS,
    Contest,
    Question,
    Verdict,
    not_tested,
    unscored,
    why_no_sites,
)


@dataclass(frozen=True)
class Questions:
    main: str
    cross_validated: Sample
    others: list[Sample] = field(default_factory=list)  # the held-out set and the validation cohorts
    unusable: list[tuple[Cohort, str]] = field(default_factory=list)  # cohorts that were not scored, and why
    sites: list[Sample] = field(default_factory=list)  # each scored by a model of the others

    def verdicts(self) -> list[Verdict]:
        patients = self.cross_validated.evaluation.data.patients
        of_change = [self.change_adds_to_baseline()] if patients.has_landmark else []
        if has_only_sizes(patients):
            return [*(not_tested(question, ONLY_SIZE) for question in QUESTIONS), *of_change]
        primary = self.adds_to_size()
        return [
            primary,
            self.beats_volume(),
            self.adds_to_clinical(),
            self._beats_shuffled(),
            self._holds_elsewhere(),
            self._holds_across_sites(),
            *of_change,
            *([self._regions_add_to_lesion(primary)] if self.cross_validated.cohort.lesions.regions else []),
        ]

    def _regions_add_to_lesion(self, primary: Verdict) -> Verdict:
        """Regions that add to the lesion add to size too, so the p-value is never under the primary question's."""
        evaluation, members = self.cross_validated.evaluation, self.cross_validated.members
        regional = {name for name, place in self.cross_validated.cohort.lesions.places.items() if place.region}
        try:
            test = regions_test(evaluation.specs[self.main], evaluation.data, members, regional)
        except FitError as error:
            return not_tested("regions_add_to_lesion", str(error))
        return Verdict("regions_add_to_lesion", test=replace(test, p_value=max(test.p_value, primary.raw_p_value or 0)))

    def change_adds_to_baseline(self) -> Verdict:
        evaluation, members = self.cross_validated.evaluation, self.cross_validated.members
        contests = [
            self._contest(sample, SIZE_AND_CHANGE, FIRST_SIZE) for sample in (self.cross_validated, *self.others)
        ]
        try:
            test = change_test(evaluation.data, members, evaluation.specs[self.main].seed)
        except FitError as error:
            return not_tested("change_adds_to_baseline", str(error))
        return Verdict("change_adds_to_baseline", [contest for contest in contests if contest.is_decided], test)

    def adds_to_size(self) -> Verdict:
        """The contests are told of only where the features hurt, since `holds_elsewhere` has the figures."""
        contests = [self._contest(sample, self.main, SIZE_ALONE) for sample in self.others]
        return self._global_test("adds_to_size", [contest for contest in contests if contest.is_lost])

    def beats_volume(self) -> Verdict:
        return Verdict.by_contests("beats_volume", list(map(self._against_size, self._in_training_cohort)))

    def adds_to_clinical(self) -> Verdict:
        if not self.cross_validated.evaluation.data.patients.covariates:
            return not_tested("adds_to_clinical", "the study lists no covariates")
        samples = [self.cross_validated, *self.others]
        samples = [sample for sample in samples if CLINICAL_PLUS_RADIOMICS in sample.evaluation.specs]
        contests = [self._contest(sample, CLINICAL_PLUS_RADIOMICS, CLINICAL_PLUS_VOLUME) for sample in samples]
        return self._global_test("adds_to_clinical", [contest for contest in contests if contest.is_decided])

    def _beats_shuffled(self) -> Verdict:
        if self.cross_validated.evaluation.data.shuffled is None:
            return not_tested("beats_shuffled", NO_CONTROL)
        contests = [self._contest(sample, self.main, shuffled(self.main)) for sample in self._in_training_cohort]
        return Verdict.by_contests("beats_shuffled", contests)

    def _holds_elsewhere(self) -> Verdict:
        contests = [self._against_size(sample) for sample in self.others]
        contests += [unscored(cohort, self.main, VOLUME, reason) for cohort, reason in self.unusable]
        if not contests:
            return not_tested("holds_elsewhere", "the study has no validation cohort")
        return Verdict.by_contests("holds_elsewhere", contests)

    def _holds_across_sites(self) -> Verdict:
        if not self.sites:
            return not_tested("holds_across_sites", why_no_sites(self.cross_validated.cohort))
        return Verdict.by_contests("holds_across_sites", list(map(self._against_size, self.sites)))

    @property
    def _in_training_cohort(self) -> list[Sample]:
        return [self.cross_validated, *(sample for sample in self.others if sample.where == HELD_OUT)]

    def _global_test(self, question: Question, contests: list[Contest]) -> Verdict:
        evaluation, members = self.cross_validated.evaluation, self.cross_validated.members
        spec, covariates = evaluation.specs[self.main], question == "adds_to_clinical"
        try:
            return Verdict(question, contests, global_test(spec, evaluation.data, members, covariates=covariates))
        except FitError as error:
            return not_tested(question, str(error))

    def _against_size(self, sample: Sample) -> Contest:
        contest = Contest.of(sample.evaluation, sample.members, sample.where, self.main, SIZE_BASELINES, SIZE_MODELS)
        # With one lesion each, total volume stands for the primary's; and an even count ranks nobody.
        counts = sample.evaluation.data.patients.counts[sample.members]
        needless = {COUNT, PRIMARY_VOLUME} if counts.max(initial=1) == 1 else {COUNT}
        if sample.cohort is self.cross_validated.cohort:
            return contest
        in_training = self._contest(self.cross_validated, self.main, *SIZE_BASELINES).score.differences
        missing = [rival for rival in in_training if rival not in {*contest.score.differences, *needless}]
        return replace(contest, missing_rivals=tuple(missing))

    def _contest(self, sample: Sample, model: str, *rivals: str) -> Contest:
        return Contest.of(sample.evaluation, sample.members, sample.where, model, rivals)
