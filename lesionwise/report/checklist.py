"""The items of CLEAR (Kocak 2023) and TRIPOD+AI (Collins 2024): where the report has each, or that the author must."""

from typing import NamedTuple

from lesionwise.errors import counted
from lesionwise.report.flow import lost_before_any_model
from lesionwise.report.wording import for_author, listed
from lesionwise.results import Results
from lesionwise.support.versions import versions

_AUTHOR = for_author("not known to the run")


class Item(NamedTuple):
    topic: str
    clear: str
    tripod: str
    answer: str


def checklist(results: Results) -> list[Item]:
    return [*_design(results), *_imaging(results), *_modelling(results), *_sharing()]


def _design(results: Results) -> list[Item]:
    lost = sum(lost_before_any_model(results, name).total() for name in results.cohorts)
    later = ", and others lack an endpoint" * any(
        len(own.cohorts[name]) < len(cohort) for own in results.analyses for name, cohort in results.cohorts.items()
    )
    return [
        Item("Title, abstract, background and aims", "1 to 6", "1 to 4", _AUTHOR),
        Item("Guidelines followed, ethics and consent", "7, 8", "17", _AUTHOR),
        Item("Design, setting, dates, eligibility, treatment", "10, 11", "5, 6", _AUTHOR),
        Item("Sources of data, and any earlier use", "13, 14", "5a", f"Methods. {for_author('earlier publications')}"),
        Item(
            "Sample size",
            "9",
            "10",
            f"The verdicts say what the study had power for. {for_author('how it was decided')}",
        ),
        Item("Who was left out", "45", "20a", f"Patient flow: {counted(lost, 'patient')} excluded{later}"),
        Item("Patients' characteristics", "44", "16, 20b, 20c", "Patients, and table1.csv"),
        Item("The outcome", "18", "8", f"Methods. {for_author('its definition, time origin and assessors')}"),
        Item("Clinical predictors", "17", "9", f"Patients. {for_author('how and when each was measured')}"),
    ]


def _imaging(results: Results) -> list[Item]:
    scanners = "Scanners and stability. " * any(len(checks.scanners) for checks in results.checks.values())
    extracted = "Methods; provenance.json has every setting" if results.logs else for_author("how the table was made")
    perturbed = "Scanners and stability has the perturbations. " * ("perturbation" in results.tables)
    return [
        Item("A diagram of the pipeline", "12", "", _AUTHOR),
        Item("Acquisition", "16", "9b", scanners + for_author("protocol, contrast and timing")),
        Item("How outlines were made, and by whom", "19, 20", "9c", for_author("method, readers and experience")),
        Item("Reliability of the outlines", "31", "", perturbed + for_author("agreement between readers")),
        Item("Preprocessing, resampling, binning, filters", "21 to 24", "7", extracted),
        Item("Features and their settings", "25 to 28", "9a", extracted),
    ]


def _modelling(results: Results) -> list[Item]:
    study, tables = results.study, results.tables
    if not results.analyses:
        return [
            Item(
                "Modelling and its results",
                "15, 29, 30, 32 to 43, 46 to 48",
                "11 to 15, 21 to 24",
                "No model was fitted",
            )
        ]
    ways = []
    if settings := study.aggregation:
        ways = [f"{'repeated ' * (settings.repeats > 1)}cross-validation", *["a held-out set"] * bool(settings.holdout)]
    ways += [f"external, in {name}" for name in dict.fromkeys(name for _, name in study.validated_pairs)]
    sites = (
        "Each site was scored by a model of the others"
        if tables.keys() & {"sites", "signature_sites"}
        else "Not examined"
    )
    updated = any(own.comparison and own.comparison.recalibrated for own in results.analyses)
    return [
        Item("Missing data", "29", "11", "Patients gives the counts, and Methods the handling"),
        Item("Class imbalance", "30", "13", "No resampling or weighting was used"),
        Item("Scaling, selection, algorithm and tuning", "32 to 35, 37", "12b, 12c", "Methods"),
        Item("Confounders", "36", "", f"Each verdict says what it allowed for. {for_author('any others')}"),
        Item("How data were split and tested", "15, 38", "12a, 12g", listed(ways) or "There was no validation"),
        Item("Differences between hospitals", "", "12d, 23b", sites),
        Item("Measures, intervals and comparisons", "39 to 42", "12e", "Methods"),
        Item("Risk groups and chances", "", "15", "Risk groups were split at the training median"),
        Item(
            "Fairness", "", "14", "Subgroups are scored. " * ("model_subgroups" in tables) + for_author("what was done")
        ),
        Item("Numbers in each analysis", "", "21", "Patient flow, and each table of results"),
        Item(
            "Performance, and against simpler models",
            "47, 48",
            "23a",
            "The verdicts, and the tables under each endpoint",
        ),
        Item("Which features matter", "43, 46", "", "What drives the risk" if "drivers" in tables else "Not examined"),
        Item("Updating the model", "", "12f, 24", "Recalibrated in each validation cohort" if updated else "Not done"),
        Item(
            "The full model",
            "57, 58",
            "22",
            f"Each linear model is in models/. {for_author('where others can get it')}",
        ),
    ]


def _sharing() -> list[Item]:
    software = ", ".join(f"{name} {number}" for name, number in versions().items())
    return [
        Item("Interpretation, limitations and use", "49 to 52", "25 to 27", _AUTHOR),
        Item("Funding, interests, protocol, registration, public involvement", "", "18a to 18d, 19", _AUTHOR),
        Item(
            "Sharing images and features",
            "53, 54",
            "18e",
            f"lesions.csv has the features. {for_author('where others can get them')}",
        ),
        Item("Sharing settings and code", "55, 56", "18f", f"provenance.json has the settings. Software: {software}"),
    ]
