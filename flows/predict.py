"""`lesionwise predict`. It starts workers only for the images of many patients, and never a Prefect server."""

import os
import sys
from dataclasses import dataclass, field, replace

import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.from_table import JoinedTable
from lesionwise.cohort.lesions import LesionTable
from lesionwise.errors import InputError, RunError, counted, some
from lesionwise.features.names import canonical
from lesionwise.features.records import Extraction
from lesionwise.models.file import ModelFile, load_model
from lesionwise.models.prediction import admit, clinical_for, explained, lesions_for, score
from lesionwise.sources.folder import list_folder
from lesionwise.sources.samplesheet import COLUMNS, is_table, list_samplesheet
from lesionwise.store import Store
from lesionwise.study.sections import TableFormat
from lesionwise.support.locations import filesystem, parent, resolve
from lesionwise.support.progress import printable, show
from lesionwise.tables.ids import IdMap, read_id_map
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.writing import to_csv
from lesionwise.tasks.workers import Workers


@dataclass(frozen=True)
class PredictOptions:
    source: str
    rois: str | None = None
    patient: str | None = None
    lesion: str | None = None
    batch: str | None = None
    samplesheet: bool = False
    workers: int | None = None
    table_format: TableFormat = field(default_factory=TableFormat)
    patient_ids: str = "header"
    id_map: str | None = None
    clinical: str | None = None
    join: str | None = None
    site: str | None = None
    explain: bool = False


def score_input(model: str, options: PredictOptions, out: str) -> None:
    out = resolve(out)
    _check_out(out, options)
    file = load_model(model).with_rules(options.rois)
    scored = score(file, _cohort(file, options), options.batch, options.site)
    folder, name = Store(parent(out)), os.path.basename(out)
    rows = [
        (e.patient_id, " at ".join(filter(None, [e.lesion, e.visit])), e.stage, e.reason) for e in scored.exclusions
    ]
    folder.write(name, to_csv(scored.scores))
    if options.explain:
        folder.write(_beside(name, "explained"), to_csv(explained(file, scored)))
    exclusions = pd.DataFrame(rows, columns=["patient_id", "lesion", "stage", "reason"], dtype="str")
    folder.write(_beside(name, "exclusions"), to_csv(exclusions))
    for patient, lesion, _, reason in rows:
        what = f"Left out {lesion} of" if lesion else "Not scored:"
        print(printable(f"{what} {patient or 'a file'}: {reason}"), file=sys.stderr)
    if scored.scores.empty:
        raise RunError("no patient could be scored")
    unusual, filled = ((scored.scores[flag] != "").sum() for flag in ("outside_training_range", "filled_in"))
    counts = f"far outside the training range: {unusual:,}; with a value filled in: {filled:,}"
    show(
        [
            *repr(file).splitlines(),
            *scored.cautions,
            f"Scored {counted(len(scored.scores), 'patient')}; {counts}. Scores: {out}",
        ]
    )
    if options.explain:
        show([f"What makes up each risk: {_beside(out, 'explained')}"])


def _cohort(file: ModelFile, options: PredictOptions) -> Cohort:
    source, id_map = resolve(options.source), read_id_map(options.id_map and resolve(options.id_map))
    if file.engine and is_table(source) and _lists_images(source):
        options = replace(options, samplesheet=True)
    fs, path = filesystem(source)
    images = options.samplesheet or source.lower().endswith(".zip") or fs.isdir(path)
    if images and file.model.covariates and not options.clinical:
        raise InputError(f"the model needs the covariates {some(file.model.covariates)}: give --clinical TABLE")
    if images and file.join and not options.join:
        raise InputError("the model needs features of your own as well: give --join TABLE")
    if options.clinical and not (file.clinical or file.site):
        raise InputError("--clinical is for a model with covariates or sites, and this one has neither")
    if options.join and not file.join:
        raise InputError("--join is for a model that was trained with a joined table of features")
    id_columns, clinical = [file.patient_column, "patient_id"], None
    if options.clinical or (not images and (file.model.covariates or file.site)):
        columns = [*filter(None, [options.patient, file.clinical.patient if file.clinical else None]), *id_columns]
        clinical = clinical_for(
            file, *_read(options.clinical or source, columns, options.table_format, []), options.site
        )
    if images:
        lesions = _extract(file, source, options, id_map)
    else:
        columns = [options.patient] if options.patient else id_columns
        table, patient = _read(source, columns, options.table_format, file.missing_values)
        lesions = lesions_for(file, table, patient, options.lesion)
    if options.join and (keys := file.join):
        table, patient = _read(options.join, [keys.patient], TableFormat(), keys.missing_values)
        lesions = JoinedTable.of(table, patient, keys.lesion, str(keys.own_features)).added_to(lesions, id_map)
    return admit(file, lesions, clinical, id_map)


def _read(location: str, patient_columns: list[str], given: TableFormat, trained_marks: list[str]) -> tuple[Table, str]:
    """The table, and the first of these columns that it has."""
    table_format = given.model_copy(update={"missing_values": [*given.missing_values, *trained_marks]})
    table = read_table(resolve(location), patient_columns, table_format, any_of=True)
    return table, next(filter(table.has, patient_columns))


def _check_out(out: str, options: PredictOptions) -> None:
    if not out.lower().endswith(".csv"):
        raise InputError("--out must name a .csv file")
    inputs = {
        "INPUT": options.source,
        "--clinical": options.clinical,
        "--join": options.join,
        "--id-map": options.id_map,
    }
    for name, location in inputs.items():
        if location and resolve(location) in (out, _beside(out, "exclusions"), _beside(out, "explained")):
            raise InputError(f"--out would write over {name}; give the scores another name")


def _beside(scores: str, part: str) -> str:
    return f"{scores[:-4]}.{part}.csv"


def _lists_images(table: str) -> bool:
    """PyRadiomics' own output has a samplesheet's columns too, beside its features."""
    try:
        return not any(map(canonical, read_table(table, COLUMNS).header))
    except InputError:
        return False


def _extract(file: ModelFile, source: str, options: PredictOptions, id_map: IdMap) -> LesionTable:
    if not file.engine:
        raise InputError(
            "this model was trained on a feature table, so its extraction settings are unknown. "
            "Extract with the settings of that table (`lesionwise extract --params FILE`), and give predict lesions.csv"
        )
    from lesionwise.pipeline.extraction import extract_uncached

    for_ct = file.modalities == ["CT"]
    extraction = Extraction(file.rules, file.extraction, file.engine, images=file.image_extractions, for_ct=for_ct)
    with Workers(options.workers) as executor:
        if options.samplesheet:
            listing = list_samplesheet(source, file.rules, extraction.label_choice)
        else:
            listing = list_folder(
                source,
                file.rules,
                executor=executor,
                ids_from_folders=options.patient_ids == "folder",
                id_map=id_map,
            )
        return extract_uncached(listing, extraction, executor.for_patients(len(listing.patients)))
