"""Whether and where the level of a series changes."""

from math import comb

import numpy as np

from nisrun.core.types import Array

PERMUTATION_CHUNK = 1000
MAX_EXCEEDANCES = 100  # from which the p-value is known to a tenth, and permuting stops


def _compute_scan_statistic(series: Array) -> Array:
    """[series], the largest standardised difference between an interval and the rest."""
    count = series.shape[1]
    sums = np.cumsum(series - series.mean(1, keepdims=True), axis=1)
    starts, stops = np.triu_indices(count, 1)
    sizes = stops - starts
    return (np.abs(sums[:, stops] - sums[:, starts]) / np.sqrt(sizes * (count - sizes))).max(1)


def compute_change_p_value(
    values: Array, permutation_count: int, rng: np.random.Generator
) -> float:
    """The permutation p-value of a constant level, against a step or a temporary change.

    The statistic is that of circular binary segmentation (Olshen et al., 2004).

    Args:
        values: [block], from equally long blocks that do not overlap.
    """
    observed, count = _compute_scan_statistic(values[None])[0], 1
    for start in range(0, permutation_count, PERMUTATION_CHUNK):
        size = min(PERMUTATION_CHUNK, permutation_count - start)
        permuted = rng.permuted(np.tile(values, (size, 1)), axis=1)
        count += int((_compute_scan_statistic(permuted) >= observed - 1e-12).sum())
        if count > MAX_EXCEEDANCES:
            return count / (1 + start + size)
    return count / (1 + permutation_count)


def compute_min_p_value(block_count: int) -> float:
    """The p-value of a clean step after a third of the blocks, below which few changes can get."""
    return block_count / comb(block_count, block_count // 3) if block_count >= 3 else 1.0


def locate_change(values: Array) -> int:
    """The index k at which one level for values[:k] and one for values[k:] fit best."""
    sizes = np.arange(1, len(values))
    sums = np.cumsum(values - values.mean())[:-1]
    return int(sizes[np.argmax(np.square(sums) / (sizes * (len(values) - sizes)))])
