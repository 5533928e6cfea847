"""One ΔJ by every route, from every seed and at every size. benchmarks/consistency.py has more."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfiltfilt

import nisrun
from benchmarks import consistency, recordings
from benchmarks.simulators import run_simulator
from benchmarks.studies import SharedSources, sample_equal_spectra, write_design
from benchmarks.systems import Planted, compute_sir_j, sample_autoregressive
from nisrun.data import pairs
from support import SMALL, run_job

pytestmark = pytest.mark.filterwarnings("ignore::nisrun.DataWarning")


def scan_linear(x, **keys):
    return nisrun.scan(x, model="linear", **keys)


def run_linear_study(directory, conditions, **keys):
    rows = (
        (run, {"subject": subject, "condition": name})
        for name, runs in conditions.items()
        for subject, run in enumerate(runs)
    )
    design, options = write_design(directory, rows), {"sim.standardize": True}
    return nisrun.run_study(design, model="linear", overrides=options, **keys)


@pytest.mark.parametrize("index", range(2))
def test_scan_fit_study_and_supplied_macro_agree(index):
    outcome = consistency.run_route_case(np.random.default_rng(0), index, None)
    assert (len(outcome["routes"]), outcome["agree"]) == (3, True)


def test_scan_and_fit_of_a_simulator_agree():
    scan, fit = (
        run_job(*SMALL, "train=quick", "train.steps=20", q).rows[0] for q in ("q=auto", "q=2")
    )
    assert scan["q"] == 2
    assert scan["delta_j"] == pytest.approx(fit["delta_j"], abs=1e-3)
    assert fit["ci_low"] < fit["delta_j"] < fit["ci_high"]


def test_seed_and_order_change_nothing():
    outcome = consistency.run_perturbation_case(np.random.default_rng(0), 1, None)
    assert len(set(outcome["runs"][:4])) == 1
    assert (outcome["inside_frames"], outcome["flips"]) == (True, False)


@pytest.mark.parametrize(
    ("name", "options", "q"),
    [
        ("sir", {"trajectories": 3000}, 2),
        ("spring", {"trajectories": 1000}, 2),
        ("boids", {"start": "free", "delta_max": 0.1, "trajectories": 100}, 8),
    ],
)
def test_simulation_as_a_recording_has_the_simulators_scale(name, options, q):
    x = run_simulator(name, 0, **options).train.observed
    scan = scan_linear(x)
    assert (scan.verdict, scan.best_q) == ("emergent", q)
    if name == "sir":
        exact = compute_sir_j(0.01) / 2
        assert scan_linear(x, lag=1, history=1).delta_j == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_variables_of_sensor_pairs_are_sums_and_not_differences(k):
    x = recordings.create_sensor_pairs(np.random.default_rng(k), k, 1)[0]
    scan = scan_linear(x)
    assert (scan.verdict, scan.best_q) == ("emergent", k)
    y, sums = scan.fit.encode(x), x[:, ::2] + x[:, 1::2]
    assert np.var(sums - y @ np.linalg.lstsq(y, sums)[0]) < 0.02 * np.var(sums)


@settings(max_examples=4)
@given(seed=st.integers(0, 99), boundary=st.sampled_from(["run", "underdetermined", "history"]))
def test_result_is_continuous_where_the_algorithm_changes(seed, boundary):
    """A run has its own trend from 50 frames, 4 pairs a channel need no ridge, and more than 177
    channels try a history of up to 4."""
    rng = np.random.default_rng(seed)
    shape, smaller = {
        "run": ((40, 50, 8), np.s_[:, :49]),
        "underdetermined": ((1, 270, 40), np.s_[:, :264]),
        "history": ((1, 1500, 178), np.s_[..., :177]),
    }[boundary]
    x = Planted(rng, 1, shape[2]).sample(rng, *shape[:2])
    above, below = (
        scan_linear(each, overrides={"sim.standardize": False}) for each in (x, x[smaller])
    )
    assert (above.verdict, above.best_q) == (below.verdict, below.best_q) == ("emergent", 1)
    assert above.ci_low < below.delta_j < above.ci_high


@pytest.mark.parametrize(
    ("shape", "smaller"),
    [((1, 174, 100), np.s_[:, :165]), ((3, 600, 8), np.s_[:2]), ((1, 106, 5), np.s_[:, :102])],
    ids=["wide", "subjects", "minimum"],
)
def test_result_is_continuous_where_the_folds_change(shape, smaller):
    rng = np.random.default_rng(0)
    x = Planted(rng, 1, shape[2]).sample(rng, *shape[:2])
    above, below = (nisrun.fit(each, 1).summary for each in (x, x[smaller]))
    assert above["ci_low"] < below["delta_j"] < above["ci_high"]


def test_result_is_continuous_where_subsampling_starts(monkeypatch):
    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 10).sample(rng, 10_000)
    whole = scan_linear(x)
    monkeypatch.setattr(pairs, "MAX_SAMPLE_PAIRS", 1900)
    sampled = scan_linear(x)
    assert (sampled.verdict, sampled.best_q) == (whole.verdict, whole.best_q) == ("emergent", 2)
    assert whole.ci_low < sampled.delta_j < whole.ci_high


@pytest.mark.parametrize("kind", recordings.DRIFT_KINDS)
@pytest.mark.parametrize("length", [60, 199, 200])
def test_drift_is_not_emergent_at_any_length(kind, length):
    x = recordings.create_drift(np.random.default_rng(0), kind, (12, length, 8), varies=True)
    assert scan_linear(x, overrides={"sim.standardize": True}).verdict != "emergent"


def test_fit_warns_of_drift_and_stops_on_offsets():
    rng = np.random.default_rng(0)
    with pytest.warns(nisrun.DataWarning, match="no evidence of emergence.*slow trend"):
        fit = nisrun.fit(recordings.create_drift(rng, "decay", (12, 150, 8), varies=False), 1)
    assert any("slow trend" in note for note in fit.notes)
    with pytest.raises(nisrun.NisrunError, match="different baselines"):
        nisrun.fit(rng.standard_normal((30, 100, 8)) + rng.normal(0, 2, (30, 1, 1)), 1)


def test_scan_without_controls_is_never_emergent():
    rng = np.random.default_rng(0)
    trends = np.linspace(-1, 1, 120)[:, None] * rng.normal(0, 5, 100)
    scan = scan_linear(
        rng.standard_normal((2, 120, 100)) + trends,
        groups=[0, 1],
        lag=1,
        overrides={"scan.constraint": "total"},
    )
    assert scan.verdict != "emergent"


def test_p_value_is_significant_only_for_a_positive_gain():
    fit = nisrun.fit(sample_autoregressive(np.random.default_rng(0), (600, 30), 0.95), 4)
    assert fit.summary["collective_gain"] < 0
    assert fit.summary["p_value"] > 0.5


def test_positions_with_velocities_are_emergent():
    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 8).sample(rng, 2000)
    scan = scan_linear(x, overrides={"sim.velocity": True})
    assert (scan.verdict, scan.best_q, scan.best_lag) == ("emergent", 2, 2)
    fit = nisrun.fit(x, 2, overrides={"sim.velocity": True})
    assert (fit.lag, fit.summary["at_floor"]) == (2, False)


def test_short_filtered_recording_keeps_lag_one():
    noise = np.random.default_rng(0).standard_normal((250, 30))
    assert (
        scan_linear(sosfiltfilt(butter(4, (0.04, 0.4), "band", output="sos"), noise, 0)).best_lag
        == 1
    )


def test_drift_in_one_condition_is_no_surviving_effect(tmp_path):
    rng = np.random.default_rng(0)
    decaying = sample_autoregressive(rng, (10, 300, 6), 0.5)
    decaying += 5 * np.exp(-np.arange(300)[:, None] / 80)
    conditions = {"steady": sample_autoregressive(rng, decaying.shape, 0.5), "decaying": decaying}
    rows = (
        (x, {"subject": k, "condition": c}) for c in conditions for k, x in enumerate(conditions[c])
    )
    study = nisrun.run_study(write_design(tmp_path, rows), model="linear")
    assert "ΔJ is higher in decaying than in steady" in study.reason
    assert study.effects.survives[0] == 0


@pytest.mark.parametrize("delta_j", [0.5, 0.9])
def test_effects_ignore_unequal_lengths(tmp_path, delta_j):
    rng = np.random.default_rng(0)
    system = SharedSources.from_random(rng, 1, 6)
    conditions = {str(n): [system.sample(rng, n, delta_j) for _ in range(40)] for n in (100, 800)}
    effect = run_linear_study(tmp_path, conditions, q=1).effects.iloc[0]
    assert min(effect.p_value, effect.partial_p_adjusted) > 0.05


def test_study_says_when_its_effect_changes_sign_with_the_lag(tmp_path):
    """One source is strong and fast, and the other weak and slow."""
    rng = np.random.default_rng(0)
    conditions = {
        name: gain * sample_autoregressive(rng, (8, 1500, 1), a) + rng.standard_normal((8, 1500, 6))
        for name, gain, a in (("fast", 3, 0.8), ("slow", 0.6, 0.98))
    }
    study = run_linear_study(tmp_path, conditions, q=1)
    by_lag = study.get_table("effects_by_lag").set_index("lag")
    assert by_lag.difference[1] == study.effects.difference[0] > 0 > by_lag.difference[8]
    assert "changes sign with the lag: ΔJ is higher in fast at lag 1, and in slow" in study.reason


@pytest.mark.parametrize(("length", "is_tested"), [(400, True), (140, False)])
def test_change_is_found_or_left_open_in_a_short_run(length, is_tested):
    rng = np.random.default_rng(0)
    x = np.vstack([sample_equal_spectra(rng, length // 2, 12, c, 0.8) for c in (0, 1)])
    changed = nisrun.fit(x, 1, overrides={"window.length": 60}).get_table("changes").changed
    assert changed[0] if is_tested else changed.isna()[0]


def test_scan_without_a_scale_still_finds_a_switch():
    rng = np.random.default_rng([2404, 5, 1])
    x = np.vstack([sample_equal_spectra(rng, n, 12, c) for n, c in ((2400, 0), (600, 0.8))])
    scan = scan_linear(x, overrides={"window.length": 200})
    (change,) = scan.get_table("changes").itertuples()
    assert (scan.best_q, change.q, change.changed) == (12, 1, True)
    assert abs(change.frame - 2400) <= 200
