"""A reader added from outside the package."""

import sys
from pathlib import Path

import numpy as np
import pytest

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.paths import list_input_files
from nisrun.io.registry import FORMATS, register_reader
from nisrun.io.table import Table


def read_logger_file(path, config):
    names = path.with_suffix(".names").read_text().split()
    return Table(np.fromfile(path, "<i2").reshape(-1, len(names)), names, time_step=0.004)


@pytest.fixture
def logger_samples(create_signal):
    register_reader(
        [".LOG16"], read_logger_file, list_companions=lambda p: [p.with_suffix(".names")]
    )
    samples = (100 * create_signal(200, 3)).astype("<i2")
    samples[50, 1] = -32768
    samples.tofile("a.log16")
    Path("a.names").write_text("u v w")
    yield samples
    FORMATS.unregister(".log16")


def test_registered_reader_gets_validation_and_cleaning(logger_samples, read_files):
    with pytest.raises(DataError, match=r"sim\.missing=-32768"):
        read_files(".")
    data = read_files(".", missing=-32768, drop="w")
    assert (data.channels, data.time_step, data.time_unit) == (("u", "v"), 0.004, "s")
    np.testing.assert_array_equal(data.frames, np.delete(logger_samples, 50, 0)[:, :2])
    files = list_input_files(FileConfig.with_defaults(path="."))
    assert [path.name for path in files] == ["a.log16", "a.names"]


def test_option_of_another_format_is_refused_by_name(logger_samples, read_files):
    with pytest.raises(DataError, match=r"sim\.separator does not apply to a\.log16"):
        read_files("a.log16", separator="tab")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.edf", "mne", "eeg"),
        ("a.nii.gz", "nibabel", "fmri"),
        ("a.nwb", "pynwb", "nwb"),
        ("a.nc", "netCDF4", "netcdf"),
        ("a.slp", "sleap_io", "tracks"),
        ("a.xlsx", "openpyxl", "tables"),
    ],
)
def test_missing_library_names_its_extra(read_files, monkeypatch, name, module, extra):
    Path(name).write_text("content")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"nisrun\[{extra}\]"):
        read_files(name)


@pytest.mark.parametrize("suffix", ["edf", "fif", "set", "vhdr", "nii", "nc", "xlsx", "parquet"])
def test_damaged_file_is_named(read_files, suffix):
    Path(f"a.{suffix}").write_text("content")
    with pytest.raises(DataError, match=rf"a\.{suffix} is cut short, damaged or not"):
        read_files(f"a.{suffix}")
