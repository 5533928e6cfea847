"""Scans on data with known answers. benchmarks/verdicts.py has the full count."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import resample_poly

import nisrun
from benchmarks import recordings
from benchmarks.systems import Planted, sample_autoregressive, sample_null
from nisrun.training.trainer import Trainer
from support import SMALL, run_job

LINEAR = {"train.steps": 0}
pytestmark = pytest.mark.filterwarnings("ignore::nisrun.DataWarning")


def scan_linear(x, **options):
    return nisrun.scan(x, overrides=LINEAR | options)


def simulate_logistic_map(rng, length):
    state = np.full(length, 0.3)
    for t in range(1, length):
        state[t] = 3.99 * state[t - 1] * (1 - state[t - 1])
    return state[:, None]


@pytest.mark.parametrize(
    "kind",
    [
        *("heavy", "one_slow", "walks", "filtered_mixed_ar", "average_reference", "total"),
        *("converted_copy", "shared_white", "shared_fast", "volume_conduction", "trends"),
    ],
)
def test_null_recording_is_not_emergent(kind):
    scan = scan_linear(recordings.create_null(np.random.default_rng(3), kind, (3000, 8)))
    assert scan.verdict == ("inconclusive" if kind == "walks" else "not_emergent")
    assert scan.reason.count(". ") == 0


@pytest.mark.parametrize("kind", recordings.NOISE_KINDS)
def test_planted_scale_is_found_in_any_noise(kind):
    length = {"oversampled": 1000, "pink": 8000}.get(kind, 4000)
    recording = recordings.create_planted(np.random.default_rng(4), kind, 2, (length, 12))
    scan = scan_linear(recording.frames)
    assert (scan.verdict, scan.best_q, scan.p_value) == ("emergent", 2, 0.01)
    assert (scan.best_lag >= 8) == (kind == "oversampled")
    if recording.noise_coefficients is not None:
        assert scan.ci_low < recording.compute_delta_j(scan.best_lag, scan.history) < scan.ci_high


def test_default_scan_of_linear_data_trains_no_network():
    rng = np.random.default_rng(4)
    scan = nisrun.scan(Planted(rng, 3, 18).sample(rng, 7, 900))
    assert (scan.verdict, scan.best_q, scan.best_lag, scan.history) == ("emergent", 3, 1, 1)
    assert set(scan.scales.fitted_model) == {"linear"}
    assert scan.details["agreement"] > 0.99 > 0.5 > scan.details["agreement_chance"]
    kept = scan.scales[scan.scales.collective_skill_kept_validation >= 0.5]
    assert scan.details["best_q_50"] == kept.q.min()
    assert sorted(scan.subjects.subject) == list("0123456")
    assert scan.get_table("scale_map").lag.nunique() >= 3


def test_rhythms_need_history_and_keep_it_when_saved(tmp_path):
    x = resample_poly(recordings.create_rhythms(np.random.default_rng(0), 60), 1, 5)
    scan = scan_linear(x)
    assert (scan.verdict, scan.best_q, scan.details["reversible"]) == ("emergent", 3, 1)
    assert scan.history > 1
    scan.fit.save(tmp_path / "model.h5")
    fit, lag = nisrun.load(tmp_path / "model.h5"), scan.best_lag
    windows = np.lib.stride_tricks.sliding_window_view(x, 40, axis=0).transpose(0, 2, 1)
    current, past, actual = windows[:, -1 - lag], windows[:, : -1 - lag], windows[:, -1]
    errors = [
        np.abs(fit.predict(current, past=each)[:, 0] - actual).mean() for each in (past, None)
    ]
    assert errors[0] == pytest.approx(fit.summary["mae"], rel=0.05)
    assert errors[0] < 0.95 * errors[1]
    refit = nisrun.fit(x, 3, lag=lag, history=scan.history, overrides=LINEAR)
    np.testing.assert_allclose(refit.encode(x), fit.encode(x), atol=1e-6)


@pytest.mark.parametrize("coupling", [0, 2])
def test_kuramoto_phases_are_emergent_only_if_coupled(coupling):
    phases = recordings.simulate_kuramoto(np.random.default_rng(0), 4000, 10, coupling)
    scan = scan_linear(phases, **{"sim.period": 2 * np.pi})
    assert scan.verdict == ("emergent" if coupling else "not_emergent")
    if coupling:
        assert (scan.best_q, scan.details["reversible"]) == (2, 0)


def test_curved_state_is_unfolded(tmp_path):
    x = recordings.create_tuning_curves(np.random.default_rng(4), 5000, 30)
    fit = nisrun.fit(x, 2, train="quick", overrides={"train.steps": 1})
    assert (fit.summary["fitted_model"], fit.summary["skill_kept"] > 0.9) == ("mlp", True)
    fit.save(tmp_path / "model.h5")
    np.testing.assert_array_equal(
        nisrun.load(tmp_path / "model.h5").predict(x[:9]), fit.predict(x[:9])
    )


@pytest.mark.parametrize("is_shared", [True, False])
def test_chaos_is_emergent_only_if_channels_share_it(is_shared):
    rng = np.random.default_rng(5)
    signal = simulate_logistic_map(rng, 2000) * [1, is_shared, is_shared, is_shared]
    scan = nisrun.scan(
        signal + 0.03 * rng.standard_normal((2000, 4)), train="quick", overrides={"train.steps": 1}
    )
    assert (scan.verdict == "emergent", scan.p_value <= 0.05) == (is_shared, is_shared)
    assert scan.best_q == 1 or not is_shared


@pytest.mark.parametrize("seed", range(2))
def test_single_ramp_among_noise_is_not_emergent(seed):
    x = np.random.default_rng(seed).standard_normal((2000, 7))
    x[:, 6] += 10 * np.arange(2000)
    assert scan_linear(x, **{"sim.time": False}).verdict == "not_emergent"


def test_trends_hide_no_real_structure():
    rng = np.random.default_rng(0)
    x = Planted(rng, 1, 10).sample(rng, 3000) + np.linspace(-1, 1, 3000)[:, None] * rng.normal(
        0, 2, 10
    )
    assert scan_linear(x).verdict == "emergent"


def test_total_skill_has_the_same_null_test():
    """One chaotic channel beside noise keeps all of the skill, but shares nothing."""
    rng = np.random.default_rng(5)
    x = simulate_logistic_map(rng, 3000) * [1, 0] + rng.normal(0, [0.01, 1], (3000, 2))
    scan = nisrun.scan(x, train="quick", overrides={"scan.constraint": "total"})
    assert (scan.best_q, scan.p_value > 0.05, scan.verdict != "emergent") == (1, True, True)


@pytest.mark.parametrize("shape", [(70, 5), (100, 300)])
def test_too_little_data_is_inconclusive(shape):
    rng = np.random.default_rng(6)
    assert nisrun.scan(Planted(rng, 1, shape[1]).sample(rng, shape[0])).verdict == "inconclusive"


def test_scan_of_short_wide_data_fits_only_linear_models():
    x = np.random.default_rng(6).standard_normal((200, 40)).cumsum(0).cumsum(0)
    assert not nisrun.scan(x, overrides={"sim.time": False}).scales.nonlinear.any()


@pytest.mark.parametrize(("sim", "q"), [("spring", 2), ("markov", 1)])
def test_simulators_are_scanned_without_surrogates(cli, sim, q):
    status, printed, _ = cli(f"sim={sim}", "q=auto", "train=quick", "report=false", "out=o")
    verdict = nisrun.read_results("o", "verdict").iloc[0]
    assert (status, verdict.verdict, verdict.best_q, verdict.best_lag) == (0, "emergent", q, 1)
    assert np.isnan(verdict.p_value)
    assert verdict.reason in printed
    assert nisrun.read_results("o").q.is_unique


def test_report_of_scan_has_map_in_seconds(cli, tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame(Planted(rng, 1, 5).sample(rng, 1000)).add_prefix("c").to_csv("x.csv", index=False)
    assert cli("sim=file", "sim.path=x.csv", "sim.time_step=0.25", "train.steps=0", "out=o")[0] == 0
    verdict = nisrun.read_results("o", "verdict").iloc[0]
    assert (verdict.time_step, verdict.time_unit, verdict.constraint) == (0.25, "s", "collective")
    assert "0.25 s" in (tmp_path / "o/report.html").read_text("utf-8")


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("kind", ["spikes", "counts"])
def test_sparse_spikes_and_counts_are_emergent_only_with_shared_drive(kind, is_shared):
    rng = np.random.default_rng(9)
    drive = sample_autoregressive(rng, (4000, 1 if is_shared else 12), 0.95) * np.ones(12)
    counts = rng.poisson(np.exp(0.8 * drive - 1.5))
    scan = scan_linear(counts > 0 if kind == "spikes" else counts)
    assert scan.verdict == ("emergent" if is_shared else "not_emergent")
    assert scan.fit.summary["skill"] > 0


def test_training_on_counts_keeps_signal_and_positive_rates():
    rng = np.random.default_rng(9)
    counts = rng.poisson(
        np.exp(0.8 * sample_autoregressive(rng, (3000, 1), 0.95) - 1.5) * np.ones(12)
    )
    linear, trained = nisrun.fit(counts, 1, overrides=LINEAR), nisrun.fit(counts, 1, train="quick")
    assert trained.j > 0.8 * linear.j > 0.1
    assert (trained.decode(np.linspace(-5, 5, 11)[:, None]) >= 0).all()


@pytest.mark.parametrize(("length", "subject_count"), [(100, 20), (100, 1), (10, 200)])
def test_scan_stops_on_offsets_between_runs(length, subject_count):
    rng, run_count = np.random.default_rng(10), 2000 // length
    x = rng.standard_normal((run_count, length, 10)) + 2 * rng.standard_normal((run_count, 1, 1))
    with pytest.raises(nisrun.NisrunError, match=r"different baselines.*sim\.standardize=true"):
        nisrun.scan(x, groups=np.arange(run_count) % subject_count, overrides=LINEAR)
    for standardize, verdict in ((True, "not_emergent"), (False, "emergent")):
        assert scan_linear(x, **{"sim.standardize": standardize}).verdict == verdict


def test_random_walks_are_no_baselines():
    assert (
        scan_linear(sample_null(np.random.default_rng(10), "walks", (20, 100, 10))).verdict
        == "not_emergent"
    )


@pytest.mark.parametrize("decimals", [2, 15])
def test_average_reference_leaves_micro_j_unchanged(decimals):
    x = sample_autoregressive(np.random.default_rng(11), (4000, 10), 0.7)
    x = (x - x.mean(1, keepdims=True)).round(decimals)
    for fit in (scan_linear(x).fit, nisrun.fit(x, 2, overrides=LINEAR)):
        assert fit.summary["j_micro"] == pytest.approx(-np.log(1 - 0.7**2) / 2, abs=0.03)


def test_wide_data_are_fitted_in_the_span_of_the_samples(tmp_path):
    rng = np.random.default_rng(0)
    latent = sample_autoregressive(rng, (300, 1), 0.9)
    x = latent * rng.standard_normal(700) + rng.standard_normal((300, 700))
    for q in (1, 700):
        nisrun.fit(x, q).save(tmp_path / "model.h5")
        fit = nisrun.load(tmp_path / "model.h5")
        assert np.abs(fit.predict(x[:-1])[:, 0] - x[1:]).mean() < 0.9 * np.abs(x).mean()
        assert q > 1 or abs(np.corrcoef(fit.encode(x)[:, 0], latent[:, 0])[0, 1]) > 0.99


@pytest.mark.parametrize("kind", ["bleaching", "step", "short_ramps"])
def test_shared_drift_of_independent_channels_is_not_emergent(kind):
    rng = np.random.default_rng(0)
    shape, drift = {
        "bleaching": ((5, 300, 8), 30 * np.exp(-np.arange(300) / 50)),
        "step": ((1, 1500, 8), 5.0 * (np.arange(1500) > 700)),
        "short_ramps": ((100, 25, 8), np.linspace(-3, 3, 25)),
    }[kind]
    x = sample_autoregressive(rng, shape, 0.5) + drift[:, None] * rng.uniform(0.5, 2, 8)
    assert scan_linear(x).verdict == "not_emergent"


@pytest.mark.parametrize(("length", "standardize"), [(2, False), (3, False), (30, True)])
def test_slow_state_in_short_trials_is_no_trend(length, standardize):
    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 8).sample(rng, 3000 // length, length)
    assert scan_linear(x, **{"sim.standardize": standardize}).verdict == "emergent"


@pytest.mark.parametrize(("shape", "lag"), [((1500, 4), 50), ((300, 5, 4), 1)])
def test_history_longer_than_the_trajectories_is_refused(shape, lag):
    with pytest.raises(nisrun.NisrunError, match="too short for history=8"):
        nisrun.scan(np.random.default_rng(0).standard_normal(shape), lag=lag, history=8)


def test_simulator_trains_each_scale_once(monkeypatch):
    scales, create_replicas = [], Trainer._create_replicas

    def record_training(trainer, task):
        scales.append(task.q)
        return create_replicas(trainer, task)

    monkeypatch.setattr(Trainer, "_create_replicas", record_training)
    (verdict,) = run_job("q=auto", "train=quick", "train.steps=20", *SMALL).tables["verdict"]
    assert (verdict["best_q"], sorted(scales)) == (2, [1, 2, 4])
