from dataclasses import replace

import numpy as np
import pytest

import nisrun
from benchmarks.systems import Planted, sample_null
from nisrun.analysis.comparison_null import (
    compute_p_value,
    create_surrogate_pairs,
    create_test_surrogate,
    extract_pairs,
)
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import (
    MEASURES,
    Measure,
    MeasureInput,
    register_measure,
    select_measures,
)
from nisrun.measures.series import convert_to_pairs
from support import create_job, run_job

OVERRIDES = {"measures.compare": "all", "train.steps": 0, "scan.surrogates": 19}


def sample_planted(seed):
    rng = np.random.default_rng(seed)
    return Planted(rng, 1, 5).sample(rng, 5, 300)


@pytest.mark.parametrize("analysis", ["fit", "scan"])
def test_rank_deficient_recording_gets_intervals_and_tests(analysis, tmp_path):
    x = sample_planted(0)
    x -= x.mean(2, keepdims=True)
    result = getattr(nisrun, analysis)(x, *[1] * (analysis == "fit"), overrides=OVERRIDES)
    table = result.get_table("measures").set_index("measure")
    assert "continuous" in table.note["ce2"]
    table = table.drop("ce2")
    assert ((table.ci_low <= table.value) & (table.value <= table.ci_high)).all()
    assert table.p_value.between(0.05, 1).all()
    assert table.p_value["phiid_redundancy"] == 0.05
    result.write_report(tmp_path / "report.html")
    assert "above null" in (tmp_path / "report.html").read_text("utf-8")


def test_failing_measure_leaves_contrast_complete():
    register_measure(Measure("broken", lambda inputs: 1 / 0))
    try:
        overrides = OVERRIDES | {"measures.compare": ["broken", "psi"]}
        result = nisrun.contrast(sample_planted(0), sample_planted(1), q=1, overrides=overrides)
    finally:
        MEASURES.unregister("broken")
    table = result.get_table("measures").set_index(["condition", "measure"])
    assert "ZeroDivisionError" in table.note["second", "broken"]
    assert 0 < table.p_value["second", "psi_corrected"] <= 1


@pytest.mark.parametrize(
    ("sim", "count", "expected"), [("markov", "null", 0.8188), ("boolean", 19, None)]
)
def test_discrete_simulators(sim, count, expected):
    sizes = "sim.trajectories=8000", "sim.test_trajectories=300", "train.steps=0"
    result = run_job(f"sim={sim}", *sizes, "measures.compare=all", f"scan.surrogates={count}")
    rows = {row["measure"]: row for row in result.tables["measures"]}
    assert not any("Failed" in row["note"] for row in rows.values())
    assert np.isnan(rows["ce2"]["p_value"]) == (count == "null")
    if expected:
        assert (rows["ce2"]["value"], rows["svd_markov"]["value"]) == pytest.approx(
            (expected, 0.75), abs=0.03
        )


def test_measures_read_only_the_given_pairs():
    options = "sim=linear", "train.steps=0", "sim.trajectories=300"
    whole = run_job(*options).evaluation
    subset = whole.all_pairs.select(whole.all_pairs.group_ids < 100)
    for measure in select_measures("optional", ["psi", "phiid", "svd", "dynamical_dependence"]):
        evaluations = (
            replace(whole, all_pairs=subset),
            Evaluation(whole.model, whole.fold, extract_pairs(subset)),
        )
        first, second = (
            measure.evaluate(MeasureInput(e, e, create_job(*options))).values for e in evaluations
        )
        assert first
        assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize("kind", ["continuous", "binary", "onehot"])
def test_surrogates_keep_each_lagged_correlation(kind):
    rng = np.random.default_rng(0)
    x = sample_null(rng, "equal_ar", (20, 100, 4))
    x = {"continuous": x, "binary": x > 0, "onehot": np.eye(4)[x.argmax(2)]}[kind]
    pairs = convert_to_pairs(x, 2)
    both = pairs, create_surrogate_pairs(extract_pairs(pairs), kind, rng)
    expected, actual = (np.corrcoef(e.get_frames(0).T, e.get_frames(1).T)[:4, 4:] for e in both)
    assert np.diag(actual) == pytest.approx(np.diag(expected), abs=1e-8)
    assert not np.allclose(actual, expected)


def test_surrogate_of_short_trajectories_keeps_their_own_dynamics():
    """Random phases give the steps of these walks a correlation, and so a higher dependence."""
    rng = np.random.default_rng(0)
    x = sample_null(rng, "walks", (60, 50, 3))
    pairs = extract_pairs(convert_to_pairs(x, 1))
    surrogate = create_test_surrogate(pairs, "continuous", rng, 8).source.frames.reshape(x.shape)
    correlations = np.array(
        [
            np.corrcoef(np.diff(a), np.diff(b))[0, 1]
            for a, b in zip(x[..., 0], surrogate[..., 0], strict=True)
        ]
    )
    assert np.abs(correlations).min() > 0.99
    assert 15 < (correlations > 0).sum() < 45


def test_p_value_is_rank_on_requested_side():
    actual = [compute_p_value([18.5], [range(19)], s) for s in ("greater", "less", "two-sided")]
    assert actual == [0.05, 1, 0.1]
    assert compute_p_value([0, 5], [[0] * 9, [5] * 10], "greater") == 1
