"""Which of a patient's DICOM files belong to each visit."""

from collections.abc import Iterator, Sequence

from lesionwise.errors import Exclusion, Unusable, some
from lesionwise.imaging.dicom.dates import day_number, described, outline_files
from lesionwise.imaging.dicom.headers import Header
from lesionwise.sources.patient import When
from lesionwise.sources.visits import by_day, of_visit
from lesionwise.study import RoiRules
from lesionwise.study.visits import Visit


def outlined_days(
    headers: Sequence[Header], rules: RoiRules
) -> tuple[dict[str, int], list[tuple[Header, Header, bool]]]:
    """Each dated series' day, counted from the first scan with a lesion; and what `outline_files` gives."""
    full = described(headers, rules)
    outlined = outline_files(full, rules)
    numbers = {header.series_uid: day_number(header) for header in full if header.kind == "image"}
    scans = {image.series_uid for _, image, _ in outlined}
    if undated := sorted(uid for uid in scans if numbers[uid] is None):
        if len(scans) > 1:
            raise Unusable(f"the scans cannot be put in order, since one has no date (series {some(undated)})")
        return dict.fromkeys(numbers, 0), outlined
    first = min((numbers[image.series_uid] or 0 for _, image, has_lesion in outlined if has_lesion), default=0)
    return {uid: number - first for uid, number in numbers.items() if number is not None}, outlined


def visits_of(
    patient_id: str, headers: list[Header], rules: RoiRules
) -> Iterator[tuple[When, list[Header]] | Exclusion]:
    days, outlined = outlined_days(headers, rules)
    # The reader says why a patient has no lesion, or may have lost a file.
    is_whole = not any(header.kind in ("damaged", "unreadable") for header in headers)
    if not (is_whole and any(has_lesion for _, _, has_lesion in outlined)):
        yield When(next(iter(rules.visits)), 0), headers
        return
    chosen, passed_over = by_day(patient_id, {days[image.series_uid] for _, image, _ in outlined}, rules.visits)
    yield from passed_over
    for day, when in chosen.items():
        scans = sorted(
            {image.series_uid for _, image, has_lesion in outlined if has_lesion and days[image.series_uid] == day}
        )
        if len(scans) > 1 and not rules.images:
            reason = f"outlined scans share a date ({some(scans)}); choose with `select`, or use a samplesheet"
            if not when.is_follow_up:
                raise Unusable(reason)
            yield from of_visit([Exclusion(patient_id, "", "selection", reason)], when)
            continue
        series = _series_of(day, rules.visits[when.visit], days, headers, rules)
        masks = {mask.content for mask, image, _ in outlined if image.series_uid in series}
        yield when, [h for h in headers if (h.series_uid in series if h.kind == "image" else h.content in masks)]


def _series_of(day: float, visit: Visit, days: dict[str, int], headers: list[Header], rules: RoiRules) -> set[str]:
    """That day's; and for a named image that the day lacks, any in the visit's window, or with no date."""
    series = {uid for uid, own in days.items() if own == day}
    images = (
        {header.series_uid: header for header in described(headers, rules) if header.kind == "image"}
        if rules.images
        else {}
    )
    for rule in rules.images.values():
        fitting = {uid for uid, image in images.items() if rule.fits(image.modality, image.description)}
        if not fitting & series:
            series |= {
                uid for uid in fitting if uid not in days or abs(days[uid] - (visit.day or 0)) <= (visit.within or 0)
            }
    return series
