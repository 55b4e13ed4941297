"""What the first screen says of an endpoint: its finding in one sentence, and what the picture beside it compares."""

from lesionwise.evaluation.verdicts import Answer, Contest, Question, Verdict
from lesionwise.report.model_names import words_of
from lesionwise.report.wording import listed
from lesionwise.results import Analysis
from lesionwise.support.grouping import group

_MOST_PICTURED = 3
_VERBS: dict[Answer, str] = {
    "Yes": "{does}",
    "In part": "{does}",
    "In training only": "{does}",
    "No": "does not {do}",
    "Not shown": "is not shown to {do}",
}
_LIMITS = {"In part": ", but only in some samples", "In training only": ", but only where it was trained"}


def finding(analysis: Analysis) -> str:
    verdicts = {own.question: own for own in analysis.verdicts if own.answer != "Not tested"}
    outcome, model = words_of(analysis).name, "the model" if analysis.comparison else "the signature"

    def says(question: Question, do: str, rest: str) -> list[str]:
        if question not in verdicts:
            return []
        answer = verdicts[question].answer
        return [f"{_VERBS[answer].format(do=do, does=f'{do}s')} {rest}{_LIMITS.get(answer, '')}"]

    clauses = {
        "radiomics": says("adds_to_size", "predict", f"{outcome} beyond tumour size"),
        model: [
            *(says("beats_volume", "rank", "patients better than size") if analysis.comparison else []),
            *_elsewhere(verdicts.get("holds_elsewhere")),
            *_in_hospitals(verdicts.get("holds_across_sites")),
        ],
        f"the change in size by {analysis.study.landmark}": says(
            "change_adds_to_baseline", "predict", f"{outcome} beyond the first size"
        ),
    }
    if not (text := "; ".join(f"{subject} {', and '.join(said)}" for subject, said in clauses.items() if said)):
        return f"No question could be tested: {analysis.verdicts[0].reason}."
    if test := next((own.test for own in verdicts.values() if own.test), None):
        return f"In {test.n_patients:,} patients, {text}."
    return f"{text[0].upper()}{text[1:]}."


def _elsewhere(verdict: Verdict | None) -> list[str]:
    """Each validation sample, by how the model did there."""
    if not verdict:
        return []

    def outcome(contest: Contest) -> str:
        if not contest.is_decided:
            return "could not be tested in"
        if contest.is_won(verdict.level):
            return "beats size in"
        return (
            "does not beat size in" if contest.is_lost or contest.rules_out_a_gain else "is not shown to beat size in"
        )

    return [
        f"{how} {listed([own.where for own in contests])}" for how, contests in group(verdict.contests, outcome).items()
    ]


def _in_hospitals(verdict: Verdict | None) -> list[str]:
    if not verdict:
        return []
    if verdict.hurts_in:
        return [f"does worse than size in {listed(verdict.hurts_in)}, when trained in the other hospitals"]
    if verdict.answer == "In part":
        return ["beats size in only some of the hospitals"]
    return [_VERBS[verdict.answer].format(do="beat", does="beats") + " size in every hospital"]


def definition(analysis: Analysis) -> str:
    """Which columns and codes the outcome was read from."""
    keys = analysis.trained_in().clinical.endpoints[analysis.endpoint].keys
    codes = listed([f"“{code}”" for code in keys.positive_values or keys.event_values or ()], "or") or "1"
    if keys.outcome:
        return f"positive where “{keys.outcome}” is {codes}"
    return f"an event where “{keys.event}” is {codes}, with time from “{keys.follow_up}”"


def pictured(analysis: Analysis) -> list[Contest]:
    """The model against size or, with no feature but size, the change against the first size."""
    verdicts = {own.question: own for own in analysis.verdicts}
    contests = [*_contests(verdicts, "beats_volume"), *_contests(verdicts, "holds_elsewhere")]
    by_sample = {own.where: own for own in contests or _contests(verdicts, "change_adds_to_baseline")}
    return list(by_sample.values())[:_MOST_PICTURED]


def _contests(verdicts: dict[Question, Verdict], question: Question) -> list[Contest]:
    return [own for own in verdicts[question].contests if own.is_decided] if question in verdicts else []
