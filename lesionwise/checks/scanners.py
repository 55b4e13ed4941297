"""Which scanners a cohort came from, and which features follow the scanner."""

import numpy as np
import pandas as pd
import scipy  # which imports its slow `stats` only on first use

from lesionwise.stats.ranks import spearman, varies
from lesionwise.support.arrays import Floats

FACTORS = ("manufacturer", "scanner", "kernel", "slice_thickness", "pixel_spacing", "site")
FALSE_DISCOVERY_RATE = 0.05
_SMALLEST_GROUP = 5
_COLUMNS = ["factor", "feature", "variance_explained", "p_value", "follows"]


def tabulate_scanners(factors: pd.DataFrame) -> pd.DataFrame:
    """`factors` has a row for each patient."""
    rows = [
        (factor, f"{level:.2f} mm" if isinstance(level, float) else level, count)
        for factor, column in factors.items()
        for level, count in (column.round(2) if column.dtype == float else column).value_counts().sort_index().items()
    ]
    return pd.DataFrame(rows, columns=["factor", "level", "patients"])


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
