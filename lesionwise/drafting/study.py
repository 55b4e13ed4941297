"""The study file as a whole."""

import os
from pathlib import Path, PurePosixPath

from lesionwise.drafting import scans
from lesionwise.drafting.clinical import clinical_lines
from lesionwise.drafting.lines import comment, indented, setting
from lesionwise.drafting.scans import pair_volumes
from lesionwise.errors import InputError, cause, counted, some
from lesionwise.features.names import canonical
from lesionwise.imaging.files import list_files
from lesionwise.imaging.volumes.reading import SUFFIXES
from lesionwise.sources.index import index_folder
from lesionwise.sources.samplesheet import is_table
from lesionwise.study.sections import UNDECIDED, TableFormat
from lesionwise.support.executor import IN_PROCESS, Executor
from lesionwise.support.locations import is_url, resolve
from lesionwise.tables.reading import read_table
from lesionwise.tables.writing import to_csv


def write_draft(
    source: str, clinical: str | None, sheet: str | None, out: Path, executor: Executor = IN_PROCESS
) -> list[str]:
    """Writes the study file, and a samplesheet beside it if one is needed. Gives the lines to print."""
    source, out = resolve(source), out.absolute()
    _refuse_to_replace(out)
    table = read_table(resolve(clinical), [], TableFormat(sheet=sheet)) if clinical else None
    said = []
    source_keys: list[str] = []
    if is_table(source) and any(map(canonical, (features := read_table(source, [])).header)):
        key = "features"
        source_keys, found = scans.in_feature_table(features)
    elif is_table(source):
        key, found = "samplesheet", scans.in_samplesheet(source)
    elif (found := scans.in_dicom(index_folder(source, executor=executor))).patient_ids:
        key = "dicom"
    else:
        samplesheet = out.with_name(f"{out.stem}-samplesheet.csv")
        said = _write_samplesheet(source, samplesheet)
        key, source = "samplesheet", str(samplesheet)
        found = scans.in_samplesheet(source)

    cohort = ["source:", *indented([*setting(key, _from(out, source)), *source_keys]), *found.lines]
    analysis = comment("With no `clinical` table, a run extracts features and fits no model.")
    if table:
        keys = setting("table", _from(out, table.location)) + (setting("sheet", sheet) if sheet else [])
        cohort += ["clinical:", *indented([*keys, *clinical_lines(table, found.patient_ids)])]
        analysis = ["aggregation:", "  cohort: main"]
    lines = [*setting("name", out.stem), "cohorts:", "  main:", *indented(indented(cohort)), *analysis]
    undecided = [line.strip().partition(":")[0] for line in lines if line.endswith(f": {UNDECIDED}")]
    heading = comment(f"A draft from `lesionwise init`. Check each line, and replace every {UNDECIDED}.")
    _write(out, "\n".join([*heading, *lines, ""]).encode())
    todo = f"Replace {UNDECIDED} under {some(undecided, quote=False)}" if undecided else "Check it"
    return [
        *said,
        *filter(None, [found.warning]),
        f"Wrote {out}, for {counted(len(found.patient_ids), 'patient')}.",
        f"{todo}, then run `lesionwise plan` on it.",
    ]


def _write_samplesheet(folder: str, samplesheet: Path) -> list[str]:
    _refuse_to_replace(samplesheet)
    root = Path(folder).as_posix() if not is_url(folder) else folder
    names = [file.name if is_url(folder) else Path(file.name).as_posix() for file in list_files(folder)]
    paths = [PurePosixPath(name.removeprefix(root).lstrip("/")) for name in names if name.lower().endswith(SUFFIXES)]
    if not paths:
        raise InputError(f"no DICOM series, NIfTI, NRRD or MetaImage file was found in {folder}")
    rows, unpaired = pair_volumes(paths)
    if rows.empty:
        raise InputError(
            f"the names in {folder} do not show which mask goes with which image: {some(map(str, unpaired), 4)}. "
            "List them in a samplesheet with the columns patient, image and mask, and give `init` that"
        )
    for column in ("image", "mask"):
        rows[column] = [_from(samplesheet, f"{root}/{path}") for path in rows[column]]
    _write(samplesheet, to_csv(rows))
    said = [f"Wrote {samplesheet}. Images and masks were paired by name, so check its rows."]
    return [*said, f"These files are in no row: {some(map(str, unpaired), 20)}."] if unpaired else said


def _from(file: Path, location: str) -> str:
    """Relative where it is under the file's folder, so that the two can move together."""
    if not is_url(location) and Path(location).is_relative_to(file.parent):
        return Path(location).relative_to(file.parent).as_posix()
    return location


def _refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} is there already; choose another name with --out")


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {cause(error)}") from None
