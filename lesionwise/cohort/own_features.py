"""Features that the user brings, such as a neural network's: columns named by a pattern."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion, InputError, some
from lesionwise.study.sections import matches
from lesionwise.study.sources import JoinedFeatures
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import match_ids, patient_key
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.values import numbers

# A lesion table's own columns, and the terms that a model adds.
RESERVED = (
    *("cohort", "patient_id", "lesion", "roi", "volume_mm3", "notes", "modality", "units", "image_series_uid"),
    *("mask_series_uid", "voxel_count", "total_volume", "lesion_count", "log_total_volume", "log_lesion_count"),
)


@dataclass(frozen=True)
class OwnFeatures:
    names: tuple[str, ...] = ()
    rows: pd.DataFrame | None = None  # to be joined: `patient_id`, perhaps `lesion`, and features
    location: str = ""

    def added_to(self, lesions: pd.DataFrame) -> pd.DataFrame:
        if self.rows is None or lesions.empty:
            return lesions
        values = self.rows.drop(columns=["patient_id", "lesion"], errors="ignore")
        if taken := [name for name in values if name in lesions]:
            raise InputError(f"{self.location}: the lesions already have a column {some(taken)}; rename it there")
        listed_as = match_ids(sorted(set(lesions["patient_id"])), self.rows["patient_id"].tolist(), self.location)
        wanted, offered = [lesions["patient_id"].map(listed_as)], [self.rows["patient_id"]]
        if "lesion" in self.rows:
            wanted.append(lesions["lesion"].map(fold))
            offered.append(self.rows["lesion"].map(fold))
        elif (several := lesions["patient_id"].duplicated()).any():
            who = some(lesions["patient_id"][several].unique(), 3)
            raise InputError(f"{self.location}: {who} have several lesions, so name the table's `lesion` column")
        rows = pd.MultiIndex.from_arrays(offered).get_indexer(pd.MultiIndex.from_arrays(wanted))
        if (rows < 0).all():
            raise InputError(
                f"{self.location} names no lesion as the cohort does. It has {some(self.rows['lesion'].unique(), 4)}; "
                f"the cohort has {some(lesions['lesion'].unique(), 4)}"
            )
        return lesions.join(values.reset_index(drop=True).reindex(rows).set_axis(lesions.index))

    def gaps_in(self, joined: pd.DataFrame) -> list[Exclusion]:
        if self.rows is None or joined.empty:
            return []
        blank = joined[self.rows.columns.drop(["patient_id", "lesion"], errors="ignore")].isna().all(axis=1)
        reason = "the joined table has no values for this lesion, which keeps its other features"
        return [Exclusion(row.patient_id, row.lesion, "model", reason) for row in joined[blank].itertuples()]

    def joining(self, other: "OwnFeatures") -> "OwnFeatures":
        return replace(other, names=(*self.names, *other.names))


NO_OWN_FEATURES = OwnFeatures()


def named_by(pattern: str, titles: Iterable[object], where: str) -> list[str]:
    """The titles that the pattern matches. There must be some."""
    offered = [title for title in titles if isinstance(title, str) and title and title not in RESERVED]
    if not (matching := [title for title in offered if matches(pattern, title)]):
        raise InputError(f"no column of {where} matches '{pattern}' as a whole. It has {some(offered, 12)}")
    return matching


def refuse_clinical(features: Iterable[str], clinical_columns: Iterable[str]) -> None:
    """A wide pattern can take in the outcome itself, and the model would then look perfect."""
    clinical = set(map(fold, clinical_columns))
    if taken := [name for name in features if fold(name) in clinical]:
        raise InputError(f"the pattern for own features takes in {some(taken)}, the name of an outcome or covariate")


def own_values(table: Table, names: list[str]) -> pd.DataFrame:
    values = numbers(table, [table.position(name) for name in names])
    return pd.DataFrame(np.where(np.isfinite(values), values, np.nan), table.cells.index, names)


def read_joined(spec: JoinedFeatures) -> tuple[OwnFeatures, Table]:
    key_columns = list(filter(None, (spec.patient, spec.lesion)))
    table = read_table(spec.table, key_columns, spec)
    keys = [table.position(name) for name in key_columns]
    titles = [title for position, title in enumerate(table.header) if position not in keys]
    values = own_values(table, named_by(spec.own_features, titles, table.location))
    ids, has_values = table.text(spec.patient), values.notna().any(axis=1)
    table.refuse(spec.patient, (ids == "") & has_values, "a row has features but no patient ID")
    rows = pd.DataFrame({"patient_id": ids.groupby(ids.map(patient_key)).transform("min")})
    if spec.lesion:
        rows["lesion"] = table.text(spec.lesion)
    table.refuse(
        spec.patient,
        rows.map(fold).duplicated(keep=False) & (ids != ""),
        "a lesion is listed twice" if spec.lesion else "a patient has several rows; name the `lesion` column",
    )
    return OwnFeatures(tuple(values.columns), rows.join(values)[ids != ""], table.location), table
