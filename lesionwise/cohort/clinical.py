"""The clinical table: each patient's outcomes, with any other columns that the study names."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.cohort.follow_up import Endpoint, endpoint_in, read_endpoints
from lesionwise.errors import InputError, some
from lesionwise.study import Holdout
from lesionwise.study.clinical import SURVIVAL, ClinicalSettings
from lesionwise.study.sources import TciaSource
from lesionwise.support.arrays import Array
from lesionwise.tables.cells import as_text
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, parse_table, read_table
from lesionwise.tables.values import among, as_codes, categories, looks_numeric, measurements, spellings, split_units

_IDC = "idc://"
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}
Levels = dict[str, list[str] | None]  # by covariate, its categories, or None for a number

BASELINE_OFFSET = "baseline_offset"


@dataclass(frozen=True)
class Clinical:
    """Every part is indexed alike: by patient ID, once it has been through `by_patient`."""

    location: str
    endpoints: dict[str, Endpoint]  # the primary first
    covariates: pd.DataFrame  # numbers, or categories in one spelling
    stage: pd.DataFrame
    subgroups: pd.DataFrame
    written: pd.DataFrame  # each stage and category as the table most often spells it
    site: pd.Series  # named after its column, and empty for everyone where the study names none
    held_out: pd.Series
    baseline_offset: pd.Series  # days on the outcome's clock at the baseline scan

    @classmethod
    def blank(cls, index: pd.Index, location: str = "") -> "Clinical":
        nothing, no_site = pd.DataFrame(index=index), pd.Series(None, index, "str")
        return cls(
            location, {}, nothing, nothing, nothing, nothing, no_site, pd.Series(False, index), pd.Series(0.0, index)
        )

    @property
    def ids(self) -> pd.Index:
        return self.covariates.index

    def take(self, rows: Sequence[Hashable], ids: Sequence[Hashable] | None = None) -> "Clinical":
        """These rows, perhaps under other IDs."""
        index = pd.Index(list(rows if ids is None else ids), dtype="str", name="patient_id")
        parts = (
            self.covariates,
            self.stage,
            self.subgroups,
            self.written,
            self.site,
            self.held_out,
            self.baseline_offset,
        )
        endpoints = {name: endpoint.take(rows, index) for name, endpoint in self.endpoints.items()}
        return Clinical(self.location, endpoints, *(part.loc[list(rows)].set_axis(index) for part in parts))

    def with_outcomes_in(self, table: Table) -> "Clinical":
        """From a notebook's columns."""
        offset = measurements(table, BASELINE_OFFSET) if table.has(BASELINE_OFFSET) else self.baseline_offset
        return replace(self, endpoints={SURVIVAL: endpoint_in(table)}, baseline_offset=offset)

    def by_patient(self, table: Table, patient: str) -> "Clinical":
        """From the table's rows to its patients, who may be listed twice only with the same values."""
        ids = table.text(patient)
        table.refuse(patient, (ids == "") & self.has_any_outcome, "an outcome has no patient ID")
        keys = ids.map(patient_key)
        outcomes = [endpoint.table for endpoint in self.endpoints.values()]
        parts = [
            keys,
            *outcomes,
            self.covariates,
            self.stage,
            self.subgroups,
            self.site,
            self.held_out,
            self.baseline_offset,
        ]
        distinct = keys[~pd.concat(parts, axis=1, ignore_index=True).duplicated() & (ids != "")]
        conflicting = keys.isin(distinct[distinct.duplicated()])
        table.refuse(patient, conflicting, "a patient is listed twice with different values")
        return self.take(distinct.index, ids[distinct.index])

    @property
    def has_any_outcome(self) -> pd.Series:
        known = [endpoint.is_known for endpoint in self.endpoints.values()]
        return pd.concat([pd.Series(False, self.ids), *known], axis=1).any(axis=1)

    def as_written(self, columns: pd.DataFrame) -> pd.DataFrame:
        """Its covariates, stage or subgroups, in the user's own spelling."""
        return columns.assign(**self.written.filter(list(columns)))

    @property
    def levels(self) -> Levels:
        return {
            name: None if column.dtype == float else sorted(column.dropna().unique())
            for name, column in self.covariates.items()
        }

    def covariates_like(self, levels: Levels) -> dict[str, Array]:
        """As a model knows them: floats, or text with None for a gap. A column that is absent is all gaps."""
        own = self.covariates.rename(columns=str.casefold)
        arrays = {}
        for name, known in levels.items():
            column = own.get(name.casefold(), pd.Series(np.nan, self.ids))
            if known is None:
                arrays[name] = column.to_numpy(float) if column.dtype == float else np.full(len(column), np.nan)
                continue
            spelt = {code.removesuffix("."): level for code, level in zip(as_codes(known), known, strict=True)}
            written = as_text(column).tolist()
            codes = [code.removesuffix(".") for code in as_codes(written)]
            texts = [
                text if text in known else spelt.get(code, text) for text, code in zip(written, codes, strict=True)
            ]
            arrays[name] = np.array([text or None for text in texts], object)
        return arrays

    def unlike_covariates(self, levels: Levels) -> str:
        """Why a model with these covariates cannot score this cohort, or nothing if it can."""
        for name, column in self.covariates_like(levels).items():
            given = pd.Series(column).dropna()
            if given.empty:
                return f"this cohort lacks the covariate {name!r}, or has words for its numbers; see `clinical.rename`"
            if (known := levels[name]) is not None and given.isin(known).mean() <= 0.5:
                return (
                    f"this cohort codes {name!r} as {some(given.unique())}, and training as "
                    f"{some(filter(None, known))}; see `clinical.recode`"
                )
        return ""


def read_clinical(
    spec: ClinicalSettings, holdout: Holdout | None = None, source: object = None
) -> tuple[Clinical, str]:
    """With the file's digest. The cohort's `source` may say where IDC is."""
    used = [column for outcome in spec.outcomes.values() for column in filter(None, [outcome.start, *outcome.columns])]
    used += [
        *spec.covariates,
        *spec.stage,
        *spec.subgroups,
        *filter(None, [spec.site, spec.baseline_offset, holdout.column if holdout else None]),
    ]
    table = _without_footnotes(_table(spec, [spec.patient, *used], source), spec.patient)
    for column, codes in spec.recode.items():
        listed = replace(table, codes={table.position(column): as_codes(list(codes))})
        among(listed, column, list(codes), "recode")
    table = gather_rows(recoded(table, spec.recode), spec.patient, used)

    def columns(names: list[str], read: Callable[[Table, str], pd.Series]) -> pd.DataFrame:
        return pd.DataFrame({name: read(table, name) for name in names}, table.cells.index)

    parts = [columns(spec.covariates, read_covariate), columns(spec.stage, _stage), columns(spec.subgroups, categories)]
    levels = [*parts[0].select_dtypes(exclude="number").items(), *parts[1].items(), *parts[2].items()]
    parts.append(pd.DataFrame({name: spellings(table, name, column) for name, column in levels}, table.cells.index))
    covariates, stage, subgroups, written = (part.rename(columns=spec.renamed) for part in parts)
    clinical = replace(
        Clinical.blank(table.cells.index, table.name),
        endpoints=read_endpoints(table, spec.outcomes),
        covariates=covariates,
        stage=stage,
        subgroups=subgroups,
        written=written,
    )
    if spec.site:
        clinical = replace(clinical, site=read_site(table, spec.site))
    if spec.baseline_offset:
        clinical = replace(clinical, baseline_offset=measurements(table, spec.baseline_offset))
    if holdout:
        clinical = replace(clinical, held_out=_held_out(table, holdout, clinical.has_any_outcome))
    return clinical.by_patient(table, spec.patient), table.sha256


def recoded(table: Table, recode: Mapping[str, Mapping[str, str]]) -> Table:
    cells = table.cells.copy()
    for column, codes in recode.items():
        old, new = as_codes(table.text(column).tolist()), dict(zip(as_codes(list(codes)), codes.values(), strict=True))
        cells[table.position(column)] = list(map(new.get, old, table.text(column)))
    return replace(table, cells=cells)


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


def _held_out(table: Table, holdout: Holdout, has_outcome: pd.Series) -> pd.Series:
    """A misspelt site, or a gap among named sites, would put held-out patients into training."""
    by_value = pd.concat([among(table, holdout.column, [value], "holdout.values") for value in holdout.values], axis=1)
    held_out, blank = by_value.any(axis=1), table.values(holdout.column).isna()
    if not (held_out | blank).all():  # otherwise the column marks the held-out patients alone
        table.refuse(holdout.column, blank & has_outcome, "no value says whether the patient is held out")
    return held_out


def read_site(table: Table, name: str) -> pd.Series:
    return spellings(table, name, categories(table, name)).rename(name)


def read_covariate(table: Table, name: str) -> pd.Series:
    """Numbers if it is a measurement, in which a stray word is a mistake; otherwise categories."""
    text = table.values(name).dropna()
    if text.nunique() < 2:
        raise InputError(f"{table.location}: the covariate {name!r} is empty or has one value for everyone")
    if isinstance(table.cells[table.position(name)].dtype, pd.CategoricalDtype):
        return categories(table, name)
    numeric = looks_numeric(text)
    with_one_unit = split_units(table, name).groupby("unit")["number"].nunique().max()
    if numeric.all() or text[numeric].nunique() > 10 or with_one_unit > 10:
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
