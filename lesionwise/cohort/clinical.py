"""The clinical table: each patient's outcomes, with any other columns that the study names."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.cohort.endpoints import has_any_outcome, outcome_columns, side_by_side
from lesionwise.cohort.follow_up import describe_codes, read_outcomes, require_events
from lesionwise.errors import InputError
from lesionwise.study import Holdout
from lesionwise.study.clinical import ClinicalSettings
from lesionwise.study.sources import TciaSource
from lesionwise.tables.cells import as_text
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, parse_table, read_table
from lesionwise.tables.values import among, categories, looks_numeric, measurements, spellings

_IDC = "idc://"
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}


def read_clinical(
    spec: ClinicalSettings, holdout: Holdout | None = None, source: object = None
) -> tuple[pd.DataFrame, Table]:
    """Indexed by patient ID, with each endpoint's `outcome_columns`, which are NaN where the table has no value.

    Other columns are `site`, `holdout`, and `covariate:`, `stage:` or `subgroup:` before a column's name.
    `shown:` before the name of a stage or category gives each level as the table most often spells it.
    The table's `notices` say which codes were taken as censored. The cohort's `source` may say where IDC is.
    """
    endpoints = spec.outcomes
    follow_up = [column for outcome in endpoints.values() for column in filter(None, [outcome.start, *outcome.columns])]
    others = [
        *spec.covariates,
        *spec.stage,
        *spec.subgroups,
        *filter(None, [spec.site, holdout.column if holdout else None]),
    ]
    used = [*follow_up, *others]
    table = _without_footnotes(_table(spec, [spec.patient, *used], source), spec.patient)
    table = gather_rows(table, spec.patient, used)
    frame = side_by_side(read_outcomes(table, endpoints))
    has_outcome = has_any_outcome(frame, endpoints)
    for name in spec.covariates:
        frame[f"covariate:{name}"] = _covariate(table, name)
    for name in spec.stage:
        frame[f"stage:{name}"] = _stage(table, name)
    for name in spec.subgroups:
        frame[f"subgroup:{name}"] = categories(table, name)
    if spec.site:
        frame["site"] = categories(table, spec.site)
    if holdout:
        frame["holdout"] = _held_out(table, holdout, has_outcome)
    ids = table.text(spec.patient)
    table.refuse(spec.patient, (ids == "") & has_outcome, "an outcome has no patient ID")
    frame, ids = frame[ids != ""], ids[ids != ""]
    keys = ids.map(patient_key)
    distinct = ~frame.assign(key=keys).duplicated()
    conflicting = keys.isin(keys[distinct][keys[distinct].duplicated()])
    table.refuse(
        spec.patient,
        conflicting.reindex(table.cells.index, fill_value=False),
        "a patient is listed twice with different values",
    )
    frame = frame[distinct]
    outcomes = {name: outcome_columns(frame, name) for name in endpoints}
    require_events(table, endpoints, outcomes, "no patient")
    levels = [
        *columns_of(frame, "stage").items(),
        *columns_of(frame, "covariate").select_dtypes(exclude="number").items(),
        *columns_of(frame, "subgroup").items(),
        *([(spec.site, frame["site"])] if spec.site else []),
    ]
    frame = frame.assign(**{f"shown:{name}": spellings(table, name, column) for name, column in levels})
    table = replace(table, notices=tuple(describe_codes(table, endpoints[name], outcomes[name]) for name in endpoints))
    for role in ("covariate", "stage", "subgroup", "shown"):
        frame = frame.rename(columns={f"{role}:{name}": f"{role}:{spec.renamed(name)}" for name in others})
    return frame.set_axis(pd.Index(ids[distinct], name="patient_id")), table


def _without_footnotes(table: Table, patient: str) -> Table:
    """Text under the last patient, in the column of IDs, is not more patients."""
    others = table.cells.drop(columns=table.position(patient))
    last = len(others)
    while last and (as_text(others.iloc[last - 1]) == "").all():
        last -= 1
    return replace(table, cells=table.cells.iloc[:last]) if last else table


def _table(spec: ClinicalSettings, needs: list[str], source: object) -> Table:
    if not spec.table.startswith(_IDC):
        return read_table(spec.table, needs, spec)
    from lesionwise.sources import idc  # slow to import, and seldom needed

    service = source if isinstance(source, TciaSource) else TciaSource(tcia="any")
    return parse_table(idc.clinical_table(service, spec.table.removeprefix(_IDC)), spec.table, needs, spec)


def gather_rows(table: Table, patient: str, used: list[str]) -> Table:
    """REDCap spreads a patient over several rows, so a gap takes the value that another of their rows has."""
    keys = table.text(patient).map(patient_key)
    keys = keys.mask(keys == "")
    if not keys.dropna().duplicated().any():
        return table
    cells = table.cells.copy()
    for position in set(map(table.position, used)):
        column = cells[position]
        gaps = table.is_missing(as_text(column))
        known = column.mask(gaps).groupby(keys).transform("first")
        cells[position] = column.mask(gaps & known.notna(), known)
    return replace(table, cells=cells)


def columns_of(clinical: pd.DataFrame, role: str) -> pd.DataFrame:
    """The columns with one role, under their own names."""
    chosen = [name for name in clinical.columns if name.startswith(f"{role}:")]
    return clinical[chosen].rename(columns=lambda name: name.partition(":")[2])


def _held_out(table: Table, holdout: Holdout, has_outcome: pd.Series) -> pd.Series:
    """A misspelt site, or a gap among named sites, would put held-out patients into training."""
    by_value = pd.concat([among(table, holdout.column, [value], "holdout.values") for value in holdout.values], axis=1)
    held_out, blank = by_value.any(axis=1), table.values(holdout.column).isna()
    if not (held_out | blank).all():  # otherwise the column marks the held-out patients alone
        table.refuse(holdout.column, blank & has_outcome, "no value says whether the patient is held out")
    return held_out


def _covariate(table: Table, name: str) -> pd.Series:
    """Numbers if it is a measurement, in which a stray word is a mistake; otherwise categories."""
    text = table.values(name).dropna()
    if text.nunique() < 2:
        raise InputError(f"{table.location}: the covariate {name!r} is empty or has one value for everyone")
    numeric = looks_numeric(text)
    if numeric.all() or text[numeric].nunique() > 10:
        return measurements(table, name)
    return categories(table, name)


def _stage(table: Table, name: str) -> pd.Series:
    """Stages in order, however they are spelt: IIIb, 3B and "Stage IIIB" are all 3.25."""
    codes = categories(table, name).str.normalize("NFKC")  # Roman numerals have characters of their own
    parts = codes.str.extract(r"^(?:stage ?|[cpy]*[tnm])?(iv|i{1,3}|[0-5]) ?(?:([a-d])\d?)?$")
    major = parts[0].map(lambda code: _ROMAN.get(code) or int(code), na_action="ignore").astype(float)
    minor = parts[1].fillna("a").map({"a": 0, "b": 0.25, "c": 0.5, "d": 0.75}).astype(float)
    in_situ = codes.str.fullmatch("[cpy]*tis").fillna(False)
    major = major.mask(in_situ, 0)
    unassessed = codes.str.fullmatch("[cpy]*[tnm]?x").fillna(False)
    table.refuse(
        name,
        codes.notna() & major.isna() & ~unassessed,
        "not a stage such as IIIb, 2 or T2a (list any code for an unknown stage under `missing_values`)",
    )
    return major + np.where(in_situ, 0, minor)
