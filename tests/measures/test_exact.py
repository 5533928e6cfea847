"""Discrete EI, the linear closed forms, mutual information and Rosas' criteria: exact answers."""

import subprocess
import sys
from dataclasses import astuple
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pytest import approx

from nisrun.core.errors import DataError
from nisrun.data_gen.boolean import compute_transition_matrix
from nisrun.data_gen.linear import stationary_covariance
from nisrun.measures import discrete, linear_theory
from nisrun.measures.rosas import estimate_criteria, estimate_psi
from nisrun.stats.mutual_information import (
    estimate_discrete_information,
    estimate_gaussian_information,
    estimate_knn_entropy,
    estimate_ksg_information,
    estimate_mutual_information,
)

BIT = np.log(2)
MARKOV = np.block([[np.full((7, 7), 1 / 7), np.zeros((7, 1))], [np.zeros((1, 7)), 1]])
BOOLEAN = compute_transition_matrix([[2, 3], [2, 3], [0, 1], [0, 1]], [0.3, 0.3, 0.3, 1.0])
BOOLEAN_GROUPS = [2 * (a & b) + (c & d) for a, b, c, d in product((0, 1), repeat=4)]
HEAT = np.diag([0.6, 0.7, 0.4, 0.3]) + np.diag([0.2, 0.1, 0.1], 1) + np.diag([0.2, 0.1, 0.1], -1)
HEAT_NOISE = 0.01 * np.eye(4)


def sample_whitened(rows, columns):
    """Samples whose mean is exactly 0 and whose covariance is exactly the identity."""
    noise = np.random.default_rng(0).standard_normal((rows, columns))
    return np.linalg.qr(noise - noise.mean(axis=0)).Q * np.sqrt(rows)


def sample_correlated(rho, rows=3000, columns=1):
    a, noise = np.split(sample_whitened(rows, 2 * columns), 2, axis=1)
    return a, rho * a + np.sqrt(1 - rho**2) * noise


def compute_gaussian_nats(rho):
    return -np.log(1 - rho**2) / 2


@pytest.mark.parametrize(
    ("matrix", "groups", "micro", "macro", "gain"),
    [
        (MARKOV, [0] * 7 + [1], 0.543564, 1.0, 0.456436),
        (BOOLEAN, BOOLEAN_GROUPS, 1.148579, 1.551829, 0.403249),
    ],
)
def test_discrete_examples_match_published_values(matrix, groups, micro, macro, gain):
    actual_micro = discrete.effective_information(matrix)
    actual_macro = discrete.effective_information(discrete.macro_matrix(matrix, groups))
    assert (actual_micro, actual_macro) == approx((micro, macro), abs=1e-6)
    assert actual_macro - actual_micro == approx(gain, abs=1e-6)


@pytest.mark.parametrize(
    ("matrix", "determinism", "degeneracy"),
    [
        (np.eye(4), 2, 0),
        (np.ones((4, 4)), 0, 0),
        ([[1, 0, 0, 0]] * 4, 2, 2),
        ([[5, 5, 0, 0], [0, 0, 9, 0]], 1.5, 0.5),
    ],
)
def test_determinism_and_degeneracy(matrix, determinism, degeneracy):
    assert discrete.determinism(matrix) == approx(determinism)
    assert discrete.degeneracy(matrix) == approx(degeneracy)
    assert discrete.effective_information(matrix) == approx(determinism - degeneracy)


def test_macro_matrix_weights_states_equally_regardless_of_counts():
    counts = [[900, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 7]]
    macro = discrete.macro_matrix(counts, [5, 5, 2], [5, 5, 2, 2])
    assert macro == approx(np.array([[1, 0], [0.25, 0.75]]))


@settings(derandomize=True, database=None, deadline=None)
@given(arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=8), elements=st.integers(0, 50)))
def test_ei_lies_between_zero_and_log_n(counts):
    counts[counts.sum(axis=1) == 0, 0] = 1
    rows = counts / counts.sum(axis=1, keepdims=True)
    effects = rows.mean(axis=0)
    divergence = sum(rows[i, j] * np.log2(rows[i, j] / effects[j]) for i, j in np.argwhere(rows))
    ei = discrete.effective_information(counts)
    assert 0 <= ei <= np.log2(min(counts.shape)) + 1e-12
    assert ei == approx(divergence / len(rows), abs=1e-12)


@pytest.mark.parametrize("matrix", [[[1, 0], [0, 0]], [[2, -1]], [[np.nan, 1]], [0.5, 0.5], [[]]])
def test_invalid_transition_matrix_raises(matrix):
    with pytest.raises(ValueError, match="transition matrix"):
        discrete.effective_information(matrix)


def test_heat_flow():
    w = linear_theory.best_coarse_graining(HEAT, 1)
    actual = linear_theory.emergence(HEAT, HEAT_NOISE, w)
    assert astuple(actual) == approx((0.0789276, 0.7445640, 0.6656364, 0, 0.6656364), abs=1e-7)


def test_delta_j_terms_sum_and_are_independent_of_box():
    w, noise = [[1, 2, 0, 0], [0, 1, 1, 3]], np.diag([1, 2, 3, 4])
    small, large = (linear_theory.emergence(HEAT, noise, w, side) for side in (1, 10))
    assert small.determinism == approx(np.log(24) / 8 - np.log(9 * 41 - 4 * 4) / 4)
    assert small.determinism + small.degeneracy == approx(small.delta_j)
    assert (large.delta_j, large.j_micro) == approx((small.delta_j, small.j_micro + np.log(10)))


@pytest.mark.parametrize("k", [1, 2, 3])
def test_best_coarse_graining_maximizes_delta_j_of_heat_flow(k):
    alternatives = np.linalg.qr(np.random.default_rng(0).standard_normal((100, 4, k))).Q.mT
    best, *others = (
        linear_theory.emergence(HEAT, HEAT_NOISE, w).delta_j
        for w in (linear_theory.best_coarse_graining(HEAT, k), *alternatives)
    )
    assert best > max(others)


@pytest.mark.parametrize(
    ("modes", "determinants"),
    [
        ([[0, -0.9, 0], [0.9, 0, 0], [0, 0, 0.5]], [0.5, 0.81, 0.405]),  # a rotation
        ([[0.8, 1, 0], [0, 0.8, 0], [0, 0, 0.1]], [0.8, 0.64, 0.064]),  # too few eigenvectors
        (np.diag([0.5, -0.9, 0.5]), [0.9, 0.45, 0.225]),  # a repeated eigenvalue
    ],
)
def test_best_coarse_graining_has_closed_dynamics(modes, determinants):
    mixing = np.array([[2, 1, 0], [0, 1, 1], [1, 0, 3]])
    a = mixing @ modes @ np.linalg.inv(mixing)
    for k, determinant in enumerate(determinants, start=1):
        w = linear_theory.best_coarse_graining(a, k)
        macro, _ = linear_theory.coarse_grain(a, np.eye(3), w)
        assert w @ w.T == approx(np.eye(k))
        assert w @ a == approx(macro @ w, abs=1e-6)
        assert abs(np.linalg.det(macro)) == approx(determinant)


@pytest.mark.parametrize("k", [0, 1, 3])
def test_invalid_macro_dimension_raises(k):
    with pytest.raises(ValueError, match="k must be"):
        linear_theory.best_coarse_graining([[0, -0.9], [0.9, 0]], k)


@pytest.mark.parametrize("q", [1, 2, 3])
@pytest.mark.parametrize(("a", "j"), [(0.8, 0.5108), (0.0, 0.0)])
def test_independent_channels_have_the_same_j_at_every_scale(a, j, q):
    w = np.random.default_rng(0).standard_normal((q, 3))
    assert linear_theory.stationary_j(a * np.eye(3), np.eye(3), w) == approx(j, abs=1e-4)


def test_singular_map_preserves_information_of_first_coordinate():
    assert 3 * linear_theory.stationary_j(np.diag([0.8, 0, 0]), np.eye(3)) == approx(
        compute_gaussian_nats(0.8)
    )


def test_stationary_j_is_log_ratio_of_determinants_in_any_units():
    a = HEAT + np.diag([0.1, -0.2], 2)
    ratio = np.linalg.det(stationary_covariance(a, HEAT_NOISE)) / np.linalg.det(HEAT_NOISE)
    units = np.diag([1e-6, 1, 1e3, 5]) @ np.triu(np.ones((4, 4)))
    assert linear_theory.stationary_j(a, HEAT_NOISE) == approx(np.log(ratio) / 8)
    assert linear_theory.stationary_j(a, HEAT_NOISE, units) == approx(np.log(ratio) / 8)


@pytest.mark.parametrize(("rho", "columns"), [(0.0, 1), (0.6, 1), (0.95, 1), (0.6, 2)])
def test_estimators_against_gaussian_truth(rho, columns):
    a, b = sample_correlated(rho, columns=columns)
    a, expected = 1e-4 * a + 7, columns * compute_gaussian_nats(rho)
    assert estimate_gaussian_information(a, b) == approx(expected, abs=1e-7)
    assert estimate_ksg_information(a, b) == approx(expected, abs=0.04)


@pytest.mark.parametrize(("estimator", "tolerance"), [("gaussian", 1e-6), ("ksg", 0.03)])
def test_constant_and_duplicate_columns_add_no_information(estimator, tolerance):
    a, b = sample_correlated(0.8)
    constant = np.full_like(a, 0.1)
    padded = estimate_mutual_information(np.hstack([a, constant, -3 * a]), b, estimator)
    assert padded == approx(estimate_mutual_information(a, b, estimator), abs=1e-3)
    assert estimate_mutual_information(constant, constant, estimator) == approx(0, abs=tolerance)


def test_ksg_on_tied_values_is_seeded_and_agrees_with_counting():
    a, b = (np.sign(states) for states in sample_correlated(0.8))
    assert estimate_ksg_information(a, b) == approx(estimate_discrete_information(a, b), abs=0.04)
    assert (
        estimate_ksg_information(a, b, seed=1)
        == estimate_ksg_information(a, b, seed=1)
        != estimate_ksg_information(a, b)
    )


def test_knn_entropy():
    gaussian = sample_whitened(3000, 2) * [0.01, 5]
    uniform = np.random.default_rng(0).uniform(0, 3, 3000)
    assert estimate_knn_entropy(gaussian) == approx(np.log(2 * np.pi * np.e * 0.05), abs=0.06)
    assert estimate_knn_entropy(uniform) == approx(np.log(3), abs=0.04)
    assert -np.inf < estimate_knn_entropy(np.ones((50, 2))) < estimate_knn_entropy(gaussian)


def test_estimators_reject_invalid_input():
    with pytest.raises(ValueError, match="paired rows"):
        estimate_gaussian_information(np.ones(4), np.ones(5))
    with pytest.raises(ValueError, match="not 'binned'"):
        estimate_mutual_information([0, 1], [0, 1], "binned")
    with pytest.raises(DataError, match="neighbours"):
        estimate_ksg_information([0, 1, 2], [0, 1, 2])


def compute_parity_criteria_bits(count):
    """Ψ, Δ and Γ of two bits and their parity, each transition repeated count(x, x') times."""
    pairs = list(product(product((0, 1), repeat=2), repeat=2))
    x, x_next = np.repeat(pairs, [count(*pair) for pair in pairs], axis=0).swapaxes(0, 1)
    return (
        np.array(astuple(estimate_criteria(x, x_next, x.sum(1) % 2, x_next.sum(1) % 2, "discrete")))
        / BIT
    )


def test_parity_that_sets_one_bit_is_downward_causation():
    actual = compute_parity_criteria_bits(lambda x, x_next: int(x_next[0] == sum(x) % 2))
    assert actual == approx([0, 1, 1], abs=1e-12)


def test_parity_that_persists_is_causal_decoupling():
    actual = compute_parity_criteria_bits(lambda x, x_next: 99 if sum(x + x_next) % 2 == 0 else 1)
    assert actual == approx([0.919207, 0, 0], abs=1e-6)


def test_mean_of_independent_channels_has_positive_psi():
    x, x_next = sample_correlated(0.9, rows=100, columns=10)
    actual = estimate_criteria(x, x_next, x.mean(1), x_next.mean(1), "gaussian")
    gamma = compute_gaussian_nats(0.9 / np.sqrt(10))
    assert astuple(actual) == approx((0.40802, gamma - compute_gaussian_nats(0.9), gamma), abs=1e-5)
    assert estimate_psi(x, x.mean(1), x_next.mean(1), "gaussian") == actual.psi


@pytest.mark.parametrize("estimator", ["gaussian", "ksg", "discrete"])
def test_rosas_matches_separate_estimates(estimator):
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 200, 3))
    x, x_next = x.round(), (x @ rng.standard_normal((3, 3)) + noise).round()
    v, v_next = x[:, :2] + x[:, 1:], x_next[:, :2] + x_next[:, 1:]

    def estimate_information(a, b):
        return estimate_mutual_information(a, b, estimator)

    whole = estimate_information(v, v_next) - sum(
        estimate_information(channel, v_next) for channel in x.T
    )
    downward = np.array([estimate_information(next_channel, v) for next_channel in x_next.T])
    lateral = [
        sum(estimate_information(next_channel, channel) for channel in x.T)
        for next_channel in x_next.T
    ]
    actual = estimate_criteria(x, x_next, v, v_next, estimator)
    assert astuple(actual) == approx((whole, max(downward - lateral), max(downward)))


@pytest.mark.parametrize("rows", [1, 2, 5, 500])
def test_gaussian_rosas_is_finite_on_degenerate_data(rows):
    a = np.random.default_rng(0).standard_normal((rows, 3)).astype(np.float32)
    x = np.hstack([a, a, 1e20 * a, a[:, :1] + a[:, 1:2], np.full((rows, 1), 0.1, np.float32)])
    actual = estimate_criteria(x, x, x, x, "gaussian")
    assert np.isfinite(astuple(actual)).all()
    assert 0 <= actual.gamma <= -np.log(1e-5) + 1e-9


def test_gaussian_rosas_does_not_import_scipy():
    code = (
        "import sys; from nisrun.measures.rosas import estimate_criteria; x = [0, 1, 3];"
        "estimate_criteria(x, x, x, x, 'gaussian'); print('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
