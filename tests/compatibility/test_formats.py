"""Files of each release open whole, and the closed-form fits of 0.1.0 are reproduced."""

import h5py
import numpy as np
import pandas as pd
import pytest
from compatibility.record import (
    CASES_BY_VERSION,
    DIRECTORIES,
    get_arguments,
    load_fit,
    write_recordings,
)

import nisrun
from nisrun.storage.records import read_record

RELEASED_DEFAULTS = (
    "lag=1",
    "history=1",
    "scan.constraint=total",
    "scan.surrogates=19",
    "contrast_paired=true",
    "train.initial_std=null",
    "train.wide_decoder=false",
    "+constants.max_readable_scale=0",
)
STORED = [(version, case) for version, cases in CASES_BY_VERSION.items() for case in cases]


def read_only_record(path):
    with h5py.File(path) as file:
        (run,) = file["runs"].values()
        return read_record(run)


@pytest.mark.parametrize(("version", "case"), [*STORED, (1, "model"), (2, "model")])
def test_stored_model_encodes_and_predicts_as_released(version, case, tmp_path):
    outputs = np.load(DIRECTORIES[version] / "outputs.npz")
    expected = {
        key: outputs[f"{'continuous' if case == 'model' else case}/{key}"]
        for key in ("x", "encoded", "decoded", "predicted")
    }
    stored = load_fit(DIRECTORIES[version] / f"{case}.h5")
    stored.save(tmp_path / f"{case}.h5")
    for fit in (stored, load_fit(tmp_path / f"{case}.h5")):
        y = fit.encode(expected["x"])
        actual = {
            "encoded": y,
            "decoded": fit.decode(y),
            "predicted": fit.predict(expected["x"], 3),
        }
        for name, values in actual.items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-4, err_msg=name)
        np.testing.assert_equal(fit.summary, stored.summary)
        if (version, case) == (1, "model"):
            with pytest.raises(nisrun.NisrunError, match="format_version 1 holds only the model"):
                fit.write_report(tmp_path / "report.html")
        elif case in ("discrete", "scan", "contrast"):
            fit.write_report(tmp_path / "report.html")


@pytest.mark.parametrize(("version", "case"), STORED)
def test_stored_results_open_whole(version, case):
    path = DIRECTORIES[version] / f"{case}.h5"
    with h5py.File(path) as file:
        for name in {"summary", "verdict", "contrast", "contrast_subjects"} & set(file):
            table = nisrun.read_results(path, name)
            assert (len(table), tuple(table)) == (len(file[name]), file[name].dtype.names)
    fit, record = load_fit(path), read_only_record(path)
    np.testing.assert_array_equal(fit.attributions, record.arrays["attributions"])
    assert fit.notes == record.texts["notes"]


@pytest.mark.parametrize("case", CASES_BY_VERSION[1])
def test_released_commands_give_the_same_answers(case, cli, tmp_path):
    """The folds and the estimator of J differ, so values agree only within their intervals."""
    write_recordings(tmp_path)
    assert cli(*get_arguments(case), *RELEASED_DEFAULTS)[0] == 0
    expected = read_only_record(DIRECTORIES[1] / f"{case}.h5")
    actual = read_only_record(tmp_path / case / "results.h5")
    assert {*expected.arrays} <= {*actual.arrays}
    if "curves" in expected.tables:
        old, new = (
            pd.DataFrame(each.tables["curves"]).groupby("scale") for each in (expected, actual)
        )
        assert (new.error.min() <= 1.1 * old.error.min()).all()
    elif case == "contrast":  # format 1 cut the longer condition, and fitted a model to each
        (old,), (new,) = expected.tables["contrast"], actual.tables["contrast"]
        assert old["ci_low"] < new["difference"] < old["ci_high"]
        assert all({*rows[0]} <= {*actual.tables[k][0]} for k, rows in expected.tables.items())
    else:
        (old,), (new,) = expected.tables["verdict"], actual.tables["verdict"]
        assert (new["verdict"], new["best_q"]) == (old["verdict"], old["best_q"])
        assert old["ci_low"] < new["delta_j"] < old["ci_high"]
