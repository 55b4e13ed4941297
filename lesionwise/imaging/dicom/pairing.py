"""Which image each ROI was drawn on, and which of a patient's scans and mask sets to use."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydicom.uid import CTImageStorage, MRImageStorage, PositronEmissionTomographyImageStorage

from lesionwise.errors import Exclusion, Unusable, some
from lesionwise.imaging.dicom.headers import Header, Roi
from lesionwise.imaging.notes import Note
from lesionwise.study import RoiRules, Selection
from lesionwise.study.sections import matches

WEAK_LINK = Note("weak_link", "paired by frame of reference alone")
MISSING_SLICES = Note("missing_slices", "the series lacks slices that the mask file lists")
STALE = Note("stale_references", "its slice references are stale, so it was placed by position")

_MODALITIES: dict[str, str] = {CTImageStorage: "CT", MRImageStorage: "MR", PositronEmissionTomographyImageStorage: "PT"}

Item = TypeVar("Item")


class NoneFits(Unusable):
    """The wanted ROIs are all on other scans than `select` asks for."""


@dataclass(frozen=True)
class Outline:
    """An ROI that the study asks for, and the image series that it belongs to."""

    mask: Header
    roi: Roi
    name: str
    image: Header  # any slice of the series
    note: Note | None = None


def wanted_name(roi: Roi, pattern: str) -> str | None:
    return next((name for name in roi.names if matches(pattern, name)), None)


def roi_names(headers: Sequence[Header]) -> list[str]:
    return sorted({name for header in headers for roi in header.rois for name in roi.names})


def wanted_masks(headers: Sequence[Header], rules: RoiRules) -> list[Header]:
    """The mask sets that hold a wanted ROI. A second copy of a file is the same set."""
    select = rules.select
    masks = {
        header.content: header
        for header in headers
        if any(wanted_name(roi, rules.rois) for roi in header.rois)
        and select.mask_type in (None, header.modality)
        and matches(select.mask_description or "(?s).*", header.description)
    }
    return sorted(masks.values(), key=lambda header: (header.instance_uid, header.content))


class Images:
    """One patient's image series, looked up by the references that masks hold."""

    def __init__(self, headers: Sequence[Header], select: Selection | None = None) -> None:
        """`select` chooses among the series that a mask's references leave open."""
        self._select = select or Selection()
        slices = [header for header in headers if header.kind == "image"]
        self._series = {header.series_uid: header for header in slices}
        self._present = {header.instance_uid for header in headers}
        self._owners = defaultdict(set)
        for header in slices:
            self._owners[header.instance_uid].add(header.series_uid)

    def under(self, mask: Header, roi: Roi) -> tuple[Header, Note | None]:
        """The series that an ROI was drawn on, and a note if only a weak link says so."""
        owners = {series for uid in roi.slice_uids for series in self._owners.get(uid, ())}
        named = [self._series[uid] for uid in mask.referenced_series if uid in self._series]
        if owners:
            if len(owners) > 1 and len(mask.referenced_series) == 1:
                owners &= set(mask.referenced_series)
            whole = self._present.issuperset((*roi.slice_uids, *mask.listed_slices))
            return _only([self._series[uid] for uid in sorted(owners)]), None if whole else MISSING_SLICES
        stale = STALE if roi.slice_uids else None
        if not self._present.isdisjoint(mask.listed_slices) and not self._present.issuperset(mask.listed_slices):
            stale = MISSING_SLICES
        if named and len(mask.referenced_series) == 1:
            return named[0], stale
        candidates = [
            image
            for image in named or self._series.values()
            if image.frame_uid and image.frame_uid == roi.frame_uid and _could_be_drawn_on(mask, image)
        ]
        if not candidates:
            wanted = some(mask.referenced_series) if mask.referenced_series else "that it was drawn on"
            raise Unusable(f"the image series {wanted} is missing, and nothing links the mask to another")
        # If `select` wants none of them, it will pass the ROI over whichever is meant.
        selected = [image for image in candidates if is_wanted_image(image, self._select)] or candidates[:1]
        remedy = "; choose with select.description or select.modality"
        return _only(without_by_products(selected), remedy), stale if named else WEAK_LINK


def without_by_products(images: list[Header]) -> list[Header]:
    """Unless there is nothing else of their modality."""
    proper = {image.modality for image in images if not image.is_by_product}
    return [image for image in images if not (image.is_by_product and image.modality in proper)]


def _could_be_drawn_on(mask: Header, image: Header) -> bool:
    """A PET or a dose page shares its CT's frame of reference, and must not stand in for that CT."""
    if image.problem:
        return False
    if mask.sop_class:
        return _family(mask.sop_class) == _family(image.sop_class)
    return image.modality != "PT" or not mask.referenced_series or image.series_uid in mask.referenced_series


def _family(sop_class: str) -> str:
    """A storage class without its enhanced and converted variants."""
    return ".".join(sop_class.split(".")[:10])


def _only(candidates: list[Header], remedy: str = "") -> Header:
    if len(candidates) != 1:
        raise Unusable(f"the ROI could belong to several series: {some(h.series_uid for h in candidates)}{remedy}")
    return candidates[0]


def choose_outlines(
    patient_id: str, headers: Sequence[Header], rules: RoiRules
) -> tuple[list[Outline], list[Exclusion]]:
    """The patient's lesions. Raises Unusable if there are none, one is lost, or there is no one way to choose."""
    images = Images(headers, rules.select)
    outlines, unplaced = [], []
    for mask in wanted_masks(headers, rules):
        for roi in mask.rois:
            if name := wanted_name(roi, rules.rois):
                try:
                    outlines.append(Outline(mask, roi, name, *images.under(mask, roi)))
                except Unusable as error:
                    unplaced.append((mask, roi, name, str(error)))
    if not outlines:
        raise Unusable(unplaced[0][-1] if unplaced else _why_none(headers, rules))
    outlines = _on_wanted_images(outlines, rules.select)
    if not rules.replicates:
        outlines = _in_one_mask_set(_on_one_image(outlines, rules.select), rules.select)
    for mask, roi, name, reason in unplaced:
        if not (roi.is_empty or _is_passed_over(mask, outlines, rules)):
            raise Unusable(f"{name} cannot be placed: {reason}")
    names = {outline.name for outline in outlines}
    return outlines, [
        Exclusion(patient_id, f"{name} in {mask.series_uid}" if name in names else name, "selection", reason)
        for mask, _, name, reason in unplaced
    ]


def _is_passed_over(mask: Header, chosen: list[Outline], rules: RoiRules) -> bool:
    """Whether `select` would have left a mask set out even if its scan were here."""
    select, first = rules.select, chosen[0]
    if (
        select.modality
        and mask.sop_class
        and _MODALITIES.get(_family(mask.sop_class), select.modality) != select.modality
    ):
        return True
    if select.mask_sets in ("first", "last") and not (select.date or rules.replicates):
        return mask not in _at_end([first.mask, mask], select.mask_sets, lambda header: header.moment)
    return False


def _why_none(headers: Sequence[Header], rules: RoiRules) -> str:
    names = roi_names(headers)
    if not names:
        return "no RTSTRUCT or SEG was found"
    if any(matches(rules.rois, name) for name in names):
        return "no mask set fits select.mask_type and select.mask_description"
    return f"no ROI matches '{rules.rois}'; `lesionwise inspect` lists the names"  # which can name people


def _on_wanted_images(outlines: list[Outline], select: Selection) -> list[Outline]:
    kept = [outline for outline in outlines if is_wanted_image(outline.image, select)]
    if not kept:
        raise NoneFits("no outlined scan fits select.modality and select.description")
    return kept


def is_wanted_image(image: Header, select: Selection) -> bool:
    described = matches(select.description or "(?s).*", image.description)
    return bool(described) and select.modality in (None, image.modality)


def has_rival(chosen: Header, headers: Sequence[Header], select: Selection) -> bool:
    """Whether `select.date` might have taken another of the patient's scans, had it been outlined."""
    if not select.date:
        return False
    others = [
        h for h in headers if h.kind == "image" and h.series_uid != chosen.series_uid and is_wanted_image(h, select)
    ]
    return _at_end([chosen, *others], select.date, lambda image: image.moment) != [chosen]


def _on_one_image(outlines: list[Outline], select: Selection) -> list[Outline]:
    if select.date:
        outlines = _at_end(outlines, select.date, lambda outline: outline.image.moment)
    images = {outline.image.series_uid: outline.image for outline in outlines}
    if len(images) > 1:
        keys = {"select.modality": "modality", "select.date": "moment", "select.description": "description"}
        are_dated_apart = len({image.moment[:8] for image in images.values()}) > 1
        follow = ", or follow them with `visits`" * are_dated_apart
        raise Unusable(_ambiguous("outlined scans", list(images.values()), keys) + follow)
    return outlines


def _in_one_mask_set(outlines: list[Outline], select: Selection) -> list[Outline]:
    """At most one RTSTRUCT and one SEG; whether those two agree is settled on their voxels."""
    if select.mask_sets == "all":
        return outlines
    if select.mask_sets != "one":
        outlines = _at_end(outlines, select.mask_sets, lambda outline: outline.mask.moment)
    masks = {outline.mask.content: outline.mask for outline in outlines}.values()
    if len({mask.modality for mask in masks}) < len(masks):
        keys = {"select.mask_description": "description", "select.mask_sets: first or last": "moment"}
        raise Unusable(_ambiguous("mask sets", list(masks), keys) + "; select.mask_sets: all takes the lesions of each")
    return outlines


def _at_end(items: list[Item], end: str, moment: Callable[[Item], str]) -> list[Item]:
    moments = sorted(map(moment, items))
    if not moments[0]:  # one is undated, so no order is known
        return items
    return [item for item in items if moment(item) == moments[0 if end == "first" else -1]]


def _ambiguous(what: str, headers: list[Header], keys: dict[str, str]) -> str:
    """Names the keys that would settle it, but not dates or descriptions, which can identify a patient."""
    useful = [key for key, field in keys.items() if len({getattr(header, field) for header in headers}) > 1]
    remedy = f"choose with {' or '.join(useful)}" if useful else "narrow `rois` or remove one"
    return f"ambiguous: {len(headers)} {what} match ({some(h.series_uid for h in headers)}); {remedy}"
