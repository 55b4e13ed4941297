"""The sixteen statistics of a matrix of grey level against size: of runs, of zones, or of dependence."""

import numpy as np

from lesionwise.support.arrays import Floats, Ints
from lesionwise.support.numerics import compiled

_COUNT_LOG_COUNT = np.arange(4096) * np.log2(np.arange(4096).clip(1))


def names(small: str, large: str, size: str, unit: str, variance: str) -> tuple[str, ...]:
    """PyRadiomics' names for the sixteen, from the words that one class uses."""
    return (
        *(f"{small}Emphasis", f"{large}Emphasis", f"LowGrayLevel{unit}Emphasis", f"HighGrayLevel{unit}Emphasis"),
        *(f"{extent}{level}GrayLevelEmphasis" for extent in (small, large) for level in ("Low", "High")),
        *(
            "GrayLevelNonUniformity",
            "GrayLevelNonUniformityNormalized",
            f"{size}NonUniformity",
            f"{size}NonUniformityNormalized",
        ),
        *("GrayLevelVariance", f"{variance}Variance", f"{variance}Entropy", f"{variance}Percentage"),
    )


@compiled
def count_log_count(count: int) -> float:
    """Entropy is log2(N) - sum(c log2 c) / N, and most counts are small enough to look up."""
    return _COUNT_LOG_COUNT[count] if count < len(_COUNT_LOG_COUNT) else count * np.log2(count)  # type: ignore[no-any-return]


@compiled
def statistics(counts: Ints, greys: Ints, sizes: Ints) -> Floats:
    """`counts` has a row for each of `greys` and a column for each of `sizes`."""
    found, by_size = np.zeros(16), np.zeros(len(sizes))
    total = voxels = grey_sum = grey_squares = 0.0
    for rank in range(1, len(greys)):
        own = small = large = 0.0
        for column in range(len(sizes)):
            count = counts[rank, column]
            if count:
                size = float(sizes[column])
                own += count
                small += count / (size * size)
                large += count * size * size
                by_size[column] += count
                found[14] += count_log_count(count)
        square, from_first = float(greys[rank]) ** 2, float(greys[rank] - greys[1])
        for place, value in enumerate(
            (
                small,
                large,
                own / square,
                own * square,
                small / square,
                small * square,
                large / square,
                large * square,
                own * own,
            )
        ):
            found[place] += value
        total += own
        grey_sum += own * from_first
        grey_squares += own * from_first * from_first
    for column in range(len(sizes)):
        voxels += by_size[column] * sizes[column]
        found[10] += by_size[column] ** 2
    for column in range(len(sizes)):
        found[13] += by_size[column] * (sizes[column] - voxels / total) ** 2
    found[9], found[11], found[12] = found[8] / total, found[10] / total, grey_squares - grey_sum * grey_sum / total
    for place in range(15):
        found[place] /= total
    found[14], found[15] = np.log2(total) - found[14], total / voxels
    return found
