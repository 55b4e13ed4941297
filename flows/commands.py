"""The commands that start a Prefect server. Each checks its study and tables before it does."""

import gc
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from lesionwise.errors import InputError
from lesionwise.store import Store
from lesionwise.study import Study, load_study
from lesionwise.support.locations import is_url, resolve
from lesionwise.support.progress import printable
from lesionwise.tasks.local import Item, OnDemand, Result


def run(study: Study, out: str, workers: int | None, scheduler: str | None) -> None:
    from lesionwise.pipeline.plan import make_plan
    from lesionwise.support.progress import Monitor

    store, monitor = Store(out), Monitor()
    store.check_writable()
    with OnDemand(workers, scheduler, study.timeout_minutes, monitor.say) as cluster, ExitStack() as servers:

        @cache
        def prefect() -> str:
            from lesionwise.flows.server import prefect_server

            monitor.say("Starting Prefect...")
            return str(servers.enter_context(prefect_server(preload="lesionwise.flows.study")))

        def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
            results = cluster.map_here(function, items)
            prefect()  # while the workers read a large folder's headers
            return results

        plan = make_plan(study, store, spread=spread)
        if plan.imaged_patients and not store.latest_run():  # later runs may find all their work in the cache
            cluster.workers.start_soon()
        monitor.say(f"The study is sound. Watch the run at {prefect()}")
        from lesionwise.flows.study import run_planned

        gc.freeze()  # or each full collection walks everything imported, while the workers wait on the scheduler
        summary = run_planned(plan, store, cluster.workers)
    print("\n".join(map(printable, summary)))


def demo(out: str, workers: int | None) -> None:
    from lesionwise.synthetic.cohort import write_cohort

    Store(out).check_writable()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if is_url(resolve(out)) else resolve(out), "synthetic-input")
        study = folder / "study.yaml"
        run(load_study(str(study if study.exists() else write_cohort(folder))), out, workers, None)


def serve(
    study: str, cron: str, out: str, workers: int | None, scheduler: str | None, port: int, **options: float | None
) -> None:
    """`options` are further parameters of the flow. One that is None keeps the flow's default."""
    from prefect.client.schemas.schedules import CronSchedule

    from lesionwise.flows.server import prefect_server
    from lesionwise.pipeline.plan import make_plan
    from lesionwise.tasks.workers import Workers

    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(f"--cron {cron!r} is not a cron expression, such as '0 2 * * *'") from None
    settings, store = load_study(study), Store(out)
    store.check_writable()
    with Workers(workers, scheduler) as executor:
        make_plan(settings, store, spread=executor.map_here)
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
