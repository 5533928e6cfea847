"""The parts of the equations' estimator, each against a slow or exact answer."""

from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import expm

from nisrun.stats.polynomials import (
    PolynomialSystem,
    evaluate_monomials,
    evaluate_unbiased_monomials,
    format_monomial,
    list_monomials,
)
from nisrun.stats.rate_regression import Design, Segments
from nisrun.stats.subset_selection import select_subset


def test_monomials_have_their_names_and_values():
    monomials = list_monomials(2, 3)
    values = evaluate_monomials(monomials, np.array([[2.0, 3.0]]))[0]
    by_name = dict(zip(map(format_monomial, monomials), values, strict=True))
    assert len(by_name) == 10
    assert [by_name[name] for name in ("1", "y2", "y1*y2", "y1^2*y2", "y2^3")] == [1, 3, 6, 12, 27]


def test_unbiased_monomials_average_to_those_of_the_clean_state():
    rng, monomials = np.random.default_rng(0), list_monomials(2, 3)
    state, noise = np.array([1.0, -2.0]), np.array([[0.5, 0.3], [0.3, 0.4]])
    y = rng.multivariate_normal(state, noise, 200_000)
    actual = evaluate_unbiased_monomials(monomials, y, noise).mean(0)
    np.testing.assert_allclose(actual, evaluate_monomials(monomials, state[None])[0], atol=0.05)


def test_linear_flow_matches_matrix_exponential():
    matrix = np.array([[-0.02, 0.1], [-0.1, 0]])
    system = PolynomialSystem(list_monomials(2, 1), np.r_[[[0, 0]], matrix], is_map=False)
    np.testing.assert_allclose(system.advance_states(np.eye(2), 10), expm(10 * matrix), atol=1e-5)


@pytest.mark.parametrize("window", [3, 4, 9])
def test_averaged_rates_equal_the_slope_of_a_cubic(window):
    t, design, starts = np.arange(20.0)[:, None], Design(window, 1, 1), np.arange(5)
    actual = design.average_rates(3 * t**2 - 4, starts)
    np.testing.assert_allclose(actual, design.compute_slopes(t**3 - 4 * t, starts))


def test_windows_stay_inside_segments():
    segments = Segments(np.zeros((11, 1)), np.array([4, 2, 5]))
    assert segments.list_starts(3).tolist() == [0, 1, 6, 7, 8]
    assert segments.list_starts(2, 2).tolist() == [0, 2, 4, 7, 9]


@pytest.mark.parametrize("seed", range(10))
def test_subset_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((9, 7)) + 2 * rng.standard_normal((9, 1))
    target, penalties = (
        matrix[:, :3] @ rng.normal(0, 2, 3) + rng.normal(size=9),
        rng.uniform(2, 6, 7),
    )

    def compute_cost(subset):
        columns = matrix[:, list(subset)]
        residual = target - columns @ np.linalg.lstsq(columns, target)[0]
        return residual @ residual + penalties[list(subset)].sum()

    expected = min((s for k in range(8) for s in combinations(range(7), k)), key=compute_cost)
    assert select_subset(matrix, target, penalties, 20) == list(expected)
