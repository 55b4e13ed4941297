"""One visit's images with their lesions, each counted once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from lesionwise.errors import Exclusion, Unusable
from lesionwise.imaging.dicom.series import Acquisition
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.imaging.notes import Note
from lesionwise.study import RoiRules
from lesionwise.support import limits
from lesionwise.support.arrays import Bools

OTHER_OUTLINES = "the later file has outlines, but none matches `rois`"
_SAME_TUMOUR_DICE = 0.5  # in an RTSTRUCT and a SEG
_COPY_DICE = 0.9  # anywhere else

Check = Callable[[Mask], tuple[Mask, list[Note]]]  # gives the part of a mask that a scan measured, or raises Unusable


@dataclass(frozen=True)
class Lesion:
    name: str  # unique within the patient, once the scan is assembled
    roi: str  # the name that the study's patterns are matched against
    number: int
    mask: Mask
    mask_set: tuple[str, str] = ("", "")  # the modality and digest of the file that it came from
    mask_series_uid: str = ""
    notes: tuple[Note, ...] = ()
    elsewhere: dict[str, Mask] = field(default_factory=dict)  # its mask on each of the exam's other scans
    tracking_uid: str = ""  # the same at each visit, where the outlining program keeps one

    def noted(self, *notes: Note | None) -> "Lesion":
        return replace(self, notes=(*self.notes, *filter(None, notes)))


@dataclass(frozen=True)
class Scan:
    image: Image
    series_uid: str = ""
    acquisition: Acquisition = field(default_factory=Acquisition)
    is_suv: bool = False
    check: Check = field(default=lambda mask: (mask, []), compare=False, repr=False)
    notes: list[Note] = field(default_factory=list)  # on anything that was corrected
    frame_uid: str | None = None  # None for a volume, which names no frame of reference
    is_carried_to: bool = False  # whether its masks come from the outlined scan's
    blanks: Bools | None = field(default=None, compare=False, repr=False)  # a volume's voxels that were not numbers


@dataclass(frozen=True)
class Exam:
    """One visit's scans by name, and its lesions. The first scan is the one that was outlined."""

    scans: dict[str, Scan]
    lesions: list[Lesion]
    doubt: str = ""  # about there being no lesion
    day: float | None = None  # where `select.date` chose it

    @classmethod
    def of(cls, scan: Scan, lesions: list[Lesion], name: str = "") -> "Exam":
        """A lone scan has no name, so its features have no prefix."""
        return cls({name: scan}, lesions)

    @property
    def outlined_on(self) -> str:
        return next(iter(self.scans))

    @property
    def outlined(self) -> Scan:
        return self.scans[self.outlined_on]

    @property
    def image(self) -> Image:
        return self.outlined.image

    def masks(self, lesion: Lesion) -> dict[str, Mask]:
        """The lesion on each scan."""
        return {self.outlined_on: lesion.mask} | lesion.elsewhere


def distinct_names(names: list[str], numbers: list[int]) -> list[str]:
    """Names as they are, with the ROI number added to any that repeat."""
    counts = Counter(name.casefold() for name in names)
    seen: Counter[str] = Counter()
    distinct = []
    for name, number in zip(names, numbers, strict=True):
        numbered = f"{name} #{number}" if counts[name.casefold()] > 1 else name
        seen[numbered.casefold()] += 1
        repeat = seen[numbered.casefold()]
        distinct.append(numbered if repeat == 1 else f"{numbered}.{repeat}")
    return distinct


def assemble(
    patient_id: str, name: str, scan: Scan, drawn: list[Lesion], empty: list[tuple[str, int, str]], rules: RoiRules
) -> tuple[Exam, list[Exclusion]]:
    """An exam of one scan from any source, with exclusions for the (name, number, reason) of each empty ROI."""
    check_lesion_count(len(drawn))
    lesions = []
    for lesion in drawn:
        try:
            mask, notes = scan.check(lesion.mask)
        except Unusable as error:
            raise Unusable(f"{lesion.name}: {error}") from error
        lesions.append(replace(lesion, mask=mask).noted(*notes))
    lesions, exclusions = _count_once(patient_id, lesions, empty, rules)
    return Exam.of(scan, [lesion.noted(*scan.notes) for lesion in lesions], name), exclusions


def _count_once(
    patient_id: str, lesions: list[Lesion], failed: list[tuple[str, int, str]], rules: RoiRules
) -> tuple[list[Lesion], list[Exclusion]]:
    lesions = _across_mask_sets(lesions, rules)
    names = distinct_names(
        [lesion.name for lesion in lesions] + [name for name, _, _ in failed],
        [lesion.number for lesion in lesions] + [number for _, number, _ in failed],
    )
    exclusions = [
        Exclusion(patient_id, name, "mask", reason)
        for name, (_, _, reason) in zip(names[len(lesions) :], failed, strict=True)
    ]
    lesions = [replace(lesion, name=name) for lesion, name in zip(lesions, names, strict=False)]
    if rules.split_components:
        lesions = [part for lesion in lesions for part in _components(lesion)]
        check_lesion_count(len(lesions))
    if rules.replicates:  # outlines of one tumour by several readers are meant to overlap
        return lesions, exclusions
    kept = []
    for index, (lesion, others) in enumerate(zip(lesions, overlapping(lesions), strict=True)):
        twins = [lesions[i] for i in others if i < index and _dice(lesion, lesions[i]) >= _COPY_DICE]
        if twins:
            reason = f"a copy of {twins[0].name} (Dice {_dice(lesion, twins[0]):.2f})"
            exclusions.append(Exclusion(patient_id, lesion.name, "mask", reason))
        else:
            kept.append(lesion.noted(*overlap_notes([lesions[i] for i in others])))
    return kept, exclusions


def overlap_notes(others: list[Lesion]) -> list[Note]:
    return [Note("overlaps", f"overlaps {other.name}") for other in others[:3]]


def check_lesion_count(count: int) -> None:
    if count > limits.LESIONS_A_SCAN:
        raise Unusable(f"{count:,} lesions in one scan is past the limit of {limits.LESIONS_A_SCAN:,}")


def _across_mask_sets(lesions: list[Lesion], rules: RoiRules) -> list[Lesion]:
    """A tumour outlined in two mask sets is kept from the first, which is the RTSTRUCT."""
    kept: dict[int, Lesion] = {}
    for index, (lesion, others) in enumerate(zip(lesions, overlapping(lesions), strict=True)):
        earlier = [i for i, other in kept.items() if other.mask_set != lesion.mask_set]
        namesakes = [i for i in earlier if kept[i].roi.casefold() == lesion.roi.casefold()]
        touching = [i for i in others if i in (namesakes if rules.replicates else earlier)]
        twin = max(touching, key=lambda i: _dice(lesion, kept[i]), default=None)
        if twin is not None and _is_same_tumour(kept[twin], lesion, [kept[i] for i in touching]):
            dice = _dice(lesion, kept[twin])
            kept[twin] = kept[twin].noted(
                Note("counted_once", f"also outlined in {lesion.mask_series_uid} (Dice {dice:.2f}), counted once")
            )
        elif (twin is not None and _dice(lesion, kept[twin]) >= _SAME_TUMOUR_DICE) or (
            rules.select.mask_sets != "all" and (touching or namesakes)
        ):
            raise Unusable(
                f"ambiguous: two mask sets disagree about {lesion.name}; "
                "choose with select.mask_type or select.mask_description"
            )
        else:
            kept[index] = lesion
    return list(kept.values())


def _is_same_tumour(kept: Lesion, other: Lesion, touching: list[Lesion]) -> bool:
    """Alike, and with no separate part, beyond a speck, that dropping `other` would lose."""
    if _dice(kept, other) < (_COPY_DICE if kept.mask_set[0] == other.mask_set[0] else _SAME_TUMOUR_DICE):
        return False
    parts = [part.mask for part in _components(other) if part.mask.count > 0.05 * other.mask.count]
    return all(any(part.overlap(lesion.mask) for lesion in touching) for part in parts)


def overlapping(lesions: list[Lesion]) -> list[list[int]]:
    """For each lesion, the places of those that it shares a voxel with."""
    starts = np.array([lesion.mask.start for lesion in lesions])
    stops = np.array([lesion.mask.stop for lesion in lesions])
    return [
        [
            other
            for other in np.flatnonzero(((starts < stops[i]) & (stops > starts[i])).all(axis=1)).tolist()
            if other != i and lesion.mask.overlap(lesions[other].mask)
        ]
        for i, lesion in enumerate(lesions)
    ]


def _dice(first: Lesion, second: Lesion) -> float:
    return 2 * first.mask.overlap(second.mask) / (first.mask.count + second.mask.count)


def _components(lesion: Lesion) -> list[Lesion]:
    """The ROI's connected parts, largest first."""
    from scipy.ndimage import find_objects  # slow to import, and seldom needed

    labels, by_size = lesion.mask.parts()
    if len(by_size) == 1:
        return [lesion]
    check_lesion_count(len(by_size))
    boxes, parts = find_objects(labels), []
    for rank, label in enumerate(by_size, 1):
        box = boxes[label - 1]
        mask = Mask(labels[box] == label, lesion.mask.start + [side.start for side in box])
        parts.append(replace(lesion, name=f"{lesion.name} [{rank}]", mask=mask))
    return parts
