"""Why a model gives a patient their risk: the part that each term plays, and each lesion."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionwise.cohort.lesions import CHANGE, MASK_VOLUME
from lesionwise.features.names import SIZES, class_of
from lesionwise.models.calibration import Forecast
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.scoring import assess
from lesionwise.models.steps import CHANGE_TERMS, size_terms
from lesionwise.pooling.patients import Patients, Rows
from lesionwise.stats.likelihood import likelihood_of
from lesionwise.stats.outcomes import Outcomes
from lesionwise.support.arrays import Floats

SIZE = "size"
_SIZE_TERMS = ("log_total_volume", "log_lesion_count", "total_volume", "lesion_count", MASK_VOLUME, *CHANGE_TERMS)
_GROUPS = {"": "other", "firstorder": "intensity", "shape": "shape", "shape2D": "shape"}


class Importance(NamedTuple):
    effect: float  # how far the risk moves with one standard deviation of the term, among patients of one size
    share: float  # of the risk's variance. The terms' add up to 1, even where they are correlated
    association: float  # its correlation with the outcome, among patients of one size. With no outcomes, with the risk


def feature_in(term: str) -> str:
    """The feature of the lesion table that a term was pooled from."""
    return term.partition("@")[0]


def group_of_term(term: str, model: FrozenModel) -> str:
    """Size, shape, intensity, texture, covariate or other."""
    if any(term == name or term.startswith(f"{name} = ") for name in model.covariates):
        return "covariate"
    if term in _SIZE_TERMS or feature_in(term).endswith(SIZES):
        return SIZE
    return _GROUPS.get(class_of(feature_in(term).removeprefix(CHANGE)), "texture")


def importance(standardised: Rows, weights: Floats, outcomes: Outcomes | None) -> dict[str, Importance]:
    """For a linear model, in its training patients.

    Ridge spreads one effect thinly over correlated features, so weights alone would hide the feature that matters.
    """
    centred, sizes = standardised.values - standardised.values.mean(axis=0), size_terms(standardised.patients)
    risk = centred @ weights
    sites = np.ones(len(risk)) if outcomes is None else outcomes.site_indicators()

    def beyond(values: Floats, names: Iterable[str]) -> Floats:
        terms = np.column_stack([sites, *map(sizes.__getitem__, names)])
        return np.asarray(values - terms @ np.linalg.lstsq(terms, values)[0])

    left = beyond(centred, sizes)
    for place, term in enumerate(standardised.names):
        if term in sizes:
            left[:, place] = beyond(centred[:, place], [name for name in sizes if name != term])
    spreads = left.std(axis=0)
    slopes = left / len(risk) / np.where(spreads > 1e-8, spreads, np.inf)
    followed = risk if outcomes is None else likelihood_of(outcomes).loss(np.zeros(len(risk)))[1]
    shares = weights * (risk @ centred) / (risk @ risk or 1)
    measures = np.column_stack([risk @ slopes, shares, followed @ slopes / (followed.std() or 1)])
    return dict(zip(standardised.names, map(Importance._make, measures.tolist()), strict=True))


def explanation(model: FrozenModel, patients: Patients, sites: list[str]) -> pd.DataFrame:
    """A row for each patient and term, weightiest first. The model must be linear, and able to score everyone."""
    columns = ["patient_id", "term", "contribution", "group", "value", "driving_lesion"]
    if not len(patients):
        return pd.DataFrame(columns=columns)
    rows = model.rows(patients)
    contributions = model.standardised(rows) * model.weights
    order = np.argsort(-abs(contributions), axis=1, kind="stable")
    groups = np.array([group_of_term(name, model) for name in rows.names], object)
    values = (
        patients.ids.repeat(len(rows.names)),
        rows.names[order].ravel(),
        np.take_along_axis(contributions, order, 1).ravel(),
        groups[order].ravel(),
        np.take_along_axis(rows.values, order, 1).ravel(),
        driving_lesions(model, patients, sites).to_numpy().repeat(len(rows.names)),
    )
    return pd.DataFrame(dict(zip(columns, values, strict=True)))


def driving_lesions(model: FrozenModel, patients: Patients, sites: list[str]) -> pd.Series:
    """By patient: their only lesion, or the one without which their risk would move most. Empty if none would."""
    only = pd.Series(
        np.where(patients.counts == 1, patients.lesions.names[patients.rows[patients.starts]], ""), patients.ids
    )
    driving = lesion_influence(model, patients, sites).query("drives_risk").groupby("patient_id")["lesion"].first()
    names = driving.reindex(only.index).fillna(only)
    return names.mask(names.str.fullmatch("#[0-9a-f]+"), "")  # a table with no names has digests for them


def lesion_influence(model: FrozenModel, patients: Patients, sites: list[str]) -> pd.DataFrame:
    """One row for each lesion that the patient can still be scored without.

    There is none at a landmark, where the change in size is the whole patient's and cannot be taken apart.
    """
    patients = patients.with_features(model.lesion_features)
    risk, _ = assess(model, patients)
    can_spare = (patients.counts > 1) & ~np.isnan(risk) & (not patients.has_landmark)
    spare = np.flatnonzero(can_spare[patients.owners])
    owners = patients.owners[spare]
    copies = patients[owners]
    without, _ = assess(model, copies.only(copies.rows != patients.rows[spare][copies.owners]))
    theirs = [sites[owner] for owner in owners]
    before, after = (Forecast(risks.tolist(), model, theirs).is_high_risk for risks in (risk[owners], without))
    table = pd.DataFrame(
        {
            "patient_id": patients.ids[owners],
            "lesion": patients.lesions.names[spare],
            "risk": risk[owners],
            "risk_without": without,
            "change_in_sd": (without - risk[owners]) / (np.nanstd(risk) or np.inf) if len(spare) else [],
            "changes_risk_group": before != after,
        }
    ).dropna()
    size = (table["risk_without"] - table["risk"]).abs()
    return table.assign(drives_risk=(size > 0) & (size == size.groupby(table["patient_id"]).transform("max")))
