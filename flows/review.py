"""`lesionwise review`. It starts no Prefect server."""

from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.review import ToShow, blinded, review_folder, write_review
from lesionwise.pipeline.stages import Run
from lesionwise.store import Store
from lesionwise.study import load_study
from lesionwise.support.progress import Monitor, printable
from lesionwise.tasks.local import OnDemand


def review(study_file: str, out: str, results: str, choice: ToShow, workers: int | None) -> None:
    study, store, monitor = load_study(study_file), Store(results), Monitor()
    scans_only, folder = blinded(study), review_folder(out)
    store.check_writable()
    with OnDemand(workers, None, study.timeout_minutes, monitor.say) as cluster:
        plan = make_plan(scans_only, store, spread=cluster.map_here)
        executor = cluster.executor_for(plan.imaged_patients)
        summary = write_review(study, Run(plan, store, executor, monitor), folder, choice)
    print("\n".join(map(printable, summary)))
