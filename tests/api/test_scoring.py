"""`score_macro`, against exact values."""

import numpy as np
import pytest

import nisrun
from benchmarks.systems import compute_sir_j, sample_autoregressive
from nisrun.runner.sources import load_source
from support import create_job

LINEAR = {"train.steps": 0}


def simulate(*overrides):
    return load_source(create_job(*overrides)).simulation.train


@pytest.fixture(scope="module")
def x():
    """An AR(1) variable with coefficient 0.9, plus unit noise in each of 10 channels."""
    rng = np.random.default_rng(0)
    return sample_autoregressive(rng, (10, 2000, 1), 0.9) + rng.standard_normal((10, 2000, 10))


def test_sensor_means_of_sir_have_exact_j():
    observed = simulate("seed=11").observed
    score = nisrun.score_macro(observed, observed.reshape(-1, 8, 2, 2).mean(-2))
    assert (score.j, score.j_micro) == pytest.approx(
        (compute_sir_j(0.01), compute_sir_j(0.01) / 2), abs=0.05
    )
    assert score.skill_kept == pytest.approx(1, abs=0.01)


def test_scalar_mean_has_exact_j_and_psi(x):
    score = nisrun.score_macro(x, x.mean(-1), overrides=LINEAR)
    assert (score.q, score.j, score.psi) == pytest.approx((1, 0.553456, -1.742313), abs=0.06)
    assert score.ci_low < 0.9 * 0.553456 < score.ci_high
    from_function = nisrun.score_macro(x, lambda frames: frames.mean(1), overrides=LINEAR)
    assert from_function.delta_j == pytest.approx(score.delta_j)


def test_true_groups_of_boolean_network_have_exact_ei():
    observed = simulate("sim=boolean", "sim.trajectories=2000", "sim.steps=30").observed
    labels = 2 * observed[..., :2].all(-1) + observed[..., 2:].all(-1)
    score = nisrun.score_macro(observed, labels, overrides=LINEAR)
    assert score.j / np.log(2) == pytest.approx(1.551829, abs=0.02)


def test_macro_stays_aligned_when_frames_are_dropped(x):
    incomplete = x.copy()
    incomplete[:, ::50, 3] = incomplete[2] = np.nan
    with pytest.warns(nisrun.DataWarning):
        score = nisrun.score_macro(
            list(incomplete), x.mean(-1), groups=list("aabbccddee"), overrides=LINEAR
        )
    assert score.skill_kept > 0.98
    assert list(score.subjects.subject) == list("abcde")


@pytest.mark.parametrize(
    ("create_macro", "message"),
    [
        (lambda x: x[:, 1:, 0], "where x has 2000 rows"),
        (lambda x: x[1:, :, 0], "one series for each"),
        (lambda x: x[..., 0] * np.nan, "NaN"),
        (lambda x: x[..., 0] * 0, "constant"),
        (lambda x: None, "one series for each"),
        (lambda x: lambda frames: frames[1:], "returned 19999 rows"),
    ],
)
def test_invalid_macro_raises_nisrun_error(x, create_macro, message):
    with pytest.raises(nisrun.NisrunError, match=message):
        nisrun.score_macro(x, create_macro(x))
