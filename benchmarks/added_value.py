"""How often the global test says that radiomics adds to size: wrongly under each null, and rightly with a signal.

python -m benchmarks.added_value [STUDIES]

Outcomes are always simulated. The features are synthetic, or HNSCC's real ones if ../shared/data is there.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm, rankdata, zscore

from lesionwise.api.arguments import spec_of
from lesionwise.cohort.admission import checked
from lesionwise.cohort.from_table import read_features
from lesionwise.evaluation.added_value import global_test
from lesionwise.evaluation.data import ModelData
from lesionwise.pooling.methods import METHODS
from lesionwise.stats import added_value
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import RoiRules
from lesionwise.study.sources import FeatureSource
from lesionwise.synthetic.tables import make_tables
from tests.tabular import patients_of

HNSCC = Path(__file__).parents[2] / "shared" / "data" / "tables" / "hnscc_lesions.csv.gz"
HNSCC_DEATHS = 84


def log_primary(patients):
    volumes = patients.labelled("primary").largest(1).total_volumes
    return np.log(np.where(volumes > 0, volumes, np.median(volumes)))


# Each patient's log hazard, or log odds.
NULLS = {
    "nothing": lambda patients: np.zeros(len(patients)),
    "volume, rising ever faster": lambda patients: 0.7 * zscore(patients.total_volumes),
    "volume, U-shaped": lambda patients: 0.7 * zscore(zscore(np.log(patients.total_volumes)) ** 2),
    "lesion count": lambda patients: 0.7 * zscore(patients.counts),
    "primary volume": lambda patients: 0.7 * zscore(log_primary(patients)),
}


def size_of(seed):
    return (50, 100, 150)[seed % 3]


def synthetic(seed):
    return patients_of(make_tables(size_of(seed), seed=seed)[0], {"primary": "T1"})


@cache
def _hnscc():
    source = FeatureSource(features=str(HNSCC), patient="Subject_label", lesion="ROI_label")
    return patients_of(checked(read_features(source)[0], RoiRules(rois="GTV-.*")).rows, {"primary": "GTV-P"})


def hnscc(seed):
    return _hnscc()


def outcomes_from(effect, rng, *, yes_or_no):
    """A third are censored, or in a cohort of HNSCC's size all but its number of deaths."""
    if yes_or_no:
        return Outcomes.of(pd.DataFrame({"event": rng.random(len(effect)) < expit(effect - 0.4)}))
    death, end = rng.exponential(size=len(effect)) * np.exp(-effect), rng.random(len(effect))
    events = HNSCC_DEATHS if len(effect) > 300 else len(effect) * 2 // 3
    end *= np.sort(death / end)[events - 1 : events + 1].mean()
    return Outcomes(np.minimum(death, end), death <= end)


def says_yes(patients, outcomes, seed):
    spec, data = spec_of("weighted_mean", "rank_ridge", seed), ModelData.of_one_cohort(patients, outcomes)
    return not outcomes.shortfall and global_test(spec, data, data.training).p_value < 0.05


def under_null(features, null, seed, *, yes_or_no=False):
    patients = features(seed)
    rng = np.random.default_rng([seed, list(NULLS).index(null)])
    return says_yes(patients, outcomes_from(NULLS[null](patients), rng, yes_or_no=yes_or_no), seed)


def with_signal(features, effect, seed, *, yes_or_no=False):
    """The signal is make_tables' own, or else one texture feature drawn at random."""
    if features is synthetic and not yes_or_no:
        lesions, outcomes = make_tables(size_of(seed), texture_effect=effect, seed=seed)
        return says_yes(patients_of(lesions, {"primary": "T1"}), Outcomes.of(outcomes), seed)
    patients, rng = features(seed), np.random.default_rng([seed, len(NULLS)])
    texture = np.flatnonzero(pd.Series(patients.features.names).str.contains("_gl|_ngtdm"))
    pooled = METHODS["weighted_mean"].combine(patients, 1).values[:, rng.choice(texture)]
    score = norm.ppf((rankdata(pooled) - 0.5) / len(pooled))
    return says_yes(patients, outcomes_from(effect * score, rng, yes_or_no=yes_or_no), seed)


def main(studies):
    added_value.PERMUTATIONS = 999  # the level is the same with any number, and more would take five times as long
    kinds = [(features, yes_or_no) for yes_or_no in (False, True) for features in (synthetic, hnscc)]
    kinds = [(features, yes_or_no) for features, yes_or_no in kinds if features is synthetic or HNSCC.exists()]
    titles = [f"{features.__name__}, {'yes or no' if yes_or_no else 'survival'}" for features, yes_or_no in kinds]
    print(f"| what drives the outcome | {' | '.join(titles)} |")
    rows = [(null, under_null, null, studies) for null in NULLS]
    rows += [(f"texture, log ratio {effect}", with_signal, effect, studies // 2) for effect in (0.5, 1)]
    for title, trial, cause, count in rows:
        shares = [
            np.mean([trial(features, cause, seed, yes_or_no=yes_or_no) for seed in range(count)])
            for features, yes_or_no in kinds
        ]
        print(f"| {title} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600)
