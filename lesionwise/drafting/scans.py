"""A cohort's keys for its scans and outlines, and a samplesheet for a folder of volumes."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pandas as pd

from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.drafting.lines import as_pattern, comment, indented, only, setting, with_counts
from lesionwise.errors import Unusable, counted, some
from lesionwise.features.names import canonical, has_volume
from lesionwise.features.suitability import NO_MODALITY, is_plainly_ct
from lesionwise.imaging.dicom.headers import Header
from lesionwise.imaging.dicom.pairing import Images
from lesionwise.imaging.exam import Exam
from lesionwise.sources.samplesheet import list_samplesheet
from lesionwise.sources.schedule import as_yaml, attendance, likely_visits, scans_in_dicom, scans_in_table
from lesionwise.sources.sorting import sort_files
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches
from lesionwise.support.grouping import group
from lesionwise.tables.reading import Table, read_table

_LESION = r"gtv|tumou?r|lesion|mass|nodule|neoplasm|metasta|primary|(?<![a-z])(nodes?|mets?|ln)(?![a-z])"
# Margins, swellings, sums and copies hold a lesion too, and would count it twice.
_NOT_A_LESION = r"[cpi]tv|o?edema|ring|margin|bed|expan|\+|\d ?[mc]m|total|sum|all\b|combin|research|old|copy|auto|suv"
_PRIMARY = r"primary|gtv[-_ ]?p(?![a-z])"
_PATIENT_TITLE = r"patient|subject|^case|^id$"
_LESION_TITLE = r"^(roi|lesion|segment|structure)"
_WHEN = {"visit": r"^(visit|time.?point)$", "day": r"^((study|scan|visit).?)?day$"}
_SAMPLED = 10  # patients of a samplesheet whose masks are opened
_MASK = r"seg|mask|label|roi|gtv|tumou?r|lesion|contour"
_ROLE = r"[-_. ](0000|image|img|scan|ct|mri?|pet|volume)$"


@dataclass(frozen=True)
class Found:
    patient_ids: list[str]
    lines: list[str]
    warning: str = ""  # on what must be put right outside the study file


def in_dicom(headers: list[Header]) -> Found:
    patients = [holding.headers for holding in sort_files(headers)[0].values()]
    names = Counter(
        name for files in patients for name in {name for h in files for roi in h.rois for name in roi.names}
    )
    lines, pattern = _roi_lines(names)
    lines += _scan_lines(patients, pattern or ".*") + _visit_lines(scans_in_dicom(patients, pattern or ".*"))
    return Found([files[0].patient_id for files in patients], lines)


def in_samplesheet(location: str) -> Found:
    visits = scans_in_table(read_table(location, ["patient"]), "patient")
    rules, names = RoiRules(visits=likely_visits(visits)), Counter[str]()
    patients, unknown = list_samplesheet(location, rules).patients, 0
    for patient in patients[:_SAMPLED]:
        seen: set[str] = set()
        scans = [exam.outlined for exam in patient.read(rules, seen) if isinstance(exam, Exam)]
        unknown += any(not (scan.acquisition.modality or is_plainly_ct(scan.image.voxels)) for scan in scans)
        names.update(seen)
    warning = f"Of the first patients, {unknown} will be excluded, since {NO_MODALITY}." if unknown else ""
    lines = comment(warning) if warning else []
    if all(name.isdecimal() for name in names):
        lines += comment(f"Every label is a lesion. The first masks hold {with_counts(names.most_common())}.")
        lines += setting("rois", ".*" if len(names) == 1 else None, "Give '.*' for all, or some, as in '1|2'.")
    else:
        lines += _roi_lines(names, f"of the first {_SAMPLED} " if len(patients) > _SAMPLED else "")[0]
    return Found(list(dict.fromkeys(own.patient_id for own in patients)), lines + _visit_lines(visits), warning)


def in_feature_table(table: Table) -> tuple[list[str], Found]:
    """The source's other keys too."""
    titles = [title for title in table.header if title and not canonical(title) and not title.startswith("diagnostics")]
    patient = only([title for title in titles if re.search(_PATIENT_TITLE, title, re.I)])
    lesion = only([title for title in titles if re.search(_LESION_TITLE, title, re.I)])
    keys = setting("patient", patient, f"Beside its features, the table has {some(titles, 20)}.")
    if not (table.has(MASK_VOLUME) or has_volume(list(filter(None, map(canonical, table.header))))):
        column = only([title for title in titles if re.search("vol", title, re.I)])
        keys += ["volume:", *indented([*setting("column", column), *setting("unit", None, "ml or mm3")])]
    ids = table.text(patient)[lambda text: text != ""] if patient else pd.Series(dtype="str")
    if patient and ids.is_unique:
        return keys, Found(ids.tolist(), [])
    lines: list[str] = []
    if lesion:
        names = pd.DataFrame({"id": ids, "name": table.text(lesion)}).dropna().drop_duplicates()["name"]
        lines, _ = _roi_lines(Counter(names))
    when = {key: only([title for title in titles if re.search(like, title, re.I)]) for key, like in _WHEN.items()}
    if patient and (over_time := _visit_lines(scans := scans_in_table(table, patient, **when))):
        keys += [line for key, title in when.items() if title for line in setting(key, title)]
        lines += over_time
        if not (lesion or scans.duplicated().any()):
            return keys, Found(ids.unique().tolist(), lines)
    return keys + setting("lesion", lesion), Found(ids.unique().tolist(), lines)


def _visit_lines(scans: pd.DataFrame) -> list[str]:
    if not (visits := likely_visits(scans)):
        return []
    advice = (
        "Check their order and days against the protocol; the first is the baseline. To ask whether change predicts "
        "the outcome, name a later one as `aggregation.landmark`."
    )
    return [*comment(f"{attendance(scans, visits)} {advice}"), *as_yaml(visits)]


def _roi_lines(names: Counter[str], among: str = "") -> tuple[list[str], str | None]:
    likely = [name for name in names if re.search(_LESION, name, re.I) and not re.search(_NOT_A_LESION, name, re.I)]
    pattern = as_pattern(likely) or None
    note = (
        "Each outline whose whole name matches is one lesion, so check that no tumour is matched twice. "
        f"The names, with how many {among}patients have each: {with_counts(names.most_common(), 40)}."
    )
    lines = setting("rois", pattern, note)
    if 0 < len(primary := [name for name in likely if re.search(_PRIMARY, name, re.I)]) < len(likely):
        lines += ["labels:", *(f"  {line}" for line in setting("primary", as_pattern(primary)))]
    return lines, pattern


def _scan_lines(patients: list[list[Header]], rois: str) -> list[str]:
    held = Counter(
        kind for files in patients for kind in {header.modality for header in files if header.kind == "image"}
    )
    lines = comment(f"The scans, with how many patients have each: {with_counts(held.most_common())}.")
    outlined = [_outlined(files, rois) for files in patients]
    kinds = Counter(kind for pairs in outlined for kind in {image.modality for image, _ in pairs})
    choices = []
    if len(kinds) > 1:
        choices += setting("modality", None, f"Lesions are outlined on {with_counts(kinds.most_common())}.")
    if ambiguous := [own for own in outlined if len(own) > len({(scan.modality, scan.moment[:8]) for scan, _ in own})]:
        sets = Counter(name for pairs in ambiguous for name in {mask.description for _, mask in pairs})
        choices += comment(
            f"Of one kind of scan, {counted(len(ambiguous), 'patient')} will be excluded for having several outlined "
            f"series or mask files on one day. Settle it with `description` or `mask_description`: "
            f"{with_counts(sets.most_common())}."
        )
    if choices:
        lines += ["select:", *(f"  {line}" for line in choices)]
    if held["CT"] and held["PT"]:
        lines += comment(
            "To measure each lesion on both CT and PET, take the # from the next line. A patient who lacks either is "
            "then left out, and `select.modality` only says whose outlines count."
        )
        lines.append("# images: {ct: {modality: CT}, pet: {modality: PT}}")
    return lines


def _outlined(headers: list[Header], rois: str) -> list[tuple[Header, Header]]:
    """Each image series with each mask file that has a lesion on it."""
    images, pairs = Images(headers), {}
    for mask in headers:
        for roi in (roi for roi in mask.rois if any(matches(rois, name) for name in roi.names)):
            try:
                image, _ = images.under(mask, roi)
            except Unusable:  # `inspect` says why
                continue
            pairs[image.series_uid, mask.content] = (image, mask)
    return list(pairs.values())


def pair_volumes(paths: Sequence[PurePosixPath]) -> tuple[pd.DataFrame, list[PurePosixPath]]:
    """The rows, and the files that are in none. Paths are relative to the folder.

    A mask goes with the image whose name starts its own, or else with the only image in its subfolder.
    """
    masks = [path for path in paths if re.search(_MASK, str(path), re.IGNORECASE)]
    images = sorted(set(paths) - set(masks))
    by_folder = group(images, lambda path: path.parent)
    by_name = group(images, lambda path: _patient_name(path).casefold())
    depth = (
        len(PurePosixPath(posixpath.commonpath(by_folder)).parts) if len(by_folder) > 1 else 0
    )  # of patients' folders
    rows = []
    for mask in masks:
        beside = by_folder.get(mask.parent, [])
        if len(beside) == 1 and mask.parent.name:
            rows.append((mask.parts[depth], beside[0], mask))
            continue
        stem = _stem(mask).casefold()
        starts = [stem[: gap.start()] for gap in re.finditer(r"[-_. ]|$", stem)]
        named = next((by_name[start] for start in reversed(starts) if start in by_name), [])
        if len(named) == 1:
            rows.append((_patient_name(named[0]), named[0], mask))
    used = {path for _, *pair in rows for path in pair}
    return pd.DataFrame(sorted(rows), columns=["patient", "image", "mask"]), [
        path for path in paths if path not in used
    ]


def _stem(path: PurePosixPath) -> str:
    return re.sub(r"\.(nii(\.gz)?|nrrd|nhdr|mh[ad])$", "", path.name, flags=re.IGNORECASE)


def _patient_name(image: PurePosixPath) -> str:
    return re.sub(_ROLE, "", _stem(image), flags=re.IGNORECASE)
