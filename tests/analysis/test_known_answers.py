"""Whole fits with default settings, against exact values."""

from itertools import islice

import numpy as np
import pytest

import nisrun
from benchmarks.systems import (
    compute_sir_j,
    sample_autoregressive,
    sample_curved_surface,
    sample_henon,
)
from nisrun.measures.linear_theory import stationary_j
from nisrun.models.derivatives import integrate_gradients
from nisrun.runner.sources import load_source
from nisrun.stats.canonical import NOISE_FLOOR
from support import create_job, run_job


def test_the_sir_formula_gives_the_reference_values():
    values = [compute_sir_j(sigma) for sigma in (1e-4, 1e-3, 1e-2, 0.03, 0.1, 1)]
    assert values == pytest.approx([8.04, 5.74, 3.44, 2.34, 1.18, 0.02], abs=0.006)


@pytest.mark.parametrize("sigma", [1e-4, 0.02])
def test_sir_reaches_the_exact_j_and_the_noise_floor(sigma):
    row = run_job(f"noise.sigma={sigma}", "seed=11").rows[0]
    assert row["j"] == pytest.approx(compute_sir_j(sigma), abs=0.05)
    assert row["j_micro"] == pytest.approx(compute_sir_j(sigma) / 2, abs=0.05)
    assert row["mae"] == pytest.approx(sigma * np.sqrt(2.5 / np.pi), rel=0.03)


def test_sir_has_no_emergence_at_high_noise():
    assert abs(run_job("noise.sigma=1", "seed=11").rows[0]["delta_j"]) <= 0.03


def test_sir_generalises_outside_its_training_region():
    regions = "sim.train_region=partial", "sim.test_region=outside"
    row = run_job("model=auto", "noise.sigma=0.03", *regions, "seed=11").rows[0]
    assert 0.026 < row["mae_rollout"] <= 0.029


def test_a_networks_pull_toward_its_training_region_does_not_accumulate():
    """Iterating the one-step model tripled the error in ten steps."""
    regions = "sim.train_region=partial", "sim.test_region=outside"
    errors = run_job("noise.sigma=0.03", *regions, "seed=1").evaluation.rollout_errors
    assert errors[-1] < 1.25 * errors[0]


def test_the_spring_is_deterministic_at_the_noise_floor():
    row = run_job("sim=spring", "seed=11").rows[0]
    assert row["mae"] == pytest.approx(np.sqrt(2 / np.pi), rel=0.03)
    assert row["at_floor"]


@pytest.mark.parametrize(
    ("sim", "sizes", "micro", "macro"),
    [("markov", [1, 7], 0.543564, 1), ("boolean", [1, 3, 3, 9], 1.148579, 1.551829)],
)
def test_discrete_groups_and_their_ei_are_recovered(sim, sizes, micro, macro):
    result = run_job(f"sim={sim}", "seed=11")
    row = result.rows[0]
    assert sorted(np.bincount(result.evaluation.transitions.groups)) == sizes
    assert (row["ei_bits_micro"], row["ei_bits_macro"]) == pytest.approx((micro, macro), abs=0.02)
    assert row["j"] == pytest.approx(row["determinism"] - row["degeneracy"])
    assert row["j_micro"] == pytest.approx(row["ei_bits_micro"] * np.log(2) / row["p"])


def test_a_linear_systems_micro_j_is_that_of_its_canonical_correlations():
    sim = create_job("sim=linear").sim
    row = run_job("sim=linear", "seed=11").rows[0]
    assert row["j_micro"] == pytest.approx(stationary_j(sim["a"], sim["covariance"]), abs=0.05)


def test_free_boids_keep_skill_and_track_flock_centers():
    options = "sim=boids", "sim.start=free", "noise.delta_max=0.1", "seed=11"
    result, test = run_job(*options), load_source(create_job(*options)).simulation.test
    path = np.stack(list(islice(result.evaluation.model.rollout(test.observed[:, 0]), 50)), axis=1)
    residual = path.reshape(-1, 50, 2, 8, 4).mean(3) - test.truth[:, 1:].reshape(-1, 50, 2, 4)
    assert result.rows[0]["skill_kept"] >= 0.95
    assert np.linalg.norm(residual[..., :2], axis=-1).mean() <= 3


@pytest.mark.parametrize(("a", "exact", "tolerance"), [(0, 0, 0.02), (0.8, 0.5108, 0.05)])
def test_independent_channels_show_no_emergence(a, exact, tolerance):
    fit = nisrun.fit(sample_autoregressive(np.random.default_rng(11), (20_000, 5), a), q=2)
    assert (fit.j, fit.summary["j_micro"]) == pytest.approx((exact, exact), abs=tolerance)
    assert abs(fit.delta_j) <= tolerance


def test_the_henon_map_is_learned_in_any_units():
    rng = np.random.default_rng(11)
    x = sample_henon(rng, 8000)
    fit = nisrun.fit(x, q=2)
    assert fit.summary["skill"] >= 0.85
    assert nisrun.fit(x, q=2, overrides={"train.steps": 0}).summary["skill"] < 0.5
    rescaled = nisrun.fit(x * 10 ** rng.uniform(-4, 4, 6) + rng.normal(0, 100, 6), q=2)
    assert rescaled.delta_j == pytest.approx(fit.delta_j, abs=0.02)

    attributions = integrate_gradients(fit.model.compute_encoder_jacobians, x[:20], x.mean(0), 12)
    np.testing.assert_allclose(
        attributions.sum(-1), fit.encode(x[:20]) - fit.encode(x.mean(0)), atol=0.01
    )


def test_a_curved_surface_keeps_its_skill_in_two_dimensions():
    assert (
        nisrun.fit(sample_curved_surface(np.random.default_rng(11), 8000), q=2).summary[
            "skill_kept"
        ]
        >= 0.9
    )


def test_training_stops_once_the_error_is_below_the_cap_of_j():
    result = run_job("noise.sigma=1e-6", "seed=11")
    assert max(row["step"] for row in result.tables["curves"]) < 2000
    assert result.rows[0]["at_floor"]
    assert result.rows[0]["nmae"] < NOISE_FLOOR
