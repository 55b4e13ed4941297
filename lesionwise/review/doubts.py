"""Doubts that show only beside the rest of a cohort, and the order in which lesions need a look.

Nothing here reads an outcome, and a doubt takes no lesion out of the results.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lesionwise.cohort.lesions import LesionKey, LesionTable
from lesionwise.errors import counted, some
from lesionwise.features.records import OnImage
from lesionwise.imaging.notes import DOUBTS, Note
from lesionwise.support.arrays import Floats
from lesionwise.support.grouping import group

_FEW_VOXELS = 30
_FEWEST_TO_COMPARE = 10
# In robust standard deviations. Each has a floor, or in a uniform cohort any difference would be far.
_FAR_HU, _LEAST_SD_HU = 5, 10
_FAR_LOG, _LEAST_SD_LOG = 4, 0.25
_KINDS_NAMED = 4
_LOOK_FOR = {
    "far-off island": "Is the separate part tumour, or a stray mark? P goes to it.",
    "odd_mean": "Has the outline slipped off the lesion, onto air, fat, bone or an organ?",
    "odd_spread": "Look for bone, air or a vessel inside the outline.",
    "unusual size": "Is this the tumour, and not an organ, a margin or a fragment?",
    "tiny": "Is this a lesion, or a stray mark?",
    "single slice": "Does the lesion go on in the slices above and below?",
    "skipped slices": "Scroll through it, and look for a slice with tumour and no outline.",
    "overlap": "Are these two outlines of one tumour? Then reject one.",
    "clipped": "Is part of the lesion outside the scan?",
    "resampled outline": "Does the outline follow the lesion's edge on every slice?",
    "uneven or missing slices": "Look for steps or stretching in the coronal and sagittal planes.",
    "unsure position": "Does the outline lie on the lesion, in all three planes?",
    "unreadable file nearby": "Is a slice of the lesion, or an outline, missing?",
    "blank voxels nearby": "Do blank voxels touch the lesion?",
    "no features": "Is this the whole lesion, and no more?",
}


def with_cohort_doubts(lesions: LesionTable) -> LesionTable:
    """With the doubts added, and then those of every accepted lesion cleared."""
    if not (lesions.images and len(lesions)):
        return lesions
    keys, rows = lesions.keys, lesions.rows
    notes = {key: list(lesions.notes[key]) for key in keys}
    for key, count in zip(keys, rows["voxel_count"], strict=True):
        if count < _FEW_VOXELS:
            notes[key].append(Note("few_voxels", f"only {counted(count, 'voxel')}"))
    images = {key: lesions.images[key] for key in keys}
    for key, note in [*_odd_sizes(keys, rows["volume_mm3"].to_numpy() / 1000), *_odd_images(images)]:
        notes[key].append(note)
    notes = {key: _cleared_if_accepted(of_lesion) for key, of_lesion in notes.items()}
    texts = ["; ".join(note.text for note in notes[key]) for key in keys]
    return replace(lesions, rows=rows.assign(notes=texts), notes=lesions.notes | notes)


def doubts_in(notes: Iterable[Note]) -> list[Note]:
    """The weightiest first."""
    notes = list(notes)
    if _is_accepted(notes):
        return []
    return sorted((note for note in notes if note.is_doubt), key=lambda note: -note.weight)


def what_to_look_for(doubt: Note) -> str:
    return _LOOK_FOR.get(doubt.code) or _LOOK_FOR[DOUBTS[doubt.code]]


def urgency(notes: Iterable[Note]) -> list[float]:
    """Higher for a lesion that needs a look sooner. Many small doubts never outrank one large one."""
    return [note.weight for note in doubts_in(notes)]


def outline_warnings(lesions: Sequence[Sequence[Note]]) -> Iterator[str]:
    """For the summary and the report's first screen, given each lesion's notes."""
    doubted = [kinds for notes in lesions if (kinds := {DOUBTS[note.code] for note in doubts_in(notes)})]
    counts = Counter(kind for kinds in doubted for kind in kinds)
    if doubted:
        in_order = [f"{kind} {counts[kind]:,}" for kind in dict.fromkeys(DOUBTS.values()) if counts[kind]]
        yield (
            f"{counted(len(doubted), 'lesion')} in doubt ({some(in_order, _KINDS_NAMED, quote=False)}). "
            "To check: lesionwise review STUDY --out FOLDER --results OUT"
        )
    if counts[DOUBTS["overlaps"]]:
        yield "Lesions overlap. If `rois` matches two outlines of one tumour, narrow it."
    if unedited := sum(any(note.code == "unedited" for note in notes) for notes in lesions):
        yield f"The review replaces {counted(unedited, 'outline')} by a mask that has no edit. Was it saved elsewhere?"


def _is_accepted(notes: list[Note]) -> bool:
    return any(note.code == "accepted" for note in notes)


def _cleared_if_accepted(notes: list[Note]) -> list[Note]:
    """Why a lesion has no features still has to be said."""
    if not _is_accepted(notes):
        return notes
    return [note for note in notes if not note.is_doubt or note.code == "no_features"]


def _odd_sizes(keys: list[LesionKey], volumes_ml: Floats) -> Iterator[tuple[LesionKey, Note]]:
    usual = np.median(volumes_ml)
    for key, volume, weight in zip(keys, volumes_ml, _log_weights(volumes_ml), strict=True):
        if abs(weight) > 1:
            text = f"its volume is {_rounded(volume)} ml, against the cohort's {_rounded(usual)}"
            yield key, Note("odd_size", text, abs(weight))


def _odd_images(images: Mapping[LesionKey, Mapping[str, OnImage]]) -> Iterator[tuple[LesionKey, Note]]:
    """Each image is set only against others of its name, modality and units."""
    seen = [(key, name, image) for key, by_name in images.items() for name, image in by_name.items()]
    alike = group(seen, lambda item: (item[1], item[2].acquisition.kind))
    for (name, kind), members in alike.items():
        for place, note in _odd_intensities([image for _, _, image in members], is_ct=kind == "CT"):
            yield members[place][0], note.on(name)


def _odd_intensities(images: list[OnImage], *, is_ct: bool) -> Iterator[tuple[int, Note]]:
    """Uptake and MR signal differ by factors, and Hounsfield units by steps."""
    means = np.array([image.mean_intensity for image in images])
    spreads = np.array([image.intensity_sd for image in images])
    by_ratio = not is_ct and np.median(means) > 0
    mean_weights = _log_weights(means) if by_ratio else _weights(means, _FAR_HU, _LEAST_SD_HU)
    unit = " HU" if is_ct else ""
    for place in np.flatnonzero(np.abs(mean_weights) > 1).tolist():
        text = f"its mean is {_rounded(means[place])}{unit}, against the cohort's {_rounded(np.median(means))}"
        yield place, Note("odd_mean", text, abs(float(mean_weights[place])))
    spread_weights = _log_weights(spreads)
    for place in np.flatnonzero(spread_weights > 1).tolist():  # an even lesion is no sign of a wrong outline
        text = (
            f"its standard deviation is {_rounded(spreads[place])}{unit}, "
            f"against the cohort's {_rounded(np.median(spreads))}"
        )
        yield place, Note("odd_spread", text, float(spread_weights[place]))


def _log_weights(values: Floats) -> Floats:
    """A value of zero or less counts as a millionth of the median."""
    if not (usual := np.median(values)) > 0:
        return np.zeros(len(values))
    return _weights(np.log(np.maximum(values / usual, 1e-6)), _FAR_LOG, _LEAST_SD_LOG)


def _weights(values: Floats, far: float, least_sd: float) -> Floats:
    """Signed distances from the median, on which 1 is `far` robust standard deviations."""
    if len(values) < _FEWEST_TO_COMPARE:
        return np.zeros(len(values))
    deviations = values - np.median(values)
    return np.asarray(deviations / max(1.4826 * np.median(np.abs(deviations)), least_sd) / far)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
