import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from scipy.optimize import approx_fprime

from benchmarks.systems import Planted
from nisrun.core.errors import NisrunError
from nisrun.measures.autoregression import StateSpaceModel, VarModel, fit_var
from nisrun.measures.dynamical_dependence import (
    compute_dynamical_dependence,
    estimate_dynamical_dependence,
    minimize_dynamical_dependence,
)
from nisrun.measures.subspaces import SpectralObjective, integrate_dependence

FIRST_ORDER = VarModel([[[0.8, 1], [0, 0.9]]], np.eye(2))
SECOND_ORDER = VarModel(
    [
        [[0.5, 0.3, 0], [0, 0.4, 0.3], [0.2, 0, 0.3]],
        [[-0.2, 0, 0.2], [0.1, -0.1, 0], [0, 0.2, -0.3]],
    ],
    np.eye(3),
)


def solve_riccati_dependence(model, basis):
    c = np.hstack(list(model.coefficients))
    n, size = c.shape
    a, k, v = np.vstack([c, np.eye(size - n, size)]), np.eye(size, n), model.covariance
    c, r = basis.T @ c, basis.T @ v @ basis
    p = solve_discrete_are(a.T, c.T, k @ v @ k.T, r, s=k @ v @ basis)
    return np.linalg.slogdet(c @ p @ c.T + r)[1] - np.linalg.slogdet(r)[1]


def create_random_model(rng):
    factor = rng.standard_normal((5, 8))
    return VarModel(0.15 * rng.standard_normal((3, 5, 5)), factor @ factor.T)


def simulate_model(model, rng, trajectory_count, frame_count):
    x = rng.standard_normal((trajectory_count, 50 + frame_count, len(model.covariance)))
    for t in range(model.order, x.shape[1]):
        x[:, t] += sum(x[:, t - 1 - k] @ np.transpose(a) for k, a in enumerate(model.coefficients))
    return x[:, 50:]


@pytest.mark.parametrize(
    ("model", "basis", "expected"),
    [
        (FIRST_ORDER, [1, 0], 0.909829866),
        (FIRST_ORDER, [0, 1], 0),
        (FIRST_ORDER, [1, -10], 0),
        (FIRST_ORDER, [1, 1], 0.287514243),
        (VarModel(FIRST_ORDER.coefficients, [[1, 0.5], [0.5, 2]]), [1, 0], 1.048699478),
        (SECOND_ORDER, [1, 0, 0], 0.188679242),
        (SECOND_ORDER, [1, 1, 1], 0.017008747),
        (SECOND_ORDER, np.eye(3, 2), 0.138338703),
    ],
)
def test_var_matches_reference(model, basis, expected):
    assert compute_dynamical_dependence(model, basis) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("covariance", "expected"),
    [
        ([[1, 0.2, 0.1], [0.2, 0.8, 0.05], [0.1, 0.05, 1.2]], 2.72658966591e-4),
        (np.eye(3), 2.8748103792e-4),
    ],
)
def test_state_space_model_matches_reference(covariance, expected):
    model = StateSpaceModel(
        [[0.4, 0.05, 0], [0, 0.3, 0.02], [0.01, 0, 0.2]],
        [[1, 0.2, 0], [0, 1, 0.1], [0.1, 0, 1]],
        [[0.1, 0, 0.02], [0.01, 0.12, 0], [0, 0.02, 0.08]],
        covariance,
    )
    actual = compute_dynamical_dependence(model, [[1, 0], [0.2, 1], [0.3, -0.1]])
    assert actual == pytest.approx(expected, abs=1e-12)


def test_minima_match_reference():
    line, plane = (minimize_dynamical_dependence(SECOND_ORDER, m, start_count=30) for m in (1, 2))
    assert np.unique(line.values.round(6)) == pytest.approx([0.003744, 0.037968], abs=1e-6)
    assert np.abs(line.basis[:, 0]) == pytest.approx([0.5688, 0.6800, 0.4626], abs=2e-4)
    assert np.unique(plane.values.round(6)) == pytest.approx([0.003122, 0.034739], abs=1e-6)
    assert plane.shares == pytest.approx([0.4640, 0.7046, 0.8314], abs=2e-4)


@pytest.mark.parametrize("seed", range(3))
def test_spectrum_and_minimum_equal_riccati_solution(seed):
    rng = np.random.default_rng(seed)
    model, basis = create_random_model(rng), rng.standard_normal((5, 1 + seed))
    expected = solve_riccati_dependence(model, basis)
    assert compute_dynamical_dependence(model, basis) == pytest.approx(expected, abs=1e-9)
    minima = minimize_dynamical_dependence(model, 1 + seed, start_count=5)
    assert minima.value == pytest.approx(solve_riccati_dependence(model, minima.basis), abs=1e-8)
    assert minima.value < expected


def test_batched_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    model, bases = create_random_model(rng), rng.standard_normal((2, 3, 5))
    values, gradients = SpectralObjective.from_model(model, 16).evaluate(bases)
    assert values == pytest.approx(integrate_dependence(model, bases, 16))
    expected = approx_fprime(
        bases.ravel(), lambda flat: integrate_dependence(model, flat.reshape(2, 3, 5), 16).sum()
    )
    assert gradients.ravel() == pytest.approx(expected, abs=1e-5)


def test_estimates_recover_model_from_samples():
    x = simulate_model(SECOND_ORDER, np.random.default_rng(0), 100, 500) * [1, 1e-4, 1e3] + 5
    estimate = estimate_dynamical_dependence(x, x[..., :1])
    assert estimate.dependence == pytest.approx(0.188679, abs=0.01)
    samples = simulate_model(SECOND_ORDER, np.random.default_rng(0), 20, 3000)
    orders = [estimate_dynamical_dependence(each, each[:, 0]).micro_order for each in samples]
    assert orders.count(2) >= 18
    fitted = fit_var(x)
    assert fitted.model.order == 2
    basis = np.linalg.solve(fitted.projection, [1, 0, 0])
    assert compute_dynamical_dependence(fitted.model, basis) == pytest.approx(0.188679, abs=0.01)


def test_var_order_is_chosen_on_data():
    model = VarModel([0.3 * np.eye(2), *np.zeros((3, 2, 2)), [[0, 0.4], [0.4, 0]]], np.eye(2))
    assert fit_var(simulate_model(model, np.random.default_rng(0), 10, 300)).model.order == 5


def test_white_noise_has_no_bias_with_few_pairs():
    samples = np.random.default_rng(0).standard_normal((30, 300, 40))
    estimates = [estimate_dynamical_dependence(x, x[:, :3]) for x in samples]
    assert np.mean([each.dependence for each in estimates]) == pytest.approx(0, abs=0.03)
    assert np.mean([each.predictability for each in estimates]) == pytest.approx(0, abs=0.03)


def test_rank_deficient_channels_equal_independent_subset():
    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 6).sample(rng, 2000)
    x -= x.mean(1, keepdims=True)
    full, subset = (estimate_dynamical_dependence(each, x[:, 0]) for each in (x, x[:, :5]))
    assert full.dependence == pytest.approx(subset.dependence, abs=1e-8)
    full, subset = (minimize_dynamical_dependence(fit_var(e).model, 1) for e in (x, x[:, :5]))
    assert full.value == pytest.approx(subset.value, abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VarModel([1.2 * np.eye(2)], np.eye(2)), "unstable"),
        (lambda: VarModel([np.eye(2) / 2], np.ones((2, 2))), "positive definite"),
        (lambda: VarModel(np.eye(2), np.eye(2)), "order, n, n"),
        (lambda: compute_dynamical_dependence(FIRST_ORDER, np.ones((2, 2))), "dependent"),
        (lambda: minimize_dynamical_dependence(FIRST_ORDER, 2), "from 1 to 1"),
        (lambda: estimate_dynamical_dependence(np.eye(20), np.arange(20)), "too few"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(NisrunError, match=message):
        call()
