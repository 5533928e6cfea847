"""NIfTI, CIFTI, BIDS sidecars, censoring and lookup tables."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.paths import list_input_files
from nisrun.io.recordings import read_arrays


def write_table(path, values, columns=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values = np.reshape(values, (len(values), -1))
    columns = columns or [f"c{i}" for i in range(values.shape[1])]
    pd.DataFrame(values, columns=columns).to_csv(path, sep="\t", index=False, na_rep="n/a")


def list_names(**options):
    return {path.name for path in list_input_files(FileConfig.with_defaults(**options))}


def test_nifti_is_averaged_over_the_atlas(read_files, create_signal):
    volumes = 100 + create_signal(80, 6 * 2 * 2).T.reshape(6, 2, 2, 80)
    image = nib.Nifti1Image(volumes, np.diag([2.0, 2, 2, 1]))
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_zooms((2, 2, 2, 720))
    image.to_filename("bold.nii.gz")
    codes = np.broadcast_to(np.repeat([2001, 0, 17, 17, 53, 53], 2)[:, None, None], (12, 4, 4))
    nib.Nifti1Image(codes.astype(np.int16), np.eye(4)).to_filename("atlas.nii.gz")
    with pytest.raises(DataError, match=r"sim\.atlas="):
        read_files("bold.nii.gz")
    Path("atlas.tsv").write_text("index\tname\n0\tBackground\n53\tb\n4\tunused\n17\ta\n2001\tc\n")
    data = read_files(".", atlas="atlas.nii.gz")
    assert (data.channels, data.time_step, data.time_unit) == (("a", "b", "c"), 0.72, "s")
    expected = [volumes[rows].mean(axis=(0, 1, 2)) for rows in (slice(2, 4), slice(4, 6), slice(1))]
    np.testing.assert_allclose(data.frames, np.transpose(expected))
    assert list_names(path=".", atlas="atlas.nii.gz") == {
        "bold.nii.gz",
        "atlas.nii.gz",
        "atlas.tsv",
    }


def test_parcellated_cifti(read_files, create_signal):
    x = create_signal(80, 3).astype(np.float32)
    models = [nib.cifti2.BrainModelAxis.from_surface([i], 9, "CortexLeft") for i in range(3)]
    parcels = nib.cifti2.ParcelsAxis.from_brain_models(list(zip("uvw", models, strict=True)))
    series = nib.cifti2.SeriesAxis(0, 0.8, 80)
    nib.Cifti2Image(x, (series, parcels)).to_filename("a.ptseries.nii")
    data = read_files("a.ptseries.nii")
    assert (data.channels, data.time_step) == (tuple("uvw"), 0.8)
    np.testing.assert_array_equal(data.frames, x)
    nib.Cifti2Image(x, (series, models[0] + models[1] + models[2])).to_filename("a.dtseries.nii")
    with pytest.raises(DataError, match="not a parcellated"):
        read_files("a.dtseries.nii")


@pytest.mark.parametrize(("header", "expected"), [(["7", "2"], "ba"), (["2.0", "7.0"], "ab")])
def test_lookup_table_with_gaps_in_its_codes(read_files, create_signal, header, expected):
    write_table("x.tsv", create_signal(60, 2), header)
    Path("lut.txt").write_text("0 Unknown 0 0 0 0\n2 a 9 9 9 0\n7 b 9 9 9 0\n41 c 9 9 9 0\n")
    assert read_files("x.tsv", labels="lut.txt", header=True).channels == tuple(expected)


def test_repetition_time_is_inherited_from_sidecars(read_files, create_signal):
    for task in ("fast", "slow"):
        write_table(f"sub-01/func/sub-01_task-{task}_seg-a_timeseries.tsv", create_signal(60, 3))
    Path("task-slow_timeseries.json").write_text(json.dumps({"RepetitionTime": 2.1}))
    Path("sub-01/func/sub-01_task-fast_timeseries.json").write_text('{"SamplingFrequency": 2}')
    fast, slow = (read_files(f"sub-01/func/*{task}*") for task in ("fast", "slow"))
    assert (fast.time_step, slow.time_step, slow.time_unit) == (0.5, 2.1, "s")
    assert "task-slow_timeseries.json" in list_names(path="sub-01/func/*slow*")
    with pytest.raises(DataError, match=r"0\.5s in .* but 2\.1s in .*sim\.time_step"):
        read_files("sub-01/func")
    assert read_files("sub-01/func", time_step=1).time_step == 1


@pytest.mark.parametrize("options", [{}, {"standardize": True, "detrend": True}])
def test_every_form_of_censoring_gives_the_same_data(read_files, create_signal, options):
    rng = np.random.default_rng(1)
    x, masks = (
        500 + create_signal(20, 100, 4),
        rng.random((20, 100)) < rng.uniform(0, 0.15, (20, 1)),
    )
    for i, (own, mask) in enumerate(zip(x, masks, strict=True)):
        name = f"sub-{i:02}_task-rest"
        write_table(f"deleted/{name}_timeseries.tsv", own[~mask])
        write_table(f"masked/{name}_timeseries.tsv", own + 300 * mask[:, None])
        for directory in ("deleted", "masks"):
            write_table(f"{directory}/{name}_outliers.tsv", mask * 1, ["framewise_displacement"])
        write_table(f"zeroed/{name}_timeseries.tsv", own * ~mask[:, None])
        write_table(f"nan/{name}_timeseries.tsv", np.where(mask[:, None], np.nan, own))
    expected = read_files("nan", **options)
    assert len(expected.frames) == (~masks).sum()
    assert len(list_names(path="deleted")) == 40
    for path, censor in (("deleted", None), ("zeroed", None), ("masked", "masks")):
        data = read_files(path, censor=censor, **options)
        assert (data.lengths.tolist(), data.time_step) == (expected.lengths.tolist(), None)
        np.testing.assert_allclose(data.frames, expected.frames, atol=1e-9)
        assert data.warnings
    assert len(read_files("deleted", censor=False).lengths) == 20


def test_invalid_masks_are_refused(read_files, create_signal):
    write_table("x.tsv", create_signal(60, 3))
    for flags, message in [
        (np.zeros(70), "70 rows and keeps 70"),
        (np.arange(60) > 3, "invert the mask"),
        (np.linspace(0, 1, 60), "other than 0 and 1"),
    ]:
        write_table("mask.tsv", flags * 1)
        with pytest.raises(DataError, match=message):
            read_files("x.tsv", censor="mask.tsv")
    np.savetxt("censor.1D", np.arange(60) != 9, fmt="%d")
    assert read_files("x.tsv", censor="censor.1D").lengths.tolist() == [9, 50]


def test_non_steady_states_are_censored(read_files, create_signal):
    x, motion = create_signal(60, 3), create_signal(60, 1)
    x[:2] += 900
    write_table("sub-01_timeseries.tsv", x)
    names = [
        "trans_x",
        "non_steady_state_outlier00",
        "non_steady_state_outlier01",
        "motion_outlier00",
    ]
    table = "sub-01_desc-confounds_timeseries.tsv"
    write_table(table, np.c_[motion, np.eye(60)[:, [0, 1, 30]]], names)
    assert read_files(".").rows.tolist() == list(range(2, 60))
    assert "only the non-steady-state volumes" in read_files(".").notes[1]
    assert read_files(".", censor=table).lengths.tolist() == [28, 29]
    data = read_arrays(x, confounds=table, confound_columns="trans_x")
    assert len(data.frames) == 58
    np.testing.assert_allclose((motion[2:] - motion[2:].mean()).T @ data.frames, 0, atol=1e-9)


def test_confounds_of_deleted_volumes_are_deleted_too(read_files, create_signal):
    motion, mask = create_signal(60, 1), np.arange(60) % 20 == 5
    write_table("sub-01_timeseries.tsv", (5 * motion + create_signal(60, 3))[~mask])
    write_table("sub-01_outliers.tsv", mask * 1, ["framewise_displacement"])
    write_table("motion/sub-01.tsv", motion)
    frames = read_files(".", confounds="motion").frames
    np.testing.assert_allclose((motion[~mask] - motion[~mask].mean()).T @ frames, 0, atol=1e-9)


def test_bids_root_suggests_pattern_of_recordings(read_files, create_signal):
    for subject in ("sub-01", "sub-02"):
        Path(subject, "func").mkdir(parents=True)
        for name in ("desc-confounds", "stat-mean"):
            write_table(f"{subject}/func/{subject}_{name}_timeseries.tsv", create_signal(60, 3))
    Path("participants.tsv").write_text("participant_id\tage\nsub-01\t24\nsub-02\t31\n")
    with pytest.raises(DataError, match=r"sim\.path=\*/\*/\*_stat-mean_timeseries\.tsv"):
        read_files(".")
