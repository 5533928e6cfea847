"""The step to which a source rounded each channel."""

import numpy as np

from nisrun.preprocessing.recording import Floats

MAX_FRAMES, MAX_VALUES = 6000, 150_000
SAMPLE_SIZE = 12  # the values, or gaps between values, that must all lie on a grid


def estimate_resolution(values: Floats) -> Floats:
    """[channel], the coarsest grid that the largest of the finite `values` [frame, channel] lie on.

    The grids are powers of ten (fixed decimals or significant digits), the least gap between values
    (a converter's step) and float32's spacing. It is 0 for none, and for counts, which are exact.
    """
    sample = values[: np.clip(MAX_VALUES // values.shape[1], 200, MAX_FRAMES)].astype(np.float64)
    if len(sample) < 4 * (SAMPLE_SIZE + 1):
        return np.zeros(values.shape[1])
    quarter = np.sort(np.abs(sample), axis=0)[-len(sample) // 4 :].copy()
    largest = quarter[-SAMPLE_SIZE:]
    is_single = (largest == largest.astype(np.float32)).all(axis=0)
    resolution = np.spacing(largest[-1].astype(np.float32)) * is_single
    tolerance = np.where(is_single, 2e-7, 1e-14) * largest
    magnitude = np.floor(np.log10(np.where(largest[-1] > 0, largest[-1], 1)))
    for digits in range(10, 0, -1):
        step = 10.0 ** (magnitude - digits)
        on_grid = np.abs(largest - step * np.round(largest / step)) <= tolerance
        resolution = np.where(on_grid.all(axis=0) & (step > 8 * tolerance[-1]), step, resolution)

    sample.sort(axis=0)
    gaps = np.diff(sample, axis=0)
    gaps[(gaps <= tolerance[-1]) | (np.abs(sample[1:]) < quarter[0])] = np.inf
    gaps = np.sort(gaps, axis=0)[:SAMPLE_SIZE]
    multiples = gaps / gaps[0]
    on_grid = ~(np.abs(multiples - np.round(multiples)) > 0.12).any(axis=0) & np.isfinite(gaps[0])
    resolution = np.where(on_grid, np.maximum(resolution, gaps[0]), resolution)
    is_count = (sample[0] == 0) & (sample % 1 == 0).all(axis=0)
    return np.where(is_count | (sample[0] == sample[-1]), 0.0, resolution)
