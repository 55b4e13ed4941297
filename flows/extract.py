"""`lesionwise extract`. It needs no Prefect, and starts workers only for more than a few patients."""

from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import Run, Stages, run_stages
from lesionwise.store import Store
from lesionwise.study import Study
from lesionwise.support.progress import Monitor, printable
from lesionwise.tasks.local import OnDemand


def extract_features(study: Study, out: str, workers: int | None, scheduler: str | None) -> None:
    store, monitor = Store(out), Monitor()
    store.check_writable()
    with OnDemand(workers, scheduler, study.timeout_minutes, monitor.say) as cluster:
        plan = make_plan(study, store, spread=cluster.map_here)
        executor = cluster.executor_for(plan.imaged_patients)
        summary = run_stages(Run(plan, store, executor, monitor), Stages()).summary
    print("\n".join(map(printable, summary)))
