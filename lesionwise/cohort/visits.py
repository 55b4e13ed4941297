"""A table of several visits, parted into its baseline and what followed."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from lesionwise.cohort.corrections import around_rejected, corrected, overridden, with_rejected_names
from lesionwise.cohort.lesions import LINKS, MASK_VOLUME, VISITS, FollowUp, LesionTable
from lesionwise.cohort.table_links import ByName, diameters, known_volumes, still_whole
from lesionwise.cohort.timeline import Assessment, Size, Timeline
from lesionwise.errors import Exclusion, InputError, counted, some
from lesionwise.imaging.visits.links import Between, Link, follow
from lesionwise.sources.visits import visits_of_rows
from lesionwise.study import RoiRules
from lesionwise.study.visits import Visits
from lesionwise.support.grouping import group

DAYS = TypeAdapter(dict[str, float | None])  # what the column VISITS holds, as JSON
_LINKS = TypeAdapter(list[Link])
LINK_COLUMNS = ["patient_id", "visit", "lesion", "earlier_lesion", "status", "distance_mm", "doubt", "earlier_visit"]


def visits_in(lesions: LesionTable, rules: RoiRules) -> Visits:
    """The cohort's; or if the table's own links run through more, those that it was extracted with."""
    recipe = lesions.recipe if VISITS in lesions.rows else None
    extracted = recipe.rules.visits if recipe and recipe.rules else {}
    return extracted | rules.visits if rules.visits.keys() <= extracted.keys() else rules.visits


def with_named_visits(lesions: LesionTable, visits: Visits) -> LesionTable:
    """Each row with its `visit` as the study spells it, and its `day`. Rows of no visit are excluded."""
    rows = lesions.rows
    whens, left_out = visits_of_rows(rows["patient_id"], rows.filter(["visit", "day"]), visits)
    if whens.isna().all() and len(rows):
        has = f"; it has {some(rows['visit'].unique())}" if "visit" in rows else ""
        raise InputError(f"{lesions.source}: no patient has the baseline visit {next(iter(visits))!r}{has}")
    whens, readings = whens.dropna(), lesions.readings
    if "visit" in rows and (unknown := sorted({exclusion.visit for exclusion in left_out} - {""})):
        readings = (*readings, f"rows of {some(unknown)} are left out, since `visits` does not name them.")
    rows = rows.loc[whens.index].assign(
        visit=[when.visit for when in whens], day=np.array([when.day for when in whens], float)
    )
    return replace(lesions, rows=rows, exclusions=lesions.exclusions + left_out, readings=readings)


def split_off_follow_up(lesions: LesionTable, listed: pd.DataFrame, visits: Visits, match: str | None) -> LesionTable:
    """The baseline's lesions, with the rest as their `follow_up`. `listed` has rows that are no lesions too."""
    is_baseline = lesions.rows["visit"] == next(iter(visits))
    every = replace(lesions, rows=lesions.rows[is_baseline | (lesions.rows[MASK_VOLUME] > 0)])
    sized = replace(every, rows=every.rows[every.rows[MASK_VOLUME] > 0])
    sizes = dict(
        zip(
            sized.keys,
            map(Size, sized.counted_once(MASK_VOLUME), diameters(sized.rows, next(iter(visits)))),
            strict=True,
        )
    )
    by_patient = group(sizes, lambda key: key.patient_id)
    by_name = ByName(lesions)
    if match == "position" and LINKS not in listed:
        raise InputError(f"{lesions.source} has no positions to match by; leave out `match`, or give the scans")
    timelines = {}
    for patient, rows in group(
        listed.reindex(columns=["patient_id", "visit", "day", VISITS, LINKS]).to_dict("records"),
        lambda row: row["patient_id"],
    ).items():
        days, stored = _days_and_links(rows, visits, lesions.source)
        own = {
            visit: {key.lesion: sizes[key] for key in by_patient.get(patient, []) if key.visit == visit}
            for visit in days
        }
        names = {visit: list(of_visit) for visit, of_visit in own.items()}
        rejected = lesions.rejected.get(patient, [])
        drawn = with_rejected_names(names, rejected)
        is_linked = LINKS in listed and (match != "names" or all(link.distance_mm is None for link in stored))
        between = _among(still_whole(stored, drawn)) if is_linked else partial(by_name.links, patient, drawn)
        links = follow(names, around_rejected(between, rejected))
        if readers := lesions.readers_links.get(patient):
            links = follow(names, around_rejected(_among(overridden(links, readers)), rejected))
        if corrections := lesions.corrections.get(patient):
            links = follow(names, around_rejected(_among(corrected(links, corrections, drawn)), rejected))
        timelines[patient] = Timeline(days, own, links)
    only_later = sorted(set(lesions.rows["patient_id"]) - set(lesions.rows["patient_id"][is_baseline]))
    unsized = compress(lesions.keys, ~is_baseline & known_volumes(lesions.rows).isna())
    lesions = lesions.without(
        [
            *(Exclusion(patient, "", "selection", "no ROI matches at baseline") for patient in only_later),
            *(
                Exclusion(key.patient_id, key.lesion, "extraction", "the table's row gives no size", visit=key.visit)
                for key in unsized
            ),
        ]
    )
    return replace(
        lesions,
        rows=lesions.rows[lesions.rows["visit"] == next(iter(visits))],
        follow_up=FollowUp(visits, every, timelines),
    )


def _among(links: list[Link]) -> Between:
    by_visits = group(links, lambda link: (link.earlier_visit, link.visit))
    return lambda earlier, later: by_visits.get((earlier, later), [])


def _days_and_links(
    rows: list[dict[Hashable, Any]], visits: Visits, source: str
) -> tuple[dict[str, float | None], list[Link]]:
    days = {row["visit"]: None if np.isnan(row["day"]) else row["day"] for row in rows}
    try:
        for text in {row[VISITS] for row in rows if isinstance(row[VISITS], str) and row[VISITS]}:
            days = DAYS.validate_json(text) | days  # a visit with no lesion has no row
        links = [_LINKS.validate_json(row[LINKS]) for row in rows if isinstance(row[LINKS], str) and row[LINKS]]
    except ValueError:
        raise InputError(f"{source}: the columns {VISITS!r} and {LINKS!r} are not as lesionwise wrote them") from None
    return {visit: days[visit] for visit in visits if visit in days}, list(chain.from_iterable(links))


def with_links(
    rows: pd.DataFrame, days: Mapping[str, Mapping[str, float | None]], links: Mapping[str, list[Link]]
) -> pd.DataFrame:
    """With the columns by which a lesion table keeps its patients' visits and links through any save or merge."""
    by_lesion = {
        (patient, *key): _LINKS.dump_json(own, exclude_defaults=True).decode()
        for patient in links
        for key, own in group(links[patient], _holder).items()
    }
    columns = {
        VISITS: [DAYS.dump_json(dict(days[patient])).decode() for patient in rows["patient_id"]],
        LINKS: [by_lesion.get(key, "") for key in zip(rows["patient_id"], rows["visit"], rows["lesion"], strict=True)],
    }
    rows = rows.drop(columns=list(columns), errors="ignore")
    place = rows.columns.get_loc("day") + 1
    return pd.concat(
        [rows.iloc[:, :place], pd.DataFrame(columns, rows.index, dtype="str"), rows.iloc[:, place:]], axis=1
    )


def _holder(link: Link) -> tuple[str, str]:
    return (link.earlier_visit, link.earlier_lesion) if link.earlier_lesion else (link.visit, link.lesion)


def of_every_visit(lesions: LesionTable) -> LesionTable:
    """The table's patients, with their later lesions again."""
    if not (follow_up := lesions.follow_up):
        return lesions
    every, timelines = follow_up.lesions, follow_up.timelines
    is_later = every.rows["patient_id"].isin(lesions.patient_ids) & (
        every.rows["visit"] != next(iter(follow_up.visits))
    )
    rows = every.rows[is_later | every.rows.index.isin(lesions.rows.index)]
    days, links = ({patient: getattr(own, part) for patient, own in timelines.items()} for part in ("days", "links"))
    return replace(lesions, rows=with_links(rows, days, links), follow_up=None)


def link_table(follow_up: FollowUp) -> pd.DataFrame:
    rows = [
        {"patient_id": patient} | asdict(link) for patient, own in follow_up.timelines.items() for link in own.links
    ]
    return pd.DataFrame(rows, columns=LINK_COLUMNS).astype({"distance_mm": float})


def response_table(follow_up: FollowUp) -> pd.DataFrame:
    timelines = {patient: own for patient, own in follow_up.timelines.items() if own.sizes[own.baseline]}
    rows = [
        {"patient_id": patient} | asdict(row) for patient, own in timelines.items() for row in own.assessments.values()
    ]
    return pd.DataFrame(rows, columns=["patient_id", *(field.name for field in fields(Assessment))]).astype(
        {"day": float}
    )


def link_warning(*follow_ups: FollowUp | None) -> str:
    timelines = [timeline for own in follow_ups if own for timeline in own.timelines.values()]
    doubted = sum(bool(link.doubt) for timeline in timelines for link in timeline.links)
    return f"{counted(doubted, 'link')} between visits in doubt. A wrong link changes a response." if doubted else ""
