"""The verdicts, in words. Nothing is decided here."""

from dataclasses import dataclass

import pandas as pd

from lesionwise.errors import counted
from lesionwise.evaluation.baselines import CLINICAL_PLUS_RADIOMICS
from lesionwise.evaluation.verdicts import Contest, Question, Verdict
from lesionwise.report.listings import capital
from lesionwise.report.wording import (
    endpoint_name,
    events_name,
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
}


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
                rows.append((analysis.endpoint, prefix + verdict.question, verdict.answer, verdict.p_value, text, role))
    table = pd.DataFrame(rows, columns=["endpoint", "question", "verdict", "p_value", "text", "role"])
    return table.astype({"p_value": float})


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
        return f"A secondary endpoint: p-values and verdicts are corrected for there being {analysis.secondaries}."
    return "A secondary endpoint." if analysis.secondaries else ""


def _figure(verdict: Verdict, analysis: Analysis) -> str:
    if verdict.p_value is None:
        return ""
    if verdict.test:
        return p_equals(verdict.p_value)
    decided = [contest for contest in verdict.contests if contest.is_decided]
    shown = min(decided, key=lambda contest: contest.gain)  # of several samples, the least flattering
    rival = shown.margin.rival_index
    both = f"{rival + shown.gain:.3f} against {rival:.3f} for {_rival_name(shown)}"
    return f"{index_name(analysis)} {both}, {p_equals(shown.p_value)}"


def _rival_name(contest: Contest) -> str:
    if contest.rival.endswith("_shuffled"):
        return "shuffled voxels"
    return model_name(contest.rival) + (" in reverse" if contest.margin.is_reversed else "")


def _text(verdict: Verdict, analysis: Analysis) -> str:
    if verdict.answer == "Not tested":
        return f"{capital(verdict.reason)}."
    sentences = [_global_test(verdict, analysis)] if verdict.test else [_meaning(verdict)]
    sentences += [_contest(contest, analysis) for contest in verdict.contests]
    if any(contest.is_decided and contest.margin.is_reversed for contest in verdict.contests):
        sentences.append("In reverse, smaller counts as the higher risk.")
    return " ".join(filter(None, sentences))


def _global_test(verdict: Verdict, analysis: Analysis) -> str:
    test = verdict.test
    assert test and verdict.p_value is not None
    allowed_for = listed(test.adjusted_for) if verdict.question == "adds_to_size" else "size and the covariates"
    finding = "finds" if verdict.answer == "Yes" else "does not show"
    return (
        f"A test of {counted(test.n_features, 'feature')} together {finding} that they predict "
        f"{endpoint_name(analysis)} beyond {allowed_for} ({p_equals(verdict.p_value)}; "
        f"{counted(test.n_patients, 'patient')}, {counted(test.n_events, events_name(analysis))})."
    )


def _meaning(verdict: Verdict) -> str:
    """What an answer other than yes does and does not say."""
    decided = [contest for contest in verdict.contests if contest.is_decided]
    if verdict.answer == "Yes":
        return ""
    if lost := [contest.where for contest in decided if contest.is_lost]:
        return "It does worse." if len(decided) == 1 else f"It does worse in {listed(lost)}."
    if any(contest.is_won for contest in decided):
        return "The gain is not shown in every sample."
    for contest in decided:
        if contest.missing_rivals:
            missing = listed([model_name(rival) for rival in contest.missing_rivals])
            return f"It could not be set against {missing}, which too few have in {contest.where}; check its labels."
    if verdict.question == "holds_elsewhere" and verdict.answer == "In part":
        return "It ranks better than chance, but is not shown to rank better than size."
    if verdict.question == "holds_elsewhere" or all(contest.has_gain for contest in decided):
        return "It is not shown to rank better than chance."
    if not any(contest.margin.gain.standard_error for contest in decided):
        return "The two put these patients in the same order."
    most = max(contest.margin.gain.interval()[1] for contest in decided)
    return (
        f"No gain is shown, though one of up to {most:.2f} is not ruled out." if most >= 0.005 else "There is no gain."
    )


def _contest(contest: Contest, analysis: Analysis) -> str:
    if not contest.is_decided:
        return f"In {contest.where} there is no estimate: {contest.score.reason or 'too few patients'}."
    rival, gain = contest.margin.rival_index, contest.margin.gain
    if contest.model == CLINICAL_PLUS_RADIOMICS:
        change = with_interval(gain.value, *gain.interval(), "+.3f")
        return f"In {contest.where}, adding them moves the {index_name(analysis)} from {rival:.3f} by {change}."
    is_main = analysis.comparison and analysis.comparison.main and contest.model == analysis.comparison.main.name
    model = "the main model" if is_main else model_name(contest.model)
    paired = contest.margin.patients
    who = f", among the {paired:,} patients who have both" if paired < contest.score.patients else ""
    return (
        f"In {contest.where}{who}, the {index_name(analysis)} is {rival + gain.value:.3f} for {model} and "
        f"{rival:.3f} for {_rival_name(contest)}, a difference of "
        f"{with_interval(gain.value, *gain.interval(), '+.3f')}."
    )
