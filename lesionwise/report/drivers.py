"""What drives the main model, in words and pictures."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from lesionwise.analyses.comparison.design import MAIN
from lesionwise.analyses.comparison.drivers import LEADING, STEADY
from lesionwise.cohort.lesions import MASK_VOLUME
from lesionwise.evaluation.verdicts import CROSS_VALIDATION
from lesionwise.models.explanation import SIZE
from lesionwise.report.drawing import BLUE, GREY, VERMILION, short
from lesionwise.report.gallery import Card
from lesionwise.report.listings import Column, TextTable, capital, listing
from lesionwise.report.model_names import term_name
from lesionwise.report.wording import listed, number
from lesionwise.results import Analysis

_EACH_SIDE = 6
_GROUPS = {
    "group": "{}",
    "filter": "{} filter",
    "image": "image {}",
    "region": "region {}",
    "time": "{}",
}
_OWN_NAMES = {
    ("filter", "original"): "no filter",
    ("filter", "log"): "Laplacian of Gaussian filter",
    ("region", "lesion"): "the lesion itself",
    ("time", "baseline"): "features at baseline",
    ("time", "change"): "change in features",
    ("group", "other"): "other features",
}


def group_name(by: str, group: str) -> str:
    return _OWN_NAMES.get((by, group), _GROUPS[by].format(group))


def driver_sentences(analysis: Analysis) -> str:
    features, groups = analysis.tables["drivers"], analysis.tables["driver_groups"]
    size = groups.query("by == 'group' and group == @SIZE")["share"].sum()
    sentences = [f"Size accounts for {number(min(max(size, 0), 1), '.0%')} of the variation in the model's risk."]
    radiomic = features[(features["group"] != SIZE) & (features["effect"] != 0)]
    if radiomic.empty:
        return sentences[0]
    if analysis.verdicts[0].answer != "Yes":
        why = (
            "adds to size in training only"
            if analysis.verdicts[0].answer == "In training only"
            else "is not shown to add to size"
        )
        return (
            f"{sentences[0]} No feature or group stands out, since radiomics {why}. "
            "What follows describes the model, and may be noise."
        )
    largest = groups.query("by == 'group' and group != @SIZE").iloc[0]
    sentences.append(
        f"Beyond size, the largest share is that of {group_name('group', largest['group'])} ({largest['share']:.0%})."
    )
    standing = [
        f"{group_name(row.by, row.group)} ({row.share:.0%})" for row in groups[groups["stands_out"]].itertuples()
    ]
    sentences.append(
        "A large group has a large share anyway. Allowing for that, "
        f"{'what stands out is ' + listed(standing) if standing else 'no group stands out'}."
    )
    steady = radiomic[radiomic["among_leading"] >= STEADY].head(3)
    if steady.empty:
        return " ".join([*sentences, "No single feature stands out in most folds."])
    when = " at baseline" if "change" in set(features["time"]) else ""
    ways = [_with_direction(*term, when) for term in zip(steady["feature"], steady["effect"], strict=True)]
    goes_with = "A positive result" if analysis.kind == "probability" else "A higher risk"
    return " ".join([*sentences, f"{goes_with} goes most steadily with {listed(ways)}."])


def _with_direction(term: str, effect: float, when: str) -> str:
    if (name := term_name(term)).startswith("change in "):
        return f"a {'rise' if effect > 0 else 'fall'} in {name.removeprefix('change in ')}"
    return f"{'higher' if effect > 0 else 'lower'} {name}{when}"


def _leading(features: pd.DataFrame) -> pd.DataFrame:
    """Without those that a heavy penalty has all but taken out."""
    return features[features["effect"].abs() >= 0.01 * features["effect"].abs().max()].head(LEADING)


def driver_listings(analysis: Analysis) -> dict[str, TextTable | None]:
    chance = "the odds" if analysis.kind == "probability" else "risk"
    groups: dict[str, Column] = {
        "Group": lambda row: capital(group_name(row["by"], row["group"])) + " ★" * row["stands_out"],
        "Terms": "features",
        "Share of the risk": lambda row: number(row["share"], ".0%"),
        "Range over folds": lambda row: " to ".join(
            filter(None, (number(row[f"share_{end}"], ".0%") for end in ("low", "high")))
        ),
        "Its leading term": lambda row: (
            f"{term_name(row['leading_feature'])} ({row['direction'].replace('risk', chance)})"
        ),
    }
    features: dict[str, Column] = {
        "Term": lambda row: capital(term_name(row["feature"])),
        "In the files": "feature",
        "Group": "group",
        "Association": lambda row: number(row["association"], "+.2f"),
        "Effect": lambda row: number(row["effect"], "+.2f"),
        "Folds with that direction": lambda row: number(row["stability"], ".0%"),
        f"Folds in the first {LEADING}": lambda row: number(row["among_leading"], ".0%"),
    }
    return {
        "driver_groups": listing(analysis.tables["driver_groups"], groups),
        "drivers": listing(_leading(analysis.tables["drivers"]), features),
    }


def drivers_figure(features: pd.DataFrame, groups: pd.DataFrame) -> Figure:
    features = _leading(features)
    figure = Figure(figsize=(9.5, 1.3 + 0.24 * max(1.4 * len(features), len(groups) + groups["by"].nunique())))
    left, right = figure.subplots(1, 2)
    places = np.arange(len(groups)) + 0.7 * pd.factorize(groups["by"])[0]
    left.barh(places, groups["share"], color=np.where(groups["group"] == SIZE, "black", GREY))
    left.hlines(places, groups["share_low"], groups["share_high"], BLUE, linewidth=1.6)
    left.set_yticks(
        places, [capital(short(group_name(*pair), 30)) for pair in zip(groups["by"], groups["group"], strict=True)]
    )
    left.set(title="Groups", xlabel="Share of the variation in risk")
    left.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    colours = np.where(features["effect"] > 0, VERMILION, BLUE)
    is_steady = ~(features["among_leading"] < STEADY)
    right.barh(range(len(features)), features["effect"], color=np.where(is_steady, colours, "white"), edgecolor=colours)
    right.set_yticks(
        range(len(features)), [fill(capital(short(term_name(name), 76)), 40) for name in features["feature"]]
    )
    right.set(title="Leading terms", xlabel="Effect of one SD on the risk")
    right.set_ylim(-0.7, max(len(features), 5) - 0.3)
    for axis in (left, right):
        axis.axvline(0, color="black", linewidth=0.8)
        axis.invert_yaxis()
    if not is_steady.all():
        figure.legend(
            handles=[Patch(facecolor="white", edgecolor=GREY, label=f"hollow: leads in under {STEADY:.0%} of folds")],
            loc="outside lower right",
        )
    return figure


def extremes(analysis: Analysis) -> dict[str, list[Card]]:
    """The driving lesion of the patients at the highest and the lowest risk, by models that never saw them."""
    lesions, comparison = analysis.trained_in().lesions, analysis.comparison
    if not (lesions.images and comparison and comparison.main and (CROSS_VALIDATION, MAIN) in comparison.predictions):
        return {}
    scored = comparison.predictions[CROSS_VALIDATION, MAIN]
    influence = analysis.tables.get(
        "lesion_influence", pd.DataFrame(columns=["model", "drives_risk", "patient_id", "lesion"])
    )
    driving = influence[
        (influence["model"].str.partition("-min").get(0) == comparison.main.name) & influence["drives_risk"]
    ]
    drives = set(zip(driving["patient_id"], driving["lesion"], strict=True))
    # Sorted so that each patient keeps their driving lesion, or else their largest.
    ranked = sorted(
        zip((key[:2] in drives for key in lesions.keys), lesions.rows[MASK_VOLUME], lesions.keys, strict=True)
    )
    chosen = {key.patient_id: (key, volume) for _, volume, key in ranked}
    by_risk, count = scored.patient_ids[np.argsort(scored.risk)], min(_EACH_SIDE, len(scored.risk) // 2)
    sides = {"Highest risk": by_risk[::-1][:count], "Lowest risk": by_risk[:count]}
    return {side: [Card.of(lesions, *chosen[patient]) for patient in ids] for side, ids in sides.items()}
