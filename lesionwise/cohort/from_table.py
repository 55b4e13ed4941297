"""A table of features, from a file or a DataFrame, as lesions; and the user's own features, joined to others."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import refuse_listed_twice
from lesionwise.cohort.lesions import (
    CENTROID_COLUMNS,
    DIAMETER,
    LINKS,
    MASK_VOLUME,
    OVERLAPS,
    RECIPE,
    RESERVED,
    REVIEWED,
    VISITS,
    LesionTable,
    beyond_volume,
    volume_among,
)
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.names import canonical_columns, has_volume, image_of, volume_column
from lesionwise.features.recipe import from_diagnostics, read_recipe
from lesionwise.features.uptake import UPTAKE_COLUMNS
from lesionwise.sources.visits import visit_columns
from lesionwise.study.sections import matches
from lesionwise.study.sources import DiameterColumn, FeatureSource, VolumeColumn
from lesionwise.tables.cells import fold
from lesionwise.tables.ids import IdMap, patient_key
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.values import numbers, numeric_columns

EACH_ROW = ""  # in place of a `lesion` column: every row is a lesion
_UID = r"\d+(?:\.\d+){2,}|voxels-\w+"
_TREATMENT = r"RT\b|CHEMO|THERAPY|SURG"  # beside these, a `modality` of CT is chemotherapy
_DESCRIPTIONS = ("manufacturer", "scanner", "kernel", "site")
_MEASURES = (*UPTAKE_COLUMNS, *CENTROID_COLUMNS, "slice_thickness", "pixel_spacing", "slice_spacing")
_MODALITIES = {"CT": "CT", "MR": "MR", "MRI": "MR", "PT": "PT", "PET": "PT"}
_DIAGNOSTICS = ("diagnostics_Configuration_Settings", "diagnostics_Configuration_EnabledImageTypes")


@dataclass(frozen=True)
class VisitKeys:
    """The columns of a table of several visits."""

    visit: str | None = None
    day: str | None = None
    diameter: DiameterColumn | None = None

    @classmethod
    def of(cls, source: FeatureSource) -> "VisitKeys":
        return cls(source.visit, source.day, source.diameter)

    def found_in(self, table: Table) -> "VisitKeys":
        """Those that the table has, under these names or else our own."""
        visit, day = (
            next(filter(table.has, filter(None, names)), None) for names in ((self.visit, "visit"), (self.day, "day"))
        )
        return VisitKeys(visit, day, self.diameter if self.diameter and table.has(self.diameter.column) else None)


ONE_VISIT = VisitKeys()


def read_features(source: FeatureSource) -> tuple[LesionTable, str]:
    """The lesions, with a notice of any numbers that were passed over, and the file's digest."""
    sizes = [size.column for size in (source.volume, source.diameter) if size]
    used = [*filter(None, (source.patient, source.lesion, source.visit, source.day)), *sizes]
    table = read_table(source.features, used, source)
    own_features = named_by(source.own_features, table, used) if source.own_features else []
    lesions = lesions_in(table, source.patient, source.lesion, own_features, source.volume, VisitKeys.of(source))
    taken = {*_feature_names(table, used, own_features), *map(table.position, used)}
    unused = [at for at, title in enumerate(table.header) if at not in taken and fold(title) not in lesions.rows]
    readings = [f"the feature table is {table.name}."] if table.guessed_encoding else []
    if ignored := _numeric_titles(table, unused):
        readings.append(
            f"numeric columns with no PyRadiomics name are ignored in the feature table: {some(ignored, 100)}. "
            "`own_features` can name them."
        )
    if image_of(volume := volume_among(lesions.features, table.location)):
        readings.append(f"lesions are sized by {volume}.")
    return replace(lesions, readings=tuple(readings)), table.sha256


def lesions_in(
    table: Table,
    patient: str,
    lesion: str | None,
    own_features: Sequence[str] = (),
    volume: VolumeColumn | None = None,
    keys: VisitKeys = ONE_VISIT,
) -> LesionTable:
    """Every row, with its features under their standard names. Without a `lesion` column, a patient has one."""
    names = _feature_names(table, [patient, lesion], own_features)
    if not (names or volume or keys.diameter):
        raise InputError(
            f"{table.location} has no column with a PyRadiomics name: {some(table.header, 12)}. "
            "`own_features` can name others"
        )
    features = pd.DataFrame(numbers(table, list(names)), table.cells.index, list(names.values()))
    over_time = _over_time(table, keys)
    has_only_diameter = keys.diameter and not (volume or table.has(MASK_VOLUME) or has_volume(features.columns))
    sizes = over_time[DIAMETER] ** 3 * np.pi / 6 if has_only_diameter else _sizes(table, features, volume)
    rows = _keys(table, patient, lesion, features.assign(**{MASK_VOLUME: sizes}), over_time.filter(["visit", "day"]))
    described = _described(table).drop(columns=features.columns, errors="ignore")
    rows = pd.concat([rows, over_time, sizes.rename(MASK_VOLUME), described, features], axis=1)
    if volume or not has_volume(features.columns):
        own_features = [*own_features, MASK_VOLUME]
    return LesionTable(
        rows[rows["patient_id"] != ""],
        own_features=tuple(own_features),
        source=table.name,
        volume=volume,
        has_names=bool(lesion) or (lesion == EACH_ROW and table.has("roi")),
    )


def named_by(pattern: str, table: Table, key_columns: Iterable[str | None]) -> list[str]:
    """The titles, other than PyRadiomics', that a pattern for the user's own features matches."""
    keys = {table.position(name) for name in key_columns if name}
    offered = [title for at, title in enumerate(table.header) if title and at not in keys and title not in RESERVED]
    if not (matching := [title for title in offered if matches(pattern, title)]):
        raise InputError(f"no column of {table.location} matches '{pattern}' as a whole. It has {some(offered, 12)}")
    standard = _feature_names(table, key_columns, [])
    return [title for title in matching if table.position(title) not in standard]


def _feature_names(table: Table, key_columns: Iterable[str | None], own_features: Sequence[str]) -> dict[int, str]:
    """By position. An own feature keeps its title."""
    own = {table.position(title): title for title in own_features}
    taken = {table.position(name) for name in key_columns if name} | own.keys()
    titles = ["" if position in taken else title for position, title in enumerate(table.header)]
    return canonical_columns(titles, table.location) | own


def _numeric_titles(table: Table, positions: list[int]) -> list[str]:
    titles = (table.header[at] or f"column {at + 1}" for at in numeric_columns(table, positions))
    return list(dict.fromkeys("diagnostics_*" if title.startswith("diagnostics_") else title for title in titles))


def _column(table: Table, name: str) -> pd.Series:
    return pd.Series(numbers(table, [table.position(name)])[:, 0], table.cells.index)


def _over_time(table: Table, keys: VisitKeys) -> pd.DataFrame:
    """Our own tables need no keys for these."""
    is_ours = all(map(table.has, ("visit", VISITS, LINKS)))
    keys = keys.found_in(table) if is_ours else keys
    columns = visit_columns(table, keys.visit, keys.day)
    if is_ours:
        columns[[VISITS, LINKS]] = pd.concat(map(table.text, (VISITS, LINKS)), axis=1)
    if keys.diameter:
        columns[DIAMETER] = _column(table, keys.diameter.column) * keys.diameter.mm
    elif table.has(DIAMETER):
        columns[DIAMETER] = _column(table, DIAMETER)
    return columns


def _sizes(table: Table, features: pd.DataFrame, volume: VolumeColumn | None) -> pd.Series:
    """In cubic millimetres: the column that the user names, else `volume_mm3`, else PyRadiomics' volume."""
    if volume:
        return _column(table, volume.column) * volume.mm3
    sizes = _column(table, MASK_VOLUME) if table.has(MASK_VOLUME) else pd.Series(np.nan, features.index)
    if has_volume(features.columns):
        name = volume_column(features.columns, table.location)
        return sizes.fillna(features[name]).fillna(features.get(name.replace("VoxelVolume", "MeshVolume"), np.nan))
    if not table.has(MASK_VOLUME):
        raise InputError(
            f"{table.location} has neither VoxelVolume nor MeshVolume, so lesion size is unknown. "
            "Name a column, as `volume: {column: size, unit: ml}`, or in Python with `volume=`"
        )
    return sizes


def _keys(
    table: Table, patient: str, lesion: str | None, values: pd.DataFrame, visits: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Each row's patient, in one spelling, its lesion, and the name of the ROI that the lesion came from."""
    ids, has_values = table.text(patient), values.notna().any(axis=1)
    table.refuse(patient, (ids == "") & has_values, "a row has features but no patient ID")
    if table.guessed_encoding:  # results are filed under these, and nothing else would show that they are garbled
        table.refuse(patient, ~ids.str.isascii(), "an ID depends on the encoding, which is only a guess")
    ids = ids.groupby(ids.map(patient_key)).transform("min")
    if table.has("cohort"):
        shared = table.text("cohort").groupby(ids).transform("nunique") > 1
        table.refuse(patient, shared & (ids != ""), "an ID is in several cohorts; keep the rows of one cohort")
    has_visits = visits is not None and visits.shape[1] > 0
    if lesion == EACH_ROW and not has_visits:
        # They are named by their values, so that a repeated row shows. Volume alone can be equal by chance.
        digests = pd.util.hash_pandas_object(values, index=not beyond_volume(values.columns)).map("#{:x}".format)
        return pd.DataFrame(
            {"patient_id": ids, "lesion": digests, "roi": table.text("roi") if table.has("roi") else ""}
        )
    if not lesion:
        exams = pd.concat([ids, visits], axis=1)
        table.refuse(
            patient, exams.duplicated(keep=False) & (ids != ""), "a patient has several rows; name the `lesion` column"
        )
        return pd.DataFrame({"patient_id": ids, "lesion": "lesion", "roi": "lesion"})
    names = table.text(lesion).str.replace(r"\s*[\r\n]\s*", " ", regex=True)  # not even .* matches a line break
    table.refuse(lesion, (names == "") & has_values, "a row has no lesion name")
    # Our own tables number the lesions that come from one ROI.
    rois = table.text("roi") if table.has("roi") else names
    rois = rois.mask(rois == "", names) if all(map(str.startswith, names, rois)) else names
    return pd.DataFrame(
        {"patient_id": ids, "lesion": names.mask(names == "", "row " + ids.index.astype("str")), "roi": rois}
    )


def _described(table: Table) -> pd.DataFrame:
    """What the table says of its scans and settings, in the columns that `extract` writes or in PyRadiomics'."""
    columns = {name: table.values(name) for name in _DESCRIPTIONS if table.has(name)}
    if table.has("image_series_uid"):
        uids = table.text("image_series_uid")
        columns["image_series_uid"] = uids.where(uids.str.fullmatch(_UID), "")  # not a word such as "anonymised"
    named = table.text("modality").str.upper() if table.has("modality") else pd.Series([], dtype="str")
    if named.isin(_MODALITIES).any() and not named.str.contains(_TREATMENT).any():
        columns["modality"] = named.replace(_MODALITIES)
        columns |= {"units": table.text("units")} if table.has("units") else {}
        if table.has("images") and table.text("images").str.contains(": ").any():
            columns["images"] = table.text("images")
    for name in filter(table.has, _MEASURES):
        with suppress(InputError):  # a column of the user's that only shares the title
            columns[name] = _column(table, name)
    if table.has(RECIPE) and any(map(read_recipe, table.text(RECIPE).unique())):
        columns |= {name: table.text(name) for name in (RECIPE, OVERLAPS, REVIEWED) if table.has(name)}
    elif table.has(_DIAGNOSTICS[0]):
        records = [table.text(name) if table.has(name) else [""] * len(table.cells) for name in _DIAGNOSTICS]
        columns[RECIPE] = list(map(cache(from_diagnostics), *records))
    return pd.DataFrame(columns, table.cells.index)


@dataclass(frozen=True)
class JoinedTable:
    """The user's own features, such as a neural network's, for the lesions of another source."""

    keys: pd.DataFrame  # `patient_id`, and perhaps `lesion`
    values: pd.DataFrame
    location: str

    @classmethod
    def of(cls, table: Table, patient: str, lesion: str | None, pattern: str) -> "JoinedTable":
        names = named_by(pattern, table, [patient, lesion])
        values = pd.DataFrame(numbers(table, list(map(table.position, names))), table.cells.index, names)
        keys = _keys(table, patient, lesion, values).query("patient_id != ''")
        refuse_listed_twice(keys, table.location)
        return cls(keys[["patient_id", "lesion"] if lesion else ["patient_id"]], values.loc[keys.index], table.location)

    def listed_as(self, patient_ids: list[str], id_map: IdMap) -> dict[str, str]:
        return id_map.match(patient_ids, self.keys["patient_id"].unique().tolist(), self.location)

    def added_to(self, lesions: LesionTable, id_map: IdMap) -> LesionTable:
        """A lesion that this table lacks keeps its other features, and gets a row in the exclusions."""
        if (rows := lesions.rows).empty:
            return lesions
        if "visit" in rows:
            raise InputError(
                f"{self.location}: `join` does not go with `visits`; put these features in the lesion table"
            )
        if taken := [name for name in self.values if name in rows]:
            raise InputError(f"{self.location}: the lesions already have a column {some(taken)}; rename it there")
        wanted, offered = (
            [rows["patient_id"].map(self.listed_as(lesions.patient_ids, id_map))],
            [self.keys["patient_id"]],
        )
        if "lesion" in self.keys:
            wanted.append(rows["lesion"].map(fold))
            offered.append(self.keys["lesion"].map(fold))
        elif (several := rows["patient_id"].duplicated()).any():
            who = some(rows["patient_id"][several].unique(), 3)
            raise InputError(f"{self.location}: {who} have several lesions, so name the table's `lesion` column")
        places = pd.MultiIndex.from_arrays(offered).get_indexer(pd.MultiIndex.from_arrays(wanted))
        if (places < 0).all():
            raise InputError(
                f"{self.location} names no lesion as the cohort does. It has {some(self.keys['lesion'].unique(), 4)}; "
                f"the cohort has {some(rows['lesion'].unique(), 4)}"
            )
        values = self.values.reset_index(drop=True).reindex(places).set_axis(rows.index)
        reason = "the joined table has no values for this lesion, which keeps its other features"
        blank = rows.loc[values.isna().all(axis=1), ["patient_id", "lesion"]]
        gaps = [Exclusion(patient, lesion, "model", reason) for patient, lesion in blank.to_numpy()]
        own_features = (*lesions.own_features, *values.columns)
        return replace(lesions, rows=rows.join(values), own_features=own_features, exclusions=lesions.exclusions + gaps)
