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
from lesionwise.evaluation.verdicts import ASKED, USEFUL_GAIN, Contest, Verdict
from lesionwise.report.listings import capital
from lesionwise.report.model_names import contender_name, model_name, rival_name, words_of
from lesionwise.report.wording import factor_name, listed, number, p_equals, p_value, with_interval
from lesionwise.results import Analysis, Results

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
        Answer(ASKED[verdict.question], verdict.answer, _figure(verdict, analysis), _text(verdict, analysis))
        for verdict in verdicts
    ]


def verdict_table(results: Results) -> pd.DataFrame:
    """verdicts.csv."""
    rows = []
    for analysis in results.analyses:
        role = "secondary" if analysis.secondaries else "primary"
        for question, verdict in _by_question(analysis):
            text = " ".join(filter(None, [_text(verdict, analysis), secondary_note(analysis)]))
            rows.append((analysis.endpoint, question, verdict.answer, verdict.p_value, text, role, verdict.raw_p_value))
    table = pd.DataFrame(rows, columns=["endpoint", "question", "verdict", "p_value", "text", "role", "raw_p_value"])
    return table.astype({"p_value": float, "raw_p_value": float})


def comparison_table(results: Results) -> pd.DataFrame:
    """comparisons.csv: each model against a rival, that a verdict tells of."""
    rows = []
    for analysis in results.analyses:
        for question, verdict in _by_question(analysis):
            for contest in (contest for contest in verdict.contests if contest.is_decided):
                (model, rival), paired = contest.indices, contest.difference
                names = analysis.endpoint, question, contest.where, contest.model, contest.rival, paired.is_reversed
                rows.append(
                    (
                        *names,
                        model.value,
                        rival.value,
                        paired.patients,
                        contest.gain,
                        *paired.gain.interval(),
                        contest.p_value,
                    )
                )
    columns = ["endpoint", "question", "sample", "model", "rival", "reversed", "c_index", "rival_c_index", "n_patients"]
    return pd.DataFrame(rows, columns=[*columns, "delta", "delta_low", "delta_high", "raw_p_value"])


def _by_question(analysis: Analysis) -> Iterator[tuple[str, Verdict]]:
    """Beside a main model, the signature's questions have a prefix."""
    yield from ((verdict.question, verdict) for verdict in analysis.verdicts)
    if analysis.comparison and analysis.signature:
        yield from ((f"signature_{verdict.question}", verdict) for verdict in analysis.signature.verdicts)


def summary_lines(results: Results) -> list[str]:
    """For the terminal: each question that was tested, or else why the first was not."""
    lines = []
    for analysis in results.analyses:
        worded = answers(analysis, analysis.verdicts)
        role = f" ({'secondary' if analysis.secondaries else 'primary'})" * (len(results.analyses) > 1)
        lines.append(f"{words_of(analysis).title}{role}:")
        for answer in [answer for answer in worded if answer.figure] or worded[:1]:
            finding = answer.figure or answer.text
            lines.append(f"  {answer.question} {answer.verdict}: {finding}")
    return lines


def secondary_note(analysis: Analysis) -> str:
    if analysis.secondaries > 1:
        return (
            "A secondary endpoint. Each verdict's p-value has Holm's correction, over the secondary endpoints that its "
            "question was put to. Other p-values and the intervals have none."
        )
    return "A secondary endpoint." if analysis.secondaries else ""


def _figure(verdict: Verdict, analysis: Analysis) -> str:
    if verdict.p_value is None:
        return ""
    if verdict.test:
        return _p(verdict)
    decided = [contest for contest in verdict.contests if contest.is_decided]
    shown = min(decided, key=lambda contest: contest.gain)  # of several samples, the least flattering
    model, rival = (number(index.value) for index in shown.indices)
    text = f"{words_of(analysis).index} {model} against {rival} for {rival_name(shown)}"
    if len(decided) > 1:
        text += f" in {shown.where}"
    if not _has_the_same_patients(shown):
        text += f" ({number(shown.gain, '+.3f')} in the {shown.difference.patients:,} with both)"
    if shown.p_value == verdict.raw_p_value:
        return f"{text}, {_p(verdict)}"
    return f"{text}, {'uncorrected ' * (verdict.correction > 1)}{p_equals(shown.p_value)}"


def _has_the_same_patients(contest: Contest) -> bool:
    assert contest.rival_score
    return contest.score.patients == contest.rival_score.patients == contest.difference.patients


def _p(verdict: Verdict) -> str:
    assert verdict.p_value is not None and verdict.raw_p_value is not None
    corrected, raw = p_equals(verdict.p_value), p_equals(verdict.raw_p_value)
    return corrected if corrected == raw else f"{corrected} (uncorrected, {p_value(verdict.raw_p_value)})"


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
        sentences.append(
            "In reverse, smaller counts as "
            f"{'more likely positive' if analysis.kind == 'probability' else 'the higher risk'}."
        )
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
        parts.append(
            f"observed over expected {words_of(analysis).event}s{by} is {figures['observed_over_expected']:.2f}"
        )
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
    if verdict.question == "regions_add_to_lesion":
        subject = f"A test of the regions' {counted(test.n_features, 'feature')} {finding} that they predict"
        allowed_for = listed(["size", *test.adjusted_for[test.adjusted_for.index("the lesion's own features") :]])
    if verdict.question == "change_adds_to_baseline":
        subject, allowed_for = f"A test {finding} that the change in size predicts", f"the baseline's {allowed_for}"
    yield (
        f"{subject} "
        f"{words_of(analysis).name} beyond {allowed_for} ({_p(verdict)}; "
        f"{counted(test.n_patients, 'patient')}, {counted(test.n_events, words_of(analysis).event)})."
    )
    factors = [factor_name(factor) for factor in test.p_values if factor not in ("", TOGETHER)]
    if factor := verdict.undone_by:
        yield (
            f"They seem to ({p_equals(test.p_values[''])}), but not among patients with the same "
            f"{factor_name(factor)}, which the features follow."
        )
    elif factors and verdict.answer != "Not shown":
        yield f"This holds within each {listed(factors)}."
    if test.p_value > max(test.p_values.values()):
        yield "That p-value is the primary question's, since regions cannot be said to add unless radiomics does."
    if verdict.answer == "In training only":
        yield f"But that makes predictions worse in {listed(verdict.hurts_in)}."
    if verdict.question == "adds_to_size" or verdict.answer == "Not shown":
        ratio = "an odds ratio" if analysis.kind == "probability" else "a hazard ratio"
        if test.detectable_ratio:
            yield f"It had 80% power for a feature with {ratio} of {test.detectable_ratio:.2f} per SD."
        else:
            yield f"With so few {words_of(analysis).event}s, it had under 80% power for any effect."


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
    (model, rival), gain = (number(index.value) for index in contest.indices), contest.difference.gain
    index, change = words_of(analysis).index, with_interval(gain.value, *gain.interval(), "+.3f")
    if contest.model in (CLINICAL_PLUS_RADIOMICS, SIZE_AND_CHANGE):
        added = "it" if contest.model == SIZE_AND_CHANGE else "them"
        return f"In {contest.where}, adding {added} moves the {index} from {rival} to {model}, by {change}."
    both = (
        f"In {contest.where}, the {index} is {model} for the {contender_name(contest, analysis)} and {rival} for "
        f"{rival_name(contest)}"
    )
    if _has_the_same_patients(contest):
        return f"{both}, a difference of {change}."
    return f"{both}. Among the {contest.difference.patients:,} patients who have both, the difference is {change}."
