"""Arrays and DataFrames, and the cleaning that they share with files."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from nisrun.core.errors import DataError, NisrunError
from nisrun.io.recordings import read_arrays


def create_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def filter_ar(x, coefficient):
    return lfilter([1], [1, -coefficient], x, axis=-2)


@pytest.mark.parametrize("coefficient", [-0.9, 0, 0.9, 1])
@pytest.mark.parametrize(
    "shape", [(60, 3), (60, 25), (60, 400), (300, 100), (200, 4, 3), (30, 9, 40)]
)
def test_clean_data_pass_unchanged(shape, coefficient):
    for seed in range(5):
        x = filter_ar(create_noise(*shape, seed=seed), coefficient)
        common = x + 3 * x[..., :1] + np.arange(shape[-1])
        for array in (x, common, x * np.logspace(-4, 4, shape[-1]) + 1e9):
            np.testing.assert_array_equal(read_arrays(array).frames, array.reshape(-1, shape[-1]))


def test_discrete_data_pass_unchanged():
    states = np.random.default_rng(0).integers(0, 30, 500)
    bit = states[:, None] % 2
    counts = np.random.default_rng(0).poisson(0.3, (500, 4))
    for x in (np.eye(30)[states], np.hstack([bit, 1 - bit]).astype(bool), counts):
        np.testing.assert_array_equal(read_arrays(x).frames, x)
    silent = counts * [0, 1, 1, 1]
    assert len(read_arrays([counts, silent]).channels) == 4


@pytest.mark.parametrize(
    ("order", "axes"),
    [((1, 0, 2), "time,trajectory,channel"), ((0, 2, 1), "trajectory,channel,time")],
)
def test_wrong_time_axis_in_three_dimensions_is_refused(order, axes):
    x = filter_ar(create_noise(10, 200, 4), 0.9)
    with pytest.raises(DataError, match=rf"sim\.axes=\[{axes}\]"):
        read_arrays(x.transpose(order))
    data = read_arrays(x.transpose(order), axes=axes.split(","))
    np.testing.assert_array_equal(data.frames, x.reshape(-1, 4))


@pytest.mark.parametrize("shape", [(200, 3), (200, 400), (1000, 40)])
def test_channels_in_rows_are_refused(shape):
    with pytest.raises(DataError, match=r"sim\.axes=\[channel,time\]"):
        read_arrays(filter_ar(create_noise(*shape), 0.7).T)


def test_correlated_regions_are_not_taken_for_time():
    x = filter_ar(filter_ar(create_noise(200, 150), 0.25).T, 0.55)
    assert read_arrays(x).frames.shape == (150, 200)
    with pytest.raises(DataError, match=r"sim\.axes=\[channel,time\]"):
        read_arrays(x.T)


def test_channel_axes_are_flattened():
    data = read_arrays(create_noise(50, 2, 2), axes=["time", "channel", "channel"])
    assert data.channels == ("1.1", "1.2", "2.1", "2.2")


def test_invalid_channels_are_reported_and_the_rest_keep_their_numbers():
    x = create_noise(50, 7)
    x[:, 0], x[:, 2], x[:, 4], x[10:, 5] = 1, 7, x[:, 1], np.nan
    data = read_arrays(x)
    assert data.channels == ("2", "4", "7")
    assert [note.rpartition(": ")[2] for note in data.notes[1:]] == ["6.", "1, 3.", "5 (of 2)."]
    for again in (x, x[:1], data.frames):
        frames = read_arrays(
            again, channels=data.channels, excluded_channels=data.excluded_channels
        ).frames
        np.testing.assert_array_equal(frames, data.frames[: len(again)])
    with pytest.raises(DataError, match="besides the 3 channels"):
        read_arrays(
            create_noise(50, 14), channels=data.channels, excluded_channels=data.excluded_channels
        )


def test_a_trend_in_one_trajectory_is_no_clock():
    trend = create_noise(50, 2)
    trend[:, 0] = np.linspace(0, 1, 50)
    assert read_arrays([trend, create_noise(50, 2)]).channels == ("1", "2")


def test_incomplete_channels_are_excluded_when_they_would_cost_most_frames():
    x = create_noise(300, 10)
    x[::3, 8] = x[1::3, 9] = np.nan
    assert read_arrays(x).frames.shape == (300, 8)
    assert read_arrays(x, fill=1).frames.shape == (299, 10)
    with pytest.raises(DataError, match="too short"):
        read_arrays(x, max_missing=0.5)


def test_fill_interpolates_only_short_gaps_inside_a_trajectory():
    x = create_noise(2, 20, 2)
    x[0, 5, 0] = x[0, 10:13, 0] = x[0, 19, 0] = np.nan
    before = x.copy()
    data = read_arrays(x, fill=2)
    assert data.lengths.tolist() == [10, 6, 20]
    assert data.subjects.tolist() == [0, 0, 1]
    assert data.frames[5, 0] == pytest.approx((x[0, 4, 0] + x[0, 6, 0]) / 2)
    np.testing.assert_array_equal(x, before)


def test_dataframes_and_groups():
    frame = pd.DataFrame(create_noise(40, 2), pd.date_range("2020", periods=40), ["T", "p"])
    items = [frame, frame.drop(frame.index[10])[["p", "T"]], frame.astype("Float64")]
    data = read_arrays(items, groups=["ann", "bob", "ann"])
    assert (data.channels, data.subject_names, data.grouped) == (("T", "p"), ("ann", "bob"), True)
    assert (data.lengths.tolist(), data.subjects.tolist()) == ([40, 10, 29, 40], [0, 1, 1, 0])
    np.testing.assert_array_equal(data.frames[40:50], frame[:10])
    with pytest.raises(DataError, match="1 label for 3 trajectories"):
        read_arrays(items, groups=["ann"])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([], "no time series"),
        (create_noise(50), "1 usable channel"),
        (create_noise(20, 40), "too short"),
        (create_noise(20, 400), r"too short.*sim\.axes"),
        (create_noise(5, 5, 5, 5), "4 axes"),
        (create_noise(50, 2) * 1j, "not real numbers"),
        ([[1, 2], [3]], "not a rectangular array"),
        (np.full((50, 2), np.nan), "0 usable channels"),
        ([create_noise(50, 2), create_noise(50, 3)], r"x\[1\] has 3 channels"),
    ],
)
def test_invalid_input_is_refused(x, message):
    with pytest.raises(DataError, match=message):
        read_arrays(x)


def test_single_precision_is_kept_and_copied_once():
    x = create_noise(100_000, 50).astype(np.float32)
    x[:, 3] = 0
    tracemalloc.start()
    data = read_arrays(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.frames.dtype == np.float32
    assert peak < 1.5 * x.nbytes


def test_no_column_of_an_array_is_taken_for_a_clock():
    x = np.c_[np.arange(100), create_noise(100, 3)]
    data = read_arrays(x)
    assert (data.channels, data.warnings, data.time_step) == (tuple("1234"), (), None)
    assert read_arrays(x, time=1).channels == tuple("234")


@pytest.mark.parametrize("shared", [0, 1])
def test_epochs_with_time_last_are_refused(shared):
    signal = filter_ar(create_noise(40, 100, 1 if shared else 8), 0.5)
    x = (signal + shared * create_noise(40, 100, 8, seed=1)).transpose(0, 2, 1)
    with pytest.raises(DataError, match=r"add sim\.axes=\[trajectory,channel,time\]"):
        read_arrays(x)


def test_masks_survive_lists():
    x = np.ma.masked_array(create_noise(60, 3))
    x[20, 1] = np.ma.masked
    assert read_arrays([x, x]).lengths.tolist() == [20, 39] * 2
    assert read_arrays(list(x)).lengths.tolist() == [20, 39]


def test_multiindex_levels_are_ids_and_times():
    index = pd.MultiIndex.from_product([range(30), [7, 8]], names=["frame", "fish"])
    frame = pd.DataFrame(create_noise(60, 2), index, ["x", "y"])
    with pytest.raises(DataError, match=r"sim\.agent=fish"):
        read_arrays(frame)
    assert read_arrays(frame, agent="fish").channels == ("7.x", "7.y", "8.x", "8.y")
    data = read_arrays(frame.swaplevel(), group="fish")
    assert (data.subject_names, data.subject_ids_explicit, data.warnings) == (("7", "8"), True, ())
    assert read_arrays(frame.unstack()).channels == ("x.7", "x.8", "y.7", "y.8")


def test_shuffled_index_reorders_nothing():
    frame = pd.DataFrame(create_noise(60, 2), columns=["u", "v"]).sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=r"sim\.time=false"):
        read_arrays(frame)
    np.testing.assert_array_equal(read_arrays(frame, time=False).frames, frame)


def test_confounds_apply_to_dataframes(read_files):
    motion = filter_ar(create_noise(200, 1, seed=1), 0.9)
    frame = pd.DataFrame(create_noise(200, 3) + motion, columns=list("uvw"))
    frame.to_csv("bold.csv", index=False)
    np.savetxt("confounds.csv", motion)
    expected = read_files("bold.csv", confounds="confounds.csv").frames
    np.testing.assert_allclose(read_arrays(frame, confounds="confounds.csv").frames, expected)
    np.testing.assert_allclose((motion - motion.mean()).T @ expected, 0, atol=1e-9)


@pytest.mark.parametrize(
    "option",
    [
        {"variable": "ts"},
        {"header": False},
        {"atlas": "a.nii"},
        {"group": "folder"},
        {"agent": "id"},
    ],
)
def test_option_that_cannot_apply_is_refused_by_name(option):
    with pytest.raises(NisrunError, match=rf"sim\.{next(iter(option))}"):
        read_arrays(create_noise(60, 3), **option)
