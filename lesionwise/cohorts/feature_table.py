"""An existing PyRadiomics table, as lesions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.names import canonical_columns, image_of, volume_column
from lesionwise.sources.patient import require_match
from lesionwise.study import FeatureSource, RoiRules, matches
from lesionwise.tables.cells import as_text, fold
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, read_table
from lesionwise.tables.values import looks_numeric, numbers

_FROM_OUR_OWN = ("roi", "image_series_uid", "modality", "units")
_VOLUME = "volume_mm3"


def read_features(source: FeatureSource, rules: RoiRules) -> tuple[pd.DataFrame, list[Exclusion], Table]:
    table = read_table(source.features, [name for name in (source.patient, source.lesion) if name], source)
    lesions, exclusions = lesions_in(table, source.patient, source.lesion, rules)
    notices = []
    if ignored := _ignored_numbers(table, source.patient, source.lesion):
        notices.append(
            f"numeric columns with no PyRadiomics name are ignored in the feature table: {some(ignored, 100)}."
        )
    if image_of(volume := volume_column(lesions.columns, table.location)):
        notices.append(f"lesions are sized by {volume}.")
    return lesions, exclusions, replace(table, notices=tuple(notices))


def _other_titles(table: Table, *key_columns: str | None) -> dict[int, str]:
    keys = [table.position(name) for name in key_columns if name]
    return {position: title for position, title in enumerate(table.header) if position not in keys}


def _feature_names(table: Table, *key_columns: str | None) -> dict[int, str]:
    titles = _other_titles(table, *key_columns)
    return canonical_columns([titles.get(position, "") for position in range(len(table.header))], table.location)


def _ignored_numbers(table: Table, *key_columns: str | None) -> list[str]:
    features = _feature_names(table, *key_columns)
    ignored = []
    for position, title in _other_titles(table, *key_columns).items():
        if position in features or fold(title) == _VOLUME:
            continue
        text = as_text(table.cells[position])
        if looks_numeric(text[~table.is_missing(text)]).mean() > 0.5:
            ignored.append("diagnostics_*" if title.startswith("diagnostics_") else title or f"column {position + 1}")
    return list(dict.fromkeys(ignored))


def lesions_in(
    table: Table, patient_column: str, lesion_column: str | None, rules: RoiRules
) -> tuple[pd.DataFrame, list[Exclusion]]:
    """One row a lesion: patient_id, lesion, roi, volume_mm3, then the features under their standard names.

    A row that has a `volume_mm3` and no features is kept, since it counts toward the patient's lesions.
    """
    names = _feature_names(table, patient_column, lesion_column)
    if not names:
        raise InputError(f"{table.location} has no column with a PyRadiomics name: {some(table.header, 12)}")
    volume = volume_column(names.values(), table.location)
    values = numbers(table, list(names))
    features = pd.DataFrame(np.where(np.isfinite(values), values, np.nan), table.cells.index, list(names.values()))
    sizes = features[volume].fillna(features.get(volume.replace("VoxelVolume", "MeshVolume"), np.nan))
    if table.has(_VOLUME):
        sizes = pd.Series(numbers(table, [table.position(_VOLUME)])[:, 0], sizes.index).fillna(sizes)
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
    lesions = lesions.assign(**{_VOLUME: sizes}).join(features)[ids != ""]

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
        Exclusion(patient, "", "selection", f"no ROI matches '{rules.rois}', of the {len(own)} in the table")
        for patient, own in lesions["roi"].groupby(lesions["patient_id"])
        if not wanted[own.index].any()
    ]
    lesions, unusable = _sized(lesions[wanted], empty)
    if lesions[volume].isna().all():
        raise InputError(f"{table.location} has no lesion with feature values")
    return lesions.reset_index(drop=True), exclusions + unusable


def _sized(lesions: pd.DataFrame, empty: pd.Series) -> tuple[pd.DataFrame, list[Exclusion]]:
    """A lesion with features and no volume may be its patient's largest, so the patient is left out with it."""
    exclusions = []
    for row, patient, lesion, size in lesions[["patient_id", "lesion", _VOLUME]].itertuples():
        if empty[row]:
            exclusions.append(Exclusion(patient, lesion, "extraction", "the table's row has no feature values"))
        elif size <= 0:
            exclusions.append(Exclusion(patient, lesion, "extraction", "the table's row has no positive volume"))
        elif np.isnan(size):
            exclusions.append(Exclusion(patient, "", "extraction", f"the table gives no volume for lesion {lesion}"))
    incomplete = lesions["patient_id"].isin([exclusion.patient_id for exclusion in exclusions if not exclusion.lesion])
    return lesions[(lesions[_VOLUME] > 0) & ~incomplete], exclusions
