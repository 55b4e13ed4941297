"""The facts that reporting checklists ask for."""

from lesionwise.errors import counted
from lesionwise.report.methods_text import for_author
from lesionwise.results import Results
from lesionwise.study.clinical import Outcome
from lesionwise.support.versions import versions


def checklist(results: Results) -> list[tuple[str, str]]:
    """What CLEAR and TRIPOD ask for: where the run has it, or a mark where only the author can."""
    study = results.study
    outcomes = [
        f"{name}{f', {endpoint}' if study.names_endpoints else ''}: {_columns(outcome)}"
        for name, cohort in study.cohorts.items()
        for endpoint, outcome in cohort.outcomes.items()
    ]
    internal = []
    if study.aggregation:
        internal = ["repeated cross-validation", *(["a held-out set"] if study.aggregation.holdout else [])]
    external = list(dict.fromkeys(name for _, name in study.validated_pairs))
    scanners = any(len(checks.scanners) for checks in results.checks.values())
    return [
        ("Design, setting, dates, eligibility", for_author("not known to the run")),
        ("Ethics, consent, registration, funding", for_author("not known to the run")),
        (
            "Participant flow",
            f"{counted(len(results.exclusions), 'exclusion')}; Patient flow gives every cause",
        ),
        ("Outcome", f"{'; '.join(outcomes) or 'none'}. {for_author('its definition and time origin')}"),
        ("Sample size", f"See Cohorts. {for_author('how it was decided')}"),
        (
            "Scanners and protocol",
            ("See Scanners. " if scanners else "") + for_author("protocol, contrast and timing"),
        ),
        (
            "Segmentation",
            "; ".join(f"{name}: ROIs matching {cohort.rois}" for name, cohort in study.cohorts.items())
            + f". {for_author('readers and their agreement')}",
        ),
        ("Preprocessing and features", "See the paragraph above; provenance.json has every setting"),
        (
            "Missing data",
            "Cohorts gives the counts. Patients without an outcome were excluded. "
            "In cross-validation, missing numbers took the training "
            "median, and a missing category set no indicator",
        ),
        (
            "Validation",
            f"Internal: {', '.join(internal) or 'none'}. Other cohorts: {', '.join(external) or 'none'}",
        ),
        ("Leakage", "Every learned step was fitted on training patients alone"),
        ("Full model", "Each linear model's weights, scaling and baseline hazard or intercept are in models/"),
        ("Software", ", ".join(f"{name} {number}" for name, number in versions().items())),
        ("Data and code availability", for_author("where others can get them")),
    ]


def _columns(outcome: Outcome) -> str:
    if outcome.outcome:
        return f"yes or no in “{outcome.outcome}”"
    return f"event in “{outcome.event}”, time from “{outcome.follow_up}”"
