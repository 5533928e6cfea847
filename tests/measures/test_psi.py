from itertools import combinations
from math import comb

import numpy as np
import pytest

from benchmarks.systems import sample_autoregressive
from nisrun.core.errors import NisrunError
from nisrun.measures.psi import estimate_corrected_criteria
from nisrun.measures.rosas import InformationTerms, estimate_criteria, sum_information


def compute_psi(v, m, order):
    terms = InformationTerms(v, np.array(m), np.zeros(1), np.zeros((1, 1)))
    return terms.compute_criteria(order).psi


def sum_over_subsets(m, order):
    n, coefficients, total = len(m), {}, sum(m)
    for size in range(n - order + 1, n + 1):
        coefficients[size] = size - 1 - sum(c * comb(size, s) for s, c in coefficients.items())
        total -= coefficients[size] * sum(map(min, combinations(m, size)))
    return total


def compute_information(correlation):
    return -np.log(1 - correlation**2) / 2


def test_orders_match_reference():
    actual = [compute_psi(1, [0.7, 0.1, 0.4, 0.2], order) for order in (0, 1, 2, 3, None)]
    assert actual == pytest.approx([-0.4, -0.1, 0.1, 0.3, 0.3])


@pytest.mark.parametrize("n", range(2, 9))
def test_closed_form_equals_sum_over_subsets(n):
    m = np.random.default_rng(n).random((n, 3))
    for order in range(n):
        expected = [sum_over_subsets(column, order) for column in m.T]
        assert sum_information(m, order) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("is_shared", "correlations", "plain", "corrected"),
    [
        (True, (0.9 / 1.1, 0.9 / 2.2**0.5), -1.742313, 0.323879),
        (False, (0.9, 0.9 / 10**0.5), 0.408020, 0.788131),
    ],
)
def test_mean_of_ten_parts_matches_reference(is_shared, correlations, plain, corrected):
    v, m = map(compute_information, correlations)
    expected = [plain, *[corrected] * 9]
    assert [compute_psi(v, [m] * 10, k) for k in range(10)] == pytest.approx(expected, abs=1e-6)
    rng = np.random.default_rng(0)
    x = sample_autoregressive(rng, (100_000, 1 if is_shared else 10), 0.9)
    x = x + is_shared * rng.standard_normal((len(x), 10))
    actual = [estimate_corrected_criteria(x, x.mean(1), order=k).psi for k in (0, None)]
    assert actual == pytest.approx([plain, corrected], rel=0.05)


def test_delta_is_corrected_and_order_zero_is_plain():
    rng = np.random.default_rng(1)
    x = sample_autoregressive(rng, (3000, 1), 0.9) + rng.standard_normal((3000, 4))
    v = x.mean(1)
    plain = estimate_criteria(x[:-2], x[2:], v[:-2], v[2:], "gaussian")
    assert estimate_corrected_criteria(x, v, lag=2, order=0) == plain
    information = compute_information(np.corrcoef(np.c_[v, x][:-2].T, x[2:].T)[:5, 5:])
    expected = (information[0] - information[1:].max(0)).max()
    assert estimate_corrected_criteria(x, v, lag=2).delta == pytest.approx(expected)


@pytest.mark.parametrize(
    ("macro", "options", "message"),
    [
        (np.ones(40), {}, "macro has"),
        (np.full(50, np.nan), {}, "macro has NaN"),
        (np.ones(50), {"lag": 0}, "lag must be"),
        (np.ones(50), {"lag": 45}, "5 pairs"),
        (np.ones(50), {"order": -1}, "order must be"),
    ],
)
def test_invalid_arguments_raise(macro, options, message):
    with pytest.raises(NisrunError, match=message):
        estimate_corrected_criteria(np.ones((50, 2)), macro, **options)
