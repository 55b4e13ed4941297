"""Whether the report's reasons are true: a planted driver's rank, and how often a region falsely adds to the lesion.

python -m benchmarks.drivers [STUDIES]

The lesions' features are HNSCC's. The outcomes are simulated, and so is the rim: each of its features is a mixture of
the lesion's own and another lesion's.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.confounders import VOLUME, hnscc, normal_score, simulated, texture_columns, total_volume
from lesionwise.analyses.comparison.drivers import driver_tables
from lesionwise.api.arguments import clinical_of, cohort_of, data_for, spec_of
from lesionwise.evaluation.added_value import regions_test
from lesionwise.models.frozen import FrozenModel
from lesionwise.models.training import calibrate
from lesionwise.stats import added_value
from lesionwise.study import DEFAULT_METHOD

SPEC = spec_of(DEFAULT_METHOD, "rank_ridge", 0)


def pooled(values):
    """Each patient's normal score, for a number that each of HNSCC's lesions has."""
    lesions = hnscc()[0]
    return normal_score((values * lesions[VOLUME]).groupby(lesions["patient_id"]).sum() / total_volume())


def planted(driver, effect, rng):
    """Outcomes that follow size, and a number of each lesion's."""
    return simulated(0.3 * normal_score(total_volume()) + effect * pooled(driver), rng, False).reset_index(
        names="patient_id"
    )


def data_of(lesions, outcomes):
    with warnings.catch_warnings(action="ignore"):
        return data_for(SPEC, cohort_of(lesions, clinical_of(outcomes, [], None), None, None, None))


def driver_rank(effect, seed):
    rng, lesions = np.random.default_rng(seed), hnscc()[0]
    driver = rng.choice(lesions.filter(regex="_gl|_ngtdm|firstorder").columns)
    data = data_of(lesions, planted(lesions[driver], effect, rng))
    with threadpool_limits(1):
        trained = calibrate(SPEC.fit(data.patients, data.outcomes), data.patients, data.outcomes)
    drivers = driver_tables(FrozenModel.freeze(trained, data.patients), data.patients, data.outcomes, {})["drivers"][
        "feature"
    ]
    closeness = [
        abs(np.corrcoef(pooled(lesions[driver]), pooled(lesions[name]))[0, 1])
        for name in drivers[:2]
        if name in lesions
    ]
    return driver in set(drivers[:2]), max(closeness, default=0) > 0.9


def rim_adds(likeness, in_lesion, in_rim, seed):
    added_value.PERMUTATIONS = 999  # the level is the same with any number
    rng, lesions = np.random.default_rng(seed), hnscc()[0]
    own = lesions.filter(regex="_gl|_ngtdm|firstorder")
    scores = own.apply(normal_score)
    apart = scores.sample(frac=1, random_state=rng).set_axis(scores.index)
    rim = (likeness * scores + np.sqrt(1 - likeness**2) * apart).add_prefix("rim_")
    driver = rng.choice(texture_columns(lesions))
    outcomes = planted(apart[driver] if in_rim else lesions[driver], in_rim or in_lesion, rng)
    data = data_of(pd.concat([lesions, rim], axis=1), outcomes)
    with threadpool_limits(1):
        return regions_test(SPEC, data, data.training, rim.columns).p_value < 0.05


def main(studies):
    with ProcessPoolExecutor() as pool:

        def rate(trial, *given):
            return np.mean(list(pool.map(partial(trial, *given), range(studies), chunksize=10)), axis=0)

        for effect in (0.7, 1.5):
            itself, or_alike = rate(driver_rank, effect)
            print(
                f"log hazard ratio {effect}: first or second {itself:.1%}; it or a near copy {or_alike:.1%}", flush=True
            )
        for name, given in {
            "the lesion matters, and the rim is 0.6 alike": (0.6, 0.7, 0),
            "the lesion matters, and the rim is 0.9 alike": (0.9, 0.7, 0),
            "the rim's own part matters, log hazard ratio 0.5": (0.6, 0, 0.5),
        }.items():
            print(f"{name}: the rim adds in {rate(rim_adds, *given):.1%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
