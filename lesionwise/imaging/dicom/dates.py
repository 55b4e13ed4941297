"""On which day each of a patient's scans was made. Dates stay in memory; only days are ever stored."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from lesionwise.errors import Unusable
from lesionwise.imaging.dicom.headers import Header, Roi, in_full
from lesionwise.imaging.dicom.pairing import Images, is_wanted_image, wanted_name
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches


def day_number(image: Header) -> int | None:
    with suppress(ValueError):
        return datetime.strptime(image.moment[:8], "%Y%m%d").toordinal()
    return None


def described(headers: Sequence[Header], rules: RoiRules) -> list[Header]:
    """With a date and description in the last header of each series, even if they came from the cache."""
    lasts = list({header.series_uid: header for header in headers if header.kind == "image"}.values())
    masks = [header for header in headers if header.kind == "mask"]
    images = [header for header in headers if header.kind == "image"]
    return [*images, *in_full(lasts), *(in_full(masks) if rules.select.mask_description else masks)]


def outline_files(headers: Sequence[Header], rules: RoiRules) -> list[tuple[Header, Header, bool]]:
    """Each mask file on a scan that the study asks for, with that scan, and whether it has a wanted ROI.

    Raises Unusable if the scan under a wanted ROI is missing, since it may have been the first.
    """
    images, select, found = Images(headers, rules.select), rules.select, []
    for mask in (header for header in headers if header.kind == "mask"):
        if select.mask_type not in (None, mask.modality) or not matches(
            select.mask_description or "(?s).*", mask.description
        ):
            continue
        wanted = [roi for roi in mask.rois if wanted_name(roi, rules.rois)]
        roi = next(
            iter([roi for roi in wanted if not roi.is_empty] or mask.rois),
            Roi(0, (), mask.frame_uid, mask.listed_slices),
        )
        try:
            image, _ = images.under(mask, roi)
        except Unusable:
            if wanted:
                raise
            continue
        is_named = any(rules.images[name].fits(image.modality, image.description) for name in rules.outlined_images)
        if is_named if rules.images else is_wanted_image(image, select):
            found.append((mask, image, bool(wanted)))
    return found
