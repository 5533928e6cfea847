"""What every result offers, and the checks of the calls' arguments."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import nisrun
from benchmarks.systems import Planted

LINEAR = {"train.steps": 0}
CALLS = {
    "fit": lambda x: nisrun.fit(x, 1, overrides=LINEAR),
    "scan": lambda x: nisrun.scan(x, overrides=LINEAR),
    "contrast": lambda x: nisrun.contrast(x[:600], x[600:], 1, overrides=LINEAR),
    "score_macro": lambda x: nisrun.score_macro(x, x.mean(axis=1), overrides=LINEAR),
}


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    return pd.DataFrame(Planted(rng, 1, 4).sample(rng, 1200), columns=["a", "b", "c", "<d>"])


@pytest.mark.parametrize("name", CALLS)
def test_result_has_notes_attributions_plots_and_report(x, name, tmp_path):
    with pytest.warns(nisrun.DataWarning, match="flat") as caught:
        result = pickle.loads(pickle.dumps(CALLS[name](x.assign(flat=1.0))))
    assert caught[0].filename == __file__
    assert str(caught[0].message) in result.notes
    assert list(result.attributions) == list(x)
    assert result.plot_scales().axes
    assert result.plot_attributions().axes
    assert "ΔJ" in result._repr_html_()
    result.write_report(tmp_path / "report.html")
    assert "&lt;d&gt;" in (tmp_path / "report.html").read_text("utf-8")
    assert result.config["constants"]["min_error_gain"] == 0.01


def test_clean_input_raises_no_warning(x):
    with warnings.catch_warnings(action="error"):
        assert CALLS["fit"](x).q == 1


def test_saved_model_keeps_notes_and_attributions_but_no_frames(x, tmp_path):
    fit = CALLS["fit"](x)
    fit.save(tmp_path / "model.h5")
    loaded = nisrun.load(tmp_path / "model.h5")
    assert (loaded.notes, loaded.config) == (fit.notes, fit.config)
    pd.testing.assert_frame_equal(loaded.attributions, fit.attributions)
    assert not any(
        value.tobytes() in (tmp_path / "model.h5").read_bytes() for value in x.a.to_numpy()
    )


def test_scan_settings_take_effect(x):
    default = CALLS["scan"](x)
    wider = nisrun.scan(x, overrides=LINEAR | {"scan.confidence": 0.999})
    assert wider.ci_low < default.ci_low < default.ci_high < wider.ci_high
    assert nisrun.scan(x, overrides=LINEAR | {"scan.folds": 3}).details["folds"] == 3
    assert nisrun.scan(x, overrides=LINEAR | {"scan.alpha": 0.005}).details["surrogates"] == 199
    assert (
        nisrun.scan(x, overrides=LINEAR | {"constants.min_verdict_pairs": 5000}).verdict
        == "inconclusive"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nisrun.fit(x, 1, overrides="train.steps=0"), "overrides must be a dict"),
        (lambda x: nisrun.fit(x, 1, overrides={"train.steps.x": object()}), "not a valid setting"),
        (lambda x: nisrun.fit(x, 1, overrides={"measures.compare": "nope"}), "Unknown measure"),
        (lambda x: nisrun.fit(x, 1, groups=5), "groups must be a list"),
        (lambda x: nisrun.fit(x, 1, model=3), "model=3"),
        (lambda x: nisrun.fit(x, 1, train=None), "train=None"),
        (lambda x: nisrun.fit(x, 1, lag=10**20), "lag="),
        (lambda x: nisrun.fit(None, 1), "x"),
        (lambda x: nisrun.scan(x, q=2), "q is an argument of fit"),
        (lambda x: nisrun.contrast(x, x, groups=[[1], [2], [3]]), "pair of lists"),
        (lambda x: nisrun.apply("model.h5", x), "must be a Fit"),
        (lambda x: nisrun.load(7), "path must be"),
    ],
)
def test_invalid_argument_raises_nisrun_error(x, call, message):
    with pytest.raises(nisrun.NisrunError, match=message):
        call(x)
