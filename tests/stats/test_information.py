"""The estimator of J, the density weights, the derivatives and the intervals."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from benchmarks.systems import sample_autoregressive
from nisrun.data.folds import Normalization, create_folds
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.state_groups import group_states
from nisrun.models.derivatives import compute_jacobians, integrate_gradients
from nisrun.models.radial_basis import RadialBasisNetwork
from nisrun.models.regression_model import RegressionModel
from nisrun.stats.density import compute_tempered_weights, estimate_log_density
from nisrun.stats.effective_information import Information, estimate_paper_j
from nisrun.stats.intervals import Estimate
from support import create_trajectories


def evaluate_step(x, step, slope=None):
    """The identity encoder with a given step, on each fold of x [..., time, channel]."""
    q, identity = x.shape[-1], RadialBasisNetwork(np.eye(x.shape[-1]), np.zeros(x.shape[-1]))

    class GivenStep(RegressionModel):
        is_step_linear = slope is None

        def step(self, y, mode="mean"):
            return step(y)

        def compute_step_jacobians(self, y, squash=True):
            return slope(y)

    modules = dict.fromkeys(("encoder", "dynamics", "decoder"), identity)
    units = Normalization(np.zeros(q), np.ones(q))
    model = GivenStep(name="given", q=q, kind="continuous", normalization=units, **modules)
    return [Evaluation(model, fold, fold.test) for fold in create_folds(create_trajectories(x))]


def pool_j(evaluations):
    return Information.from_folds([each.information for each in evaluations]).j


def create_pairs(seed, step, q, noise=0.5, count=20_000):
    """[count, 2, q]: trajectories of one step from N(0, I)."""
    rng = np.random.default_rng(seed)
    y = rng.standard_normal((count, q))
    return np.stack([y, step(y) + noise * rng.standard_normal(y.shape)], axis=1)


def test_autoregressive_channels_give_the_exact_j():
    x = sample_autoregressive(np.random.default_rng(0), (50_000, 3), 0.8)
    evaluations = evaluate_step(x, lambda y: 0.8 * y)
    assert pool_j(evaluations) == pytest.approx(0.5108, abs=0.01)
    assert evaluations[0].terms == pytest.approx((0.5108, -np.log(0.8), False), abs=0.02)


@pytest.mark.parametrize(
    ("shape", "a"), [((1000, 200), 0.95), ((500, 100), 0.8), ((240, 300), 0.8), ((300, 150), 0.3)]
)
def test_many_slow_channels_are_not_biased(shape, a):
    x = sample_autoregressive(np.random.default_rng(2), shape, a)
    actual = pool_j(evaluate_step(x, lambda y: a * y))
    tolerance = 0.03 if shape[0] > shape[1] else 0.08  # wide data weigh the training mean little
    assert actual == pytest.approx(-np.log(1 - a**2) / 2, abs=tolerance)


def test_short_samples_of_slow_states_are_not_biased():
    x = sample_autoregressive(np.random.default_rng(1), (60, 600, 4), 0.95)
    mean = np.mean([pool_j(evaluate_step(each, lambda y: 0.95 * y)) for each in x])
    assert mean == pytest.approx(-np.log(1 - 0.95**2) / 2, abs=0.04)


def test_a_singular_jacobian_keeps_the_first_coordinates_information():
    def step(y):
        return y * [1.0, 0, 0]

    x = create_pairs(2, step, 3)
    evaluations = evaluate_step(x, step, lambda y: np.tile(step(np.eye(3)), (len(y), 1, 1)))
    assert 3 * pool_j(evaluations) == pytest.approx(np.log(1 + 1 / 0.25) / 2, abs=0.02)
    assert np.isfinite(evaluations[0].terms.degeneracy)


def test_a_nonlinear_map_follows_the_jacobian_formula():
    x = create_pairs(3, lambda y: np.sin(2 * y), 2, 0.1)
    evaluations = evaluate_step(
        x, lambda y: np.sin(2 * y), lambda y: 2 * np.cos(2 * y)[..., None] * np.eye(2)
    )
    expected = np.log1p((20 * np.cos(2 * x[:, 0])) ** 2).mean() / 2
    assert pool_j(evaluations) == pytest.approx(expected, abs=0.05)


def test_deterministic_dynamics_are_capped_and_marked():
    evaluations = evaluate_step(create_pairs(4, np.negative, 2, 0, 500), np.negative)
    assert evaluations[0].terms.at_floor
    assert pool_j(evaluations) == pytest.approx(11.5, abs=0.02)


@given(seed=st.integers(0, 1000), q=st.integers(2, 5))
def test_j_ignores_affine_changes_of_units(seed, q):
    rng = np.random.default_rng(seed)
    x, matrix = rng.standard_normal((300, q)).cumsum(0), rng.standard_normal((q, q)) + np.eye(q)
    change = np.linalg.qr(rng.standard_normal((q, q))).Q * 10 ** rng.uniform(-3, 3, q)
    shift, inverse = rng.normal(0, 100, q), np.linalg.inv(change)
    changed = evaluate_step(x @ change + shift, lambda y: (y - shift) @ inverse @ matrix @ change)
    assert pool_j(changed) == pytest.approx(
        pool_j(evaluate_step(x, lambda y: y @ matrix)), abs=1e-6
    )
    assert min(each.information.j_by_group.min() for each in changed) >= 0


def test_pseudo_values_give_the_jackknife_of_deleted_groups():
    x = sample_autoregressive(np.random.default_rng(0), (1001, 2), 0.8)
    groups = np.arange(1000) // 100

    def create_information(mask):
        return Information.from_pairs(groups[mask], x[1:][mask], x[:-1][mask], 0.0, 2)

    whole = create_information(groups >= 0)
    deleted = np.array([create_information(groups != k).j for k in range(10)])
    np.testing.assert_allclose(whole.pseudo_values, 10 * whole.j - 9 * deleted)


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
