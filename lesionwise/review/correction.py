"""A patient as their reviewer left them: without rejected lesions, and with corrected masks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from lesionwise.errors import Exclusion, Unusable, on_image
from lesionwise.imaging.exam import Exam, Lesion, overlap_notes, overlapping
from lesionwise.imaging.files import File, with_content
from lesionwise.imaging.geometry import Image, Mask
from lesionwise.imaging.masks.other_scans import carry
from lesionwise.imaging.notes import Code, Note
from lesionwise.imaging.volumes.labelmaps import find_segments
from lesionwise.imaging.volumes.overlay import place_segment
from lesionwise.imaging.volumes.reading import Volume, read_volume
from lesionwise.review.decisions import Decision, fingerprint
from lesionwise.review.runs import Runs
from lesionwise.review.standing import by_lesion, of_lesion
from lesionwise.sources.patient import Foreseen, PatientFiles, When
from lesionwise.study import RoiRules
from lesionwise.support.hashing import digest

CHANGED = "the outline has changed since this was decided; run `lesionwise review` and decide again"
_CORRECTED = Note("corrected", "corrected in review")
_UNEDITED = Note("unedited", "replaced in review by a mask with the same voxels")
# These told of the outline that was replaced. Notes on the scan still hold.
_OF_THE_OUTLINE: set[Code] = {
    "another_grid",
    "clipped",
    "close_contours",
    "contours_interpolated",
    "contours_skipped",
    "near_nan",
    "padding",
    "stale_references",
    "weak_link",
}


@dataclass(frozen=True)
class ReviewedPatient:
    """A decision that cannot be applied leaves its lesion as it was, and gives an exclusion at stage `unapplied`."""

    source: PatientFiles
    decisions: list[Decision]  # all about each lesion of this visit that anyone rejects or replaces
    keeps_rejected: bool = False

    @property
    def patient_id(self) -> str:
        return self.source.patient_id

    @property
    def when(self) -> When:
        return self.source.when

    @property
    def fingerprint(self) -> str:
        return digest(self.source.fingerprint, fingerprint(self.decisions), self.keeps_rejected)

    def portable(self) -> Self:
        decisions = [
            replace(own, replacement=with_content([own.replacement])[0]) if isinstance(own.replacement, File) else own
            for own in self.decisions
        ]
        return replace(self, source=self.source.portable(), decisions=decisions)

    def foresee(self, rules: RoiRules) -> Foreseen | Exclusion:
        return self.source.foresee(rules)

    def read(self, rules: RoiRules, names_seen: set[str]) -> Iterator[Exam | Exclusion]:
        for item in self.source.read(rules, names_seen):
            if isinstance(item, Exclusion):
                yield item
            else:
                yield from self._changed(item, rules)

    def _changed(self, exam: Exam, rules: RoiRules) -> Iterator[Exam | Exclusion]:
        decisions = by_lesion(self.decisions, [lesion.name for lesion in exam.lesions])
        kept = []
        for lesion in exam.lesions:
            standing = of_lesion(decisions.get(lesion.name, []), lesion.mask.digest)
            try:
                if standing.is_outdated:
                    raise Unusable(CHANGED)
                if standing.applied and (replacement := standing.applied[0].replacement):
                    kept.append(corrected(exam, lesion, replacement))
                elif standing.action == "reject" and not self.keeps_rejected:
                    yield Exclusion(self.patient_id, lesion.name, "review", standing.why_left_out)
                else:
                    kept.append(lesion)
            except Unusable as error:
                kept.append(lesion)
                yield Exclusion(self.patient_id, lesion.name, "unapplied", str(error))
        if kept or not exam.lesions:
            yield replace(exam, lesions=kept if rules.replicates else _with_overlaps(kept))


def with_rejected(patient: PatientFiles) -> PatientFiles:
    """For linking. Without a rejected lesion, its partner would pass for gone or new, or be given to a neighbour."""
    if not isinstance(patient, ReviewedPatient):
        return patient
    is_corrected = any(own.replacement for own in patient.decisions)
    return replace(patient, keeps_rejected=True) if is_corrected else patient.source


def corrected(exam: Exam, lesion: Lesion, replacement: File | Runs) -> Lesion:
    """The lesion in an edited mask, carried again to each scan that has no outline of its own. Raises Unusable."""
    drawn = _read_mask(replacement, exam.image) if isinstance(replacement, File) else _unpack(replacement, exam.image)
    mask, notes = exam.outlined.check(drawn)
    if mask.digest == lesion.mask.digest:
        return lesion.noted(_UNEDITED)
    elsewhere, redrawn = dict(lesion.elsewhere), {""}
    for name, scan in exam.scans.items():
        if scan.is_carried_to:
            with on_image(name):
                carried, on_the_way = carry(mask, exam.image.grid, scan.image.grid)
                elsewhere[name], on_arrival = scan.check(carried)
            notes += [note.on(name) for note in (*on_the_way, *on_arrival)]
            redrawn.add(name)
    still_true = [note for note in lesion.notes if not (note.code in _OF_THE_OUTLINE and note.image in redrawn)]
    return replace(lesion, mask=mask, elsewhere=elsewhere, notes=(*still_true, *notes, _CORRECTED))


def _unpack(runs: Runs, image: Image) -> Mask:
    if runs.size != tuple(image.grid.size):
        raise Unusable("the correction was drawn on a scan of another size; run `lesionwise review` and decide again")
    return runs.as_mask()


def _read_mask(file: File, image: Image) -> Mask:
    """Only Slicer's files may be smaller than the scan, since it can crop them to the outline."""
    volume, scan = read_volume(file, "mask"), Volume.of(image)
    remedy = "edit the exported mask on the exported scan, and do not resample it"
    if sorted(size := volume.grids[0].size) != sorted(image.grid.size) and not volume.metadata:
        given, wanted = (" x ".join(map(str, counts)) for counts in (size, image.grid.size))
        raise Unusable(f"the mask is on another grid than its scan, of {given} voxels and not {wanted}; {remedy}")
    segments = [segment for segment in find_segments(volume, scan) if segment.mask]
    if len(segments) > 1:
        raise Unusable(f"the mask has {len(segments)} labels or segments; draw the lesion as one")
    try:
        placed = place_segment(segments[0], volume, scan)
    except Unusable as error:
        raise Unusable(f"the mask is on another grid than its scan: {error}") from error
    if placed.notes:  # it was resampled or clipped
        raise Unusable(f"the mask is on another grid than its scan; {remedy}")
    return placed.mask


def _with_overlaps(lesions: list[Lesion]) -> list[Lesion]:
    """As they now are."""
    renewed = []
    for lesion, others in zip(lesions, overlapping(lesions), strict=True):
        notes = [note for note in lesion.notes if note.code != "overlaps" or note.image]
        notes += overlap_notes([lesions[other] for other in others])
        renewed.append(replace(lesion, notes=tuple(notes)))
    return renewed
