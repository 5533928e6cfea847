"""`measures.equations`: known systems are recovered, and others are refused."""

import numpy as np
import pandas as pd
import pytest

import nisrun
from benchmarks.dynamics import integrate_flow, sample_lorenz, sample_random_network
from benchmarks.systems import sample_autoregressive
from nisrun.analysis.equations import encode_segments
from nisrun.data.folds import create_folds
from nisrun.report.equation_text import format_estimate
from support import SMALL, create_trajectories, run_job

SETTINGS = {"measures.equations": True, "train.steps": 0}
ARGUMENTS = "measures.equations=true", "train.steps=0"


def fit_sensors(states, noise, memory=0, **overrides):
    """A fit of `states` [frame, q], each seen by two sensors with AR(1) noise."""
    x, rng = np.tile(states, 2), np.random.default_rng(1)
    x = x + noise * x.std(0) * sample_autoregressive(rng, x.shape, memory)
    return nisrun.fit(x, states.shape[1], overrides=SETTINGS | overrides)


def assert_terms(terms, expected, tolerance):
    """`expected` maps (variable, term) to its coefficient."""
    actual = pd.DataFrame(terms).set_index(["variable", "term"]).coefficient.to_dict()
    assert actual == pytest.approx(expected, rel=tolerance)


def test_command_prints_stores_and_reports_sir_equations(cli, tmp_path):
    status, output, _ = cli("sim=sir", *ARGUMENTS, "measures.field=true", "out=o")
    assert status == 0
    expected = {("y1", "y1*y2"): -1, ("y2", "y2"): -0.5, ("y2", "y1*y2"): 1}
    assert_terms(nisrun.read_results("o", "equations"), expected, 0.04)
    fit, page = nisrun.load("o"), (tmp_path / "o/report.html").read_text()
    assert str(fit.equations) in output
    assert "dy1/dt = −(" in output and "dy1/dt = −(" in page and "Phase portrait" in page
    arrays = fit._record.get_record().arrays
    actual, true = arrays["field/equations_micro"], arrays["field/true_micro"]
    assert np.linalg.norm(actual - true) < 0.04 * np.linalg.norm(true)
    fit.save("model.h5")
    assert str(nisrun.load("model.h5").equations) == str(fit.equations)
    nisrun.load("model.h5").write_report("model.html")


def test_spring_frequency_is_in_the_simulators_time_unit():
    rows = run_job("sim=spring", *SMALL, *ARGUMENTS).tables["equations"]
    matrix = pd.DataFrame(rows).pivot(index="variable", columns="term", values="coefficient")
    assert np.linalg.eigvals(matrix).imag.max() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("memory", [0, 0.6])
def test_oscillator_is_recovered_in_seconds_through_noise(memory):
    def compute_rates(y):
        return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])

    states = integrate_flow(compute_rates, np.array([2.0, 0]), 0.05, 6000)
    equations = fit_sensors(states, 0.1, memory, **{"sim.time_step": 0.05}).equations
    expected = {("y1", "y2"): 1, ("y2", "y1"): -1, ("y2", "y2"): 1, ("y2", "y1^2*y2"): -1}
    assert_terms(equations.terms, expected, 0.04)
    assert "t in seconds" in str(equations)


@pytest.mark.parametrize(("noise", "memory"), [(0.01, 0), (0.7, 0), (0.7, 0.5)])
def test_decay_with_process_noise_is_unbiased(noise, memory, tmp_path):
    states = sample_autoregressive(np.random.default_rng(0), (60_000, 1), np.exp(-0.05))
    fit = fit_sensors(states, noise, memory)
    (row,) = fit.equations.terms.itertuples()
    assert (row.term, fit.equations.fits.estimator[0]) == ("y1", "instruments")
    assert abs(row.coefficient + 0.05) < 3 * row.standard_error < 0.015
    if memory:
        fit.write_report(tmp_path / "report.html")
        assert "Phase portrait" in (tmp_path / "report.html").read_text()


def test_fast_system_is_a_map():
    states = np.zeros((3000, 2))
    for t, (x, y) in enumerate(states[:-1]):
        states[t + 1] = 1 - 1.4 * x * x + y, 0.3 * x
    equations = fit_sensors(states, 0.02).equations
    expected = {("y1", "1"): 1, ("y1", "y1"): -1, ("y1", "y2"): 1, ("y1", "y1^2"): -1.4}
    assert_terms(equations.terms, expected | {("y2", "y1"): 0.3, ("y2", "y2"): -1}, 0.05)
    assert "Δy1 = (" in str(equations)


def test_scan_has_equations_of_its_best_scale():
    rng = np.random.default_rng(0)
    x = sample_autoregressive(rng, (8000, 1), 0.9) + 0.5 * rng.standard_normal((8000, 6))
    scan = nisrun.scan(x, lag=2, overrides=SETTINGS | {"scan.surrogates": 0})
    assert_terms(scan.equations.terms, {("y1", "y1"): np.log(0.9)}, 0.15)


@pytest.mark.parametrize(
    ("sample", "q", "reason"),
    [
        (lambda rng: rng.standard_normal((3000, 6)), 2, "does not clearly predict any change"),
        (lambda rng: rng.standard_normal((3000, 6)).cumsum(0), 2, "does not clearly predict"),
        (lambda rng: sample_random_network(rng, 3000), 3, "of its predictable change"),
        (lambda rng: sample_lorenz(rng, 4000)[:, ::2], 2, "of its predictable change"),
        (lambda rng: rng.standard_normal((500, 2, 4)), 2, "too few or too short"),
        (lambda rng: rng.standard_normal((500, 20)), 17, "over the limit of 16"),
        (lambda rng: rng.random((500, 4)) < 0.5, 1, "discrete"),
    ],
    ids=["white", "walk", "network", "hidden", "short", "wide", "binary"],
)
def test_system_without_short_equations_is_refused(sample, q, reason):
    equations = nisrun.fit(sample(np.random.default_rng(0)), q, overrides=SETTINGS).equations
    assert reason in equations.reason
    assert str(equations).startswith("No short equation fits") and equations.terms.empty


def test_sweep_names_each_job_and_reports_refusals(cli, tmp_path):
    np.save("x.npy", np.random.default_rng(0).standard_normal((1000, 4)))
    status, output, _ = cli("-m", "sim=file", "sim.path=x.npy", "q=1,2", *ARGUMENTS, "out=o")
    assert status == 0 and "q=2 No short equation fits" in output
    assert "No short equation fits" in (tmp_path / "o/report.html").read_text()


def test_contrast_has_no_pooled_equations():
    first, second = sample_autoregressive(np.random.default_rng(0), (2, 4, 200, 3), 0.9)
    contrast = nisrun.contrast(first, second, 1, overrides=SETTINGS | {"scan.surrogates": 0})
    assert "each condition alone" in contrast.equations.reason


def test_equations_need_their_setting():
    fit = nisrun.fit(np.random.default_rng(0).random((300, 3)), 1, overrides={"train.steps": 0})
    with pytest.raises(nisrun.NisrunError, match=r"measures\.equations"):
        _ = fit.equations


@pytest.mark.parametrize("max_frames", [200, 10_000])
def test_segments_hold_consecutive_frames_and_no_held_out_one(max_frames):
    class FrameIndex:
        p = 2

        def encode(self, x):
            return x[:, :1]

    fold = create_folds(create_trajectories(np.tile(np.arange(1000.0)[:, None], 2)), lag=3)[0]
    segments = encode_segments(FrameIndex(), [fold.train, fold.validation], max_frames)
    assert 0.9 * min(max_frames, 800) < len(segments.y) <= min(max_frames, 800)
    assert not np.isin(segments.y, np.r_[fold.test.rows, fold.test.rows + 3]).any()
    for segment in np.split(segments.y[:, 0], np.cumsum(segments.lengths)[:-1]):
        assert (np.diff(segment) == 1).all()


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (0.9923, 0.0234, "(0.992 ± 0.023)"),
        (28.0, 0.0, "(28.00 ± 0.00)"),
        (3.21e-7, 4e-9, "(3.210 ± 0.040)e-7"),
    ],
)
def test_estimate_is_rounded_at_its_error(value, error, expected):
    assert format_estimate(value, error) == expected
