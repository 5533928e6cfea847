"""results.h5, merged from hand-made records."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from nisrun.cli.summary import print_results
from nisrun.core.columns import COLUMNS, Column, register_columns
from nisrun.core.errors import StoreError
from nisrun.storage.merging import MERGED_TABLES, merge_results, repair_jobs
from nisrun.storage.records import JobRecord, get_job_path, write_record
from nisrun.storage.results import read_results

FORMAT1_RESULTS = Path(__file__).parents[1] / "compatibility/format1/continuous.h5"


def write_job(directory, number, config=None, row=None, tables=None, **metadata):
    """Write job `number`. By default it has its own config, and `number` is its sequence too."""
    config = {"seed": number} | (config or {})
    summary = {"sim": "file", "model": "nis", "train": "default", "q": 1, "q_setting": "1"}
    summary |= {"seed": config["seed"], "sigma": None, "delta_max": None, "alpha": None}
    summary |= {"status": "ok", "error": "", "j": float(number), "mae": 1.0} | (row or {})
    metadata = {
        "id": f"{number:016x}",
        "key": repr(config),
        "config": config,
        "overridden": list(config),
        "dependencies": {"code": "a"},
        "code_hash": "a",
        "sweep": "sweep",
        "sequence": 10**18 + number,
        "place": 0,
    } | metadata
    path = get_job_path(directory, metadata["id"], summary["status"] != "ok")
    stored = {name: value for name, value in metadata.items() if value is not None}
    write_record(path, JobRecord(stored, {"summary": [summary]} | (tables or {})))
    return path


def merge_and_read(directory, table="summary"):
    merge_results(directory)
    return read_results(directory, table)


@pytest.mark.parametrize("name", ["code", "file a.csv", "module own"])
def test_changed_dependency_supersedes_other_configs(tmp_path, name):
    write_job(tmp_path, 1, dependencies={"code": "a", name: "a"})
    write_job(tmp_path, 2, dependencies={"code": "a", name: "b"})
    assert list(merge_and_read(tmp_path).j) == [2]
    assert list(read_results(tmp_path, "superseded").j) == [1]
    assert list(read_results(tmp_path, "tables/mae")["count"]) == [1]


def test_current_record_is_independent_of_file_times(tmp_path):
    for number in (1, 2, 3):
        path = write_job(tmp_path, number, {"seed": 0}, dependencies={"file": str(number)})
        os.utime(path, (100 - number, 100 - number))
    assert list(merge_and_read(tmp_path).j) == [3]


def test_merge_keeps_results_whose_records_were_deleted_or_damaged(tmp_path):
    deleted, damaged = write_job(tmp_path, 1), write_job(tmp_path, 2)
    merge_results(tmp_path)
    deleted.unlink()
    damaged.write_text("damaged")
    write_job(tmp_path, 3)
    assert list(merge_and_read(tmp_path).j) == [1, 2, 3]


def test_format1_records_keep_their_order_after_jobs_are_deleted(tmp_path):
    for number, modified in ((1, 200), (2, 300), (3, 100)):
        path = write_job(tmp_path, number, {"seed": 0}, dependencies=None, sequence=None)
        os.utime(path, (modified, modified))
    assert list(merge_and_read(tmp_path).j) == [2]
    with h5py.File(tmp_path / "results.h5", "r+") as file:
        del file["dependencies"]  # as in format 1
    shutil.rmtree(tmp_path / "jobs")
    assert list(merge_and_read(tmp_path).j) == [2]


def test_format1_results_merge_and_print(tmp_path, capsys):
    shutil.copy(FORMAT1_RESULTS, tmp_path / "results.h5")
    expected = read_results(tmp_path)
    assert merge_and_read(tmp_path)[expected.columns].equals(expected)
    print_results(tmp_path)
    assert f"{expected.j[0]:.3f}" in capsys.readouterr().out


def test_newer_format_is_refused_and_left_in_place(tmp_path):
    path = write_job(tmp_path, 1, format_version=99)
    for operation in (repair_jobs, merge_results):
        with pytest.raises(StoreError, match="Upgrade nisrun"):
            operation(tmp_path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("value", [10**20, 10**400, "a\0b", os.fsdecode(b"\xff"), [1, {"a": 2}]])
def test_any_config_value_can_be_merged(tmp_path, value):
    write_job(tmp_path, 1, {"lag": 1, "other": None})
    failure = {"status": "failed", "error": str(value)}
    write_job(tmp_path, 2, {"lag": value, "other": value}, failure, command=str(value))
    assert list(merge_and_read(tmp_path).status) == ["ok", "failed"]
    print_results(tmp_path)


def test_swept_lag_does_not_overwrite_the_chosen_lag(tmp_path):
    for number, (setting, chosen) in enumerate([("auto", 4), ("auto", 4), ("auto", 2), (4, 4)]):
        tables = {"verdict": [{"verdict": "emergent", "history": 3}]}
        write_job(tmp_path, number, {"lag": setting, "history": "auto"}, {"lag": chosen}, tables)
    summary, table = merge_and_read(tmp_path), read_results(tmp_path, "tables/mae")
    assert list(summary.lag) == [4, 4, 2, 4]
    assert list(summary.lag_setting) == ["auto", "auto", "auto", "4"]
    expected = [["auto", 4, 2], ["auto", 2, 1], ["4", 4, 1]]
    assert table[["lag_setting", "lag", "count"]].values.tolist() == expected
    assert set(read_results(tmp_path, "verdict").history) == {3}


def test_swept_integer_lag_is_a_column_of_every_table(tmp_path):
    for lag in (1, 2):
        write_job(tmp_path, lag, {"lag": lag}, tables={"verdict": [{"verdict": "emergent"}]})
    for table in ("summary", "verdict", "tables/mae"):
        assert list(merge_and_read(tmp_path, table).lag) == [1, 2]


@pytest.mark.parametrize("name", MERGED_TABLES)
def test_job_tables_are_merged_with_their_settings(tmp_path, name):
    for number in (1, 2):
        write_job(tmp_path, number, tables={name: [{"value": 0.5}, {"value": 1.5}]})
    table = merge_and_read(tmp_path, name)
    assert table[["seed", "value"]].values.tolist() == [[1, 0.5], [1, 1.5], [2, 0.5], [2, 1.5]]


def test_terminal_shows_stored_columns_and_omits_empty_ones(tmp_path, capsys):
    measure = {"measure": "svd", "value": 0.25, "ci_low": np.nan, "p_value": 0.01, "unit": "bits"}
    register_columns(Column("own", "Own measure", number_format=".1f", in_terminal=True))
    try:
        row = {"own": 7.0, "fitted_model": "kernel", "skill": np.nan}
        write_job(tmp_path, 1, {"lag": 1}, row, {"measures": [measure]})
        write_job(tmp_path, 2, {"lag": 3})
        COLUMNS.unregister("own")
        merge_results(tmp_path)
        print_results(tmp_path)
    finally:
        COLUMNS.unregister("own")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["sim", "model", "q", "lag", "Fitted", "J", "MAE", "Own", "measure"]
    assert lines[2][3:] == ["1", "kernel", "1.000", "1.00", "7.0"]
    assert lines[3][3:] == ["3", "-", "2.000", "1.00", "-"]
    assert lines[7][-4:] == ["svd", "0.250", "0.0100", "bits"]
