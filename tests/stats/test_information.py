"""The estimator of J, the density weights, the derivatives and the intervals."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.fft import dct
from scipy.special import logsumexp

from benchmarks.systems import sample_autoregressive
from nisrun.measures.state_groups import group_states
from nisrun.models.derivatives import compute_jacobians, integrate_gradients
from nisrun.stats.density import compute_tempered_weights, estimate_log_density
from nisrun.stats.effective_information import estimate_information, estimate_paper_j
from nisrun.stats.intervals import Estimate
from nisrun.stats.logdet_bias import _compute_leverages


def create_linear_pairs(seed, step, count=20_000):
    rng = np.random.default_rng(seed)
    y = rng.standard_normal((count, len(step)))
    return y, y @ step + 0.5 * rng.standard_normal(y.shape), y @ step


def test_autoregressive_channels_give_the_exact_j():
    x = sample_autoregressive(np.random.default_rng(0), (50_000, 3), 0.8)
    result = estimate_information(x[:-1], x[1:], 0.8 * x[:-1], None)
    assert result.j == pytest.approx(0.5108, abs=0.01)
    assert result.degeneracy == pytest.approx(-np.log(0.8), abs=0.001)
    assert not result.at_floor


@pytest.mark.parametrize(
    ("shape", "a"), [((1000, 200), 0.95), ((500, 100), 0.8), ((240, 300), 0.8), ((300, 150), 0.3)]
)
def test_many_slow_channels_are_not_biased(shape, a):
    """A second-order correction leaves the first case 0.53 too low."""
    x = sample_autoregressive(np.random.default_rng(2), shape, a)
    result = estimate_information(x[:-1], x[1:], a * x[:-1], None)
    assert result.j == pytest.approx(-np.log(1 - a**2) / 2, abs=0.03)


@pytest.mark.parametrize("frequency", [0.3, np.pi / 10])
def test_tones_are_not_taken_for_few_independent_samples(frequency):
    angles = frequency * np.arange(1001)[:, None] * [1, 2, 3]
    x = np.c_[np.sin(angles), np.cos(angles)]
    x += 0.1 * np.random.default_rng(3).standard_normal(x.shape)
    result = estimate_information(x[:-1], x[1:], x[:-1] @ np.linalg.lstsq(x[:-1], x[1:])[0], None)
    assert result.j == pytest.approx(-np.log(1 - (0.5 / 0.51) ** 2) / 2, abs=0.04)


def test_leverages_equal_those_of_explicit_cosines():
    z = np.random.default_rng(4).standard_normal((37, 5))
    powers = dct(z, axis=0, norm="ortho")[1:] ** 2 / len(z)
    expected = np.c_[powers[:, :2].sum(1), powers[:, 2:].sum(1)]
    np.testing.assert_allclose(_compute_leverages(z, np.array([0, 2])), expected)


def test_short_samples_of_slow_states_are_not_biased():
    x = sample_autoregressive(np.random.default_rng(1), (300, 600, 4), 0.95)
    mean = np.mean([estimate_information(s[:-1], s[1:], 0.95 * s[:-1], None).j for s in x])
    assert mean == pytest.approx(-np.log(1 - 0.95**2) / 2, abs=0.04)  # uncorrected: 0.08 too low


def test_a_singular_jacobian_keeps_the_first_coordinates_information():
    step = np.diag([1.0, 0, 0])
    result = estimate_information(
        *create_linear_pairs(2, step), lambda y: np.tile(step, (len(y), 1, 1))
    )
    assert 3 * result.j == pytest.approx(np.log(1 + 1 / 0.25) / 2, abs=0.02)
    assert np.isfinite(result.degeneracy)


def test_a_nonlinear_map_follows_the_jacobian_formula():
    rng = np.random.default_rng(3)
    y = rng.standard_normal((20_000, 1))
    y_next = np.sin(2 * y) + 0.1 * rng.standard_normal(y.shape)
    result = estimate_information(
        y, y_next, np.sin(2 * y), lambda at: 2 * np.cos(2 * at)[..., None]
    )
    assert result.j == pytest.approx(np.log1p((20 * np.cos(2 * y)) ** 2).mean() / 2, abs=0.05)


def test_deterministic_dynamics_are_capped_and_marked():
    y = np.random.default_rng(4).standard_normal((500, 2))
    result = estimate_information(y, y, y, None)
    assert result.at_floor
    assert result.j == pytest.approx(11.5, abs=0.02)


@given(seed=st.integers(0, 1000), q=st.integers(1, 5))
def test_j_ignores_affine_changes_of_units(seed, q):
    rng = np.random.default_rng(seed)
    states = create_linear_pairs(seed, rng.standard_normal((q, q)), 500)
    change = np.linalg.qr(rng.standard_normal((q, q))).Q * 10 ** rng.uniform(-4, 4, q)
    shift = rng.normal(0, 100, q)
    changed = estimate_information(*(each @ change + shift for each in states), None)
    assert changed.j == pytest.approx(estimate_information(*states, None).j, abs=1e-6)
    assert changed.j >= 0


def test_paper_j_is_the_published_formula():
    result = estimate_paper_j(
        np.array([0.01, 0.04]), lambda y: np.log(0.5), 1, np.random.default_rng(0)
    )
    expected = np.log(2) - (1 + np.log(2 * np.pi)) / 2 - np.log(0.0004) / 4 + np.log(0.5) / 2
    assert result == pytest.approx(expected)


def test_the_density_equals_a_plain_sum_over_kernels():
    y, centers = np.random.default_rng(5).standard_normal((3000, 3)), np.arange(0, 3000, 20)
    exponents = -np.square(y[:, None] - y[centers]).sum(-1) / (2 * 0.4**2)
    exponents[centers, np.arange(len(centers))] = -np.inf
    np.testing.assert_allclose(
        estimate_log_density(y, centers, 0.4), logsumexp(exponents, 1), atol=1e-3
    )


@pytest.mark.parametrize("q", [1, 100])
def test_weights_favour_rare_states_without_collapsing(q):
    rng = np.random.default_rng(6)
    y = rng.standard_normal((5000, q))
    weights = compute_tempered_weights(y, rng)
    assert weights.mean() == pytest.approx(1)
    assert weights.sum() ** 2 / np.square(weights).sum() >= 2500
    assert stats.spearmanr(weights, np.square(y).sum(1)).statistic > 0.7


def apply_curve(x):
    return torch.stack([x[:, 0] * x[:, 1].sin(), x.square().sum(1).tanh()], dim=1)


def test_jacobians_equal_autograd_point_by_point():
    x = np.random.default_rng(7).standard_normal((9, 3))
    slow = [
        torch.autograd.functional.jacobian(apply_curve, torch.tensor(row[None]))[0, :, 0]
        for row in x
    ]
    np.testing.assert_allclose(
        compute_jacobians(apply_curve, x, 2, chunk_size=5), np.stack(slow), atol=1e-5
    )


def test_integrated_gradients_sum_to_the_change_in_the_output():
    x, baseline = np.random.default_rng(8).standard_normal((9, 3)), np.array([0.1, 0.2, -0.3])
    attributions = integrate_gradients(
        lambda at: compute_jacobians(apply_curve, at, 2, 99), x, baseline, 12
    )
    change = apply_curve(torch.tensor(x)) - apply_curve(torch.tensor(baseline[None]))
    np.testing.assert_allclose(attributions.sum(-1), change, atol=1e-3)


def test_intervals_equal_students_and_welchs():
    rng = np.random.default_rng(9)
    a, b = rng.normal(0.3, 1, 8), rng.normal(0, 3, 14)
    first, second = (Estimate.from_groups(each, np.ones(len(each))) for each in (a, b))
    assert first.get_interval() == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    assert (first - second).p_value == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_an_interval_covers_the_spread_between_seeds():
    folds = np.repeat(np.arange(5), 100)
    values = np.array([0.0, 0.1, -0.1, 0.2, 0.05])[folds]
    estimate = Estimate.from_folds(values, np.ones(500), folds)
    assert estimate.get_interval() == pytest.approx(
        stats.ttest_1samp(values[::100], 0).confidence_interval()
    )


def test_states_that_the_model_confuses_stay_one_group():
    visits, on = np.full(3, 1000.0), np.array([[100.0], [900], [500]])
    assert len(set(group_states(on / 1000, visits, on, "binary"))) == 3
    assert len(set(group_states(np.full((3, 1), 0.5), visits, on, "binary"))) == 1
