"""How often radiomics falsely adds at a landmark, and the power to find a true change in texture.

python -m benchmarks.landmark [STUDIES]

The baseline's features are HNSCC's. The follow-up and the outcomes are simulated. Each feature moves with its lesion's
volume as it does between lesions, so the changes in the features carry the change in size. The dead have no scan.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm, zscore
from threadpoolctl import threadpool_limits

import lesionwise
from benchmarks.confounders import hnscc, normal_score
from lesionwise.stats import added_value

VISITS = {"baseline": {"day": 0}, "week8": {"day": 56, "within": 21}}
VOLUME, SHARED = "original_shape_VoxelVolume", "first principal component"


def trial(baseline, rng, *, change=0.6, texture=0.0, driver=None, events=None, curved=False, sick_come_early=False):
    """Lesions at two visits, and outcomes. `change` and `texture` are log hazard ratios for a standard deviation."""
    volume = VOLUME if VOLUME in baseline else "original_shape_MeshVolume"
    codes, ids = pd.factorize(baseline["patient_id"])
    count, sizes = len(ids), baseline[volume].to_numpy()
    features = baseline.filter(like="_gl").join(baseline.filter(regex="firstorder|shape|ngtdm"))
    scores = pd.DataFrame(norm.ppf((features.rank() - 0.5) / len(features)), features.index, features.columns).fillna(0)

    growth = (0.7 * rng.standard_normal(count) - 0.3)[codes] + 0.3 * rng.standard_normal(len(codes))
    slopes = np.polyfit(np.log(sizes), scores, 1)[0]
    left_over = scores.to_numpy() - np.outer(np.log(sizes) - np.log(sizes).mean(), slopes)
    own_change = 0.5 * left_over[rng.permutation(len(codes))]  # as correlated as the features are
    moved = norm.cdf(scores.to_numpy() + np.outer(growth, slopes) + own_change)
    later = baseline.copy()
    later[features.columns] = np.column_stack(
        [np.nanquantile(features[name], moved[:, n]) for n, name in enumerate(features)]
    )
    for name in baseline.filter(regex="shape_(Voxel|Mesh)Volume"):
        later[name] = baseline[name] * np.exp(growth)

    total, grown = (np.bincount(codes, own[volume]) for own in (baseline, later))
    ratio = zscore(np.log(grown / total))
    effect = 0.4 * zscore(np.log(total)) + change * (ratio.clip(0) ** 2 if curved else ratio)
    pooled = (
        (later[features.columns] - features)
        .filter(like="_gl")
        .mul(sizes, axis=0)
        .groupby(codes)
        .sum()
        .div(total, axis=0)
    )
    effect += texture * _beyond_size(pooled, np.column_stack([np.log(total), ratio]), driver, rng)
    death, end = 900 * rng.exponential(size=count) * np.exp(-effect), rng.uniform(0.3, 1, count)
    landmark = VISITS["week8"]["day"] + VISITS["week8"]["within"]
    end *= np.sort((death / end)[death > landmark])[events - 1] * 1.000001 if events else 2000
    day = np.clip(56 + 7 * rng.standard_normal(count) - 8 * sick_come_early * zscore(effect), 36, 76).round()
    later = later.copy().assign(day=day[codes])[(day < np.minimum(death, end))[codes]]
    outcomes = pd.DataFrame({"patient_id": ids, "time": np.minimum(death, end), "event": (death <= end).astype(int)})
    return pd.concat([baseline.copy().assign(day=0.0), later], ignore_index=True), outcomes


def _beyond_size(changes, sizes, driver, rng):
    """The part of a change in texture that size does not explain: a feature's, or what the features share most."""
    scores = changes.apply(normal_score)
    terms = np.column_stack([np.ones(len(sizes)), sizes])
    left = scores - terms @ np.linalg.lstsq(terms, scores)[0]
    if driver == SHARED:
        return zscore(np.linalg.svd(zscore(left), full_matrices=False)[0][:, 0])
    return zscore(left[driver or rng.choice(left.columns)].to_numpy())


SCENARIOS = {
    "volume and its change": {},
    "only growth matters, and steeply": {"curved": True},
    "the sick are scanned early": {"sick_come_early": True},
    "volume alone": {"change": 0},
    "the change that the textures share, log hazard ratio 0.3": {"texture": 0.3, "driver": SHARED},
    "the change in one texture drawn at random, log hazard ratio 0.3": {"texture": 0.3},
}


def p_values(effects, seed):
    added_value.PERMUTATIONS = 999  # the level is the same with any number
    tables = trial(hnscc()[0], np.random.default_rng(seed), events=140, **effects)
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        test = partial(lesionwise.added_value, *tables, visits=VISITS, landmark="week8", seed=seed)
        return test(of="features").p_value, test(of="change").p_value


def main(studies):
    print("| what matters | radiomics adds | change adds to baseline |")
    with ProcessPoolExecutor() as pool:
        for name, effects in SCENARIOS.items():
            rates = (np.array(list(pool.map(partial(p_values, effects), range(studies), chunksize=10))) < 0.05).mean(0)
            print(f"| {name} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
