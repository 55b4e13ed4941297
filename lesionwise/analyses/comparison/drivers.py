"""What moves a model's risk: its features and their groups, and how steadily over folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lesionwise.cohort.lesions import CHANGE, Place
from lesionwise.features.names import filter_of
from lesionwise.models.explanation import SIZE, Importance, feature_in, group_of_term, importance
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.steps import CHANGE_TERMS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.outcomes import Outcomes

LEADING = 10
STEADY = 0.8  # of the folds
HEAVIER = 2  # a group stands out if its features carry this many times as much, each, as the others do
_WAYS = ("group", "filter", "image", "region", "time")


def driver_tables(
    model: FrozenModel,
    training: Patients,
    outcomes: Outcomes | None,
    places: Mapping[str, Place],
    folds: Sequence[Mapping[str, Importance]] = (),
) -> dict[str, pd.DataFrame]:
    """drivers.csv and driver_groups.csv."""
    names = [term.name for term in model.terms]
    rows = model.rows(training)
    features = pd.DataFrame(
        importance(replace(rows, values=model.standardised(rows)), model.weights, outcomes).values()
    )
    features.insert(0, "feature", names)
    features["direction"] = np.sign(features["effect"]).map({1: "raises risk", -1: "lowers risk", 0: "none"})
    features["weight"] = model.weights
    features = features.join(pd.DataFrame([_groups_of(name, model, places, training) for name in names]))
    effects, shares, associations = (
        pd.DataFrame(
            [{term: own[part] for term, own in fold.items()} for fold in folds], columns=names, dtype=float
        ).fillna(0)
        for part in range(3)
    )
    features["stability"] = (np.sign(effects) == np.sign(features["effect"].to_numpy())).mean().to_numpy()
    features["among_leading"] = (
        ((associations.abs().rank(axis=1, ascending=False) <= LEADING) & (effects != 0)).mean().to_numpy()
    )
    features = features.sort_values("association", key=abs, ascending=False, kind="stable", ignore_index=True)
    groups = pd.DataFrame([row for way in _WAYS for row in _groups(features, way, shares)])
    return {"drivers": features, "driver_groups": groups}


def _groups_of(term: str, model: FrozenModel, places: Mapping[str, Place], training: Patients) -> dict[str, str]:
    feature = feature_in(term)
    image, region = places.get(feature, Place())
    return {
        "group": group_of_term(term, model),
        "filter": filter_of(feature.removeprefix(CHANGE)),
        "image": image,
        "region": region or "lesion",
        "time": "change" if training.has_landmark and feature.startswith((CHANGE, *CHANGE_TERMS)) else "baseline",
    }


def _groups(features: pd.DataFrame, way: str, fold_shares: pd.DataFrame) -> list[dict[str, Any]]:
    """Size is a group of its own, and is left out of the other ways of dividing the features."""
    radiomic = features[~features["group"].isin([SIZE, "covariate"]) & (features[way] != "")]
    divided = features if way == "group" else radiomic
    if way != "group" and divided[way].nunique() < 2:
        return []
    rows = []
    for name, own in divided.groupby(way):
        by_fold = fold_shares[own["feature"]].sum(axis=1)
        others = fold_shares[radiomic["feature"][radiomic[way] != name]].mean(axis=1).clip(lower=0)
        is_heavier = by_fold / len(own) > HEAVIER * others
        rows.append(
            {
                "by": way,
                "group": name,
                "features": len(own),
                "share": own["share"].sum(),
                "share_low": by_fold.min(),
                "share_high": by_fold.max(),
                "stands_out": bool(name != SIZE and is_heavier.mean() >= STEADY),
                "leading_feature": own["feature"].iloc[0],
                "direction": own["direction"].iloc[0],
            }
        )
    return sorted(rows, key=lambda row: -row["share"])
