"""Binary formats, directories, subjects, labels and confounds."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from nisrun.core.errors import DataError, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.io.paths import list_input_files

X = np.random.default_rng(0).normal(size=(60, 3)).cumsum(0)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def write_tables(tmp_path, names, frame=FRAME):
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(tmp_path / name, index=False, sep="\t" if name.endswith("tsv") else ",")


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["study/run/ts"], file["study/tr"] = X, 2.0


def save_mat73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("ts", data=X.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("who", data=np.ones((4, 2), "u2")).attrs["MATLAB_class"] = b"char"
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: np.savez_compressed(path, ts=X, t=np.arange(60)),
    "x.h5": save_hdf5,
    "v5.MAT": lambda path: savemat(path, {"ts": X, "tr": 2.0, "who": "me"}, appendmat=False),
    "struct.mat": lambda path: savemat(path, {"study": {"ts": X, "who": "me"}}),
    "v73.mat": save_mat73,
}


@pytest.mark.parametrize("name", SAVERS)
def test_array_formats_are_read_and_damage_is_reported(read_files, tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path)
    data = read_files(name)
    assert data.channels == ("1", "2", "3")
    np.testing.assert_array_equal(data.frames, X)
    for content in (path.read_bytes()[:600], FRAME.to_csv().encode()):
        path.write_bytes(content)
        with pytest.raises(DataError, match=f"{name} is cut short, damaged or not"):
            read_files(name)


def test_several_arrays(read_files):
    savemat("x.mat", {"x": X, "y": -X, "t": np.arange(60)})
    with pytest.raises(DataError, match=r"x \(60 × 3\), y .* sim\.variable=NAME"):
        read_files("x.mat")
    with pytest.raises(DataError, match=r"no array 'z'.* x \(60 × 3\)"):
        read_files("x.mat", variable="z")
    data = read_files("x.mat", variable=["t", "x", "y"])
    assert data.channels[::3] == ("x.1", "y.1")
    np.testing.assert_array_equal(data.frames, np.hstack([X, -X]))


def test_objects_are_never_unpickled(read_files):
    np.save("x.npy", np.array([{"x": X}]))
    with pytest.raises(DataError, match="never unpickles"):
        read_files("x.npy")


@pytest.mark.parametrize("shape", [(10**9, 100), (100, 10**5)])
def test_limits_are_checked_before_loading(read_files, shape):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", shape, "f8", chunks=True)
    with pytest.raises(DataError, match="takes up to"):
        read_files("x.h5")


def test_paths_are_taken_literally(read_files, tmp_path):
    directory = tmp_path / "données [1] a=b"
    write_tables(directory, "run10.csv run2.csv r[2].csv .hidden.csv notes.md")
    found = list_input_files(FileConfig.with_defaults(path=directory))
    assert [path.name for path in found] == ["r[2].csv", "run2.csv", "run10.csv"]
    assert len(read_files(directory / "run*").lengths) == 2
    assert read_files([directory / "r[2].csv"]).sources == (str(directory / "r[2].csv"),)
    with pytest.raises(DataError, match="matches no file"):
        read_files("absent*.csv")
    with pytest.raises(DataError, match="in subdirectories"):
        read_files(tmp_path)


@pytest.mark.parametrize(
    ("files", "group", "subjects", "grouped"),
    [
        ("sub-01/{}.csv sub-02/{}.csv", None, ("sub-01", "sub-02"), True),
        ("sub-1_{}_run-1.csv sub-1_{}_run-2.csv sub-2_{}.csv", None, ("sub-1", "sub-2"), True),
        ("{}/s01.csv {}/s02.csv", None, ("s01", "s02"), False),
        ("s01_{}.csv s02_{}.csv", None, ("s01", "s02"), False),
        ("ann/{}.csv bob/{}.csv", "file", ("ann", "bob"), True),
        ("ann/{}1.csv ann/{}2.csv bob/{}1.csv", "folder", ("ann", "bob"), True),
        ("p1_{}1.csv p1_{}2.csv p2_{}1.csv", r"(p\d)_", ("p1", "p2"), True),
    ],
)
def test_subjects_agree_between_conditions(read_files, tmp_path, files, group, subjects, grouped):
    for condition in ("film", "rest"):
        write_tables(tmp_path, files.replace("{}", condition))
        data = read_files(files.replace("{}", condition).split(), group=group)
        assert (data.subject_names, data.grouped) == (subjects, grouped)


def test_columns_are_matched_by_name_across_files(read_files, tmp_path):
    write_tables(tmp_path, "1.csv")
    write_tables(tmp_path, "2.csv", FRAME[["c", "a", "b"]].rename(columns=str.upper))
    np.testing.assert_allclose(read_files(".").frames, np.vstack([X, X]))
    write_tables(tmp_path, "3.csv", FRAME.assign(d=-X[:, 0]))
    with pytest.raises(DataError, match=r"3\.csv and 1\.csv differ.* sim\.drop=d"):
        read_files(".")
    assert read_files(".", drop="d").channels == ("a", "b", "c")


def test_channel_constant_in_one_file_is_excluded_from_all(read_files, tmp_path):
    write_tables(tmp_path, "1.csv 2.csv 3.csv")
    write_tables(tmp_path, "4.csv", FRAME.assign(b=0))
    fitted = read_files(".")
    assert (fitted.channels, fitted.excluded_channels) == (("a", "c"), ("b",))
    assert fitted.notes[1:] == ("Excluded as constant: b (in 4.csv).",)
    assert read_files("4.csv", ("c", "b", "a")).frames[:, 1].tolist() == [0] * 60
    np.testing.assert_allclose(read_files("1.csv", ("c", "a"), ("b",)).frames, X[:, [2, 0]])
    with pytest.raises(DataError, match="has b besides the 2 channels"):
        read_files("1.csv", ("c", "a"))
    with pytest.raises(DataError, match=r"lacks z; it also has c"):
        read_files("1.csv", ("a", "b", "z"))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_labels(read_files, tmp_path, separator):
    write_tables(tmp_path, "data.csv")
    table = (
        "Atlas\nROI Label,ROI Name,R,A,S\n2,7Networks_LH_Vis_2,4,5,6\n"
        "1,7Networks_LH_Vis_1,1,2,3\n3,7Networks_RH_Default_PFC_1,7,8,9\n"
    )
    (tmp_path / "atlas.csv").write_text(table.replace(",", separator))
    data = read_files(".", labels="atlas.csv", drop="*Vis_2")
    assert data.channels == ("7Networks_LH_Vis_1", "7Networks_RH_Default_PFC_1")
    assert data.channel_groups == ("Vis", "Default")
    assert data.centroids.tolist() == [[1, 2, 3], [7, 8, 9]]
    np.testing.assert_allclose(data.frames, X[:, [0, 2]])


def test_labels_by_name_by_line_and_of_another_atlas(read_files, tmp_path):
    write_tables(tmp_path, "data.csv")
    labels = tmp_path / "labels.txt"
    labels.write_text("name,network\nc,back\nb,front\na,front\n")
    assert read_files("data.csv", labels=labels).channel_groups == ("front", "front", "back")
    labels.write_text("left eye\nright eye\nnose\n")
    assert read_files("data.csv", labels=labels).channels == ("left eye", "right eye", "nose")
    labels.write_text("left eye\nright eye\n")
    with pytest.raises(DataError, match=r"2 labels but data\.csv has 3 channels"):
        read_files("data.csv", labels=labels)


def test_each_recording_is_regressed_on_its_own_confounds(read_files, tmp_path):
    motion = np.random.default_rng(1).normal(size=(2, 60))
    for i in (0, 1):
        write_tables(tmp_path, f"sub-{i}_bold.csv", FRAME.add(9 * motion[i], axis=0))
        table = pd.DataFrame({"trans_x": motion[i], "fd": [np.nan, *motion[1 - i, 1:] ** 2]})
        write_tables(tmp_path, f"nuisance/sub-{i}_confounds.tsv", table)
    options = {"confounds": "nuisance", "detrend": True, "standardize": True}
    assert len(list_input_files(FileConfig.with_defaults(path="*.csv", **options))) == 4
    for frames, own in zip(
        read_files("*.csv", **options).frames.reshape(2, 60, 3), motion, strict=True
    ):
        np.testing.assert_allclose([own @ frames, np.arange(60) @ frames], 0, atol=1e-9)
        np.testing.assert_allclose(frames.std(axis=0), 1)
    with pytest.raises(DataError, match=r"belongs to sub-1_bold\.csv"):
        read_files("sub-1_bold.csv", confounds="nuisance/sub-0*")
    write_tables(tmp_path, "sub-1_bold.csv", FRAME[:50])
    with pytest.raises(DataError, match="60 rows of confounds"):
        read_files("*.csv", confounds="nuisance")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": None}, r"add sim\.path="),
        ({"axes": ["row", "column"]}, r"sim\.axes="),
        ({"group": "("}, "regular expression"),
        ({"encoding": "ansi?"}, r"sim\.encoding="),
        ({"colums": "a"}, "not a setting"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(SettingError, match=message):
        FileConfig.with_defaults(**({"path": "x.csv"} | options))


def test_import_loads_no_format_library():
    code = """
import sys, nisrun.io.paths
assert not {"numpy", "pandas", "scipy", "h5py"} & set(sys.modules)
from nisrun.io.recordings import read_arrays, np
read_arrays(np.random.default_rng(0).normal(size=(50, 30)))
assert not {"pandas", "scipy", "h5py"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_three_axes_from_matlab_must_be_named(read_files, tmp_path):
    savemat("x.mat", {"data": X.reshape(2, 30, 3).T})
    with pytest.raises(DataError, match=r"sim\.axes=\[channel,time,trajectory\]"):
        read_files("x.mat")
    np.testing.assert_array_equal(
        read_files("x.mat", axes=["channel", "time", "trajectory"]).frames, X
    )


def test_compressed_files_are_read_and_others_are_reported(read_files, tmp_path):
    write_tables(tmp_path, "s0.csv s1.csv.gz s2.csv.bz2 s3.csv.xz s4.xls")
    data = read_files(".")
    assert (data.subject_names, data.warnings) == (
        ("s0", "s1", "s2", "s3"),
        ("No reader takes s4.xls.",),
    )
    write_tables(tmp_path, "s1.csv")
    with pytest.raises(DataError, match=r"both s1\.csv\.gz and s1\.csv"):
        read_files(".")


@pytest.mark.parametrize(
    ("files", "names", "full_names", "explicit"),
    [
        ("patient_1 patient_2", ("patient_1", "patient_2"), ("patient_1", "patient_2"), False),
        ("s01_rest s02_rest", ("s01", "s02"), ("s01_rest", "s02_rest"), False),
        ("sub-study/p0 sub-study/p1", ("p0", "p1"), ("p0", "p1"), False),
        ("sub-01/run1 sub-01/run2", ("sub-01",), ("run1",), True),
    ],
)
def test_subject_names_keep_what_decides_pairing(
    read_files, tmp_path, files, names, full_names, explicit
):
    paths = [f"{name}.csv" for name in files.split()]
    write_tables(tmp_path, " ".join(paths))
    data = read_files(paths)
    assert (data.subject_names, data.subject_full_names) == (names, full_names)
    assert (data.subject_ids_explicit, data.runs.tolist()) == (explicit, [0, 1])
