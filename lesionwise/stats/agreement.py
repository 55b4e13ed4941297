"""How well repeated measurements of a feature agree. Arrays run subject, repeat, feature."""

import numpy as np
import pandas as pd
import scipy  # which imports its slow `stats` only on first use

from lesionwise.support.arrays import Bools, Floats


def _is_whole(values: Floats) -> Bools:
    """Subject x 1 x feature. A subject with a gap, such as a blank rim, is left out for that feature alone."""
    return np.asarray(~np.isnan(values).any(axis=1, keepdims=True))


def _subjects(values: Floats) -> Floats:
    """For each feature. NaN where there are too few to compare."""
    counts = _is_whole(values).sum(axis=(0, 1))
    return np.where(counts > 1, counts, np.nan)


def _mean_squares(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Between subjects, between repeats, and residual."""
    is_whole, subjects, repeats = _is_whole(values), _subjects(values), values.shape[1]
    centred = np.where(is_whole, values - values.sum(axis=(0, 1), where=is_whole) / (subjects * repeats), 0)
    by_subject, by_repeat = centred.mean(axis=1, keepdims=True), centred.sum(axis=0, keepdims=True) / subjects
    return (
        repeats * np.sum(by_subject**2, axis=(0, 1)) / (subjects - 1),
        subjects * np.sum(by_repeat**2, axis=(0, 1)) / (repeats - 1),
        np.sum((centred - by_subject - by_repeat) ** 2 * is_whole, axis=(0, 1)) / ((subjects - 1) * (repeats - 1)),
    )


def intraclass_correlation(values: Floats) -> Floats:
    """ICC(2,1): two-way, absolute agreement, single measurement. NaN for a feature that never varies."""
    subjects, repeats = _subjects(values), values.shape[1]
    between, shift, error = _mean_squares(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        icc = (between - error) / (between + (repeats - 1) * error + repeats * (shift - error) / subjects)
    return np.where(np.fmax.reduce(values, axis=(0, 1)) > np.fmin.reduce(values, axis=(0, 1)), icc, np.nan)


def intraclass_interval(values: Floats) -> tuple[Floats, Floats]:
    """The 95% interval of McGraw and Wong, with Satterthwaite's degrees of freedom."""
    n, k = _subjects(values), values.shape[1]
    between, shift, error = _mean_squares(values)
    icc = intraclass_correlation(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        a = k * icc / (n * (1 - icc))
        b = 1 + a * (n - 1)
        freedom = (a * shift + b * error) ** 2 / ((a * shift) ** 2 / (k - 1) + (b * error) ** 2 / ((n - 1) * (k - 1)))
        upper, lower = scipy.stats.f.ppf(0.975, n - 1, freedom), scipy.stats.f.ppf(0.975, freedom, n - 1)
        noise = k * shift + (k * n - k - n) * error
        low = n * (between - upper * error) / (upper * noise + n * between)
        high = n * (lower * between - error) / (noise + n * lower * between)
    perfect = icc > 1 - 1e-12
    return np.where(perfect, 1, low), np.where(perfect, 1, high)


def friedman(values: Floats) -> tuple[Floats, Floats]:
    """Friedman's statistic and p-value, corrected for ties. Readers who always agree give 0 and 1."""
    repeats = values.shape[1]
    ranks = scipy.stats.rankdata(values, axis=1) - (repeats + 1) / 2
    between, total = np.sum(ranks.sum(axis=0) ** 2, axis=0), np.sum(ranks**2, axis=(0, 1))
    statistic = (repeats - 1) * between / np.where(total == 0, 1, total)
    return statistic, scipy.stats.chi2.sf(statistic, repeats - 1)


def agreement_table(values: Floats, features: list[str]) -> pd.DataFrame:
    low, high = intraclass_interval(values)
    columns = {"icc": intraclass_correlation(values), "icc_low": low, "icc_high": high}
    return pd.DataFrame({"feature": features, "n_subjects": _is_whole(values).sum(axis=(0, 1)), **columns})
