"""Which scanner factors the features follow. Outcomes may follow them too, and that would pass for radiomics."""

import numpy as np
import pandas as pd
import scipy  # which imports its slow `stats` only on first use

from lesionwise.cohort.admission import Cohort
from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.stats.ranks import spearman, varies
from lesionwise.support.arrays import Array, Floats

FACTORS = ("manufacturer", "scanner", "kernel", "slice_thickness", "pixel_spacing", "scanner_change")
TOGETHER = "scanner_settings"  # all the factors at once
FALSE_DISCOVERY_RATE = 0.05
_SMALLEST_GROUP = 5
_MOST_STEPS = 5  # into which a factor in millimetres is cut
_COLUMNS = ["factor", "feature", "variance_explained", "p_value", "follows"]


def factors_and_features(cohort: Cohort) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of each patient's largest lesion, since a patient's lesions are not independent."""
    features = cohort.lesions.features
    lesions = cohort.lesions.rows[cohort.lesions.rows[features].notna().any(axis=1)]
    largest = lesions.loc[lesions.groupby("patient_id")[MASK_VOLUME].idxmax()].set_index("patient_id")
    described = largest.reindex(columns=FACTORS)
    if "slice_spacing" in largest:  # a volume file has no other thickness
        described["slice_thickness"] = described["slice_thickness"].astype(float).fillna(largest["slice_spacing"])
    return described.mask(described == "").dropna(axis=1, how="all").infer_objects(), largest[features]


def followed_factors(cohort: Cohort) -> pd.DataFrame:
    """By patient, the factors that some feature follows."""
    factors, features = factors_and_features(cohort)
    effects = scanner_effects(factors, features)
    return factors[effects["factor"][effects["follows"].astype(bool)].unique()]


def as_levels(factor: Array) -> Array:
    """Millimetres that take many values are cut into fifths."""
    column = pd.Series(factor)
    if column.dtype == float:
        column = column.round(2)
        if column.nunique() > _MOST_STEPS:
            column = np.ceil(column.rank(pct=True) * _MOST_STEPS)
    return np.asarray(column.to_numpy())


def scanner_effects(factors: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    """A rank test of each feature against each factor that varies: Kruskal-Wallis, or Spearman for millimetres."""
    tables = [pd.DataFrame(columns=_COLUMNS)]
    for factor, column in factors.items():
        sizes = column.map(column.value_counts())
        used = (column.notna() if column.dtype == float else sizes >= _SMALLEST_GROUP).to_numpy()
        levels = column[used]
        if levels.nunique() < 2 or len(levels) - levels.value_counts().max() < _SMALLEST_GROUP:
            continue
        values = features[used].dropna(axis=1)
        values = values.loc[:, varies(values.to_numpy())]
        share, p_values = _association(levels, values.to_numpy())
        follows = scipy.stats.false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE
        tables.append(
            pd.DataFrame(dict(zip(_COLUMNS, (factor, values.columns, share, p_values, follows), strict=True)))
        )
    return pd.concat(tables[1:] or tables, ignore_index=True)


def _association(levels: pd.Series, values: Floats) -> tuple[Floats, Floats]:
    """The share of each feature's rank variance that the factor explains, and its p-value."""
    count = len(levels)
    if levels.dtype == float:
        share = spearman(levels.to_numpy(), values) ** 2
        return share, scipy.stats.beta.sf(share, 0.5, (count - 2) / 2)
    test = scipy.stats.kruskal(*(values[(levels == level).to_numpy()] for level in levels.unique()), axis=0)
    return np.asarray(test.statistic / (count - 1)), np.asarray(test.pvalue)


def knows_hospitals(cohort: Cohort) -> bool:
    """One maker for everyone says nothing of where they were scanned."""
    factors, _ = factors_and_features(cohort)
    return bool(cohort.clinical.site.notna().any() or "scanner" in factors or (factors.nunique() > 1).any())
