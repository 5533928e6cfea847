"""The Python calls, and saved models."""

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nisrun
from benchmarks.systems import Planted, sample_henon
from nisrun import NisrunError

QUICK = {"train": "quick"}
pytestmark = pytest.mark.filterwarnings("ignore::nisrun.DataWarning")
NAMES = list("abcde")


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    return Planted(rng, 2, 5).sample(rng, 1500)


@pytest.fixture(scope="module")
def fit(x):
    return nisrun.fit(pd.DataFrame(x, columns=NAMES), q=2, **QUICK)


def test_shapes_follow_the_input(fit, x):
    assert fit.encode(x).shape == (1500, 2)
    assert fit.encode(x[0]).shape == (2,)
    assert fit.encode(x[:0]).shape == (0, 2)
    assert fit.decode(fit.encode(x.reshape(3, 500, 5))).shape == (3, 500, 5)
    assert fit.predict(x[:7], steps=10).shape == (7, 10, 5)
    assert [y.shape for y in fit.encode([x[:4], x[:9]])] == [(4, 2), (9, 2)]
    np.testing.assert_allclose(fit.encode(fit.decode(fit.encode(x))), fit.encode(x), atol=1e-4)


def test_columns_are_found_by_name(fit, x):
    table = pd.DataFrame(x, columns=NAMES)
    np.testing.assert_allclose(fit.encode(table[NAMES[::-1]].assign(t=0)), fit.encode(x), atol=1e-6)
    np.testing.assert_allclose(fit.encode(table[NAMES[::-1]].iloc[9]), fit.encode(x[9]), atol=1e-6)
    np.testing.assert_allclose(
        fit.encode(table.rename(columns=str.upper)), fit.encode(x), atol=1e-6
    )
    with pytest.raises(NisrunError, match="'c' is not among"):
        fit.encode(table.rename(columns={"c": "z"}))
    with pytest.raises(NisrunError, match="reads 5 channels"):
        fit.encode(x[:, :4])


def test_constant_column_may_stay_in_the_input(x):
    padded = np.insert(x, 2, 7.0, axis=1)
    fit = nisrun.fit(padded, q=2, **QUICK)
    np.testing.assert_allclose(fit.encode(padded), fit.encode(x), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"sim.columns": [4, 2, 1]}, {"sim.missing": [-999]}])
def test_encode_reads_what_the_fit_read(x, options, tmp_path):
    x = np.c_[x, np.zeros(len(x))]
    x[5, 0] = -999 if "sim.missing" in options else x[5, 0]
    nisrun.fit(pd.DataFrame(x), q=2, overrides=options | {"train.steps": 0}).save(tmp_path / "m")
    fit = nisrun.load(tmp_path / "m")
    exported = nisrun.apply(fit, x)
    for y in (fit.encode(x), fit.encode(pd.DataFrame(x))):
        np.testing.assert_allclose(y[exported.row], exported[["y1", "y2"]], atol=1e-5)
        assert np.isnan(y).any() == ("sim.missing" in options)
    assert np.isnan(fit.encode(np.ma.masked_all(6))).all()


def test_predictions_of_unnamed_columns_come_in_the_order_of_the_input(x):
    default, reordered = (
        nisrun.fit(x, q=2, overrides={"train.steps": 0} | options).predict(x)
        for options in ({}, {"sim.columns": [5, 4, 3, 2, 1]})
    )
    np.testing.assert_array_equal(reordered, default)


def test_a_model_with_a_path_among_its_options_is_saved(x, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("\n".join(NAMES))
    nisrun.fit(x, q=2, overrides={"sim.labels": labels, "train.steps": 0}).save(tmp_path / "m")
    assert nisrun.load(tmp_path / "m").channels == NAMES


def test_the_command_and_python_agree(cli, fit, x):
    pd.DataFrame(x, columns=NAMES).to_csv("x.csv", index=False)
    assert cli("sim=file", "sim.path=x.csv", "q=2", "train=quick", "report=false", "out=o")[0] == 0
    assert nisrun.read_results("o").delta_j[0] == pytest.approx(fit.delta_j, abs=1e-6)
    assert nisrun.fit("x.csv", q=2, **QUICK).delta_j == pytest.approx(fit.delta_j, abs=1e-6)
    np.testing.assert_allclose(nisrun.load("o").encode(x), fit.encode(x), atol=1e-5)


@settings(max_examples=8)
@given(
    model=st.sampled_from(["nis", "nnplus", "vaeplus"]), q=st.integers(1, 6), binary=st.booleans()
)
def test_save_and_load_round_trip(tmp_path_factory, model, q, binary):
    x = sample_henon(np.random.default_rng(q), 600)
    x = (x > np.quantile(x, np.linspace(0.3, 0.7, 6), axis=0).diagonal()) if binary else x
    fit = nisrun.fit(x, q=q, model=model, overrides={"train.steps": 60, "scan.folds": 2}, **QUICK)
    path = tmp_path_factory.mktemp("model") / "model.h5"
    fit.save(path)
    loaded = nisrun.load(path)
    np.testing.assert_array_equal(loaded.predict(x[:50], 3), fit.predict(x[:50], 3))
    np.testing.assert_array_equal(loaded.encode(x), fit.encode(x))
    np.testing.assert_equal(loaded.summary, fit.summary)


def test_damaged_and_newer_model_files_are_named_as_such(fit, tmp_path):
    path = tmp_path / "model.h5"
    fit.save(path)
    content_bytes = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file["model/weights"][3] += 1
    with pytest.raises(NisrunError, match="checksum"):
        nisrun.load(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(NisrunError, match="format_version 99"):
        nisrun.load(path)
    for content in (content_bytes[: len(content_bytes) // 2], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(NisrunError, match="damaged"):
            nisrun.load(path)
    with pytest.raises(NisrunError, match="does not exist"):
        nisrun.read_results(tmp_path / "nowhere")


def test_a_saved_model_exports_new_recordings_cleaned_the_same_way(cli, x, tmp_path):
    table = pd.DataFrame(x, columns=NAMES)
    table.to_csv("old.csv", index=False)
    new = (3 * table + 5)[NAMES[::-1]]
    new.to_csv("=new.csv", index=False)
    new.rename(columns={"a": "z"}).to_csv("other.csv", index=False)
    options = "sim.standardize=true", "q=2", "train=quick", "report=false"
    assert cli("sim=file", "sim.path=old.csv", *options, "out=o")[0] == 0
    assert cli("apply", "o", "sim.path==new.csv", "out=new")[0] == 0
    exported = pd.read_csv("new/macro.csv")
    with h5py.File("o/results.h5") as file:
        (run,) = file["runs"].values()
        np.testing.assert_allclose(exported[["y1", "y2"]], run["macro"], atol=1e-4)
    assert exported.source[0] == "'=new.csv"
    assert exported.row.tolist() == list(range(1500))
    assert "already exists" in cli("apply", "o", "sim.path==new.csv", "out=new")[2]
    status, _, error = cli("apply", "o", "sim.path=other.csv")
    assert status == 1
    assert "other.csv lacks a" in error
    with pytest.raises(NisrunError, match=r"nisrun\.apply"):
        nisrun.load("o").encode(x)


def test_apply_reports_dropped_data(cli, fit, x):
    fit.save("m.h5")
    table = pd.DataFrame(x, columns=NAMES).assign(e=0.0)
    table.loc[10:19, "a"] = np.nan
    table.to_csv("new.csv", index=False)
    printed = cli("apply", "m.h5", "sim.path=new.csv", "out=o")[1]
    assert "10 frames with missing values" in printed
    assert "Constant here, or a copy of another channel: e." in printed


def add_outlier(x, value=1e6, rows=700):
    x = x.copy()
    x[rows, 1] = value
    return x


def test_codes_for_missing_values_and_real_outliers_can_be_declared(fit, x):
    coded = add_outlier(x, -999, slice(None, None, 30))
    marked = nisrun.fit(coded, q=2, overrides={"sim.missing": -999}, **QUICK)
    assert marked.delta_j == pytest.approx(fit.delta_j, abs=0.03)
    assert nisrun.fit(add_outlier(x, 300), q=2, overrides={"sim.outliers": True}, **QUICK).q == 2


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (lambda x: x[:, :1], {}, "channel"),
        (lambda x: x[:0], {}, "empty|no "),
        (lambda x: x[:20], {}, "too short"),
        (lambda x: x.astype(object), {}, "object|numbers"),
        (add_outlier, {}, "outlier of 1e\\+06"),
        (lambda x: add_outlier(x, 300), {}, "'2' has an outlier of 300.*sim.outliers=true"),
        (lambda x: add_outlier(x, -999, slice(None, None, 30)), {}, "sim.missing=-999 "),
        (lambda x: x, {"lag": 2000}, "lag=2000"),
        (lambda x: x, {"q": 6}, "q=6 is more than the 5 channels"),
        (lambda x: x, {"q": 0}, "q=0"),
        (lambda x: x, {"q": 1.5}, "q=1.5"),
        (lambda x: x, {"sede": 1}, "sede is not a setting"),
        (lambda x: x, {"model": "nix"}, "model=nix"),
        (lambda x: x, {"overrides": {"train.lr": "abc"}}, "train.lr=abc"),
        (lambda x: np.broadcast_to(np.float32(0), (10**9, 100)), {}, "2,000,000,000"),
        (lambda x: np.broadcast_to(np.float32(0), (10**4, 6000)), {}, "5,000"),
    ],
)
def test_invalid_input_raises_nisrun_error(x, change, keys, message):
    with pytest.raises(NisrunError, match=message):
        nisrun.fit(change(x), **{"q": 1, **QUICK, **keys})


def test_an_offset_of_a_billion_changes_nothing(fit, x):
    assert nisrun.fit(x + 1e9, q=2, **QUICK).delta_j == pytest.approx(fit.delta_j, abs=1e-3)


def test_integers_give_the_result_of_the_same_floats(x):
    counts = np.round(5 * x)
    assert nisrun.fit(counts.astype(int), q=2, **QUICK).j == nisrun.fit(counts, q=2, **QUICK).j


def test_a_collinear_channel_adds_no_information(fit, x):
    wider = nisrun.fit(np.c_[x, x[:, 0] - 2 * x[:, 1]], q=2, **QUICK).summary
    assert wider["j_micro"] == pytest.approx(fit.summary["j_micro"], abs=0.01)
    assert wider["j"] == pytest.approx(fit.j, abs=0.03)
    assert not wider["at_floor"]


@pytest.mark.parametrize("binary", [False, True])
def test_fewer_samples_than_channels_find_nothing_in_noise(binary):
    noise = np.random.default_rng(1).standard_normal((120, 150))
    fit = nisrun.fit(noise > 0 if binary else noise, q=3, **QUICK)
    assert 0 <= fit.j < 0.1
    assert 0 <= fit.summary["j_micro"] < 0.1
    assert fit.summary["skill"] < 0.02
