"""Studies and windows, on recordings with known answers."""

import re

import numpy as np
import pandas as pd
import pytest

import nisrun
from benchmarks.studies import SharedSources, sample_equal_spectra, write_design
from benchmarks.systems import sample_autoregressive
from nisrun.analysis import unit_values
from nisrun.core.columns import Column
from nisrun.measures.registry import MEASURES, Measure, MeasureResult, register_measure

LINEAR = {"train.steps": 0}
FAST = LINEAR | {"scan.folds": 3}
pytestmark = pytest.mark.filterwarnings("ignore::nisrun.DataWarning")


def write_groups(directory, frame_count=200, **columns):
    """Eight subjects, half in each condition. `columns` have one character or number for each."""
    rng = np.random.default_rng(0)
    system = SharedSources.from_random(rng, 1, 5)
    rows = pd.DataFrame({"subject": range(8), "condition": list("aaaabbbb")})
    rows = rows.assign(**{name: list(values) for name, values in columns.items()})
    recordings = ((system.sample(rng, frame_count, 0.4), row) for row in rows.to_dict("records"))
    return write_design(directory, recordings)


def test_study_recovers_values_effects_and_patterns(tmp_path):
    rng = np.random.default_rng(1)
    system, truths = SharedSources.from_random(rng, 1, 8), np.linspace(0.2, 0.45, 8)
    conditions = (("rest", 300, 0), ("rest", 1200, 0), ("nap", 600, 0), ("film", 600, 0.2))
    recordings = (
        (system.sample(rng, length, truth + shift), {"subject": k, "condition": name})
        for k, truth in enumerate(truths)
        for name, length, shift in conditions
    )
    study = nisrun.run_study(write_design(tmp_path, recordings), overrides=LINEAR)
    assert (study.q, study.lag, study.history) == (1, 1, 1)
    rows, expected = study.recordings, (truths[:, None] + [0, 0, 0, 0.2]).ravel()
    assert list(rows.pairs) == [299, 1199, 599, 599] * 8
    assert ((rows.ci_low < expected) & (expected < rows.ci_high)).mean() >= 0.85
    assert (rows.delta_j - expected).mean() == pytest.approx(0, abs=0.025)
    effects = study.effects.set_index(["first", "second"])
    assert list(effects.p_adjusted < 0.05) == list(effects.survives == 1) == [False, True, True]
    assert effects.ci_low["rest", "film"] < -0.2 < effects.ci_high["rest", "film"]
    (reliability,) = study.reliability.itertuples()
    assert reliability.correlation == pytest.approx(
        np.corrcoef(rows.delta_j[::4], rows.delta_j[1::4])[0, 1]
    )
    pattern = study.condition_patterns.query("condition == 'film'").pattern
    loadings = system.mixing[0] / np.hypot(system.mixing[0], system.noise)
    assert abs(np.corrcoef(pattern, loadings)[0, 1]) > 0.99
    assert np.linalg.norm(pattern) == pytest.approx(np.linalg.norm(loadings), rel=0.1)


def test_autocorrelation_effect_does_not_survive_control(tmp_path):
    rng, coefficients = np.random.default_rng(2), np.array([0.95, 0.2, 0.2, 0.1])
    recordings = (
        (sample_autoregressive(rng, (400, 4), coefficients * a), {"subject": k, "condition": name})
        for k in range(8)
        for name, a in (("slow", 1), ("fast", 0.6))
    )
    overrides = FAST | {"scan.constraint": "total"}
    (effect,) = nisrun.run_study(
        write_design(tmp_path, recordings), 1, overrides=overrides
    ).effects.itertuples()
    assert effect.p_adjusted < 0.001
    assert effect.surrogate_difference > 0.7 * effect.difference  # without each run's trend
    assert abs(effect.excess) < 0.05 * effect.difference
    assert effect.survives == 0
    assert effect.partial_difference < effect.difference


@pytest.mark.parametrize(
    ("columns", "covariates", "cause"),
    [
        ({"site": "11112222"}, ["site"], "confounded with site"),
        ({"site": "11112222"}, [], "confounded with site"),
        ({"time_step": [0.72] * 4 + [0.8] * 4}, [], "confounded with time_step"),
        ({"time_step": [1, 2] * 4, "site": "11221122"}, ["site"], ""),
        ({"condition": "aaaaaaab"}, [], "a single subject"),
    ],
)
def test_confounded_effect_is_not_estimable(tmp_path, columns, covariates, cause):
    design = write_groups(tmp_path, **columns)
    (effect,) = nisrun.run_study(
        design, 1, covariates=covariates, overrides=FAST
    ).effects.itertuples()
    assert cause in effect.note
    assert np.isnan(effect.difference) == np.isnan(effect.p_value) == bool(cause)


def test_compared_measures_read_equal_segments_and_fail_alone(tmp_path):
    def count_pairs(inputs):
        return MeasureResult({"pair_count": len(inputs.macro.all_pairs)})

    design = write_groups(tmp_path)
    np.save(tmp_path / "0.npy", np.load(tmp_path / "0.npy")[:101])
    np.save(tmp_path / "7.npy", np.load(tmp_path / "7.npy")[:10])
    register_measure(Measure("pair_count", count_pairs, [Column("pair_count", "Pairs")]))
    register_measure(Measure("broken", lambda inputs: 1 / 0))
    overrides = FAST | {
        "measures.compare": ["pair_count", "broken", "psi", "phiid"],
        "measures.constants.surrogate_count": 0,
    }
    try:
        study = nisrun.run_study(design, 1, overrides=overrides)
    finally:
        MEASURES.unregister("pair_count")
        MEASURES.unregister("broken")
    np.testing.assert_array_equal(study.recordings.pair_count, [100] * 7 + [np.nan])
    effects = study.effects.set_index("measure")
    assert effects.survives[["delta_j", "psi_corrected", "phiid_synergy"]].tolist() == [0, 0, 0]
    assert np.isnan(effects.p_value["pair_count"])
    assert all(
        text in " ".join(study.notes) for text in ("ZeroDivisionError", "No value for 7.npy")
    )


def test_command_writes_table_and_report_and_tracks_design(cli, tmp_path):
    write_groups(tmp_path, subject=["=1+1", "<b>", 'a"b', *"defgh"], age=range(20, 28))
    (tmp_path / "labels.csv").write_text(
        "name,network,x,y,z\n" + "".join(f"r{k},n{k % 2},{k},{k * k},{k % 3}\n" for k in range(5))
    )
    command = "sim=file study.design=design.tsv study.covariates=[age] sim.labels=labels.csv"
    command = *command.split(), "q=1", "train.steps=0", "window.length=80", "out=."
    (tmp_path / "recordings.tsv").write_text("my own\n")
    assert "Refusing to replace" in cli(*command)[2]
    assert (tmp_path / "recordings.tsv").read_text() == "my own\n"
    (tmp_path / "recordings.tsv").unlink()
    status, printed, _ = cli(*command)
    assert (status, "Study at q = 1" in printed) == (0, True)
    for mean in nisrun.read_results(".", "conditions")["mean"]:
        assert f"{mean:.3g}" in printed
    assert re.search("subject +condition +trajectory", printed)
    stored, table = nisrun.read_results(".", "recordings"), pd.read_csv("recordings.tsv", sep="\t")
    assert list(table.subject[:3]) == ["'=1+1", "<b>", 'a"b']
    pd.testing.assert_frame_equal(table[["delta_j", "age"]], stored[["delta_j", "age"]])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert '<td class="text">&lt;b&gt;' in page
    for text in ("From the right", "y1 by network", "adjusted for age", "ΔJ through time"):
        assert text in page
    design = tmp_path / "design.tsv"
    design.write_text(design.read_text().replace("\tb\t", "\tc\t"))
    assert cli(*command, "report=false")[0] == 0
    assert set(pd.read_csv("recordings.tsv", sep="\t").condition) == {"a", "c"}
    (tmp_path / "3.npy").unlink()
    assert "Row 5 of design.tsv" in cli(*command)[2]


def test_interrupted_study_resumes_without_repeating_recordings(cli, tmp_path, monkeypatch):
    write_groups(tmp_path)
    command = (
        "sim=file",
        "study.design=design.tsv",
        "q=1",
        "train.steps=0",
        "report=false",
        "workers=1",
    )
    evaluate_unit, log = unit_values.UnitEvaluator._evaluate_unit, tmp_path / "calls.log"

    def evaluate_or_fail(evaluator, unit):
        if (evaluator.fitter.folds[0].lag, unit) == (2, 3) and not (tmp_path / "fixed").exists():
            raise MemoryError
        with log.open("a") as file:
            file.write(".")
        return evaluate_unit(evaluator, unit)

    monkeypatch.setattr(unit_values.UnitEvaluator, "_evaluate_unit", evaluate_or_fail)
    assert cli(*command, "out=resumed")[0] == 1
    (checkpoint,) = (tmp_path / "resumed/checkpoints").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-5])  # as a kill during a write leaves it
    (tmp_path / "fixed").touch()
    assert cli(*command, "out=resumed")[0] == 0
    assert len(log.read_text()) == 8 * len(nisrun.read_results("resumed", "effects_by_lag")) + 1
    assert not checkpoint.exists()
    assert cli(*command, "out=whole")[0] == 0
    resumed, whole = (nisrun.read_results(out, "recordings") for out in ("resumed", "whole"))
    pd.testing.assert_frame_equal(resumed, whole)


def test_windows_locate_switch_across_missing_frames():
    rng = np.random.default_rng(3)
    x = np.vstack([sample_equal_spectra(rng, n, 8, c) for n, c in ((1000, 0), (1400, 0.8))])
    x[300:420] = np.nan
    fit = nisrun.fit(x, 1, overrides=LINEAR | {"window.length": 200, "window.step": 100})
    windows, (change,) = fit.get_table("windows"), fit.get_table("changes").itertuples()
    assert list(windows.start) == [0, 100, *range(400, 2201, 100)]
    assert change.changed
    assert abs(change.frame - 1000) <= 200
    assert change.delta_j_before == pytest.approx(0, abs=0.06)
    with pytest.raises(nisrun.NisrunError, match="exceeds the longest run"):
        nisrun.fit(x, 1, overrides={"window.length": 2401})


def test_patterns_stay_bounded_where_folds_find_different_subspaces(tmp_path):
    rng = np.random.default_rng(0)
    system = SharedSources.from_random(rng, 1, 20)
    recordings = (
        (system.sample(rng, 300, 0.4), {"subject": k, "condition": "a"}) for k in range(6)
    )
    study = nisrun.run_study(write_design(tmp_path, recordings), 6, overrides=FAST)
    assert study.condition_patterns.pattern.abs().max() < 1.5


@pytest.mark.parametrize("constraint", ["total", "collective"])
def test_windows_follow_the_variables_of_their_fit(constraint):
    """One slow channel predicts itself best, and a fast shared source has the collective gain."""
    rng = np.random.default_rng(0)
    x = sample_autoregressive(rng, (6000, 5), [0.98, 0, 0, 0, 0])
    x[:, 1:] += 0.7 * sample_autoregressive(rng, (6000, 1), 0.5)
    fitted = nisrun.fit(
        x, 1, model="linear", overrides={"window.length": 2000, "scan.constraint": constraint}
    )
    assert (fitted.delta_j > 1) == (constraint == "total")
    assert fitted.get_table("windows").delta_j.mean() == pytest.approx(fitted.delta_j, abs=0.2)
