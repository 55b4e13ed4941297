"""The verdicts, in words. Nothing is decided here."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from lesionwise.analyses.comparison.design import MAIN
from lesionwise.analyses.signature.validation import SIGNATURE
from lesionwise.errors import counted
from lesionwise.evaluation.accuracy import agreement
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS, SIZE_AND_CHANGE, SIZE_BASELINES, SIZE_MODELS
from lesionwise.evaluation.scanners import TOGETHER
from lesionwise.evaluation.scores import GAPS
from lesionwise.evaluation.verdicts import USEFUL_GAIN, Contest, Question, Verdict
from lesionwise.report.listings import capital
from lesionwise.report.wording import (
    endpoint_name,
    events_name,
    factor_name,
    index_name,
    listed,
    model_name,
    p_equals,
    with_interval,
)
from lesionwise.results import Analysis, Results

QUESTIONS: dict[Question, str] = {
    "adds_to_size": "Does radiomics add to size?",
    "beats_volume": "Does it rank patients better than size?",
    "adds_to_clinical": "Does it add to the clinical model?",
    "beats_shuffled": "Does it beat shuffled voxels?",
    "holds_elsewhere": "Does it hold in other cohorts?",
    "holds_across_sites": "Does it hold in each hospital?",
    "change_adds_to_baseline": "Does the change in size add to the first size?",
}


_MOST_TOLD = 3  # sites; the figure has them all
_FOR_POWER = 2.8  # standard errors: 1.96 + 0.84


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    figure: str  # the one number to remember
    text: str


def answers(analysis: Analysis, verdicts: list[Verdict]) -> list[Answer]:
    return [
        Answer(QUESTIONS[verdict.question], verdict.answer, _figure(verdict, analysis), _text(verdict, analysis))
        for verdict in verdicts
    ]


def verdict_table(results: Results) -> pd.DataFrame:
    """verdicts.csv. Beside a main model, the signature's questions have a prefix."""
    rows = []
    for analysis in results.analyses:
        judged = {"": analysis.verdicts}
        if analysis.comparison and analysis.signature:
            judged["signature_"] = analysis.signature.verdicts
        role = "secondary" if analysis.secondaries else "primary"
        for prefix, verdicts in judged.items():
            for verdict in verdicts:
                text = " ".join(filter(None, [_text(verdict, analysis), secondary_note(analysis)]))
                rows.append(
                    (
                        analysis.endpoint,
                        prefix + verdict.question,
                        verdict.answer,
                        verdict.p_value,
                        text,
                        role,
                        verdict.raw_p_value,
                    )
                )
    table = pd.DataFrame(rows, columns=["endpoint", "question", "verdict", "p_value", "text", "role", "raw_p_value"])
    return table.astype({"p_value": float, "raw_p_value": float})


def summary_lines(results: Results) -> list[str]:
    """For the terminal: each question that was tested, or else why the first was not."""
    lines = []
    for analysis in results.analyses:
        worded = answers(analysis, analysis.verdicts)
        if analysis.folder:
            lines.append(f"{capital(endpoint_name(analysis))} ({'secondary' if analysis.secondaries else 'primary'}):")
        for answer in [answer for answer in worded if answer.figure] or worded[:1]:
            finding = f"({answer.figure})." if answer.figure else f"- {answer.text}"
            lines.append(f"  {answer.question} {answer.verdict} {finding}")
    return lines


def secondary_note(analysis: Analysis) -> str:
    if analysis.secondaries > 1:
        return "A secondary endpoint: each verdict has Holm's correction, over the secondary endpoints that it tested."
    return "A secondary endpoint." if analysis.secondaries else ""


def _figure(verdict: Verdict, analysis: Analysis) -> str:
    if verdict.p_value is None:
        return ""
    if verdict.test:
        return _p(verdict)
    decided = [contest for contest in verdict.contests if contest.is_decided]
    shown = min(decided, key=lambda contest: contest.gain)  # of several samples, the least flattering
    rival = shown.difference.rival_index
    both = f"{rival + shown.gain:.3f} against {rival:.3f} for {_rival_name(shown)}"
    p = _p(verdict) if shown.p_value == verdict.raw_p_value else p_equals(shown.p_value)
    return f"{index_name(analysis)} {both}, {p}"


def _p(verdict: Verdict) -> str:
    assert verdict.p_value is not None and verdict.raw_p_value is not None
    corrected, raw = p_equals(verdict.p_value), p_equals(verdict.raw_p_value)
    return corrected if corrected == raw else f"{corrected}; uncorrected, {raw}"


def _rival_name(contest: Contest) -> str:
    if contest.rival.endswith("_shuffled"):
        return "shuffled voxels"
    return model_name(contest.rival) + (" in reverse" if contest.difference.is_reversed else "")


def _text(verdict: Verdict, analysis: Analysis) -> str:
    if verdict.answer == "Not tested":
        return f"{capital(verdict.reason)}."
    sentences = list(_global_test(verdict, analysis)) if verdict.test else [_meaning(verdict)]
    if verdict.question == "holds_across_sites" and len(verdict.contests) > _MOST_TOLD:
        won = sum(contest.is_won(verdict.level) for contest in verdict.contests)
        return " ".join([*sentences, f"It beats size in {won} of {len(verdict.contests)} sites."]).strip()
    for contest in verdict.contests:
        sentences += [_contest(contest, analysis), *_transfer(verdict, contest, analysis)]
    if any(contest.is_decided and contest.difference.is_reversed for contest in verdict.contests):
        sentences.append("In reverse, smaller counts as the higher risk.")
    return " ".join(filter(None, sentences))


def _transfer(verdict: Verdict, contest: Contest, analysis: Analysis) -> Iterator[str]:
    """Whether the predicted chances held in another cohort, and whether that cohort outlines the same things."""
    if verdict.question != "holds_elsewhere" or not contest.is_decided:
        return
    comparison, signature = analysis.comparison, analysis.signature
    if contest.model == SIGNATURE and signature:
        predictions = signature.predictions.get(contest.where)
    else:
        predictions = comparison.predictions.get((contest.where, MAIN)) if comparison else None
    figures = agreement(predictions) if predictions else {}
    parts = []
    if "observed_over_expected" in figures:
        by = "" if pd.isna(years := figures["observed_by_year"]) else f" by {counted(int(years), 'year')}"
        parts.append(f"observed over expected {events_name(analysis)}s{by} is {figures['observed_over_expected']:.2f}")
    if "calibration_slope" in figures:
        slope, low, high = (figures[f"calibration_slope{end}"] for end in ("", "_low", "_high"))
        parts.append(f"the calibration slope is {with_interval(slope, low, high, '.2f')}")
    if parts:
        yield f"There, {listed(parts)}; 1 is right."
    trained_in = analysis.trained_in(signature=contest.model == SIGNATURE)
    if contest.where in analysis.cohorts and analysis.cohorts[contest.where].outlines_unlike(trained_in):
        yield "The cohorts outline different things; training on the same lesions, such as primaries alone, may help."


def _global_test(verdict: Verdict, analysis: Analysis) -> Iterator[str]:
    test = verdict.test
    assert test
    allowed_for = listed(test.adjusted_for)
    if verdict.question == "adds_to_clinical":
        allowed_for = listed(["size", *test.adjusted_for[test.adjusted_for.index("the covariates") :]])
    finding = "does not show" if verdict.answer == "Not shown" else "finds"
    subject = f"A test of {counted(test.n_features, 'feature')} together {finding} that they predict"
    if verdict.question == "change_adds_to_baseline":
        subject, allowed_for = f"A test {finding} that the change in size predicts", f"the baseline's {allowed_for}"
    yield (
        f"{subject} "
        f"{endpoint_name(analysis)} beyond {allowed_for} ({_p(verdict)}; "
        f"{counted(test.n_patients, 'patient')}, {counted(test.n_events, events_name(analysis))})."
    )
    factors = [factor_name(factor) for factor in test.p_values if factor not in ("", TOGETHER)]
    if factor := verdict.undone_by:
        yield (
            f"They seem to ({p_equals(test.p_values[''])}), but not among patients with the same "
            f"{factor_name(factor)}, which the features follow."
        )
    elif factors and verdict.answer != "Not shown":
        yield f"This holds within each {listed(factors)}."
    if verdict.answer == "In training only":
        yield f"But that makes predictions worse in {listed(verdict.hurts_in)}."
    if verdict.question == "adds_to_size" or verdict.answer == "Not shown":
        ratio = "an odds ratio" if analysis.kind == "probability" else "a hazard ratio"
        if test.detectable_ratio:
            yield f"It had 80% power for a feature with {ratio} of {test.detectable_ratio:.2f} per SD."
        else:
            yield f"With so few {events_name(analysis)}s, it had under 80% power for any effect."


def _meaning(verdict: Verdict) -> str:
    """What an answer other than yes does and does not say."""
    decided = [contest for contest in verdict.contests if contest.is_decided]
    if verdict.answer == "Yes":
        return ""
    if lost := [contest.where for contest in decided if contest.is_lost]:
        return "It does worse." if len(decided) == 1 else f"It does worse in {listed(lost)}."
    if verdict.undone_by in (*SIZE_MODELS, *SIZE_BASELINES):
        return f"It is not shown to beat {model_name(verdict.undone_by)}, so the gain may come from size."
    if verdict.undone_by == GAPS:
        return "The gain is not shown among patients who lack as many features, so it may come from the gaps."
    if factor := verdict.undone_by:
        return f"The gain is not shown among patients with the same {factor_name(factor)}, which the features follow."
    if verdict.answer == "In part":
        return "The gain is not shown in every sample."
    for contest in decided:
        if contest.missing_rivals:
            missing = listed([model_name(rival) for rival in contest.missing_rivals])
            return f"It could not be set against {missing}, which too few have in {contest.where}."
    if not any(contest.difference.gain.standard_error for contest in decided):
        return "The two put these patients in the same order."
    if verdict.answer == "No":
        return f"A gain of {USEFUL_GAIN} or more is ruled out."
    if all(contest.has_gain(verdict.level) for contest in decided):
        return "It is not shown to rank better than chance."
    findable = max(_FOR_POWER * contest.difference.gain.standard_error for contest in decided)
    return f"A useful gain is neither shown nor ruled out; the study had 80% power for one of {findable:.2f}."


def _contest(contest: Contest, analysis: Analysis) -> str:
    if not contest.is_decided:
        return f"In {contest.where} there is no estimate: {contest.score.reason or 'too few patients'}."
    rival, gain = contest.difference.rival_index, contest.difference.gain
    if contest.model in (CLINICAL_PLUS_RADIOMICS, SIZE_AND_CHANGE):
        change = with_interval(gain.value, *gain.interval(), "+.3f")
        added = "it" if contest.model == SIZE_AND_CHANGE else "them"
        return f"In {contest.where}, adding {added} moves the {index_name(analysis)} from {rival:.3f} by {change}."
    is_main = analysis.comparison and analysis.comparison.main and contest.model == analysis.comparison.main.name
    model = "the main model" if is_main else model_name(contest.model)
    paired = contest.difference.patients
    who = f", among the {paired:,} patients who have both" if paired < contest.score.patients else ""
    return (
        f"In {contest.where}{who}, the {index_name(analysis)} is {rival + gain.value:.3f} for {model} and "
        f"{rival:.3f} for {_rival_name(contest)}, a difference of "
        f"{with_interval(gain.value, *gain.interval(), '+.3f')}."
    )
