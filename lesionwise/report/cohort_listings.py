"""The report's tables about patients and scanners, and its gallery of outlines."""

from dataclasses import dataclass

import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.errors import some
from lesionwise.report.listings import TextTable, as_it_is, capital, cell, listing
from lesionwise.results import Results
from lesionwise.review.applying import Tally
from lesionwise.review.doubts import doubts_in, urgency
from lesionwise.stats.outcomes import YEAR, Outcomes
from lesionwise.study.clinical import SURVIVAL

_MOST_LEVELS = 12
_MOST_NAMED = 30  # exclusions.csv has them all
SHOWN = 48


def cohort_listings(results: Results) -> dict[str, TextTable | None]:
    tables = results.tables
    return {
        "flow": as_it_is(_flow(results)),
        "review": as_it_is(_review(results)) if _has_review(results) else None,
        "exclusions": as_it_is(_exclusions(results.exclusions)),
        "cohorts": as_it_is(_cohorts(results)),
        "scanners": _scanners(tables["scanners"]) if "scanners" in tables else None,
        "scanner_effects": as_it_is(_scanner_effects(tables["scanner_effects"]))
        if "scanner_effects" in tables
        else None,
    }


def _flow(results: Results) -> pd.DataFrame:
    rows = {}
    for name, cohort in results.cohorts.items():
        kept, exclusions = set(cohort.clinical.ids), results.left_out(name)
        lost = {e.patient_id for e in exclusions} - kept - {""}
        no_outcome = {e.patient_id for e in exclusions if e.stage == "clinical"} - kept
        unmodelled = results.exclusions.query("stage == 'model' and lesion == '' and cohort == @name")
        rejected = {e.patient_id for e in exclusions if e.stage == "review"} & (lost - no_outcome)
        rows[name] = {
            "Patients found": len(kept | lost),
            "Only in the clinical table": len(no_outcome & set(cohort.only_listed)),
            "Rejected in review": len(rejected),
            "No usable scan or lesion": len(lost - no_outcome - rejected),
            "No outcome": len(no_outcome - set(cohort.only_listed)),
            "In the results": len(kept),
            "Their lesions": len(cohort.lesions),
            "Their lesions excluded": sum(e.patient_id in kept and bool(e.lesion) for e in exclusions),
            "Patients left out of a model": unmodelled["patient_id"].nunique(),
        }
    flow = pd.DataFrame(rows).T.rename_axis("Cohort").reset_index()
    return flow if _has_review(results) else flow.drop(columns="Rejected in review")


def _has_review(results: Results) -> bool:
    return any(cohort.review for cohort in results.study.cohorts.values())


def _review(results: Results) -> pd.DataFrame:
    rows = {}
    for name, cohort in results.cohorts.items():
        tally = Tally.of(cohort.lesions)
        rows[name] = {
            "Lesions reviewed": tally.reviewed,
            "Kept as drawn": tally.kept,
            "Corrected": tally.corrected,
            "Rejected": tally.rejected,
            "Patients rejected whole": tally.patients_rejected,
        }
    return pd.DataFrame(rows).T.rename_axis("Cohort").reset_index()


def _exclusions(table: pd.DataFrame) -> pd.DataFrame:
    part = (table.get("visit", "") + " " + table["lesion"]).str.strip()
    who = table["patient_id"].replace("", "unknown") + (" (" + part + ")").where(part != "", "")
    grouped = who.groupby([table["cohort"], table["stage"], table["reason"]]).agg(
        ["size", lambda names: some(names, _MOST_NAMED, quote=False)]
    )
    return grouped.reset_index().set_axis(["Cohort", "Stage", "Reason", "Count", "Patients and lesions"], axis=1)


def _spread(values: pd.Series) -> str:
    middle, low, high = values.quantile([0.5, 0.25, 0.75])
    return f"{cell(middle)} ({cell(low)} to {cell(high)})"


def _median_years(outcomes: Outcomes) -> str:
    from lesionwise.stats.curves import kaplan_meier  # slow to import

    if not outcomes.events:
        return "not reached"
    curve = kaplan_meier(outcomes)["survival"]
    return f"{curve.index[curve <= 0.5][0] / YEAR:.1f}" if (curve <= 0.5).any() else "not reached"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})"


def _cohorts(results: Results) -> pd.DataFrame:
    columns, spellings = {}, dict[str, str]()
    for name, cohort in results.cohorts.items():
        if len(cohort.lesions):  # Male in one cohort and male in another share a line
            facts = _facts(cohort).items()
            columns[f"Cohort {name}"] = {spellings.setdefault(line.casefold(), line): value for line, value in facts}
    return pd.DataFrame(columns).rename_axis("Measure").reset_index()


def _facts(cohort: Cohort) -> dict[str, str]:
    lesions, clinical, burden = cohort.lesions, cohort.clinical, cohort.lesions.burden()
    facts = {
        "Patients": cell(len(cohort)),
        "Lesions a patient": _spread(burden["lesions"]),
        "Total volume, ml": _spread(burden["total_volume_mm3"] / 1000),
    }
    if lesions.features:
        gaps = lesions.rows[lesions.features].isna().any(axis=1).groupby(lesions.rows["patient_id"]).any()
        facts["Patients with a missing feature"] = _share(gaps.sum(), len(gaps))
    for name, endpoint in clinical.endpoints.items():
        prefix = "" if list(clinical.endpoints) == [SURVIVAL] else f"{name.replace('_', ' ')}: "
        for measure, value in _outcome_facts(Outcomes.of(endpoint.table.dropna())).items():
            facts[capital(prefix + measure)] = value
    for columns in (clinical.covariates, clinical.stage, clinical.subgroups):
        for name, column in clinical.as_written(columns).items():
            facts |= _variable_facts(str(name), column, columns[name])
    return facts


def _outcome_facts(outcomes: Outcomes) -> dict[str, str]:
    if not len(outcomes):
        return {"events": "nobody has this outcome"}
    events = f"{outcomes.events:,} of {len(outcomes):,} ({outcomes.events / len(outcomes):.0%})"
    if outcomes.is_yes_or_no:
        return {"positive": events}
    facts, ended = {"events": events}, outcomes.event
    if outcomes.competing is None:
        facts["median years to the event"] = _median_years(outcomes)
    else:
        facts["competing events"] = _share(int(outcomes.competing.sum()), len(outcomes))
        ended = ended | outcomes.competing
    return facts | {"median years of follow-up (reverse Kaplan-Meier)": _median_years(Outcomes(outcomes.time, ~ended))}


def _variable_facts(name: str, written: pd.Series, ordered_by: pd.Series) -> dict[str, str]:
    """A measurement has one line, and a category a line for each level, under the user's own code."""
    if written.dtype == float and written.nunique() > 10:
        facts = {name: _spread(written)}
    else:
        counts = written.value_counts()
        levels = ordered_by.groupby(written).first()[counts.index[:_MOST_LEVELS]].sort_values().index
        facts = {f"{name}: {cell(level)}": _share(counts[level], len(written)) for level in levels}
        if others := counts.iloc[_MOST_LEVELS:].sum():
            facts[f"{name}: any other"] = _share(others, len(written))
    if missing := written.isna().sum():
        facts[f"{name}: missing"] = _share(missing, len(written))
    return facts


def _scanners(table: pd.DataFrame) -> TextTable | None:
    levels = table["level"].astype(str) + " (" + table["patients"].astype(str) + ")"
    joined = levels.groupby([table["cohort"], table["factor"]], sort=False).agg("; ".join).reset_index(name="levels")
    return listing(joined, {"Cohort": "cohort", "Factor": "factor", "Patients at each level": "levels"})


def _scanner_effects(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (cohort, factor), tests in table.groupby(["cohort", "factor"], sort=False):
        top = tests[tests["follows"]].nlargest(3, "variance_explained")
        strongest = ", ".join(
            f"{name} ({share:.0%})" for name, share in zip(top["feature"], top["variance_explained"], strict=True)
        )
        rows.append((cohort, factor, f"{tests['follows'].sum():,} of {len(tests):,}", strongest))
    return pd.DataFrame(
        rows,
        columns=["Cohort", "Factor", "Features that follow it", "Strongest, with rank variance explained"],
    )


@dataclass(frozen=True)
class Card:
    pictures: dict[str, str]  # by the image's name
    patient_id: str
    lesion: str
    volume_ml: float
    doubts: list[str]


def gallery(results: Results) -> tuple[list[Card], int]:
    """The cards to show, and how many lesions are suspect in all."""
    ranked = []
    for lesions in (lesions for lesions in results.lesions.values() if lesions.images):
        # One lesion from each patient comes before anyone's second.
        turns = lesions.rows.groupby("patient_id").cumcount()
        for _, key, volume in sorted(zip(turns, lesions.keys, lesions.rows[MASK_VOLUME], strict=True)):
            notes, pictures = lesions.notes[key], {name: seen.picture for name, seen in lesions.images[key].items()}
            doubts = [note.text for note in doubts_in(notes)]
            name = " at ".join(filter(None, [key.lesion, key.visit]))
            ranked.append((urgency(notes), Card(pictures, key.patient_id, name, volume / 1000, doubts)))
    cards = [card for _, card in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
    return cards[:SHOWN], sum(bool(card.doubts) for card in cards)
