"""What a samplesheet's files hold."""

from collections.abc import Iterator
from dataclasses import replace

from lesionwise.errors import Exclusion, counted, some
from lesionwise.imaging.exam import Exam
from lesionwise.sources.samplesheet import SheetPatient, list_samplesheet
from lesionwise.study import RoiRules
from lesionwise.support.grouping import group
from lesionwise.support.progress import printable


def inspect_samplesheet(location: str) -> str:
    """Reads every mask and its image. It is for the user's own terminal, so unlike results it shows every name."""
    rules = RoiRules()
    listing = list_samplesheet(location, rules, needs_masks=False)
    lines = []
    problems = list(listing.exclusions)
    names: set[str] = set()
    for patient in listing.patients:
        lines.append(patient.patient_id)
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
    lines += ["", "Problems" if problems else "No problem shows in the files."]
    lines += [f"  {f'{problem.patient_id} {problem.lesion}'.strip()}: {problem.reason}" for problem in problems]
    patients = counted(len(listing.patients) + len(listing.exclusions), "patient")
    lines += ["", f"{patients}, {counted(len(names), 'ROI name')}: {some(sorted(names), 60)}."]
    return "\n".join(map(printable, lines))


def _exam_lines(exam: Exam) -> Iterator[str]:
    grid = exam.image.grid
    yield f"  {' x '.join(map(str, grid.size))} voxels of {' x '.join(f'{mm:.4g}' for mm in grid.spacing)} mm"
    for lesion in exam.lesions:
        notes = "".join(f"; {note.text}" for note in lesion.notes)
        yield f"    {lesion.name!r}: {lesion.mask.count * grid.spacing.prod():,.0f} mm3{notes}"
