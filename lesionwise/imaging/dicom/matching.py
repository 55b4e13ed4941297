"""Which of a patient's series is each of a cohort's named `images`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from lesionwise.errors import Exclusion, Unusable, some
from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.pairing import NoneFits, Outline, choose_outlines, without_by_products
from lesionwise.study import RoiRules

ONE_SCAN_TWICE = "one scan fits two of `images`; tell them apart with `description`"


@dataclass(frozen=True)
class Companion:
    """A series to be measured beside the outlined one. With no `outlines` of its own, those are carried to it."""

    series_uid: str
    outlines: list[Outline]


def lacks(name: str) -> Unusable:
    return Unusable(f"the patient lacks the image {name}: no scan fits the modality and description of images.{name}")


def choose_outlined(
    patient_id: str, headers: Sequence[Header], rules: RoiRules
) -> tuple[str, list[Outline], list[Exclusion]]:
    """The first image that has outlines, by name, and then what `choose_outlines` gives for it."""
    if not rules.images:
        return "", *choose_outlines(patient_id, headers, rules)
    for name in rules.images:
        if not _series_of(name, headers, rules):
            raise lacks(name)
    for name in rules.outlined_images:
        with suppress(NoneFits):
            return name, *choose_outlines(patient_id, headers, _only_on(name, rules))
    raise Unusable(f"no ROI that matches '{rules.rois}' is drawn on {' or '.join(rules.outlined_images)}")


def choose_companion(name: str, outlined: Header, headers: Sequence[Header], rules: RoiRules) -> Companion:
    candidates = _series_of(name, headers, rules)
    in_frame = [image for image in candidates.values() if image.frame_uid and image.frame_uid == outlined.frame_uid]
    beside = [image.series_uid for image in without_by_products(in_frame)]
    if len(beside) == 1:
        return Companion(beside[0], [])
    if beside:
        raise Unusable(f"ambiguous: {len(beside)} series fit ({some(beside)}); choose with images.{name}.description")
    try:
        outlines, _ = choose_outlines(outlined.patient_id, headers, _only_on(name, rules))
    except NoneFits:
        raise Unusable(
            f"it is in another frame of reference than the outlined scan, and has no ROI that matches '{rules.rois}'; "
            "outline it too, or register the scans and use a samplesheet"
        ) from None
    return Companion(outlines[0].image.series_uid, outlines)


def rois_on(name: str, companion: Companion, headers: Sequence[Header], rules: RoiRules) -> list[str]:
    """The names of the wanted ROIs that were drawn on a companion, whether or not they are used."""
    if name in rules.outlined_images:
        with suppress(Unusable):
            outlines, _ = choose_outlines("", headers, _only_on(name, rules))
            return [outline.name for outline in outlines if outline.image.series_uid == companion.series_uid]
    return []


def _series_of(name: str, headers: Sequence[Header], rules: RoiRules) -> dict[str, Header]:
    wanted = rules.images[name]
    return {
        header.series_uid: header
        for header in headers
        if header.kind == "image" and header.planes and wanted.fits(header.modality, header.description)
    }


def _only_on(name: str, rules: RoiRules) -> RoiRules:
    select = rules.select.model_copy(update=rules.images[name].model_dump(include={"modality", "description"}))
    return rules.model_copy(update={"select": select})
