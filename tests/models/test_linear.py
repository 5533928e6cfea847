"""The closed-form fits, against scikit-learn and textbook formulas."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.linear_model import LinearRegression, Ridge

from nisrun.core.constants import DEFAULT_CONSTANTS
from nisrun.models.linear import Moments, fit_linear
from nisrun.models.radial_basis import fit_radial_basis
from nisrun.models.regression_model import apply_module


def create_pairs(count, p=6, seed=0):
    """Correlated x, and x' from a step of rank 2."""
    system, rng = np.random.default_rng(p), np.random.default_rng(seed)
    x = rng.standard_normal((count, p)) @ system.standard_normal((p, p)) / p**0.5 + 0.3
    step = system.standard_normal((p, 2)) @ system.standard_normal((2, p)) / p
    return x, x @ step + 0.3 * rng.standard_normal(x.shape) - 0.2, step


def test_chunked_moments_equal_numpy_covariance():
    x, x_next, _ = create_pairs(500)
    moments = Moments.from_chunks([(x[:123], x_next[:123]), (x[123:], x_next[123:])])
    expected = np.cov(x.T, x_next.T, bias=True)
    np.testing.assert_allclose(moments.covariance, expected[:6, :6])
    np.testing.assert_allclose(moments.cross_covariance, expected[:6, 6:])
    np.testing.assert_allclose(moments.next_covariance, expected[6:, 6:])


@pytest.mark.parametrize("factor", [0, 3])
def test_step_equals_ridge_regression(factor, monkeypatch):
    x, x_next, _ = create_pairs(2000)
    moments = Moments.from_chunks([(x, x_next)])
    monkeypatch.setattr("nisrun.models.linear.RIDGE_FACTORS", (factor,))
    monkeypatch.setattr("nisrun.models.linear.SINGULAR_VALUE_THRESHOLDS", ())
    step = fit_linear(moments, moments).step
    own = np.diag(np.diag(moments.cross_covariance) / np.diag(moments.covariance))
    candidates = [
        prior + Ridge(factor * 6 + 1e-12).fit(x, x_next - x @ prior).coef_.T
        for prior in (0 * own, own)
    ]
    assert min(np.abs(step - each).max() for each in candidates) < 1e-8


def test_leading_coordinates_equal_reduced_rank_regression():
    x, x_next, _ = create_pairs(5000)
    moments = Moments.from_chunks([(x, x_next)])
    linear = fit_linear(moments, moments)
    ols = LinearRegression().fit(x, x_next)
    axes = np.linalg.svd((x - x.mean(0)) @ ols.coef_.T, full_matrices=False).Vh[:2].T
    assert subspace_angles(linear.basis[:, :2], ols.coef_.T @ axes).max() < 1e-2
    np.testing.assert_allclose(np.cov((x @ linear.basis).T, bias=True), np.eye(6), atol=1e-9)
    np.testing.assert_allclose(linear.basis @ linear.inverse_basis, np.eye(6), atol=1e-9)
    y, y_next = x @ linear.basis[:, :2], x_next @ linear.basis[:, :2]
    steps = (linear.compute_macro_step(2), y, y_next), (linear.compute_backward_step(2), y_next, y)
    for (matrix, offset), cause, effect in steps:
        expected = LinearRegression().fit(cause, effect)
        np.testing.assert_allclose(matrix, expected.coef_.T, atol=1e-3)
        np.testing.assert_allclose(offset, expected.intercept_, atol=1e-3)


def test_shrinkage_beats_least_squares_on_few_pairs():
    (x, x_next, step), validation = create_pairs(200, 40), create_pairs(200, 40, seed=1)[:2]
    linear = fit_linear(Moments.from_chunks([(x, x_next)]), Moments.from_chunks([validation]))
    ols, test = LinearRegression().fit(x, x_next).coef_.T, create_pairs(2000, 40, seed=2)[0]
    error, ols_error = (np.var(test @ (each - step)) for each in (linear.step, ols))
    assert error < ols_error / 2


@pytest.mark.parametrize("curvature", [0, 1])
def test_radial_basis_units_are_used_only_for_nonlinear_targets(curvature):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (4000, 2))
    expected = x @ [[1, 2], [0, -1]] + curvature * np.sin(2 * x) * x[:, ::-1]
    targets = expected + 0.2 * rng.standard_normal(x.shape)
    module = fit_radial_basis(
        (x[:3000], targets[:3000]), (x[3000:], targets[3000:]), DEFAULT_CONSTANTS
    )
    assert module.is_linear == (not curvature)
    assert np.std(apply_module(module, x) - expected) < 0.06
