"""The refits of the macro step, against scikit-learn and exact conditional means."""

from itertools import islice

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.systems import sample_autoregressive
from nisrun.core.defaults import load_analysis_config
from nisrun.data.folds import create_folds
from nisrun.training.calibration import calibrate_rollout, calibrate_step, fit_ridge_heads
from nisrun.training.task import Task
from support import create_trajectories, fit_task


def fit_linear_model(x):
    config, fold = (
        load_analysis_config("nis", "default", {}),
        create_folds(create_trajectories(x))[0],
    )
    task = Task(fold, 1, 0, config.model, config.train).replace_with_linear_model()
    return fit_task(task), fold


def test_heads_equal_ridge_regressions():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((300, 6)) * [1, 2, 3, 4, 5, 6] + 1
    residual, regressors = (
        rng.standard_normal((300, 2)) + features[:, 1:3],
        np.c_[np.ones(300), features],
    )
    linear, ridge = fit_ridge_heads(regressors, residual, 3, (0.1,))
    expected = LinearRegression().fit(features[:, :2], residual).predict(features[:, :2])
    np.testing.assert_allclose(regressors @ linear, expected, atol=1e-5)
    pipeline = make_pipeline(StandardScaler(), Ridge(0.1 * 300)).fit(features, residual)
    np.testing.assert_allclose(regressors @ ridge, pipeline.predict(features), atol=1e-6)


def test_refit_recovers_nonlinear_conditional_mean():
    rng, state = np.random.default_rng(0), np.zeros(8000)
    for t in range(1, 8000):
        state[t] = 0.5 * state[t - 1] + np.sin(3 * state[t - 1]) + 0.3 * rng.standard_normal()
    model, fold = fit_linear_model(np.c_[state, state] + 1e-3 * rng.standard_normal((8000, 2)))
    refitted, x = calibrate_step(model, fold), np.tile(np.linspace(-1.2, 1.2, 30)[:, None], 2)
    linear_error, error = (
        np.abs(next(m.rollout(x)) - 0.5 * x - np.sin(3 * x)).mean() for m in (model, refitted)
    )
    assert error < 0.03 < 0.3 < linear_error
    assert (model.is_step_linear, refitted.is_step_linear) == (True, False)


def test_refit_leaves_linear_dynamics_unchanged():
    model, fold = fit_linear_model(
        sample_autoregressive(np.random.default_rng(0), (8000, 2), [0.9, 0])
    )
    assert calibrate_step(model, fold) is model


def test_later_steps_decay_at_latent_rate():
    """Observation noise shrinks the first step to 0.95 / 1.5, but not the later ones."""
    rng = np.random.default_rng(0)
    model, fold = fit_linear_model(
        sample_autoregressive(rng, (40_000, 1), 0.95) + rng.standard_normal((40_000, 2))
    )
    for each, expected in ((model, 0.95 / 1.5), (calibrate_rollout(model, fold), 0.95)):
        first, second = (
            np.diff(x[:, 0])[0] for x in islice(each.rollout(np.array([[0, 0], [1, 1]])), 2)
        )
        assert (first, second / first) == pytest.approx((0.95 / 1.5, expected), abs=0.03)
