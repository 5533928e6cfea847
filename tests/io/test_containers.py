"""MAT cells and sparse matrices, NWB, NetCDF, Parquet, xlsx and molecular dynamics tables."""

from datetime import UTC, datetime
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pynwb
import pytest
import xarray as xr
from scipy.io import savemat
from scipy.sparse import csc_array

from nisrun.core.errors import DataError
from nisrun.io.recordings import read_arrays

COUNTS = np.random.default_rng(0).poisson(0.3, (100, 5)).astype(float)


def test_sparse_matrix_is_a_candidate(read_files, create_signal):
    savemat("a.mat", {"spikes": csc_array(COUNTS), "position": create_signal(100, 2)})
    with pytest.raises(DataError, match=r"spikes \(100 × 5\), position"):
        read_files("a.mat")
    np.testing.assert_array_equal(read_files("a.mat", variable="spikes").frames, COUNTS)
    np.testing.assert_array_equal(read_arrays(csc_array(COUNTS)).frames, COUNTS)


def test_cells_are_trajectories(read_files, create_signal):
    cells = np.empty(11, object)
    cells[:] = [create_signal(30 + i, 3) for i in range(11)]
    savemat("a.mat", {"ts": cells})
    with pytest.raises(DataError, match=r"sim\.variable=ts reads each cell"):
        read_files("a.mat")
    data = read_files("a.mat", variable="ts")
    assert (data.lengths.tolist(), len(data.subject_names)) == (list(range(30, 41)), 11)
    np.testing.assert_array_equal(data.frames, np.vstack(cells))


def test_version_73_cells_and_sparse_matrices(read_files, create_signal):
    x, sparse = create_signal(100, 3), csc_array(COUNTS)
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        cell = file.create_dataset("#refs#/a", data=x)
        file.create_dataset("data/trial", data=[[cell.ref]], dtype=h5py.ref_dtype)
        file["s/data"], file["s/ir"], file["s/jc"] = sparse.data, sparse.indices, sparse.indptr
        file["s"].attrs["MATLAB_sparse"] = 100
    with Path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    data = read_files("a.mat", variable="data/trial/1", axes=["channel", "time"])
    np.testing.assert_array_equal(data.frames, x)
    np.testing.assert_array_equal(read_files("a.mat", variable="s").frames, COUNTS)


def test_only_matrix_is_not_taken_beside_longer_vectors(read_files, create_signal):
    x = create_signal(200, 2)
    np.savez("a.npz", segments=np.arange(120).reshape(60, 2), u=x[:, 0], v=x[:, 1])
    with pytest.raises(DataError, match=r"sim\.variable=NAME"):
        read_files("a.npz")
    np.savez("a.npz", traces=x, time_ms=np.delete(np.arange(201) * 20, 50))
    data = read_files("a.npz")
    assert (data.lengths.tolist(), data.time_step, data.time_unit) == ([50, 150], 0.02, "s")


def test_nwb_series_and_units(read_files, create_signal):
    x = (100 * create_signal(100, 3)).astype(np.int16)
    file = pynwb.NWBFile("test", "a", datetime(2020, 1, 1, tzinfo=UTC))
    file.add_acquisition(pynwb.TimeSeries(name="lfp", data=x, unit="V", conversion=0.5, rate=10.0))
    file.add_invalid_time_interval(start_time=2.0, stop_time=2.95)
    for column in COUNTS.T:
        file.add_unit(spike_times=np.repeat(np.arange(100) + 10.5, column.astype(int)))
    with pynwb.NWBHDF5IO("a.nwb", "w") as io:
        io.write(file)
    data = read_files("a.nwb", variable="acquisition/lfp")
    assert (data.lengths.tolist(), data.time_step, data.time_unit) == ([20, 70], 0.1, "s")
    np.testing.assert_array_equal(data.frames, 0.5 * x[data.rows])
    with pytest.raises(DataError, match=r"sim\.time_step=SECONDS"):
        read_files("a.nwb", variable="units")
    binned = read_files("a.nwb", variable="units", time_step=1).frames
    np.testing.assert_array_equal(binned, np.trim_zeros(COUNTS, axis=0))


def test_netcdf_uses_names_dates_and_fill_values(read_files, create_signal):
    x = create_signal(60, 4).astype(np.float32)
    x[20, 1] = np.nan
    coordinates = {"lat": [10, 20], "lon": [1, 2], "time": pd.date_range("2020", periods=60)}
    array = xr.DataArray(x.T.reshape(2, 2, 60), coordinates, name="sst")
    array.to_netcdf("a.nc", encoding={"sst": {"_FillValue": -999.0}})
    for data in (read_files("a.nc"), read_arrays(array), read_arrays(array.to_dataset())):
        assert (data.channels, data.time_step) == (("10.1", "10.2", "20.1", "20.2"), 86400)
        np.testing.assert_array_equal(data.frames, np.delete(x, 20, axis=0))
    with netCDF4.Dataset("b.nc", "w") as file:
        file.createDimension("time", 70)
        for i, name in enumerate("uv"):
            file.createVariable(name, "f4", ["time"])[:60] = x[:, 2 + i]  # the rest is unwritten
    assert read_files("b.nc").channels == ("u", "v")
    np.testing.assert_array_equal(read_files("b.nc").frames, x[:, 2:])


def test_xarray_dimensions_are_known_by_name_or_refused(create_signal):
    x = create_signal(3, 40, 2)
    array = xr.DataArray(x, {"roi": ["u", "v"]}, ["trial", "time", "roi"])
    data = read_arrays(array.transpose("roi", "trial", "time"))
    assert (data.channels, data.lengths.tolist(), data.warnings) == (("u", "v"), [40] * 3, ())
    np.testing.assert_array_equal(data.frames, x.reshape(-1, 2))
    with pytest.raises(DataError, match=r"dimensions trial, depth, roi: add sim\.axes"):
        read_arrays(array.rename(time="depth"))


def test_parquet_xlsx_and_polars(read_files, create_signal):
    x = create_signal(60, 2).round(6)
    frame = pd.DataFrame(x, pd.date_range("2020", periods=60, freq="h", name="when"), ["u", "v"])
    frame = frame.drop(frame.index[30])
    frame.to_parquet("a.parquet")
    frame.to_excel("a.xlsx", startrow=2, startcol=1)
    polars = pl.from_pandas(frame.reset_index())
    for data in (read_files("a.parquet"), read_files("a.xlsx"), read_arrays([polars])):
        assert (data.channels, data.lengths.tolist(), data.time_step) == (
            ("u", "v"),
            [30, 29],
            3600,
        )
        np.testing.assert_allclose(data.frames, frame, rtol=1e-14)
    with pd.ExcelWriter("b.xlsx") as writer:
        frame.to_excel(writer, sheet_name="raw")
        (-frame).to_excel(writer, sheet_name="negated")
    with pytest.raises(DataError, match=r"raw, negated: add sim\.variable"):
        read_files("b.xlsx")
    np.testing.assert_allclose(read_files("b.xlsx", variable="negated").frames, -frame)


PLUMED = "#! FIELDS time phi d1\n#! SET min_phi -pi\n#! SET max_phi pi"
GROMACS = '# gmx\n@    xaxis  label "Time (ps)"\n@TYPE xy\n@ s0 legend "phi"\n@ s1 legend "d1"'


@pytest.mark.parametrize(
    ("name", "header", "footer", "time_step"),
    [
        ("COLVAR", PLUMED, "", 10),
        ("colvar.dat", PLUMED, PLUMED, 10),
        ("a.xvg", GROMACS, "&", 1e-11),
        ("a.txt", GROMACS, "", 1e-11),
    ],
)
def test_molecular_tables(read_files, create_signal, name, header, footer, time_step):
    x = create_signal(60, 2)
    np.savetxt(name, np.c_[np.arange(60) * 10, x], header=header, footer=footer, comments="")
    data = read_files(name)
    assert (data.channels, data.time_step) == (("phi", "d1"), time_step)
    np.testing.assert_array_equal(data.frames, x)
