"""Finding an exam's lesions on another of the patient's scans."""

import re
from dataclasses import replace

import numpy as np

from lesionwise.errors import Exclusion, Unusable
from lesionwise.imaging.exam import Exam, Lesion, Scan
from lesionwise.imaging.geometry import Grid, Mask
from lesionwise.imaging.masks.seg import CLIPPED, Slab, place
from lesionwise.imaging.notes import Note

_LEAST_COVERED = 0.95
_KIND_IN_A_NAME = r"ct|pet|pt|mri?(?: (?:t1|t2|stir|flair|dwi|adc)\w*)?"
_NUMBERED = re.compile(r".* (#[\d.]+|\[\d+\])")  # by us, in an order that another scan need not share


def carry(mask: Mask, source: Grid, target: Grid) -> tuple[Mask, list[Note]]:
    """The voxels of `target` whose centres lie in the lesion. The two grids must share a frame of reference."""
    box = replace(source, size=mask.voxels.shape[::-1], origin=source.to_points(mask.start[::-1]))
    centres = target.to_index(box.to_points(np.argwhere(mask.voxels)[:, ::-1]))
    centres = centres[((centres > -0.5) & (centres < np.array(target.size) - 0.5)).all(axis=1)]
    covered = len(centres) / mask.count
    if covered < _LEAST_COVERED:
        raise Unusable(f"the scan covers only {int(100 * covered)}% of the lesion")
    notes = [CLIPPED] if covered < 1 else []
    try:
        return place([Slab(mask.voxels, box)], target)[0], notes
    except Unusable:
        middle = centres[np.linalg.norm(centres - centres.mean(axis=0), axis=1).argmin()]
        notes.append(Note("another_grid", "it lies between voxel centres, so the nearest voxel stands for it"))
        return Mask(np.ones((1, 1, 1), bool), np.round(middle[::-1]).astype(np.int64)), notes


def with_carried(exam: Exam, name: str, scan: Scan) -> Exam:
    """The exam with one more scan, in the frame of reference of the one that was outlined."""
    lesions = []
    for lesion in exam.lesions:
        try:
            mask, notes = carry(lesion.mask, exam.image.grid, scan.image.grid)
            mask, more = scan.check(mask)
        except Unusable as error:
            raise Unusable(f"{lesion.name}: {error}") from error
        lesions.append(_also_on(lesion, name, mask, [*notes, *more, *scan.notes]))
    return Exam(exam.scans | {name: replace(scan, is_carried_to=True)}, lesions)


def with_own_outlines(exam: Exam, name: str, other: Exam) -> Exam:
    """The exam with one more scan, on which each lesion was outlined again."""
    lesions = []
    for lesion in exam.lesions:
        twins = [twin for twin in other.lesions if twin.name.casefold() == lesion.name.casefold()]
        twins = twins or [
            twin for twin in other.lesions if _key(twin.name, name) == _key(lesion.name, exam.outlined_on)
        ]
        if len(twins) != 1 or _NUMBERED.fullmatch(lesion.name):
            raise Unusable(
                f"it is not known to share a frame of reference with {exam.outlined_on}, and none of its own outlines "
                f"is plainly {lesion.name}; give each lesion one name on both scans"
            )
        remark = Note("own_outline", f"measured in its own outline, {twins[0].name}")
        lesions.append(_also_on(lesion, name, twins[0].mask, [remark, *twins[0].notes]))
    return Exam(exam.scans | {name: other.outlined}, lesions)


def only_elsewhere(patient_id: str, exam: Exam, name: str, rois: list[str]) -> list[Exclusion]:
    """For each of the ROIs on the scan `name` that is none of the exam's lesions."""
    names = {title.casefold() for lesion in exam.lesions for title in (lesion.name, lesion.roi)}
    keys = {_key(title, exam.outlined_on) for title in names}
    reason = f"no outline on {exam.outlined_on}, whose lesions are used, has this name"
    return [
        Exclusion(patient_id, f"{roi} on {name}", "selection", reason)
        for roi in dict.fromkeys(rois)
        if roi.casefold() not in names and _key(roi, name) not in keys
    ]


def _key(lesion: str, image: str) -> str:
    """A lesion's name less the words for its scan, so that GTV_Mass_CT is GTV_Mass_MR_T1."""
    words = re.sub(r"[\W_]+", " ", lesion.casefold())
    return " ".join(re.sub(rf"\b({_KIND_IN_A_NAME}|{re.escape(image.casefold())})\b", "", words).split())


def _also_on(lesion: Lesion, image: str, mask: Mask, notes: list[Note]) -> Lesion:
    lesion = replace(lesion, elsewhere=lesion.elsewhere | {image: mask})
    return lesion.noted(*(note.on(image) for note in notes))
