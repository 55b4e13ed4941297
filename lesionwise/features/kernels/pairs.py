"""Co-occurrence (GLCM) and run-length (GLRLM) features, from one pass over the voxels in each direction."""

import numpy as np

from lesionwise.features.kernels import emphasis
from lesionwise.features.kernels.emphasis import count_log_count, statistics
from lesionwise.features.kernels.intensity import EPSILON, Levels
from lesionwise.features.kernels.region import Neighbours, Region
from lesionwise.support.arrays import Array, Bools, Floats, Ints
from lesionwise.support.numerics import compiled

_GLCM = (
    *("Autocorrelation", "JointAverage", "SumAverage", "SumSquares", "Correlation", "ClusterTendency", "ClusterShade"),
    *("ClusterProminence", "SumEntropy", "Contrast", "DifferenceAverage", "DifferenceVariance", "DifferenceEntropy"),
    *(
        "Id",
        "Idm",
        "Idn",
        "Idmn",
        "InverseVariance",
        "JointEnergy",
        "JointEntropy",
        "MaximumProbability",
        "Imc1",
        "Imc2",
    ),
)
_GLRLM = emphasis.names("ShortRun", "LongRun", "RunLength", "Run", "Run")
_MATRIX_CELLS = 2**21  # held at one time for MCC
_LEAST_MCC = 1e-5  # below it, PyRadiomics takes the root of its own rounding


def features(
    levels: Levels, region: Region, neighbours: Neighbours, *, mcc: bool, ibsi: bool
) -> dict[str, dict[str, float]]:
    """Means over the directions that have any pair, or for runs any line with two voxels. IBSI's runs take them all."""
    offsets, for_pairs, for_runs = region.passes(neighbours)
    if ibsi:  # which has only adjacent neighbours, so the two matrices share their directions
        for_runs = for_pairs
    size = len(levels.greys) - 1 if mcc else 0
    batch = max(_MATRIX_CELLS // max(size, 1) ** 2, 1)
    glcm, glrlm, paired, correlations = np.zeros(len(_GLCM)), np.zeros(len(_GLRLM)), 0, 0.0
    for first in range(0, len(offsets), batch):
        part = slice(first, first + batch)
        matrices = np.zeros((len(offsets[part]), size, size))
        found = _add_directions(
            levels.ranks, levels.greys, levels.counts, region.indices, max(region.inside.shape),
            offsets[part], for_pairs[part], for_runs[part], glcm, glrlm, matrices,
        )  # fmt: skip
        paired += found
        correlations += _maximal_correlations(matrices[:found]) if mcc else np.nan
    lined = np.count_nonzero(for_runs)
    return {
        "glcm": dict(zip(_GLCM, (glcm / paired).tolist(), strict=True), MCC=correlations / paired) if paired else {},
        "glrlm": dict(zip(_GLRLM, (glrlm / lined).tolist(), strict=True)) if lined else {},
    }


def _maximal_correlations(matrices: Floats) -> float:
    """The sum of each matrix's second-largest eigenvalue, by magnitude. A flat region has 1."""
    if matrices.shape[1] == 1:
        return len(matrices)
    second = np.sort(np.abs(np.linalg.eigvalsh(matrices)))[:, -2]
    if np.count_nonzero(faint := matrices[second < _LEAST_MCC]) > len(faint):  # a single cell gives exactly 0
        return np.nan
    return float(second.sum())


@compiled
def _add_directions(
    ranks: Array,
    greys: Ints,
    counts: Ints,
    indices: Array,
    longest: int,
    offsets: Array,
    for_pairs: Bools,
    for_runs: Bools,
    glcm: Floats,
    glrlm: Floats,
    matrices: Floats,
) -> int:
    """Add to `glcm` and `glrlm`, and fill one of `matrices` for each direction that has a pair. Returns how many do."""
    count = len(greys)
    table, lengths = np.empty((count, count + longest + 1), np.int32), np.zeros(len(ranks), np.uint32)
    cells = np.empty(len(ranks), np.uint32)
    paired = 0
    for direction in range(len(offsets)):
        _tally(ranks, indices, offsets[direction], lengths, cells, table)
        runs = _runs(table, counts)
        if for_runs[direction]:
            _add(glrlm, statistics(runs, greys, np.arange(1, runs.shape[1] + 1)))
        if for_pairs[direction]:
            paired += _add_co_occurrence(table, greys, glcm, matrices[paired])
    return paired


@compiled
def _add(totals: Floats, values: Floats) -> None:
    for k in range(len(totals)):
        totals[k] += values[k]


@compiled
def _tally(ranks: Array, indices: Array, offset: int, lengths: Array, cells: Array, table: Array) -> None:
    """One count for each voxel serves both matrices.

    Its row is the higher of the ranks of the voxel and the one behind. Its column is the lower or,
    if they are equal, lies past the ranks by the length of the run so far, less one.
    """
    flat, width, levels = table.ravel(), np.uint32(table.shape[1]), np.uint32(table.shape[0])
    flat[:] = 0
    first, last, step = np.int64(indices[0]), np.int64(indices[-1]) + 1, np.int64(offset)
    # Within a stretch no longer than the offset no voxel waits on another, so the loop runs in SIMD.
    stretch = step if step > 1 else last - first
    for start in range(first, last, stretch):
        own, behind = ranks[start : min(start + stretch, last)], ranks[start - step :]
        own_lengths, lengths_behind, own_cells = lengths[start:], lengths[start - step :], cells[start:]
        for k in range(len(own)):
            rank, other = np.uint32(own[k]), np.uint32(behind[k])
            same = np.uint32(-np.int32(rank == other))  # all ones or all zeros, in place of a branch
            length = np.uint32((lengths_behind[k] + np.uint32(1)) & same)
            own_lengths[k] = length
            own_cells[k] = np.uint32(max(rank, other) * width + (min(rank, other) & ~same) + (levels & same) + length)
    for here in indices:
        flat[cells[here]] += 1


@compiled
def _runs(table: Array, counts: Ints) -> Ints:
    """Runs by rank and length. A run of length n has one voxel at each position up to n.

    Also puts the pairs of equal ranks on the table's diagonal.
    """
    levels, longest = table.shape[0], 1
    for rank in range(1, levels):
        while levels + longest < table.shape[1] and table[rank, levels + longest]:
            longest += 1
    runs = np.zeros((levels, longest), np.int64)
    for rank in range(1, levels):
        equal = 0
        for length in range(1, longest + 1):
            equal += table[rank, levels + length]
        reaching = counts[rank] - equal
        for length in range(1, longest + 1):
            further = table[rank, levels + length]
            runs[rank, length - 1] = reaching - further
            reaching = further
        table[rank, rank] = equal
    return runs


@compiled
def _add_co_occurrence(table: Array, greys: Ints, totals: Floats, matrix: Floats) -> int:
    """Add one direction's features, from the symmetric matrix. Returns 0 if it has no pair."""
    highest = greys[-1]
    marginal, by_sum, by_difference = (
        np.zeros(len(greys), np.int64),
        np.zeros(2 * highest + 1, np.int64),
        np.zeros(highest + 1, np.int64),
    )
    total = most = 0
    energy = logs = 0.0
    for rank in range(1, len(greys)):
        grey, own = greys[rank], 0
        for other in range(1, rank):
            cell = table[rank, other]
            if not cell:
                continue
            own += cell
            marginal[np.uint64(other)] += cell
            by_sum[np.uint64(grey + greys[other])] += 2 * cell
            by_difference[np.uint64(grey - greys[other])] += 2 * cell
            energy += 2.0 * cell * cell
            logs += 2 * count_log_count(cell)
            most = max(most, cell)
        cell = 2 * table[rank, rank]
        marginal[rank] += own + cell
        by_sum[2 * grey] += cell
        by_difference[0] += cell
        energy += float(cell) * cell
        logs += count_log_count(cell)
        most, total = max(most, cell), total + 2 * own + cell
    if not total:
        return 0
    _fill_normalised(matrix, table, marginal, total)

    mean_sum, tendency, shade, prominence = _moments(by_sum, total)
    mean_difference, difference_variance, _, _ = _moments(by_difference, total)
    contrast = difference_variance + mean_difference**2
    variance, covariance = (tendency + contrast) / 4, (tendency - contrast) / 4
    inverse = inverse_moment = normalised = normalised_moment = inverse_variance = 0.0
    for difference in range(len(by_difference)):
        if by_difference[difference]:
            share = by_difference[difference] / total
            inverse += share / (1 + difference)
            inverse_moment += share / (1 + difference**2)
            normalised += share / (1 + difference / highest)
            normalised_moment += share / (1 + (difference / highest) ** 2)
            inverse_variance += share / difference**2 if difference else 0.0
    joint_entropy = np.log2(total) - logs / total
    imc1, imc2 = _information(table, marginal, total, joint_entropy)
    correlation = covariance / (variance + EPSILON) if variance else 1.0
    values = (
        covariance + mean_sum**2 / 4, mean_sum / 2, mean_sum, variance, correlation, tendency, shade, prominence,
        _entropy(by_sum, total), contrast, mean_difference, difference_variance, _entropy(by_difference, total),
        inverse, inverse_moment, normalised, normalised_moment, inverse_variance,
        energy / total / total, joint_entropy, most / total, imc1, imc2,
    )  # fmt: skip
    for place, value in enumerate(values):
        totals[place] += value
    return 1


@compiled
def _fill_normalised(matrix: Floats, table: Array, marginal: Ints, total: int) -> None:
    """The lower half of p(i, j) / sqrt(p(i) p(j)). PyRadiomics' epsilon shows where two rare levels meet."""
    for row in range(len(matrix)):
        for column in range(row + 1):
            count = table[row + 1, column + 1] * (2 if row == column else 1)
            if count:
                product = float(marginal[row + 1]) * marginal[column + 1]
                matrix[row, column] = count / np.sqrt(product + EPSILON * total * total)


@compiled
def _moments(counts: Ints, total: int) -> tuple[float, float, float, float]:
    """The mean index, and the second to fourth central moments."""
    mean = second = third = fourth = 0.0
    for index in range(len(counts)):
        mean += float(index) * counts[index]
    mean /= total
    for index in range(len(counts)):
        weighted = counts[index] * (index - mean) ** 2
        second += weighted
        third += weighted * (index - mean)
        fourth += weighted * (index - mean) ** 2
    return mean, second / total, third / total, fourth / total


@compiled
def _entropy(counts: Ints, total: int) -> float:
    logs = 0.0
    for count in counts:
        logs += count_log_count(count)
    return np.log2(total) - logs / total  # type: ignore[no-any-return]


@compiled
def _information(table: Array, marginal: Ints, total: int, joint_entropy: float) -> tuple[float, float]:
    """The two informational measures of correlation."""
    entropy = _entropy(marginal, total)
    mutual = 2 * entropy - joint_entropy
    if mutual > 1e-6:
        return -mutual / entropy, np.sqrt(1 - np.exp(-2 * mutual))
    # So near independence, the epsilon inside each of PyRadiomics' logarithms shows in the result.
    entropy = joint = crossed = independent = 0.0
    for rank in range(1, len(marginal)):
        if marginal[rank] == total:
            return 0.0, 0.0
        share = marginal[rank] / total
        entropy -= share * np.log2(share + EPSILON)
        for other in range(1, len(marginal)):
            seen = table[max(rank, other), min(rank, other)] * (1 + (rank == other)) / total
            expected = share * marginal[other] / total
            joint -= seen * np.log2(seen + EPSILON)
            crossed -= seen * np.log2(expected + EPSILON)
            independent -= expected * np.log2(expected + EPSILON)
    mutual = independent - joint
    return (joint - crossed) / entropy, np.sqrt(1 - np.exp(-2 * mutual)) if mutual > 1e-12 else np.nan
