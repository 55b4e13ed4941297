"""What a DICOM folder or a samplesheet holds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from lesionwise.errors import Exclusion, InputError, Unusable, counted, some
from lesionwise.imaging.dicom.headers import Header, Roi
from lesionwise.imaging.dicom.pairing import MISSING_SLICES, Images
from lesionwise.imaging.dicom.phases import choose_slices
from lesionwise.imaging.dicom.stack import Stack
from lesionwise.imaging.exam import Exam
from lesionwise.imaging.geometry import sort_planes
from lesionwise.sources.folder import NOT_DICOM, DicomPatient
from lesionwise.sources.index import index_folder
from lesionwise.sources.samplesheet import SheetPatient, list_samplesheet
from lesionwise.sources.schedule import as_yaml, attendance, likely_visits, scans_in_dicom, scans_in_table
from lesionwise.sources.sorting import crossed_ids, sort_files
from lesionwise.study import RoiRules
from lesionwise.support.executor import IN_PROCESS, Executor
from lesionwise.support.grouping import group
from lesionwise.support.progress import printable
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import read_table


def inspect_folder(location: str, executor: Executor = IN_PROCESS) -> str:
    """For the user's own terminal, so unlike results it shows descriptions, dates and paths."""
    headers = index_folder(location, executor=executor)
    holdings, ownerless = sort_files(headers)
    patients = [DicomPatient(holding.headers[0].patient_id, holding.headers) for holding in holdings.values()]
    if not (patients or ownerless):
        raise InputError(f"no CT, MR or PET series was found in {location}; {NOT_DICOM}")
    lines = [line for patient in patients for line in _patient_lines(patient)]
    names = [(p.patient_id, name) for p in patients for h in p.headers for roi in h.rois for name in set(roi.names)]
    rois, owners = Counter(name for _, name in names), Counter(name for _, name in set(names))
    lines += ["", f"{'patients':>8}  {'ROIs':>6}  ROI name"]
    lines += [f"{owners[name]:8}  {rois[name]:6}  {name}" for name in sorted(rois, key=lambda n: (-owners[n], n))]
    lines += _visit_lines(scans_in_dicom((patient.headers for patient in patients), ".*"))
    problems = [f"{p.patient_id}: {problem}" for p in patients for problem in dict.fromkeys(_problems(p))]
    problems += dict.fromkeys(crossed_ids(*pair) for holding in holdings.values() for pair in holding.crossed)
    problems += [f"{header.file.name}: {header.problem}" for header in ownerless]
    lines += [
        "",
        "Problems" if problems else "No problem shows in the headers.",
        *(f"  {line}" for line in problems),
    ]
    series = len({header.series_uid for patient in patients for header in patient.headers} - {""})
    ignored = sum(header.kind == "other" for header in headers)
    lines += [
        "",
        f"{counted(len(patients), 'patient')}, {series} series, {counted(len(rois), 'ROI name')}; "
        f"{counted(ignored, 'other file')} ignored.",
    ]
    lines.append("`rois` is a regular expression for whole names, ignoring case, such as 'GTV.*'.")
    return "\n".join(map(printable, lines))


def _visit_lines(scans: pd.DataFrame) -> list[str]:
    visits = likely_visits(scans)
    return ["", attendance(scans, visits), *as_yaml(visits)] if visits else []


def _series(patient: DicomPatient) -> dict[str, list[Header]]:
    return group(
        (header for header in patient.headers if header.kind in ("image", "mask")), lambda header: header.series_uid
    )


def _patient_lines(patient: DicomPatient) -> Iterator[str]:
    yield patient.patient_id
    for uid, headers in _series(patient).items():
        first = headers[0]
        names = [" / ".join(dict.fromkeys(roi.names)) for header in headers for roi in header.rois]
        content = some(names, 12) if names else f"{sum(len(header.planes) for header in headers)} slices"
        yield f"  {first.modality:8} {first.moment[:8]:8} {first.description!r}: {content}  [{uid}]"


def _problems(patient: DicomPatient) -> Iterator[str]:
    lost = (header for header in patient.headers if header.kind in ("damaged", "unreadable"))
    yield from (f"will be excluded, since {header.problem}: {header.file.name}" for header in lost)
    masks = [header for header in patient.headers if header.kind == "mask"]
    if not masks:
        yield "no RTSTRUCT or SEG"
    images = Images(patient.headers)
    outlined: dict[str, list[tuple[Header, Roi]]] = {}
    for mask in masks:
        for roi in mask.rois:
            try:
                image, note = images.under(mask, roi)
            except Unusable as error:
                yield f"{mask.modality} {mask.series_uid}: {error}"
                continue
            outlined.setdefault(image.series_uid, []).append((mask, roi))
            if note == MISSING_SLICES:
                yield f"{mask.modality} {mask.series_uid}: {note.text}; if a lesion is lost, the patient is excluded"
    dates = [_series(patient)[uid][0].moment[:8] for uid in outlined]
    if len(outlined) > 1:
        follow = ", or follow them with `visits`" * (len(set(dates) - {""}) > 1)
        yield f"{len(outlined)} scans have outlines; if `rois` matches on several, choose one with `select`{follow}"
    for modality, of_kind in group(masks, lambda mask: mask.modality).items():
        if (count := len({mask.content for mask in of_kind})) > max(len(outlined), 1):
            yield f"{count} {modality} files; if `rois` matches in several, choose with `select`"
    for uid, rois in sorted(outlined.items()):
        yield from (f"series {uid}: {problem}" for problem in _geometry_problems(_series(patient)[uid], rois))


def _geometry_problems(slices: list[Header], rois: list[tuple[Header, Roi]]) -> Iterator[str]:
    yield from (header.problem for header in slices if header.problem)
    try:
        slices, notes = choose_slices(slices, rois)
        yield from (note.text for note in notes)
        if planes := [plane for header in slices for plane in header.planes]:
            groups = sort_planes(planes)
            if len(groups) < len(planes):
                yield "slice positions repeat; exact copies are dropped, and anything else is excluded"
            stack = Stack.of([planes[first] for first, *_ in groups])
            yield from (note.text for note in stack.notes)
            for low, high in stack.wide_gaps():
                width = (high - low) * stack.grid.spacing[2]
                yield f"a gap of {width:.4g} mm is too wide to bridge; a lesion that reaches it excludes the patient"
    except Unusable as error:
        yield str(error)


def inspect_samplesheet(location: str) -> str:
    """Reads every mask and its image. It is for the user's own terminal, so unlike results it shows every name."""
    visits = scans_in_table(read_table(location, ["patient"]), "patient")
    rules = RoiRules(visits=likely_visits(visits))
    listing = list_samplesheet(location, rules, needs_masks=False)
    lines = []
    problems = list(listing.exclusions)
    names: set[str] = set()
    for patient in listing.patients:
        lines.append(f"{patient.patient_id} {patient.when.visit}".strip())
        assert isinstance(patient, SheetPatient)
        scans = group(patient.rows, lambda row: row.image)
        outlined = [rows for rows in scans.values() if any(row.mask for row in rows)]
        for read in [item for rows in outlined for item in replace(patient, rows=rows).read(rules, names)]:
            if isinstance(read, Exclusion):
                problems.append(read)
            else:
                lines += _exam_lines(read)
        if not outlined:
            problems.append(Exclusion(patient.patient_id, "", "headers", "no mask is given"))
        elif bare := len(scans) - len(outlined):
            lines.append(f"  {counted(bare, 'image')} with no mask, not read: a study's `images` carries the outlines")
        if len({(rows[0].modality, rows[0].description) for rows in scans.values()}) < len(scans):
            reason = f"{len(scans)} images; a study takes one, unless each has its own `modality` or `description`"
            problems.append(Exclusion(patient.patient_id, "", "selection", reason))
    lines += [*_visit_lines(visits), "", "Problems" if problems else "No problem shows in the files."]
    lines += [f"  {f'{problem.patient_id} {problem.lesion}'.strip()}: {problem.reason}" for problem in problems]
    patients = counted(visits["patient_id"].map(patient_key).nunique(), "patient")
    lines += ["", f"{patients}, {counted(len(names), 'ROI name')}: {some(sorted(names), 60)}."]
    return "\n".join(map(printable, lines))


def _exam_lines(exam: Exam) -> Iterator[str]:
    grid = exam.image.grid
    yield f"  {' x '.join(map(str, grid.size))} voxels of {' x '.join(f'{mm:.4g}' for mm in grid.spacing)} mm"
    for lesion in exam.lesions:
        notes = "".join(f"; {note.text}" for note in lesion.notes)
        yield f"    {lesion.name!r}: {lesion.mask.count * grid.spacing.prod():,.0f} mm3{notes}"
