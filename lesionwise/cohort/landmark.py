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
from lesionwise.cohort.lesions import AT_LANDMARK, CHANGE, MASK_VOLUME, RECIPE, FollowUp, LesionTable
from lesionwise.cohort.timeline import Timeline
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.names import SIZES
from lesionwise.features.recipe import read_recipe
from lesionwise.support.arrays import Floats
from lesionwise.tables.cells import fold

_GRADES = {"CR": 0, "PR": 1, "SD": 2, "non-CR/non-PD": 2, "PD": 3}
_SCANNER = ["manufacturer", "scanner", "kernel", "slice_thickness"]


def at_landmark(cohort: Cohort, landmark: str | None, *, is_timed: bool = False) -> Cohort:
    """Each baseline lesion gains the change in its features, and its patient's change in size.

    Only the cohort's own endpoint is moved. `is_timed` is for a cohort with none, whose chances will be predicted.
    """
    if not landmark or not len(cohort):
        return cohort
    follow_up = cohort.lesions.follow_up
    later = list(follow_up.visits)[1:] if follow_up else []
    if not (follow_up and (visit := next((name for name in later if fold(name) == fold(landmark)), ""))):
        raise InputError(
            f"{cohort.lesions.source}: the landmark is {landmark!r}, and the follow-up visits are {some(later)}"
        )
    endpoint = cohort.clinical.endpoints.get(cohort.endpoint_name)
    is_timed = "time" in endpoint.table if endpoint else is_timed
    day = follow_up.visits[visit].last_day if is_timed else None
    if is_timed and day is None:
        raise InputError(
            f"a time to an event runs from the landmark, so the visit {visit!r} needs its `day` and `within`"
        )
    timelines = {patient: follow_up.timelines[patient] for patient in cohort.clinical.ids}
    reasons = {patient: why for patient, own in timelines.items() if (why := _why_not(own, visit, day))}
    if endpoint and day is not None:
        # The outcome's clock starts at the baseline scan, which need not be on day 0.
        waits = pd.Series({patient: day - (own.days[own.baseline] or 0) for patient, own in timelines.items()})
        time = endpoint.table["time"] - cohort.clinical.baseline_offset - waits
        reasons = _too_early(cohort, endpoint, time, day) | reasons
        endpoints = cohort.clinical.endpoints | {
            cohort.endpoint_name: replace(endpoint, table=endpoint.table.assign(time=time))
        }
        cohort = replace(cohort, clinical=replace(cohort.clinical, endpoints=endpoints))
    cohort = cohort.only([patient for patient in timelines if patient not in reasons])
    exclusions = [Exclusion(patient, "", "model", reason) for patient, reason in reasons.items()]
    lesions = _with_changes(cohort.lesions, follow_up, visit)
    return replace(cohort, lesions=replace(lesions, exclusions=lesions.exclusions + exclusions, landmark=visit))


def _why_not(timeline: Timeline, visit: str, last_day: float | None) -> str:
    if visit not in timeline.days:
        return f"there is no scan of the landmark visit, {visit}"
    if last_day is not None and (day := timeline.days[visit] or 0) > last_day:
        return f"the {visit} scan was on day {day:g}, after the landmark on day {last_day:g}"
    if np.isnan(timeline.volume_ratio(visit)):
        return f"the {visit} scan is not known to show two thirds of the baseline's tumour volume"
    return ""


def _too_early(cohort: Cohort, endpoint: Endpoint, time: pd.Series, day: float) -> dict[str, str]:
    """Why each patient has no `time` past the landmark."""
    which, reasons = f" for {cohort.endpoint_name!r}" * (len(cohort.clinical.endpoints) > 1), {}
    for patient in time.index[~(time > 0)]:
        ending = "the event came" if endpoint.table["event"][patient] else "follow-up ended"
        reason = f"{ending} on or before the landmark, day {day:g}{which}"
        reasons[patient] = reason if pd.notna(time[patient]) else "there is no baseline offset"
    return reasons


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

    by_patient = {patient: _change_in_size(follow_up.timelines[patient], visit) for patient in lesions.patient_ids}
    sizes = pd.DataFrame([by_patient[patient] for patient in rows["patient_id"]], rows.index, AT_LANDMARK, float)
    sizes["lesion_change"] = [follow_up.timelines[key.patient_id].ratio_of(key.lesion, visit) for key in lesions.keys]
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
