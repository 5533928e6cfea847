"""Atomic writes, and the files that they refuse to replace."""

import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import h5py
import pytest

import nisrun
from nisrun.core.errors import StoreError
from nisrun.core.file_kinds import detect_file_kind
from nisrun.storage.files import remove_orphaned_temporaries, write_atomically

FORMAT1 = Path(__file__).parents[1] / "compatibility/format1"


def test_detect_file_kind_of_format1_files():
    assert detect_file_kind(FORMAT1 / "model.h5") == "model"
    assert detect_file_kind(FORMAT1 / "scan.h5") == "results"
    assert detect_file_kind(FORMAT1 / "outputs.npz") is None


def test_save_replaces_only_a_model_or_an_empty_file(tmp_path):
    fit = nisrun.load(FORMAT1 / "model.h5")
    shutil.copy(FORMAT1 / "scan.h5", tmp_path / "results.h5")
    (tmp_path / "notes.txt").write_text("notes")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["model"] = [1.0]
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        with pytest.raises(StoreError, match=f"Refusing to replace .*{path.name}"):
            fit.save(path)
        assert path.read_bytes() == content
    (tmp_path / "model.h5").touch()
    for _ in range(2):
        fit.save(tmp_path / "model.h5")
    assert nisrun.load(tmp_path / "model.h5").j == fit.j


def test_only_temporaries_of_dead_writers_are_removed(tmp_path):
    def write_until_killed():
        with write_atomically(tmp_path / "killed") as path:
            path.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=write_until_killed)
    process.start()
    process.join()
    (orphan,) = tmp_path.iterdir()
    foreign = tmp_path / ".notes.12345678.tmp"
    remote = tmp_path / f".a.nisrun-00000000-{process.pid}-12345678.tmp"
    for path in (foreign, remote):
        path.touch()
    with write_atomically(tmp_path / "active") as active:
        active.touch()
        remove_orphaned_temporaries(tmp_path)
        assert set(tmp_path.iterdir()) == {foreign, remote, active}
    for path in (foreign, remote):
        os.utime(path, (0, 0))
    remove_orphaned_temporaries(tmp_path)
    assert (orphan.exists(), foreign.exists(), remote.exists()) == (False, True, False)


def test_write_report_replaces_only_a_report(tmp_path):
    fit, path = nisrun.load(FORMAT1 / "scan.h5"), tmp_path / "page.html"
    for _ in range(2):
        fit.write_report(path)
    path.write_text("<!DOCTYPE html><title>Mine</title>")
    with pytest.raises(StoreError, match="Refusing to replace"):
        fit.write_report(path)
