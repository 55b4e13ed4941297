"""`lesionwise predict`. It starts workers only for the images of many patients, and never a Prefect server."""

import os
import sys
from dataclasses import dataclass, replace

import pandas as pd

from lesionwise.errors import InputError, RunError, counted, some
from lesionwise.features.collection import Extracted
from lesionwise.features.names import canonical
from lesionwise.features.records import Extraction
from lesionwise.models.calibration import NO_SIGNAL
from lesionwise.models.file import ModelFile, load_model
from lesionwise.models.prediction import predict_extracted
from lesionwise.pipeline.model_inputs import read_covariates, read_lesions, with_joined
from lesionwise.sources.folder import list_folder
from lesionwise.sources.samplesheet import COLUMNS, is_table, list_samplesheet
from lesionwise.store import Store
from lesionwise.study import parse_rules
from lesionwise.study.sections import TableFormat
from lesionwise.support.locations import filesystem, parent, resolve
from lesionwise.support.progress import printable
from lesionwise.tables.ids import read_id_map
from lesionwise.tables.reading import read_table
from lesionwise.tables.writing import to_csv
from lesionwise.tasks.local import OnDemand


@dataclass(frozen=True)
class Request:
    source: str
    rois: str | None
    patient: str | None
    lesion: str | None
    batch: str | None
    samplesheet: bool
    workers: int | None
    table_format: TableFormat
    patient_ids: str = "header"
    id_map: str | None = None
    clinical: str | None = None
    join: str | None = None


def score_input(model: str, request: Request, out: str) -> None:
    source, out = resolve(request.source), resolve(out)
    _check_out(out, request)
    file = load_model(model)
    if request.rois:
        file = file.model_copy(update={"rules": parse_rules(file.rules.model_dump() | {"rois": request.rois})})
    if file.engine and is_table(source) and _lists_images(source):
        request = replace(request, samplesheet=True)
    fs, path = filesystem(source)
    images = request.samplesheet or source.lower().endswith(".zip") or fs.isdir(path)
    if images and file.model.covariates and not request.clinical:
        raise InputError(f"the model needs the covariates {some(file.model.covariates)}: give --clinical TABLE")
    if images and file.join and not request.join:
        raise InputError("the model needs features of your own as well: give --join TABLE")
    if images:
        extracted = _extract(file, source, request)
    else:
        extracted = read_lesions(file, source, request.patient, request.lesion, request.table_format)
    if request.join:
        extracted = with_joined(file, extracted, request.join)
    clinical = None
    if (request.clinical or file.model.covariates) and len(extracted.lesions):
        ids = sorted(set(extracted.lesions["patient_id"]))
        clinical = read_covariates(file, request.clinical or source, ids, request.patient, request.table_format)
    scores, exclusions = predict_extracted(file, extracted, clinical, request.batch)

    folder, name = Store(parent(out)), os.path.basename(out)
    rows = [(e.patient_id, e.lesion, e.stage, e.reason) for e in exclusions]
    folder.write(name, to_csv(scores))
    folder.write(
        _exclusions_file(name),
        to_csv(pd.DataFrame(rows, columns=["patient_id", "lesion", "stage", "reason"], dtype="str")),
    )
    for patient, lesion, _, reason in rows:
        what = f"Left out {lesion} of" if lesion else "Not scored:"
        print(printable(f"{what} {patient or 'a file'}: {reason}"), file=sys.stderr)
    if scores.empty:
        raise RunError("no patient could be scored")
    if not file.model.calibration_slope:
        print(NO_SIGNAL)
    if file.synthetic:
        print("This model was trained on synthetic data.")
    unusual = (scores["outside_training_range"] != "").sum()
    print(f"Scored {counted(len(scores), 'patient')}; far outside the training range: {unusual:,}. Scores: {out}")


def _check_out(out: str, request: Request) -> None:
    if not out.lower().endswith(".csv"):
        raise InputError("--out must name a .csv file")
    inputs = {
        "INPUT": request.source,
        "--clinical": request.clinical,
        "--join": request.join,
        "--id-map": request.id_map,
    }
    for name, location in inputs.items():
        if location and resolve(location) in (out, _exclusions_file(out)):
            raise InputError(f"--out would write over {name}; give the scores another name")


def _exclusions_file(scores: str) -> str:
    return f"{scores[:-4]}.exclusions.csv"


def _lists_images(table: str) -> bool:
    """PyRadiomics' own output has a samplesheet's columns too, beside its features."""
    try:
        return not any(map(canonical, read_table(table, COLUMNS).header))
    except InputError:
        return False


def _extract(file: ModelFile, source: str, request: Request) -> Extracted:
    if not file.engine:
        raise InputError(
            "this model was trained on a feature table, so its extraction settings are unknown. "
            "Extract with the settings of that table (`lesionwise extract --params FILE`), and give predict lesions.csv"
        )
    from lesionwise.pipeline.extraction import extract_uncached

    for_ct = file.modalities == ["CT"]
    extraction = Extraction(file.rules, file.extraction, file.engine, images=file.image_extractions, for_ct=for_ct)
    with OnDemand(request.workers) as cluster:
        if request.samplesheet:
            listing = list_samplesheet(source, file.rules, extraction.label_choice)
        else:
            listing = list_folder(
                source,
                file.rules,
                spread=cluster.map_here,
                ids_from_folders=request.patient_ids == "folder",
                id_map=read_id_map(request.id_map and resolve(request.id_map)),
            )
        executor = cluster.executor_for(len(listing.patients))
        return extract_uncached(listing, extraction, executor)
