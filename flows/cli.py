"""The command line: arguments in, exit status out. Each command imports only what it needs."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from lesionwise.errors import InputError, RunError
from lesionwise.support.executor import collect_garbage_seldom

app = typer.Typer(
    help="From DICOM scans with tumour outlines to a survival model that can be trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so patient data
    rich_markup_mode=None,
)

_RESULTS = "lesionwise-results"
StudyFile = Annotated[str, Argument(metavar="STUDY", help="The study file: a path or URL.")]
Scans = Annotated[str, Argument(metavar="INPUT", help="A folder, zip or URL of DICOM, or a samplesheet.")]
Out = Annotated[str, Option(metavar="URL", help="Where results and cache go: a folder or s3://bucket/prefix.")]
WorkerCount = Annotated[int | None, Option(min=1, help="Local worker processes.  [default: one for each core]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="An existing Dask scheduler to use instead.")]
Engine = Annotated[
    Literal["kernels", "pyradiomics"] | None, Option(help="What computes the features.  [default: kernels]")
]
PatientIds = Annotated[
    Literal["header", "folder"], Option(help="Take DICOM patients' IDs from PatientID, or from folder names.")
]
IdMap = Annotated[str | None, Option(metavar="TABLE", help="Two columns: an ID, and the one to use or pair with it.")]
Port = Annotated[int, Option(min=0, max=65535, help="The UI's port on 127.0.0.1.")]


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version and exit.")] = False) -> None:
    if version:
        from lesionwise import __version__

        print(__version__)
        raise typer.Exit


@app.command()
def demo(out: Out = "lesionwise-demo", workers: WorkerCount = None) -> None:
    """Run the whole pipeline offline, on a synthetic DICOM cohort."""
    from lesionwise.flows import commands

    commands.demo(out, workers)


@app.command()
def init(
    source: Annotated[
        str, Argument(metavar="FOLDER", help="DICOM, or NIfTI and the like; or a samplesheet or feature table.")
    ],
    clinical: Annotated[str | None, Option(metavar="TABLE", help="The table of outcomes.")] = None,
    sheet: Annotated[str | None, Option(help="Its sheet, if it is not a workbook's first.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file from what a folder and a clinical table hold."""
    from lesionwise.drafting.study import write_draft
    from lesionwise.support.progress import show
    from lesionwise.tasks.workers import Workers

    with Workers() as executor:
        show(write_draft(source, clinical, sheet, out, executor))


@app.command()
def run(
    study: StudyFile,
    out: Out = _RESULTS,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    engine: Engine = None,
) -> None:
    """Run a study. Work that is already in the cache is not done again."""
    from lesionwise.flows import commands
    from lesionwise.study import load_study

    commands.run(load_study(study).with_engine(engine), out, workers, scheduler)


@app.command()
def extract(
    source: Scans,
    rois: Annotated[
        str | None, Option(metavar="REGEX", help="Matched against whole ROI names, ignoring case. Needed for DICOM.")
    ] = None,
    params: Annotated[
        str | None,
        Option(help="geady, aerts, pet, mr, ibsi, or a PyRadiomics parameter file.  [default: by the scan's kind]"),
    ] = None,
    pet_values: Annotated[
        Literal["suv", "stored"], Option(help="Convert PET to SUV by body weight, or keep its stored values.")
    ] = "suv",
    rim: Annotated[
        float | None, Option(metavar="MM", help="Measure a rim of this width round each lesion too, as rim_*.")
    ] = None,
    out: Out = _RESULTS,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    engine: Engine = None,
    patient_ids: PatientIds = "header",
    id_map: IdMap = None,
) -> None:
    """Extract each lesion's features, with no model."""
    from lesionwise.flows import commands
    from lesionwise.sources.samplesheet import is_table
    from lesionwise.study import parse_study

    kind = "samplesheet" if is_table(source) else "dicom"
    if kind == "dicom" and not rois:
        raise InputError("--rois is needed for DICOM; `lesionwise inspect` lists the ROI names in a folder")
    keys = {kind: source, "patient_ids": patient_ids} if kind == "dicom" else {kind: source}
    regions = {} if rim is None else {"rim": {"outside_mm": rim}}
    cohort = {"source": keys, "rois": rois or ".*", "id_map": id_map, "pet_values": pet_values, "regions": regions}
    study = {"name": "extract", "extraction": params, "cohorts": {kind: cohort}}
    commands.extract(parse_study(study, origin="extract").with_engine(engine), out, workers, scheduler)


@app.command()
def plan(
    study: StudyFile,
    out: Out = _RESULTS,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check a study, and say what a run would fetch and do."""
    from lesionwise.flows.preview import preview

    print(preview(study, out, as_json=as_json))


@app.command()
def inspect(source: Scans) -> None:
    """List the patients, scans, ROI names and problems of a folder or samplesheet."""
    from lesionwise.sources.inspection import inspect_folder, inspect_samplesheet
    from lesionwise.sources.samplesheet import is_table
    from lesionwise.support.locations import resolve
    from lesionwise.tasks.workers import Workers

    location = resolve(source)
    with Workers() as executor:
        print(inspect_samplesheet(location) if is_table(location) else inspect_folder(location, executor))


@app.command()
def review(
    study: StudyFile,
    out: Annotated[str, Option(metavar="FOLDER", help="Where the page, scans, masks and review.csv go.")],
    everyone: Annotated[bool, Option("--all", help="Show every lesion, and not only those in doubt.")] = False,
    patient: Annotated[list[str] | None, Option(metavar="ID", help="Show this patient; may be repeated.")] = None,
    results: Annotated[str, Option(metavar="URL", help="The --out of `run`, whose cache is shared.")] = _RESULTS,
    workers: WorkerCount = None,
) -> None:
    """Write a page on which to accept, reject or correct outlines."""
    from lesionwise.flows import commands
    from lesionwise.pipeline.review import ToShow

    commands.review(study, out, results, ToShow(everyone, patient or ()), workers)


@app.command()
def predict(
    model: Annotated[str, Argument(help="A file from a run's models/ folder.")],
    source: Annotated[str, Argument(metavar="INPUT", help="A DICOM folder, a samplesheet or a feature table.")],
    out: Annotated[str, Option(metavar="FILE.csv", help="Where the scores go.")],
    rois: Annotated[str | None, Option(metavar="REGEX", help="If ROIs are named otherwise than in training.")] = None,
    patient: Annotated[str | None, Option(metavar="COLUMN", help="The table's patient column.")] = None,
    lesion: Annotated[str | None, Option(metavar="COLUMN", help="The table's lesion column.")] = None,
    sheet: Annotated[str | None, Option(help="The workbook's sheet, if several could be meant.")] = None,
    encoding: Annotated[str | None, Option(help="The table's encoding, such as cp949, if it is misread.")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The table's decimal mark, if in doubt.")] = None,
    missing_values: Annotated[list[str] | None, Option(metavar="MARK", help="Means no value; may be repeated.")] = None,
    batch: Annotated[str | None, Option(help="The site or scanner, for a model with ComBat.")] = None,
    samplesheet: Annotated[bool, Option("--samplesheet", help="Take INPUT for a samplesheet.")] = False,
    workers: WorkerCount = None,
    patient_ids: PatientIds = "header",
    id_map: IdMap = None,
    clinical: Annotated[
        str | None, Option(metavar="TABLE", help="The covariates or sites, if the model has any.")
    ] = None,
    site: Annotated[str | None, Option(help="A column of sites, or everyone's site, if the model knows sites.")] = None,
    join: Annotated[str | None, Option(metavar="TABLE", help="Your own features, if training joined some.")] = None,
    explain: Annotated[bool, Option("--explain", help="Also write what makes up each patient's risk.")] = False,
) -> None:
    """Score new patients with a model."""
    from lesionwise.flows.predict import PredictOptions, score_input
    from lesionwise.study.sections import TableFormat, parse_section

    keys = {"sheet": sheet, "encoding": encoding, "decimal": decimal, "missing_values": missing_values or []}
    table_format = parse_section(TableFormat, keys)
    options = PredictOptions(
        source,
        rois,
        patient,
        lesion,
        batch,
        samplesheet,
        workers,
        table_format,
        patient_ids,
        id_map,
        clinical,
        join,
        site,
        explain,
    )
    score_input(model, options, out)


@app.command()
def serve(
    study: StudyFile,
    cron: Annotated[str, Option(metavar="EXPR", help="When to run, in UTC: '0 2 * * *' is 02:00 each night.")],
    out: Out = _RESULTS,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    port: Port = 0,
    settle_seconds: Annotated[
        float | None, Option(min=0, help="How long new input must stay unchanged before it is used.  [default: 60]")
    ] = None,
    keep_runs: Annotated[
        int | None, Option(min=1, help="Prune to this many runs after each tick.  [default: keep all]")
    ] = None,
) -> None:
    """Re-run a study on a schedule, publishing only when something is new."""
    from lesionwise.flows import commands

    commands.serve(study, cron, out, workers, scheduler, port, settle_seconds=settle_seconds, keep_runs=keep_runs)


@app.command()
def prune(
    keep: Annotated[int, Option(min=1, metavar="N", help="How many of each study's runs to keep.")],
    out: Out = _RESULTS,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
) -> None:
    """Delete old runs, and the cache entries that only they used."""
    from lesionwise.pipeline import pruning
    from lesionwise.store import Store

    pruned = pruning.prune(Store(out), keep, dry_run=dry_run)
    print(f"{'Would delete' if dry_run else 'Deleted'} {pruned}.", *pruned.runs, sep="\n  ")


@app.command()
def ui(port: Port = 4200) -> None:
    """Show past local runs in the Prefect UI."""
    from lesionwise.flows import commands

    commands.ui(port)


def main() -> None:
    collect_garbage_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file or pipe on Windows has an encoding that lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] != ["serve"]:  # elsewhere the terminal gets progress and a summary, and the UI gets the log
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    try:
        app()
    except (InputError, RunError) as error:
        from lesionwise.support.progress import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except SystemExit as ending:
        if ending.code == 130:  # how Typer reports Ctrl-C
            sys.exit("Stopped. Finished work is kept; run again to resume.")
        raise
