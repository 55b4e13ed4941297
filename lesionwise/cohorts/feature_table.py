"""An existing PyRadiomics table, as lesions."""

import numpy as np
import pandas as pd

from lesionwise.errors import Exclusion, InputError, some
from lesionwise.features.names import canonical_columns, volume_column
from lesionwise.sources.patient import require_match
from lesionwise.study import FeatureSource, RoiRules, matches
from lesionwise.tables.ids import patient_key
from lesionwise.tables.reading import Table, fold, read_table
from lesionwise.tables.values import numbers

_FROM_OUR_OWN = ("roi", "image_series_uid", "modality", "units")


def read_features(source: FeatureSource, rules: RoiRules) -> tuple[pd.DataFrame, list[Exclusion], Table]:
    table = read_table(source.features, [name for name in (source.patient, source.lesion) if name], source)
    return *lesions_in(table, source.patient, source.lesion, rules), table


def lesions_in(
    table: Table, patient_column: str, lesion_column: str | None, rules: RoiRules
) -> tuple[pd.DataFrame, list[Exclusion]]:
    """One row a lesion: patient_id, lesion, roi, then the features under their standard names."""
    key_columns = [table.position(name) for name in (patient_column, lesion_column) if name]
    titles = ["" if position in key_columns else title for position, title in enumerate(table.header)]
    names = canonical_columns(titles, table.location)
    if not names:
        raise InputError(f"{table.location} has no column with a PyRadiomics name: {some(table.header, 12)}")
    volume = volume_column(names.values(), table.location)
    values = numbers(table, list(names))
    features = pd.DataFrame(np.where(np.isfinite(values), values, np.nan), table.cells.index, list(names.values()))
    ids = table.text(patient_column)
    table.refuse(patient_column, (ids == "") & features.notna().any(axis=1), "a row has features but no patient ID")
    keys = ids.map(patient_key)
    rois = table.text(lesion_column) if lesion_column else pd.Series("lesion", ids.index)
    nameless = (rois == "") & features.isna().all(axis=1)
    rois = rois.mask(nameless, "row " + pd.Series(ids.index, ids.index).astype("str"))
    lesions = pd.DataFrame({"patient_id": ids.groupby(keys).transform("min"), "lesion": rois, "roi": rois})
    if lesion_column and all(map(table.has, ("roi", "mask_series_uid"))):
        # Our own lesions.csv, where repeated names have been numbered, and which says what the scans were.
        lesions = lesions.assign(**{name: table.text(name) for name in _FROM_OUR_OWN if table.has(name)})
    lesions = lesions.join(features)[ids != ""]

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
        Exclusion(patient, "", "selection", f"no ROI matches '{rules.rois}'; the names are {some(own, 30)}")
        for patient, own in lesions["roi"].groupby(lesions["patient_id"])
        if not wanted[own.index].any()
    ]
    empty = features.loc[lesions.index].isna().all(axis=1)
    unusable = ~(lesions[volume] > 0)
    exclusions += [
        Exclusion(
            row.patient_id,
            row.lesion,
            "extraction",
            "the table's row has no " + ("feature values" if empty[row.Index] else "positive volume"),
        )
        for row in lesions.loc[wanted & unusable, ["patient_id", "lesion"]].itertuples()
    ]
    if not (wanted & ~unusable).any():
        raise InputError(f"{table.location} has no lesion with feature values")
    return lesions[wanted & ~unusable].reset_index(drop=True), exclusions
