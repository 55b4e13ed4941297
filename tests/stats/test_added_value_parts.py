"""Features that the global test sums apart."""

import numpy as np

from lesionwise.stats.added_value import added_value_p
from lesionwise.stats.outcomes import Outcomes


def p_values(seed, effect):
    """Thirty features share a weak effect, beside 300 close copies of one that has none. Together, and then apart."""
    rng = np.random.default_rng(seed)
    size, shared, noise = rng.standard_normal((3, 200, 1))
    features = np.hstack([shared + 2 * rng.standard_normal((200, 30)), noise + 0.3 * rng.standard_normal((200, 300))])
    outcomes = Outcomes(rng.exponential(size=200) * np.exp(-effect * shared[:, 0]), np.ones(200, bool))
    return [added_value_p(features, size, outcomes, seed, apart) for apart in (None, np.arange(330) < 30)]


def test_many_small_effects_are_not_drowned_by_other_features():
    together, apart = (np.array([p_values(seed, 0.22) for seed in range(30)]) < 0.05).sum(axis=0)
    assert apart > together


def test_with_no_effect_they_rarely_add():
    assert sum(p_values(seed, 0)[1] < 0.05 for seed in range(30)) <= 4
