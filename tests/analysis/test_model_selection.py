"""A named model is the one reported, and `model=auto` chooses by one rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import nisrun
from benchmarks.simulators import run_simulator
from benchmarks.systems import Planted, sample_autoregressive, sample_curved_surface, sample_henon
from nisrun.analysis.candidates import has_clear_gain
from nisrun.core.constants import DEFAULT_CONSTANTS
from support import SMALL, create_job, run_job

TWO_FOLDS = {"scan.folds": 2}


@pytest.fixture(scope="module")
def linear_data():
    rng = np.random.default_rng(0)
    return Planted(rng, 1, 4).sample(rng, 2000)


@given(seed=st.integers(0, 999), gain=st.floats(0, 0.05), noise=st.sampled_from([0.01, 0.3]))
def test_clear_gain_is_paired_t_test_with_minimum_effect(seed, gain, noise):
    rng = np.random.default_rng(seed)
    linear = rng.uniform(0.5, 1.5, 1000)
    errors = linear - gain + noise * rng.standard_normal(1000)
    expected = ttest_rel(linear, errors).statistic >= 2 and errors.mean() <= 0.99 * linear.mean()
    assert has_clear_gain(linear, errors, DEFAULT_CONSTANTS) == expected


@pytest.mark.parametrize(
    ("overrides", "model", "selects_model"),
    [
        ("sim=sir", "nisplus", False),
        ("sim=sir train.fallback=true", "nisplus", True),
        ("sim=sir model=auto", "auto", True),
        ("sim=file sim.path=x", "auto", True),
        ("sim=file sim.path=x model=vae", "vae", False),
        ("sim=file sim.path=x train.fallback=false", "auto", False),
        ("sim=file sim.path=x train=paper", "auto", False),
        ("sim=file sim.path=x +model.loss=user_code.create_loss", "auto", False),
    ],
)
def test_kind_of_model_is_chosen_only_on_request(overrides, model, selects_model):
    job = create_job(*overrides.split())
    assert (job.labels["model"], job.selects_model) == (model, selects_model)


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [
        ("auto", {}, "linear"),
        ("linear", {}, "linear"),
        ("nisplus", {}, "nisplus"),
        ("nisplus", {"train.steps": 1}, "nisplus"),
        ("nisplus", {"train.steps": 0}, "linear"),
        ("nisplus", {"train.fallback": True}, "linear"),
        ("auto", {"train.fallback": False}, "nisplus"),
    ],
)
def test_fit_reports_the_model_that_was_asked_for(linear_data, model, overrides, expected):
    summary = nisrun.fit(linear_data, 1, model=model, train="quick", overrides=overrides).summary
    assert (summary["fitted_model"], summary["nonlinear"]) == (expected, expected != "linear")


def test_linear_model_is_the_same_under_every_preset():
    options = "model=linear", "train.steps=0", "model=linear train=paper", "model=vae train.steps=0"
    first, *others = (run_job(*SMALL, *option.split()).rows[0] for option in options)
    for row in others:
        assert (row["fitted_model"], row["j"]) == ("linear", pytest.approx(first["j"], abs=1e-3))


@pytest.mark.parametrize("constraint", ["collective", "total"])
def test_scan_trains_the_named_model_at_every_scale(linear_data, constraint):
    overrides = {"scan.constraint": constraint, "scan.folds": 3, "train.steps": 20}
    scan = nisrun.scan(linear_data, model="nisplus", train="quick", overrides=overrides)
    assert (scan.verdict, scan.best_q) == ("emergent", 1)
    assert set(scan.scales.fitted_model) == {"nisplus"}
    reported = scan.get_table("curves").dropna(subset="j").groupby("scale").j.mean()
    assert reported["macro"] - reported["micro"] == pytest.approx(scan.delta_j, abs=0.02)


@pytest.mark.parametrize(("shape", "tolerance"), [((300, 60), 0.02), ((60, 80), 0.05)])
def test_named_network_on_little_data_is_trained_and_does_not_overfit(shape, tolerance):
    x = sample_autoregressive(np.random.default_rng(0), shape, 0.7)
    network, linear = (nisrun.fit(x, 2, model=name, train="quick") for name in ("nis", "linear"))
    assert network.summary["fitted_model"] == "nis"
    assert network.summary["skill_micro"] > linear.summary["skill_micro"] - tolerance


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (lambda rng, frames: sample_autoregressive(rng, (frames, 4), 0.8), {"linear"}),
        (sample_henon, {"kernel", "nisplus"}),
        (
            lambda rng, frames: sample_curved_surface(rng, frames)[:, :5],
            {"kernel", "mlp", "nisplus"},
        ),
    ],
    ids=["linear", "chaotic", "curved"],
)
def test_auto_is_nonlinear_only_where_a_kernel_model_gains(sample, expected):
    fit = nisrun.fit(sample(np.random.default_rng(0), 6000), 2, train="quick", overrides=TWO_FOLDS)
    assert fit.summary["fitted_model"] in expected


def test_rollouts_stay_accurate_outside_the_training_region():
    """A refit with a negligible ridge penalty gave errors above 1,000 on these data."""
    simulation = run_simulator(
        "sir", 2, dt=1, sigma=0.03, train_region="partial", test_region="outside"
    )
    fitted = nisrun.fit(simulation.train.observed, 2, model="nisplus", seed=2, overrides=TWO_FOLDS)
    test = simulation.test.observed
    assert np.abs(fitted.predict(test[:, 0], 10) - test[:, 1:]).mean() < 0.033


def test_auto_refuses_a_degenerate_embedding():
    """Two variables cannot hold six independent channels. A folded network gave J = 0.34."""
    rng = np.random.default_rng(2027).spawn(1)[0]
    fitted = nisrun.fit(sample_autoregressive(rng, (20_000, 6), 0.8), 2)
    assert fitted.j == pytest.approx(-np.log(1 - 0.8**2) / 2, abs=0.05)


def test_curves_watched_measures_and_summary_give_one_j():
    x, overrides = (
        sample_henon(np.random.default_rng(0), 3000),
        {"measures.curves": True} | TWO_FOLDS,
    )
    fit = nisrun.fit(x, 2, model="nisplus", train="quick", overrides=overrides)
    assert (fit.summary["fitted_model"], fit.summary["nonlinear"]) == ("nisplus", True)
    for scale, column in (("macro", "j"), ("micro", "j_micro")):
        curves = fit.get_table("curves").query(f"scale == '{scale}' and fold == 0")
        watched = fit.get_table("watched").query(f"scale == '{scale}'")
        np.testing.assert_array_equal(curves.j_validation[:-1], watched.j)
        reported = curves.iloc[-1]
        assert reported.fitted_model == "nisplus"
        assert reported.j == pytest.approx(fit.summary[column], rel=0.15)
        assert reported.j_validation == pytest.approx(reported.j, rel=0.1)
