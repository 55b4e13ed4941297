"""`lesionwise.run`: a whole study in this process."""

import os

from lesionwise.pipeline.plan import make_plan
from lesionwise.pipeline.stages import Published, Run, Stages, run_stages
from lesionwise.store import Store
from lesionwise.study import load_study
from lesionwise.support.executor import InProcess
from lesionwise.support.locations import as_location
from lesionwise.support.progress import Monitor


def run(
    study: str | os.PathLike[str], out: str | os.PathLike[str] = "lesionwise-results", *, only_if_changed: bool = False
) -> Published:
    """Run a study in this process, with no server, and write what `lesionwise run` writes.

    The two share a cache. Only the command uses several cores, and outlives a scan that crashes or hangs a library.

    Parameters
    ----------
    study
        The study file, as a path or URL.
    out
        The folder or URL for results and cache.
    only_if_changed
        Publish nothing if the results would be those of the latest run in `out`, as on a schedule.

    Returns
    -------
    Published
        `folder` holds the run's files, `summary` has the lines that the command prints, and `tables` has the result
        tables by name, such as "exclusions". `tables` is empty if nothing was published.

    Raises
    ------
    InputError
        For a mistake in the study or in a file that it names.
    RunError
        If no lesion is left to analyse, or a source or `out` cannot be reached.

    Examples
    --------
    >>> published = lesionwise.run("study.yaml", "results")
    >>> published.tables["aggregation"][["method", "c_index"]]
    """
    settings, store = load_study(as_location(study, "study")), Store(as_location(out, "out"))
    store.check_writable()
    work = Run(make_plan(settings, store), store, InProcess(), Monitor())
    return run_stages(work, Stages(), only_if_changed=only_if_changed)
