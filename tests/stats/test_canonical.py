"""J along fixed canonical axes."""

import numpy as np
import pytest

from benchmarks.systems import sample_autoregressive
from nisrun.stats import canonical
from nisrun.stats.canonical import create_block_estimate, fit_canonical_axes


def compute_information(u, v):
    correlations = [np.corrcoef(a, b)[0, 1] for a, b in zip(u.T, v.T, strict=True)]
    return -np.log(1 - np.square(correlations)).sum() / 2


def estimate_within(x):
    products = canonical.jackknife_products(x[1:], x[:-1])
    return canonical.remove_length_bias(canonical.compute_information(products))


def test_estimate_equals_slow_split_half_jackknife():
    x = sample_autoregressive(np.random.default_rng(0), (201, 3), 0.7) + 5

    def estimate_slowly(mask):
        halves = (mask & (np.arange(200) // 100 == half) for half in (0, 1))
        whole, *parts = (compute_information(x[1:][m], x[:-1][m]) for m in (mask, *halves))
        return 2 * whole - np.mean(parts)

    result = estimate_within(x)
    assert result[0] == pytest.approx(estimate_slowly(np.ones(200, bool)))
    expected = [estimate_slowly(np.arange(200) // 20 != block) for block in range(10)]
    np.testing.assert_allclose(result[1:], expected)


@pytest.mark.parametrize("frame_count", [300, 1200])
def test_estimate_is_unbiased_with_more_channels_than_frames(frame_count):
    """Without the correction, the bias at 300 frames is −0.04."""
    x = sample_autoregressive(np.random.default_rng(1), (frame_count, 2000), 0.9)
    j = estimate_within(x)[0] / 2000
    assert j == pytest.approx(-np.log(1 - 0.9**2) / 2, abs=0.008)


def test_interval_covers_true_value():
    series = sample_autoregressive(np.random.default_rng(2), (200, 600, 1), 0.8)
    estimates = (create_block_estimate(estimate_within(x)) for x in series)
    low, high = np.transpose([each.get_interval() for each in estimates])
    assert 0.9 <= np.mean((low < 0.5108) & (high > 0.5108)) <= 0.99


def test_axes_give_log_determinant_ratio_of_mixed_dependent_channels():
    rng = np.random.default_rng(3)
    x = sample_autoregressive(rng, (5000, 3), [0.9, 0.5, 0.1]) @ rng.standard_normal((3, 3))
    x -= x.mean(0)
    predicted = x[:-1] @ np.linalg.lstsq(x[:-1], x[1:])[0]
    total, noise = (np.linalg.slogdet(np.cov(each.T))[1] for each in (x[1:], x[1:] - predicted))
    observed, predicted = (np.c_[each, each.sum(1), 0 * each[:, 0]] for each in (x[1:], predicted))
    axes = fit_canonical_axes(observed, predicted)
    assert axes.shape == (5, 3)
    actual = compute_information(observed @ axes, predicted @ axes)
    assert actual == pytest.approx((total - noise) / 2, abs=1e-4)
