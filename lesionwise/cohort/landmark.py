"""A cohort as it stands on the landmark: the last day of one follow-up visit's window.

Only the living have more scans. So a patient is kept only if they have that visit, and are followed and free of the
event on that day, and time runs from then.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.follow_up import Endpoint
from lesionwise.cohort.lesions import CHANGE, MASK_VOLUME, RECIPE, FollowUp, LesionTable
from lesionwise.cohort.timeline import Timeline
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.names import SIZES
from lesionwise.features.recipe import read_recipe
from lesionwise.support.arrays import Floats
from lesionwise.tables.cells import fold

_GRADES = {"CR": 0, "PR": 1, "SD": 2, "non-CR/non-PD": 2, "PD": 3}
_SCANNER = ["manufacturer", "scanner", "kernel", "slice_thickness"]


def at_landmark(cohort: Cohort, landmark: str | None) -> Cohort:
    """Each baseline lesion gains the change in its features, and its patient's change in size."""
    if not landmark or not len(cohort):
        return cohort
    follow_up = cohort.lesions.follow_up
    later = list(follow_up.visits)[1:] if follow_up else []
    if not (follow_up and (visit := next((name for name in later if fold(name) == fold(landmark)), ""))):
        raise InputError(
            f"{cohort.lesions.source}: the landmark is {landmark!r}, and the follow-up visits are {some(later)}"
        )
    day = follow_up.visits[visit].last_day
    is_timed = any("time" in endpoint.table for endpoint in cohort.clinical.endpoints.values())
    if is_timed and day is None:
        raise InputError(
            f"a time to an event runs from the landmark, so the visit {visit!r} needs its `day` and `within`"
        )
    reasons = {
        patient: _why_not(follow_up.timelines[patient], visit, day if is_timed else None)
        for patient in cohort.clinical.ids
    }
    exclusions = [Exclusion(patient, "", "model", reason) for patient, reason in reasons.items() if reason]
    cohort = cohort.only([patient for patient, reason in reasons.items() if not reason])
    endpoints = {}
    for name, endpoint in cohort.clinical.endpoints.items():
        endpoints[name], too_early = _from_landmark(endpoint, day or 0, cohort.clinical.baseline_offset)
        which = f" for {name!r}" if len(cohort.clinical.endpoints) > 1 else ""
        exclusions += [Exclusion(patient, "", "model", reason + which) for patient, reason in too_early.items()]
    lesions = _with_changes(cohort.lesions, follow_up, visit)
    lesions = replace(lesions, exclusions=lesions.exclusions + exclusions, landmark=visit)
    return replace(cohort, lesions=lesions, clinical=replace(cohort.clinical, endpoints=endpoints))


def _why_not(timeline: Timeline, visit: str, last_day: float | None) -> str:
    if visit not in timeline.days:
        return f"there is no scan of the landmark visit, {visit}"
    if last_day is not None and (day := timeline.days[visit] or 0) > last_day:
        return f"the {visit} scan was on day {day:g}, after the landmark on day {last_day:g}"
    if np.isnan(timeline.volume_ratio(visit)):
        return f"the {visit} scan is not known to cover any baseline lesion"
    return ""


def _from_landmark(endpoint: Endpoint, day: float, offset: pd.Series) -> tuple[Endpoint, dict[str, str]]:
    """With why each patient who had this outcome now has none. A yes or no needs only the visit."""
    if "time" not in (table := endpoint.table):
        return endpoint, {}
    time = table["time"] - offset - day
    reasons = {}
    for patient in table.index[endpoint.is_known & ~(time > 0)]:
        ending = "the event came" if table["event"][patient] else "follow-up ended"
        reasons[patient] = (
            f"{ending} on or before the landmark, day {day:g}"
            if pd.notna(offset[patient])
            else "there is no baseline offset"
        )
    return replace(endpoint, table=table.assign(time=time).where(time > 0)), reasons


def _with_changes(lesions: LesionTable, follow_up: FollowUp, visit: str) -> LesionTable:
    rows, every = lesions.rows, follow_up.lesions
    later = replace(every, rows=every.rows[every.rows["visit"] == visit])
    features = [name for name in lesions.features if not name.endswith((*SIZES, MASK_VOLUME))]
    names = [CHANGE + name for name in features]
    weights = _weights(lesions, later, follow_up)

    def changes(values: pd.DataFrame) -> pd.DataFrame:
        before, after = (values.reindex(part.index, columns=features).to_numpy(float) for part in (rows, later.rows))
        known = weights @ ~np.isnan(after)
        return pd.DataFrame(
            (weights @ np.nan_to_num(after)) / np.where(known > 0, known, np.nan) - before, rows.index, names
        )

    sizes = pd.DataFrame(
        {patient: _change_in_size(follow_up.timelines[patient], visit) for patient in lesions.patient_ids}
    ).T
    sizes = sizes.reindex(rows["patient_id"]).set_axis(rows.index)
    scanners = [
        part.reindex(columns=["patient_id", *_SCANNER]).groupby("patient_id").first().astype("str").fillna("")
        for part in (rows, later.rows)
    ]
    is_changed = (scanners[0] != scanners[1].reindex(scanners[0].index).fillna(scanners[0])).any(axis=1)
    sizes["scanner_change"] = (
        rows["patient_id"].map(is_changed.map({True: "changed", False: "same"})) if is_changed.any() else ""
    )
    shuffled, perturbed = lesions.shuffled, lesions.perturbed
    return replace(
        lesions,
        rows=pd.concat([rows, sizes, changes(every.rows)], axis=1),
        own_features=(*lesions.own_features, *names),
        shuffled=None if shuffled is None else shuffled.join(changes(shuffled)),
        # A change is as stable as its feature.
        perturbed=None
        if perturbed is None
        else pd.concat([perturbed, perturbed.filter(features).add_prefix(CHANGE)], axis=1),
    )


def _weights(baseline: LesionTable, later: LesionTable, follow_up: FollowUp) -> csr_array:
    """Baseline lesion x later lesion: the later one's volume, if it comes from the other and was measured alike."""
    places = {key[:2]: place for place, key in enumerate(baseline.keys)}
    kinds, recipes = baseline.kinds.tolist(), baseline.text(RECIPE).tolist()

    def entries() -> Iterator[tuple[float, int, int]]:
        described = zip(later.keys, later.rows[MASK_VOLUME], later.kinds, later.text(RECIPE), strict=True)
        for column, (key, volume, kind, recipe) in enumerate(described):
            for origin in follow_up.timelines[key.patient_id].origins[key.visit][key.lesion]:
                row = places.get((key.patient_id, origin))
                if row is not None and kinds[row] == kind and _are_alike(recipes[row], recipe):
                    yield volume, row, column

    found: Floats = np.reshape(list(entries()), (-1, 3))
    return csr_array((found[:, 0], found[:, 1:].T.astype(int)), (len(baseline), len(later)))


def _are_alike(first: str, second: str) -> bool:
    if first == second:
        return True
    recipes = read_recipe(first), read_recipe(second)
    return not (recipes[0] and recipes[1] and recipes[0].unlike(recipes[1]))


def _change_in_size(timeline: Timeline, visit: str) -> dict[str, float]:
    """Under the names in AT_LANDMARK."""
    first, now = timeline.assessments[timeline.baseline], timeline.assessments[visit]
    ratio = timeline.volume_ratio(visit)
    return {
        "volume_change": ratio,
        "later_volume": ratio * first.total_volume_mm3,
        "diameter_change": now.diameter_change_percent / 100 + 1,
        "new_lesions": now.new_lesions,
        "response": _GRADES.get(now.response, np.nan),
        "interval": (now.day or 0) - (first.day or 0),
    }
