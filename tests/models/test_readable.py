"""Readable macro variables: canonical coordinates that change no measure and no prediction."""

from itertools import islice

import numpy as np
import pytest
from torch import nn

import nisrun
from benchmarks.systems import Planted, sample_autoregressive, sample_henon
from nisrun.data.folds import create_folds
from nisrun.measures.evaluation import Evaluation
from nisrun.models.affine_model import AffineModel
from nisrun.models.readable import compute_varimax_rotation, make_readable
from support import SMALL, TINY, create_trajectories, run_job

LINEAR = {"train.steps": 0}
UNROTATED = "+constants.max_readable_scale=0"


def sample_sensors(seed, offsets=0.0):
    """Three correlated slow variables with means, each read by three noisy sensors."""
    rng = np.random.default_rng(seed)
    slow = sample_autoregressive(rng, (3000, 3), 0.95) @ np.triu(np.ones((3, 3)))
    truth = slow * [1, 50, 0.01] + [3, -100, 0.05]
    x = np.repeat(truth, 3, axis=1)
    return x + 0.2 * x.std(0) * rng.standard_normal(x.shape) + offsets, truth


def fit_planted(**keys):
    rng = np.random.default_rng(0)
    x = Planted(rng, 3, 10).sample(rng, 2000)
    return nisrun.fit(x, 3, overrides=LINEAR, **keys), create_folds(create_trajectories(x))[0]


@pytest.mark.parametrize("seed", range(3))
def test_variables_have_the_order_sign_units_and_origin_of_their_sensors(seed):
    x, truth = sample_sensors(seed)
    y = nisrun.fit(x, 3, seed=seed, overrides=LINEAR).encode(x)
    assert (np.sqrt(np.square(y - truth).mean(0)) < 0.15 * truth.std(0)).all()


def test_variables_are_centered_if_channels_share_no_origin():
    x, truth = sample_sensors(0, offsets=100.0 * np.arange(9))
    y = nisrun.fit(x, 3, overrides=LINEAR).encode(x)
    assert (np.abs(y.mean(0)) < 0.3 * truth.std(0)).all()
    np.testing.assert_allclose(y.std(0), truth.std(0), rtol=0.05)


def test_variables_are_the_channels_without_coarse_graining():
    x = sample_sensors(0, offsets=1e7)[0][:, :4]
    fit = nisrun.fit(x, 4, overrides=LINEAR)
    assert (np.abs(fit.encode(x) - x) < 1e-3 * x.std(0)).all()
    assert (np.abs(fit._record.get_record().arrays["macro"] - x) < 1e-3 * x.std(0)).all()


def test_result_is_independent_of_the_fitted_coordinates():
    (fit, fold), rng = fit_planted(), np.random.default_rng(1)
    x = fold.test.get_frames()
    expected = make_readable(fit.model, fold).encode(x)
    for _ in range(10):
        mixed = AffineModel.from_model(fit.model, rng.normal(0, 5, (3, 3)), rng.normal(0, 5, 3))
        np.testing.assert_allclose(make_readable(mixed, fold).encode(x), expected, atol=1e-4)


def test_seeds_agree_on_densely_mixed_variables_up_to_ties_in_order_and_sign():
    (first, fold), (second, _) = fit_planted(seed=1), fit_planted(seed=2)
    y, other = (fit.encode(fold.train.get_frames()) for fit in (first, second))
    correlations = np.abs(np.corrcoef(y.T, other.T)[:3, 3:])
    assert correlations.max(1).min() > 0.99
    np.testing.assert_allclose(y.std(0), other.std(0)[correlations.argmax(1)], rtol=0.1)


def test_varimax_matches_grid_search():
    basis = np.linalg.qr(np.random.default_rng(0).standard_t(3, (12, 2))).Q
    angles = np.linspace(0, np.pi / 2, 10_000)
    rotated = (basis @ [1, 1j])[:, None] * np.exp(1j * angles)
    expected = (rotated.real**4 + rotated.imag**4).sum(0).max()
    assert ((basis @ compute_varimax_rotation(basis, 500)) ** 4).sum() == pytest.approx(expected)


FITS = {
    "linear": {"overrides": LINEAR},
    "history": {"overrides": LINEAR, "history": 3},
    "kernel": {"train": "quick", "lag": "auto", "overrides": {"train.steps": 5}},
    "flow": {"train": "short", "overrides": {"train.steps": 5}},
    "custom": {"model": nn.Sequential(nn.Linear(6, 2), nn.Tanh()), "overrides": {"train.steps": 5}},
}


@pytest.mark.parametrize("name", FITS)
def test_measures_predictions_and_jacobians_are_consistent_with_base_model(name, tmp_path):
    x = sample_henon(np.random.default_rng(0), 1000) + 3
    fit = nisrun.fit(x, 2, **FITS[name])
    model, fold = fit.model, create_folds(create_trajectories(x))[0].rescale(1, fit.history)
    actual, expected = (Evaluation(each, fold, fold.test) for each in (model, model.base))
    assert actual.information.j == pytest.approx(expected.information.j, abs=1e-5)
    assert actual.prediction == pytest.approx(expected.prediction, abs=1e-5)
    for paths in islice(zip(model.rollout(x), model.base.rollout(x), strict=True), 3):
        np.testing.assert_array_equal(*paths)
    y = model.encode(x[:20])
    for function, jacobians, points in (
        (model.encode, model.compute_encoder_jacobians(x[:20]), x[:20]),
        (model.step, model.compute_step_jacobians(y), y),
    ):
        shift = 1e-3 * np.arange(1, points.shape[1] + 1)
        differences = (function(points + shift) - function(points - shift)) / 2
        assert np.abs(jacobians @ shift - differences).mean() < 0.03 * np.abs(differences).mean()
    fit.save(tmp_path / "model.h5")
    loaded = nisrun.load(tmp_path / "model.h5", model=FITS[name].get("model"))
    np.testing.assert_allclose(loaded.encode(x), fit.encode(x), atol=1e-6)
    np.testing.assert_allclose(nisrun.apply(fit, x)[["y1", "y2"]], fit.encode(x), atol=1e-6)


def test_summary_with_j_paper_is_unchanged():
    arguments = "sim=sir", *SMALL, "train=short", "train.steps=5"
    np.testing.assert_equal(run_job(*arguments).rows, run_job(*arguments, UNROTATED).rows)


def test_redundant_variables_keep_the_map_invertible():
    x = sample_sensors(0)[0][:, :3]
    x = np.c_[x, x.sum(1)]
    fit = nisrun.fit(x, 4, overrides=LINEAR)
    np.testing.assert_allclose(fit.decode(fit.encode(x)), x, atol=1e-3)


def test_discrete_model_is_unchanged():
    assert not isinstance(run_job("sim=markov", *TINY).evaluation.model, AffineModel)
