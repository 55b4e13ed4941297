"""How often a verdict is a false yes, under the confounders that real studies have; and the power of `beats_volume`.

python -m benchmarks.confounders [STUDIES [SCENARIO ...]]

The features are real: HNSCC's, and H&N1's for a second centre. The outcomes are simulated, or real ones shuffled.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import rankdata, zscore
from threadpoolctl import threadpool_limits

from lesionwise.analyses.comparison.analysis import cross_validate
from lesionwise.analyses.comparison.design import Design
from lesionwise.analyses.comparison.details import Sample
from lesionwise.analyses.comparison.questions import Questions
from lesionwise.api.arguments import clinical_of, cohort_of
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.verdicts import CROSS_VALIDATION
from lesionwise.stats import added_value
from lesionwise.study import DEFAULT_METHOD, Aggregation
from lesionwise.support.executor import IN_PROCESS

TABLES = Path(__file__).parents[2] / "shared" / "data" / "tables"
VOLUME, DIAMETER = "original_shape_MeshVolume", "original_shape_Maximum3DDiameter"
DOUBLING = np.log(2)
DEATHS = 84  # as in HNSCC
QUESTIONS = ("adds_to_size", "adds_to_clinical", "beats_volume")


@dataclass
class Study:
    lesions: pd.DataFrame
    outcomes: pd.DataFrame  # by patient ID, perhaps with `site` and the covariate `marker`
    questions: tuple[str, ...] = field(default=QUESTIONS)  # those to which a yes would be false


@cache
def hnscc():
    lesions = pd.read_csv(TABLES / "hnscc_lesions.csv.gz")
    lesions = lesions.rename(columns={"Subject_label": "patient_id", "ROI_label": "lesion"})
    lesions = lesions[lesions["lesion"].str.startswith("GTV-") & (lesions[VOLUME] > 0)]
    sheet = pd.read_csv(TABLES / "hnscc_clinical.csv", index_col="patient_ID")
    outcomes = pd.DataFrame({"time": sheet["Survival (days)"], "event": sheet["Status"] == "Dead"}).dropna()
    lesions = lesions[lesions["patient_id"].isin(outcomes.index)].filter(regex="^(patient_id|lesion|original_.*)$")
    return lesions.copy(), outcomes.loc[sorted(set(lesions["patient_id"]))]


@cache
def two_centres():
    lesions, outcomes = hnscc()
    other = pd.read_csv(TABLES / "hn1_features.csv.gz").copy().assign(lesion="GTV-P")
    sheet = pd.read_csv(TABLES / "hn1_clinical.csv", index_col="id").loc[other["patient_id"]]
    theirs = pd.DataFrame({"time": sheet["overall_survival_in_days"], "event": sheet["event_overall_survival"] == 1})
    both = pd.concat([outcomes.assign(site="HNSCC"), theirs.assign(site="H&N1")])
    return pd.concat([lesions, other], join="inner", ignore_index=True), both


def texture_columns(lesions):
    return lesions.filter(regex="_gl|_ngtdm").columns


def normal_score(values):
    return ndtri((rankdata(values) - 0.5) / len(values))


def texture(rng, correlation=1):
    """For each HNSCC patient, a normal score that has this correlation with a texture feature drawn at random."""
    lesions, _ = hnscc()
    weighted = lesions[rng.choice(texture_columns(lesions))] * lesions[VOLUME]
    score = normal_score(weighted.groupby(lesions["patient_id"]).sum() / total_volume())
    return correlation * score + np.sqrt(1 - correlation**2) * rng.standard_normal(len(score))


def total_volume():
    return hnscc()[0].groupby("patient_id")[VOLUME].sum()


def simulated(effect, rng, yes_or_no, ids=None):
    """Outcomes from each patient's log hazard or log odds. The patients are HNSCC's, unless there are `ids`."""
    ids = hnscc()[1].index if ids is None else ids
    if yes_or_no:
        return pd.DataFrame({"outcome": rng.random(len(ids)) < expit(effect - 1)}, ids)
    death, end = rng.exponential(size=len(ids)) * np.exp(-effect), rng.random(len(ids))
    end *= np.sort(death / end)[DEATHS - 1 : DEATHS + 1].mean()
    return pd.DataFrame({"time": 3000 * np.minimum(death, end) / end.max(), "event": death <= end}, ids)


def shuffled_within_centres(rng, yes_or_no):
    lesions, real = two_centres()
    parts = [own.sample(frac=1, random_state=rng).set_axis(own.index) for _, own in real.groupby("site")]
    outcomes = pd.concat(parts)
    return Study(lesions, outcomes.drop(columns="time").rename(columns={"event": "outcome"}) if yes_or_no else outcomes)


def crossing_hazards(rng, yes_or_no):
    """One centre's deaths come early and the other's late, and they follow patients up for different lengths."""
    lesions, real = two_centres()
    is_first = (real["site"] == "HNSCC").to_numpy()
    death = 1500 * rng.weibull(np.where(is_first, 3, 0.5))
    end = rng.uniform(0, np.where(is_first, 2000, 4000))
    outcomes = {"outcome": death < 900} if yes_or_no else {"time": np.minimum(death, end), "event": death <= end}
    return Study(lesions, real[["site"]].assign(**outcomes))


def small_sites(rng, yes_or_no):
    """Twenty sites of twenty patients, which differ in texture and in outcome."""
    site = (rankdata(texture(rng, 0.8)) - 1) // 20
    outcomes = simulated(DOUBLING * zscore(site), rng, yes_or_no)
    return Study(hnscc()[0], outcomes.assign(site=[f"site {number:.0f}" for number in site]))


def slice_thickness(rng, yes_or_no):
    """The table has each scan's thickness, and no site is declared."""
    step = np.digitize(texture(rng, 0.7), [-0.5, 0.5])
    lesions, outcomes = hnscc()[0], simulated(DOUBLING * zscore(step), rng, yes_or_no)
    thickness = pd.Series(np.array([1.0, 3.0, 5.0])[step], outcomes.index)
    return Study(lesions.assign(slice_thickness=lesions["patient_id"].map(thickness)), outcomes)


def skewed_covariate(rng, yes_or_no, missing=0):
    """The features stand in for the covariate, so they do add to size."""
    score = texture(rng, 0.6)
    marker = np.where(rng.random(len(score)) < missing, np.nan, np.exp(2 * score))
    outcomes = simulated(DOUBLING * score, rng, yes_or_no).assign(marker=marker)
    return Study(hnscc()[0], outcomes, ("adds_to_clinical",))


def diameter(rng, yes_or_no):
    longest = hnscc()[0].groupby("patient_id")[DIAMETER].max()
    return Study(hnscc()[0], simulated(DOUBLING * zscore(np.log(longest.to_numpy())), rng, yes_or_no))


def missing_features(rng, yes_or_no):
    """Among the smaller half, texture is missing for 60% of those with the event and 10% of the rest."""
    lesions, outcomes = hnscc()[0].copy(), simulated(0.3 * normal_score(total_volume()), rng, yes_or_no)
    chance = np.where(outcomes["outcome" if yes_or_no else "event"], 0.6, 0.1)
    lacking = outcomes.index[(total_volume() < total_volume().median()) & (rng.random(len(chance)) < chance)]
    lesions.loc[lesions["patient_id"].isin(lacking), texture_columns(lesions)] = np.nan
    return Study(lesions, outcomes)


def two_sizes(rng, yes_or_no):
    """Together they rank better than either alone."""
    counts = hnscc()[0].groupby("patient_id").size()
    effect = DOUBLING * (normal_score(total_volume()) - normal_score(counts))
    return Study(hnscc()[0], simulated(effect, rng, yes_or_no))


def size_in_one_centre(rng, yes_or_no):
    lesions, real = two_centres()
    volumes = lesions.groupby("patient_id")[VOLUME].sum()[real.index]
    effect = DOUBLING * normal_score(volumes) * (real["site"] == rng.choice(["HNSCC", "H&N1"])).to_numpy()
    return Study(lesions, simulated(effect, rng, yes_or_no, real.index).assign(site=real["site"]))


def three_scanner_factors(rng, yes_or_no):
    """Each follows another texture feature, and one is unknown for a third of the patients."""
    lesions, ids, effect = hnscc()[0].copy(), hnscc()[1].index, 0
    for factor in ("manufacturer", "scanner", "kernel"):
        is_second = texture(rng, 0.7) > 0
        levels = pd.Series(np.where(is_second, "B", "A"), ids).mask(
            (factor == "kernel") & (rng.random(len(ids)) < 1 / 3)
        )
        lesions[factor], effect = lesions["patient_id"].map(levels), effect + DOUBLING * (is_second - 0.5)
    return Study(lesions, simulated(effect, rng, yes_or_no))


def true_gain(rng, yes_or_no, effect):
    log_ratios = 0.35 * normal_score(total_volume()) + effect * texture(rng)
    return Study(hnscc()[0], simulated(log_ratios, rng, yes_or_no), ("beats_volume",))


NULLS = {
    "two centres": shuffled_within_centres,
    "crossing hazards": crossing_hazards,
    "20 small sites": small_sites,
    "slice thickness": slice_thickness,
    "skewed covariate": skewed_covariate,
    "covariate 40% missing": partial(skewed_covariate, missing=0.4),
    "diameter": diameter,
    "missing features": missing_features,
    "two sizes": two_sizes,
    "size in one centre": size_in_one_centre,
    "three scanner factors": three_scanner_factors,
}
SIGNALS = {f"texture {effect}": partial(true_gain, effect=effect) for effect in (0.6, 0.87)}


def judge(study, seed):
    """The study's verdicts, as a run with the default settings gives them."""
    outcomes = study.outcomes.rename_axis("patient_id").reset_index()
    if "marker" not in outcomes:
        outcomes["marker"] = np.random.default_rng(seed).normal(60, 10, len(outcomes))
    clinical = clinical_of(outcomes, ["marker"], "site" if "site" in outcomes else None)
    with warnings.catch_warnings(action="ignore"):
        cohort = cohort_of(study.lesions, clinical, {"primary": "GTV-P"}, None, None)
    data = ModelData.of([cohort], cohort.lesions.features, seed)
    settings = Aggregation(cohort="-", methods=[DEFAULT_METHOD], min_lesions=[1])
    (subgroup,) = Design.of(settings, seed, with_main=True).subgroups(data)
    # The clinical models do not decide a verdict here, so they are not fitted.
    subgroup.specs[:] = [spec for spec in subgroup.specs if not spec.covariates and "beats_volume" in study.questions]
    evaluation = cross_validate(data, [subgroup], settings.repeats, seed, IN_PROCESS)[1]
    evaluation.specs.setdefault(DEFAULT_METHOD, Design.of(settings, seed).spec(DEFAULT_METHOD))
    questions = Questions(DEFAULT_METHOD, Sample(CROSS_VALIDATION, cohort, evaluation, data.training))
    return {question: getattr(questions, question)() for question in study.questions}


def trial(scenario, yes_or_no, seed):
    added_value.PERMUTATIONS = 999  # the level is the same with any number
    with threadpool_limits(1):
        verdicts = judge(scenario(np.random.default_rng(seed), yes_or_no), seed)
    assert not any(verdict.reason for verdict in verdicts.values())
    found = {question: verdict.answer == "Yes" for question, verdict in verdicts.items()}
    return found | {"gain": verdicts["beats_volume"].contests[0].gain} if "beats_volume" in verdicts else found


def main(studies, names):
    print(f"| scenario | outcome | {' | '.join(QUESTIONS)} | mean gain |")
    with ProcessPoolExecutor() as pool:
        for name in names:
            for yes_or_no in [False] if name in SIGNALS else [False, True]:
                trials = pool.map(partial(trial, (NULLS | SIGNALS)[name], yes_or_no), range(studies), chunksize=10)
                means = pd.DataFrame(trials).mean()
                cells = [f"{means[question]:.1%}" if question in means else "" for question in QUESTIONS]
                gain = f"{means['gain']:+.3f}" if "gain" in means else ""
                print(
                    f"| {name} | {'yes or no' if yes_or_no else 'survival'} | {' | '.join(cells)} | {gain} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400, sys.argv[2:] or [*NULLS, *SIGNALS])
