import numpy as np
import pytest
from scipy.linalg import block_diag

from benchmarks.systems import Planted
from nisrun.core.errors import NisrunError
from nisrun.measures.discrete import effective_information
from nisrun.measures.svd import (
    compute_gaussian_reversibility,
    compute_markov_reversibility,
    estimate_gaussian_reversibility,
    estimate_markov_reversibility,
)

LOW_RANK = np.array([[1.2, 0, 0, 0], [0, 1.05, 0, 0]] * 2)
NEARLY_LOW_RANK = np.array(
    [[1.2, 0, 0, 0], [0, 1.05, 0.001, 0], [1.201, 0, 0.01, 0.1], [0, 1.051, 0.03, 0.01]]
)


def approx(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("size", "clear", "bits"), [(3, 0.5, 0.811278), (7, 0.75, 0.543564)])
def test_uniform_block_matches_reference(size, clear, bits):
    matrix = block_diag(np.full((size, size), 1 / size), 1)
    result = compute_markov_reversibility(matrix)
    assert result.singular_values == approx([1, 1] + [0] * (size - 1))
    assert (result.gamma, result.clear_emergence, result.emergence) == approx((2, clear, clear))
    assert effective_information(matrix) == approx(bits)


@pytest.mark.parametrize(
    ("alpha", "threshold", "expected"), [(1, 0, 0), (1, 0.2, 0.675), (2, 0.2, 0.7425), (1, 0.05, 0)]
)
def test_vague_emergence_matches_reference(alpha, threshold, expected):
    matrix = 0.9 * np.kron(np.eye(2), np.full((4, 4), 0.25)) + 0.1 * np.eye(8)
    result = compute_markov_reversibility(matrix, alpha=alpha, threshold=threshold)
    assert (result.gamma, result.emergence) == approx((2 + 6 * 0.1**alpha, expected))


def test_irregular_chain_matches_reference():
    matrix = np.array([[2, 7, 1, 0], [2, 7, 1, 0], [2, 6, 2, 0], [2, 4, 1, 3]]) / 10
    result = compute_markov_reversibility(matrix, threshold=0.2)
    assert result.singular_values == approx([1.313875, 0.290407, 0.096935, 0])
    actual = result.gamma, result.clear_emergence, result.emergence
    assert actual == approx((1.701217, 0.141768, 0.376837))
    assert compute_markov_reversibility(matrix, alpha=2).gamma == approx(1.82)


def test_resampled_threshold_recovers_rank_of_counts():
    matrix = np.kron(np.eye(2), np.full((4, 4), 0.25))
    counts = np.random.default_rng(0).multinomial(2000, matrix)
    assert compute_markov_reversibility(counts).emergence == 0
    result = estimate_markov_reversibility(counts)
    assert (result.kept_rank, result.emergence) == (2, pytest.approx(0.75, abs=0.02))
    assert estimate_markov_reversibility(np.eye(3)[[1, 2, 0]] * 5).emergence == approx(0)


def test_gaussian_systems_match_reference():
    clear = compute_gaussian_reversibility(LOW_RANK, 0.1 * np.eye(4))
    assert clear.singular_values == approx([28.8, 22.05, 0, 0])
    assert (clear.clear_emergence, clear.emergence) == approx((0.4033554993,) * 2)
    for threshold in (None, 1):
        vague = compute_gaussian_reversibility(NEARLY_LOW_RANK, np.eye(4) / 10, threshold=threshold)
        assert vague.singular_values == approx([28.874648, 22.076316, 0.051256, 0.003809])
        assert (vague.kept_rank, vague.emergence) == approx((2, 0.9374196675))
    diagonal = compute_gaussian_reversibility(np.diag([0.9, 0.5, 0.1]), np.diag([0.5, 1, 2]))
    assert diagonal.singular_values == approx([1.62, 0.25, 0.005])
    assert diagonal.curve == approx([0.810742, 0.490509, 0])


def test_gaussian_model_depends_on_units():
    assert compute_gaussian_reversibility(LOW_RANK, 10 * np.eye(4)).emergence == approx(-0.172291)
    d = np.diag([1, 1, 1, 10])
    scaled = compute_gaussian_reversibility(d @ NEARLY_LOW_RANK @ np.linalg.inv(d), 0.1 * d @ d)
    assert scaled.curve[1] == approx(1.512848)
    for noise, expected in (([1, 1, 1], 0), ([1, 100, 100], 1.535057)):
        result = compute_gaussian_reversibility(np.eye(3) / 2, np.diag(noise))
        assert result.curve[0] == approx(expected)


def test_estimate_equals_least_squares_in_any_units():
    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 5).sample(rng, 3000)
    now, later = ((each - each.mean(0)) / x[:-1].std(0) for each in (x[:-1], x[1:]))
    a = np.linalg.lstsq(now, later)[0].T
    expected = compute_gaussian_reversibility(a, np.cov((later - now @ a.T).T, ddof=0))
    result = estimate_gaussian_reversibility(x * [1, 1e-6, 1e5, 3, 1] + 7)
    assert result.curve == approx(expected.curve)
    assert result.kept_rank == 2
    referenced = estimate_gaussian_reversibility(x - x.mean(1, keepdims=True))
    assert len(referenced.curve) == 4
    assert np.isfinite(referenced.curve).all()


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), "square"),
        ([[1, 0], [0, 0]], "Row 1"),
        ([[1.5, -0.5], [0, 1]], "negative"),
        ([[0.9, 0.5], [0.5, 0.5]], "sums to 1.4"),
    ],
)
def test_invalid_transition_matrix_raises(matrix, message):
    with pytest.raises(NisrunError, match=message):
        compute_markov_reversibility(matrix)
