"""`lesionwise.run` and `lesionwise.read_outcomes`: a study's files, in this process."""

import os
from typing import Any

import pandas as pd

from lesionwise.cohort.admission import differ_plainly, refuse_only_events, untimed
from lesionwise.cohort.clinical import BASELINE_OFFSET, read_clinical
from lesionwise.errors import InputError
from lesionwise.pipeline.stages import Published, Run, Stages, run_stages
from lesionwise.study import load_study
from lesionwise.study.clinical import ClinicalSettings
from lesionwise.study.sections import parse_section
from lesionwise.support.executor import IN_PROCESS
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
        If no lesion is left to analyse, over a tenth of the patients fail in ways that may pass, or a source
        or `out` cannot be reached.

    Examples
    --------
    >>> published = lesionwise.run("study.yaml", "results")
    >>> published.tables["aggregation"][["method", "c_index"]]
    """
    work = Run.planned(load_study(as_location(study, "study")), as_location(out, "out"), IN_PROCESS, Monitor())
    return run_stages(work, Stages(), only_if_changed=only_if_changed)


def read_outcomes(table: str | os.PathLike[str], *, endpoint: str | None = None, **keys: Any) -> pd.DataFrame:
    """Read a clinical table into the outcomes that `fit` and the others take.

    Parameters
    ----------
    table
        A CSV, workbook, parquet, SPSS, Stata or SAS file.
    endpoint
        Which of `endpoints` to read, if the keys give several. The default is the first.
    keys
        Those of `clinical` in a study file, such as `patient`, `time`, `time_unit`, `event` and `encoding`.

    Returns
    -------
    pandas.DataFrame
        A row for each patient who has the outcome: `patient_id`, then `time` in days and `event`, or `outcome`, and
        any covariates. If times are missing mostly on one side, those rows stay, with their gaps, so that a model
        can tell whether its own patients are affected.

    Raises
    ------
    InputError
        For a wrong key, column or code, as in a study.

    Examples
    --------
    >>> outcomes = lesionwise.read_outcomes(
    ...     "clinical.xlsx", patient="ID", time="OS", time_unit="months", event="Status", event_values=["Dead"]
    ... )
    """
    spec = parse_section(ClinicalSettings, keys | {"table": as_location(table, "table")})
    endpoint = endpoint or next(iter(spec.outcomes))
    if endpoint not in spec.outcomes:
        raise InputError(f"there is no endpoint {endpoint!r} under `endpoints`")
    clinical, _ = read_clinical(spec)
    refuse_only_events(clinical.endpoints[endpoint], clinical.location)
    outcomes = clinical.endpoints[endpoint].table
    if spec.outcomes[endpoint].outcome:
        outcomes = outcomes.rename(columns={"event": "outcome"})
    if not differ_plainly(*untimed(clinical.endpoints[endpoint])):
        outcomes = outcomes.dropna()
    if spec.baseline_offset:
        outcomes = outcomes.join(clinical.baseline_offset.rename(BASELINE_OFFSET))
    return outcomes.join(clinical.covariates).reset_index()
