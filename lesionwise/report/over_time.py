"""The report's part on lesions over time: response by visit, each patient's lesions, and links in doubt."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args

import numpy as np
import pandas as pd

from lesionwise.cohort.lesions import FollowUp, LesionKey
from lesionwise.cohort.timeline import Response, Timeline
from lesionwise.imaging.visits.links import Link
from lesionwise.report.gallery import SHOWN
from lesionwise.report.listings import TextTable, as_it_is
from lesionwise.results import Results

_MOST_CHARTS = 300
Point = tuple[float, float]  # from 0 to 100, rightwards and upwards


@dataclass(frozen=True)
class Chart:
    """One patient's lesions: diameter against visit."""

    patient_id: str
    tallest_mm: float
    dots: list[tuple[Point, str, str]]  # with a style and a label
    lines: list[tuple[Point, Point, str]]  # with a style
    grades: list[str]
    needs_a_look: bool


@dataclass(frozen=True)
class DoubtedLink:
    patient_id: str
    link: Link
    pictures: list[tuple[str, str]]  # at the earlier and the later visit, each with its caption


def over_time(results: Results) -> dict[str, Any]:
    """For the template."""
    follow_ups = results.follow_ups.values()
    followed = [(name, own) for cohort in follow_ups for name, own in cohort.timelines.items() if own.links]
    charts = sorted((_chart(*pair) for pair in followed), key=lambda chart: not chart.needs_a_look)
    return {
        "response": _by_visit(results),
        "charts": charts[:_MOST_CHARTS],
        "followed": len(charts),
        "doubted": list(islice((link for cohort in follow_ups for link in doubted_links(cohort)), SHOWN)),
    }


def _by_visit(results: Results) -> TextTable | None:
    rows = []
    for cohort, follow_up in results.follow_ups.items():
        for visit in list(follow_up.visits)[1:]:
            seen = [own.assessments[visit] for own in follow_up.timelines.values() if own.links and visit in own.days]
            grades = {grade: sum(own.response == grade for own in seen) for grade in get_args(Response)}
            others = {"New lesion": sum(own.new_lesions > 0 for own in seen), "Mixed": sum(own.mixed for own in seen)}
            rows.append({"Cohort": cohort, "Visit": visit, "Patients": len(seen)} | grades | others)
    return as_it_is(pd.DataFrame(rows))


def _chart(patient_id: str, timeline: Timeline) -> Chart:
    visits, days = list(timeline.days), np.array(list(timeline.days.values()), float)
    times = np.arange(len(visits), dtype=float) if np.isnan(days).any() else days - days[0]
    across = dict(zip(visits, 100 * times / times[-1], strict=True))
    tallest = float(np.nanmax([size.diameter for sizes in timeline.sizes.values() for size in sizes.values()]))

    def point(visit: str, lesion: str) -> Point:
        height = timeline.sizes[visit][lesion].diameter if lesion else 0
        return round(across[visit], 1), round(100 * height / tallest, 1)

    new = {(link.visit, link.lesion) for link in timeline.links if link.status == "new"}
    dots = [
        (point(visit, name), "new" * ((visit, name) in new), f"{name} at {visit}: {size.diameter:.0f} mm")
        for visit, sizes in timeline.sizes.items()
        for name, size in sizes.items()
    ]
    lines = [
        (point(link.earlier_visit, link.earlier_lesion), point(link.visit, link.lesion), "doubt" * bool(link.doubt))
        for link in timeline.links
        if link.earlier_lesion and link.status != "not_covered"
    ]
    later = list(timeline.assessments.values())[1:]
    grades = [f"{own.visit}: {own.response}{', mixed' * own.mixed}" for own in later]
    is_odd = any(link.doubt for link in timeline.links) or any(own.mixed for own in later)
    dots = [dot for dot in dots if not np.isnan(dot[0]).any()]  # a table may lack a diameter
    return Chart(patient_id, tallest, dots, [line for line in lines if not np.isnan(line[:2]).any()], grades, is_odd)


def doubted_links(follow_up: FollowUp) -> Iterator[DoubtedLink]:
    lesions = follow_up.lesions
    places = lesions.log.link_pictures if lesions.log else {}

    def shown(end: LesionKey, other: LesionKey) -> tuple[str, str]:
        if end.lesion:
            picture = next((seen.picture for seen in lesions.images.get(end, {}).values()), "")
            return picture, f"{end.lesion} at {end.visit}"
        return (places[other], f"its place at {end.visit}") if other in places else ("", "no partner")

    for patient_id, timeline in follow_up.timelines.items():
        for link in (link for link in timeline.links if link.doubt):
            earlier = LesionKey(patient_id, link.earlier_lesion, link.earlier_visit)
            later = LesionKey(patient_id, link.lesion, link.visit)
            yield DoubtedLink(patient_id, link, [shown(earlier, later), shown(later, earlier)])


def visit_sentences(results: Results) -> Iterator[str]:
    """For the methods."""
    for name, follow_up in results.follow_ups.items():
        keys = results.study.cohorts[name]
        visits = [
            visit + (f" (day {own.day:g} ± {own.within:g})" if own.day and own.within else "")
            for visit, own in follow_up.visits.items()
        ]
        how = "by name"
        if any(link.distance_mm is not None for own in follow_up.timelines.values() for link in own.links):
            how = "by position, after rigid registration and a local search around each"
        corrected = ", and a reader's table of links overrode that" if keys.links else ""
        yield f"The visits of {name} were {', '.join(visits)}. Lesions were linked {how}{corrected}."
    if results.follow_ups:
        yield (
            "Response followed the thresholds of RECIST 1.1 (Eisenhauer 2009) on the five longest lesions of 10 mm or "
            "more, with no rule for organs, nodes or confirmation."
        )
    if (settings := results.study.aggregation) and (landmark := settings.landmark):
        yield f"Models used patients with a {landmark} scan, their baseline features, and the changes in those by then."
        if any(analysis.kind != "probability" for analysis in results.analyses):
            cohort = results.study.cohorts[settings.cohort]
            offset = cohort.clinical and cohort.clinical.baseline_offset
            start = f"was at “{offset}”" if offset else "was taken to start"
            yield (
                f"Time ran from a landmark on day {cohort.visits[landmark].last_day:g}, in patients who were followed "
                f"and free of the event on that day. The outcome's own clock {start} on the day of the baseline scan."
            )
