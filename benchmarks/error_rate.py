"""How often a method is said to beat volume, rightly or wrongly, and how often intervals cover the truth.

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

from lesionwise.analyses.comparison.analysis import cross_validate
from lesionwise.analyses.comparison.design import Design, tested_methods
from lesionwise.analyses.comparison.tables import method_table
from lesionwise.errors import FitError
from lesionwise.evaluation.baselines import VOLUME, measured, size_baselines
from lesionwise.evaluation.data import ModelData
from lesionwise.evaluation.folds import FOLDS, fit_all
from lesionwise.pooling.methods import radiomic_methods
from lesionwise.stats.concordance import concordance_index
from lesionwise.stats.outcomes import Outcomes
from lesionwise.study import Aggregation
from lesionwise.support.executor import Executor
from lesionwise.synthetic.tables import make_tables
from tests.tabular import patients_of

# With no signal at all, every method truly equals volume: the hardest case for the verdict.
SCENARIOS = {
    "nothing predicts": {},
    "only volume predicts": {"volume_effect": 0.5},
    "texture planted": {"volume_effect": 0.3, "texture_effect": 1.0},
    "strong texture planted": {"texture_effect": 1.5},
}
LABELS = {"primary": "T1"}


def cohort(size, seed, effects):
    lesions, outcomes = make_tables(size, seed=seed, **effects)
    return patients_of(lesions, LABELS, seed), Outcomes.of(outcomes)


def simulate(effects, seed, *, methods=None, min_lesions=(1, 2, 3), repeats=5):
    """One study's table, with the truth: what the first repeat's models score on 2,000 new patients."""
    patients, outcomes = cohort((50, 100, 150)[seed % 3], seed, effects)
    fresh, fresh_outcomes = cohort(2000, seed + 10**6, effects)
    truths = defaultdict(list)

    def note_truths(jobs):
        for job in jobs[:FOLDS]:
            min_lesions, train = job.specs[0].min_lesions, np.array(job.fold.train)
            own = fresh.counts >= min_lesions
            for size in size_baselines(patients):
                c_index = concordance_index(fresh_outcomes[own], measured(size, fresh[own]))
                truths[min_lesions, size.name].append(max(c_index, 1 - c_index))
            for method, fitted in fit_all(job.specs, patients[train], outcomes[train]).items():
                if not isinstance(fitted, FitError):
                    truths[min_lesions, method].append(concordance_index(fresh_outcomes[own], fitted.risk(fresh[own])))

    class Noting(Executor):
        def map_shared(self, function, data, jobs):
            note_truths(jobs)
            return super().map_shared(function, data, jobs)

    data = ModelData.of_one_cohort(patients, outcomes)
    settings = Aggregation(cohort="synthetic", methods=methods, min_lesions=min_lesions)
    with threadpool_limits(1):
        table = method_table(
            cross_validate(data, Design.of(settings, seed).subgroups(data), repeats, seed, Noting()),
            data.training,
            seed,
        )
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
            count = 30 if effects else 120
            rows = pd.concat(pool.map(partial(simulate, effects, methods=radiomic_methods(), repeats=2), range(count)))
            tested = rows[rows["method"].isin(tested_methods())]
            found = tested.groupby(["size", "study"])["beats_volume"].any()
            low, high = binomtest(int(found.sum()), count).proportion_ci()
            by_size = ", ".join(f"{share:.0%}" for share in found.groupby("size").mean())
            print(
                f"| {name} | {count} | {found.sum() / count:.1%} ({low:.1%} to {high:.1%}) | {by_size} "
                f"| {tested['c_covered'].mean():.1%} | {tested['delta_covered'].mean():.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or SCENARIOS)
