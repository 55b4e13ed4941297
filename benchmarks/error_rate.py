"""How often `beats_volume` is wrong, how often it finds a real effect, and how often intervals cover the truth.

python -m benchmarks.error_rate [SCENARIO ...]
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from threadpoolctl import threadpool_limits

from lesionwise.aggregation.design import TESTED, VOLUME, design_subgroup
from lesionwise.aggregation.evaluation import evaluate
from lesionwise.aggregation.folds import FOLDS, Data, fit_all, one_by_one
from lesionwise.aggregation.pipeline import Recipe, score
from lesionwise.errors import FitError
from lesionwise.pooling.patients import Patients
from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.outcomes import Outcomes
from lesionwise.synthetic.tables import make_tables

# With no signal at all, every method truly equals volume: the hardest case for the verdict.
SCENARIOS = {
    "nothing predicts": {},
    "only volume predicts": {"volume_effect": 0.5},
    "texture planted": {"volume_effect": 0.3, "texture_effect": 1.0},
    "strong texture planted": {"texture_effect": 1.5},
    "nothing predicts, 1,218 features": {"features": 1217},
}
LABELS = {"primary": "T1"}


def cohort(size, seed, effects):
    lesions, outcomes = make_tables(size, seed=seed, **effects)
    return Patients.of(lesions, LABELS, seed), Outcomes.of(outcomes)


def simulate(effects, seed, *, methods=TESTED, min_lesions=(1, 2, 3), repeats=5):
    """One study's table, with the truth: what the first repeat's models score on 2,000 new patients."""
    patients, outcomes = cohort((50, 100, 150)[seed % 3], seed, effects)
    fresh, fresh_outcomes = cohort(2000, seed + 10**6, effects)
    truths = defaultdict(list)

    def run(function, data, splits):
        for split in (s for index, s in enumerate(splits) if index % (FOLDS * repeats) < FOLDS):
            own = fresh.counts >= split.subgroup.min_lesions
            for method, pipeline in fit_all(data, split).items():
                if not isinstance(pipeline, FitError):
                    truth = concordance_index(fresh_outcomes[own], score(pipeline, fresh[own]))
                    truths[split.subgroup.min_lesions, method].append(truth)
        return one_by_one(function, data, splits)

    subgroups = [design_subgroup(n, list(methods), patients[patients.counts >= n])[0] for n in min_lesions]
    with threadpool_limits(1):
        table = evaluate(
            Data(patients, outcomes, Recipe(seed=seed)), subgroups, patients.counts > 0, repeats, run
        ).table
    table = table.dropna(subset="c_index")
    truth = np.array([np.mean(truths[key]) for key in zip(table["min_lesions"], table["method"], strict=True)])
    delta = truth - [np.mean(truths[n, VOLUME]) for n in table["min_lesions"]]
    return table.assign(
        study=seed,
        size=len(patients),
        c_covered=(table["ci_low"] <= truth) & (truth <= table["ci_high"]),
        delta_covered=(table["delta_low"] <= delta) & (delta <= table["delta_high"]),
    )


def main(names):
    print(
        "| scenario | studies | with a `beats_volume` (95% interval) | at 50, 100, 150 patients | C covered | "
        "difference covered |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor() as pool:
        for name in names:
            effects = SCENARIOS[name]
            count = 30 if effects else 200
            rows = pd.concat(pool.map(partial(simulate, effects), range(count)))
            found = rows.groupby(["size", "study"])["beats_volume"].any()
            low, high = binomtest(int(found.sum()), count).proportion_ci()
            by_size = ", ".join(f"{share:.0%}" for share in found.groupby("size").mean())
            tested = rows[rows["method"].isin(TESTED)]
            print(
                f"| {name} | {count} | {found.sum() / count:.1%} ({low:.1%} to {high:.1%}) | {by_size} "
                f"| {tested['c_covered'].mean():.1%} | {tested['delta_covered'].mean():.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or SCENARIOS)
