"""The commands that work on a study. Each checks it before any server starts."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lesionwise.errors import InputError
from lesionwise.pipeline.review import ToShow, blinded, review_folder, write_review
from lesionwise.pipeline.stages import Run, Stages, run_stages
from lesionwise.store import Store
from lesionwise.study import Study, load_study
from lesionwise.support.locations import is_url, resolve
from lesionwise.support.progress import Monitor, printable, show
from lesionwise.tasks.workers import Workers


def run(study: Study, out: str, workers: int | None, scheduler: str | None) -> None:
    from lesionwise.flows.server import prefect_server

    with _planned(study, out, workers, scheduler) as (work, executor):
        if work.plan.imaged_patients and not work.store.latest_run():  # later runs may find all their work cached
            executor.start_soon()
        work.monitor.say("Starting Prefect...")
        with prefect_server(preload="lesionwise.flows.study") as page:
            from lesionwise.flows.study import run_planned

            work.monitor.say(f"The study is sound. Watch the run at {page}")
            summary = run_planned(work.plan, work.store, executor)
    show(summary)


def extract(study: Study, out: str, workers: int | None, scheduler: str | None) -> None:
    with _planned(study, out, workers, scheduler) as (work, executor):
        work = replace(work, executor=executor.for_patients(work.plan.imaged_patients))
        summary = run_stages(work, Stages()).summary
    show(summary)


def review(study_file: str, out: str, results: str, choice: ToShow, workers: int | None) -> None:
    study = load_study(study_file)
    scans_only, folder = blinded(study), review_folder(out)
    with _planned(scans_only, results, workers, None) as (work, executor):
        work = replace(work, executor=executor.for_patients(work.plan.imaged_patients))
        summary = write_review(study, work, folder, choice)
    show(summary)


@contextmanager
def _planned(study: Study, out: str, workers: int | None, scheduler: str | None) -> Iterator[tuple[Run, Workers]]:
    monitor = Monitor()
    with Workers.for_study(study, workers, scheduler, monitor.say) as executor:
        yield Run.planned(study, out, executor, monitor), executor


def demo(out: str, workers: int | None) -> None:
    from lesionwise.synthetic.cohort import write_cohort

    Store(out).check_writable()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if is_url(resolve(out)) else resolve(out), "synthetic-input")
        study = folder / "study.yaml"
        run(load_study(str(study if study.exists() else write_cohort(folder, followed=12))), out, workers, None)


def serve(
    study: str, cron: str, out: str, workers: int | None, scheduler: str | None, port: int, **options: float | None
) -> None:
    """`options` are further parameters of the flow. One that is None keeps the flow's default."""
    from prefect.client.schemas.schedules import CronSchedule

    from lesionwise.flows.server import prefect_server

    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(f"--cron {cron!r} is not a cron expression, such as '0 2 * * *'") from None
    with _planned(load_study(study), out, workers, scheduler) as (work, _):
        settings, store = work.plan.study, work.store
    with prefect_server(port, schedules=True) as page:
        from prefect.types.entrypoint import EntrypointType
        from slugify import slugify

        from lesionwise.flows.study import run_study
        from lesionwise.support.hashing import digest
        from lesionwise.tasks.housekeeping import mark_dead_runs

        mark_dead_runs()
        print(
            f"Serving {printable(settings.name)} on '{cron}' (UTC) until Ctrl-C. Watch it at {page}",
            flush=True,
        )
        run_study.serve(
            f"{slugify(settings.name)}-{digest(resolve(study), store.url)[:6]}",
            cron=cron,
            parameters={
                "study": resolve(study),
                "out": store.url,
                "workers": workers,
                "scheduler": scheduler,
                **{name: value for name, value in options.items() if value is not None},
            },
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def ui(port: int) -> None:
    from lesionwise.flows.server import prefect_server

    with prefect_server(port) as page, suppress(KeyboardInterrupt):
        from lesionwise.tasks.housekeeping import mark_dead_runs

        mark_dead_runs()
        print(f"Until Ctrl-C, the Prefect UI is at {page}", flush=True)
        threading.Event().wait()
