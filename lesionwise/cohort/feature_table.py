"""An existing PyRadiomics table, as lesions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.cohort.own_features import OwnFeatures, named_by, own_values
from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.collection import CENTROID_COLUMNS
from lesionwise.features.names import canonical_columns, has_volume, image_of, volume_column
from lesionwise.features.uptake import UPTAKE_COLUMNS
from lesionwise.sources.patient import require_match
from lesionwise.study import RoiRules
from lesionwise.study.sections import matches
from lesionwise.study.sources import FeatureSource, VolumeColumn
from lesionwise.tables.cells import as_text, fold
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.values import looks_numeric, numbers

_FROM_OUR_OWN = ("roi", "image_series_uid", "modality", "units", "images")
_OUR_MEASURES = (*UPTAKE_COLUMNS, *CENTROID_COLUMNS)
SETTINGS = "diagnostics_Configuration_Settings"  # PyRadiomics' record of how it was set


def read_features(source: FeatureSource, rules: RoiRules) -> tuple[pd.DataFrame, list[Exclusion], Table, OwnFeatures]:
    used = [name for name in (source.patient, source.lesion, source.volume and source.volume.column) if name]
    table = read_table(source.features, used, source)
    standard = _feature_names(table, source.patient, source.lesion)
    titles = _other_titles(table, *used)
    own_features = named_by(source.own_features, titles.values(), table.location) if source.own_features else []
    own_features = [title for title in own_features if table.position(title) not in standard]
    lesions, exclusions = lesions_in(table, source.patient, source.lesion, rules, own_features, source.volume)
    notices = []
    unused = [
        position
        for position, title in titles.items()
        if position not in standard and title not in {*own_features, *lesions}
    ]
    if ignored := _numeric_titles(table, unused):
        notices.append(
            f"numeric columns with no PyRadiomics name are ignored in the feature table: {some(ignored, 100)}. "
            "`own_features` can name them."
        )
    if source.volume or not has_volume(lesions.columns):
        own_features.append(MASK_VOLUME)
    elif image_of(volume := volume_column(lesions.columns, table.location)):
        notices.append(f"lesions are sized by {volume}.")
    return lesions, exclusions, replace(table, notices=tuple(notices)), OwnFeatures(tuple(own_features))


def _other_titles(table: Table, *key_columns: str | None) -> dict[int, str]:
    keys = [table.position(name) for name in key_columns if name]
    return {position: title for position, title in enumerate(table.header) if position not in keys}


def _feature_names(table: Table, *key_columns: str | None) -> dict[int, str]:
    titles = _other_titles(table, *key_columns)
    return canonical_columns([titles.get(position, "") for position in range(len(table.header))], table.location)


def _numeric_titles(table: Table, positions: list[int]) -> list[str]:
    ignored = []
    for position in positions:
        if fold(title := table.header[position]) == MASK_VOLUME:
            continue
        text = as_text(table.cells[position])
        if looks_numeric(text[~table.is_missing(text)]).mean() > 0.5:
            ignored.append("diagnostics_*" if title.startswith("diagnostics_") else title or f"column {position + 1}")
    return list(dict.fromkeys(ignored))


def lesions_in(
    table: Table,
    patient_column: str,
    lesion_column: str | None,
    rules: RoiRules,
    own_features: Sequence[str] = (),
    volume: VolumeColumn | None = None,
) -> tuple[pd.DataFrame, list[Exclusion]]:
    """One row a lesion: patient_id, lesion, roi, volume_mm3, then the features under their standard names.

    A row that has a `volume_mm3` and no features is kept, since it counts toward the patient's lesions.
    """
    features = _feature_values(table, _feature_names(table, patient_column, lesion_column), list(own_features))
    sizes = _sizes(table, features, volume)
    empty = features.isna().all(axis=1) & sizes.isna()
    ids = table.text(patient_column)
    table.refuse(patient_column, (ids == "") & ~empty, "a row has features but no patient ID")
    keys = ids.map(patient_key)
    rois = table.text(lesion_column) if lesion_column else pd.Series("lesion", ids.index)
    rois = rois.str.replace(r"\s*[\r\n]\s*", " ", regex=True)  # not even the pattern .* matches a line break
    nameless = (rois == "") & empty
    rois = rois.mask(nameless, "row " + pd.Series(ids.index, ids.index).astype("str"))
    lesions = pd.DataFrame({"patient_id": ids.groupby(keys).transform("min"), "lesion": rois, "roi": rois})
    if lesion_column and all(map(table.has, ("roi", "mask_series_uid"))):
        # Our own lesions.csv, where repeated names have been numbered, and which says what the scans were.
        lesions = lesions.assign(**{name: table.text(name) for name in _FROM_OUR_OWN if table.has(name)})
        if table.has("cohort"):
            shared = table.text("cohort").groupby(keys).transform("nunique") > 1
            table.refuse(patient_column, shared, "an ID is in several cohorts; keep the rows of one cohort")
        if measures := [name for name in _OUR_MEASURES if table.has(name) and name not in features]:
            lesions = lesions.join(own_values(table, measures))
    lesions = lesions.assign(**{MASK_VOLUME: sizes}).join(features)[ids != ""]

    if lesion_column:
        table.refuse(lesion_column, (ids != "") & (rois == ""), "a row has no lesion name")
        require_match(rules.rois, set(lesions["roi"]), table.location)
    wanted = lesions["roi"].map(lambda name: not lesion_column or bool(matches(rules.rois, name))).astype(bool)
    wanted |= nameless[lesions.index]  # so that they are listed as empty
    repeated = pd.DataFrame({"patient": keys, "lesion": rois.map(fold)}).duplicated(keep=False)
    table.refuse(
        patient_column,
        repeated & wanted.reindex(ids.index, fill_value=False),
        "a lesion is listed twice" if lesion_column else "a patient has several rows; name the `lesion` column",
    )
    exclusions = [
        Exclusion(patient, "", "selection", f"no ROI matches '{rules.rois}', of the {len(names)} in the table")
        for patient, names in lesions["roi"].groupby(lesions["patient_id"])
        if not wanted[names.index].any()
    ]
    lesions, unusable = _sized(lesions[wanted], empty)
    if lesions[features.columns].isna().all(axis=None):
        raise InputError(f"{table.location} has no lesion with feature values")
    return lesions.reset_index(drop=True), exclusions + unusable


def _feature_values(table: Table, standard: dict[int, str], own_features: list[str]) -> pd.DataFrame:
    if not standard and not own_features:
        raise InputError(
            f"{table.location} has no column with a PyRadiomics name: {some(table.header, 12)}. "
            "`own_features` can name others"
        )
    values = numbers(table, [*standard, *map(table.position, own_features)])
    return pd.DataFrame(
        np.where(np.isfinite(values), values, np.nan), table.cells.index, [*standard.values(), *own_features]
    )


def _sizes(table: Table, features: pd.DataFrame, volume: VolumeColumn | None) -> pd.Series:
    """In cubic millimetres: the column that the user names, else `volume_mm3`, else PyRadiomics' volume."""
    if volume:
        return own_values(table, [volume.column])[volume.column] * volume.mm3
    sizes = pd.Series(np.nan, features.index)
    if table.has(MASK_VOLUME):
        sizes = own_values(table, [MASK_VOLUME])[MASK_VOLUME]
    elif not has_volume(features.columns):
        raise InputError(
            f"{table.location} has neither VoxelVolume nor MeshVolume, so lesion size is unknown. "
            "Name a column, as `volume: {column: size, unit: ml}`"
        )
    if has_volume(features.columns):
        name = volume_column(features.columns, table.location)
        sizes = sizes.fillna(features[name]).fillna(features.get(name.replace("VoxelVolume", "MeshVolume"), np.nan))
    return sizes


def _sized(lesions: pd.DataFrame, empty: pd.Series) -> tuple[pd.DataFrame, list[Exclusion]]:
    """A lesion with features and no volume may be its patient's largest, so the patient is left out with it."""
    exclusions = []
    for row, patient, lesion, size in lesions[["patient_id", "lesion", MASK_VOLUME]].itertuples():
        if empty[row]:
            exclusions.append(Exclusion(patient, lesion, "extraction", "the table's row has no feature values"))
        elif size <= 0:
            exclusions.append(Exclusion(patient, lesion, "extraction", "the table's row has no positive volume"))
        elif np.isnan(size):
            exclusions.append(Exclusion(patient, "", "extraction", f"the table gives no volume for lesion {lesion}"))
    incomplete = lesions["patient_id"].isin([exclusion.patient_id for exclusion in exclusions if not exclusion.lesion])
    return lesions[(lesions[MASK_VOLUME] > 0) & ~incomplete], exclusions
