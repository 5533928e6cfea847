"""Trackers' files, long tables of agents, and one file for each agent."""

import pickle
import tracemalloc
from itertools import product

import h5py
import numpy as np
import pandas as pd
import pytest
import sleap_io

from nisrun.core.errors import DataError
from nisrun.io.recordings import read_arrays

COLUMNS = list(product(["net"], ["nose", "tail"], ["x", "y", "likelihood"]))
POINTS = ("nose.x", "nose.y", "tail.x", "tail.y")


@pytest.fixture
def pose(create_signal):
    """DeepLabCut's table, in which the nose is occluded in frames 10 and 50."""
    values = 300 + 20 * create_signal(100, 6, a=0.95)
    values[:, [2, 5]] = 0.9 + np.random.default_rng(0).uniform(0, 0.1, (100, 2))
    values[[10, 50], :3] = 5, 5, 0.01
    levels = ["scorer", "bodyparts", "coords"]
    return pd.DataFrame(values, columns=pd.MultiIndex.from_tuples(COLUMNS, names=levels))


def write_pandas_table(path, frame):
    records = np.zeros(len(frame), [("index", "i8"), ("values_block_0", "f8", frame.shape[1])])
    records["index"], records["values_block_0"] = frame.index, frame
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("df_with_missing/table", data=records)
        dataset.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(COLUMNS, protocol=0))


def test_deeplabcut_likelihoods_apply_on_every_path(pose, read_files, monkeypatch):
    pose.to_csv("pose.csv")
    write_pandas_table("pose.h5", pose)
    monkeypatch.setattr(pickle, "loads", None)
    for data in (read_files("pose.csv"), read_files("pose.h5"), read_arrays(pose)):
        assert (data.channels, data.parts.tolist()) == (POINTS, [0, 0, 1, 1])
        assert data.lengths.tolist() == [10, 39, 49]
        np.testing.assert_allclose(data.frames, pose.to_numpy()[data.rows][:, [0, 1, 3, 4]])
    assert len(read_files("pose.csv", min_likelihood=0, outliers=True).frames) == 100
    with pytest.raises(DataError, match=r"sim\.min_likelihood does not apply"):
        read_arrays(pose.to_numpy(), min_likelihood=0.5)


@pytest.mark.parametrize("name", ["legacy.h5", "analysis.h5", "labels.slp"])
def test_sleap(read_files, create_signal, name):
    poses = (300 + 20 * create_signal(100, 8, a=0.95)).reshape(100, 2, 2, 2)
    if name == "legacy.h5":
        with h5py.File(name, "w") as file:
            file["tracks"] = poses.transpose(1, 3, 2, 0)
            file["track_names"], file["node_names"] = [b"a", b"b"], [b"nose", b"tail"]
            file["track_occupancy"] = np.ones((100, 2), np.uint8)
    else:
        labels = sleap_io.Labels.from_numpy(
            poses,
            videos=[sleap_io.Video("video.mp4", open_backend=False)],
            skeletons=sleap_io.Skeleton(["nose", "tail"]),
            tracks=[sleap_io.Track("a"), sleap_io.Track("b")],
        )
        (sleap_io.save_slp if name.endswith("slp") else sleap_io.save_analysis_h5)(labels, name)
    data = read_files(name)
    assert data.channels == tuple(f"{track}.{point}" for track in "ab" for point in POINTS)
    np.testing.assert_allclose(data.frames, poses.reshape(100, 8), rtol=1e-6)


def test_trex_files_are_joined_on_their_frames(read_files, create_signal):
    positions = 20 + create_signal(2, 100, 2)
    for fish, frames in enumerate([np.arange(100), np.arange(5, 100)]):
        x, y = positions[fish, frames].T
        arrays = {"X#wcentroid": x, "Y#wcentroid": y, "missing": frames == 50 + 10 * fish}
        segments = np.arange(60).reshape(30, 2)
        np.savez(f"v_fish{fish}", frame=frames, time=frames / 25, frame_segments=segments, **arrays)
    assert read_files("v_fish0.npz").channels == ("X", "Y")
    data = read_files(".", agent="file")
    assert data.channels == ("fish0.X", "fish0.Y", "fish1.X", "fish1.Y")
    assert (data.lengths.tolist(), data.parts.tolist()) == ([45, 9, 39], [0, 0, 1, 1])
    assert data.time_step == pytest.approx(0.04)
    np.testing.assert_array_equal(data.frames[:45], np.hstack(positions)[5:50])


def test_agent_files_need_common_times(read_files, create_signal, tmp_path):
    def write_agents(offsets, directory="."):
        (tmp_path / directory).mkdir(exist_ok=True)
        for agent, offset in enumerate(offsets):
            frame = pd.DataFrame(create_signal(60, 2), offset + np.arange(60.0), ["lon", "lat"])
            frame.to_csv(f"{directory}/{agent}.csv", index_label="time")

    write_agents([0, 0, 0])
    assert read_files(".", agent="file").frames.shape == (60, 6)
    write_agents([0, 0.3, 0])
    with pytest.raises(DataError, match="few times in common"):
        read_files(".", agent="file")
    write_agents([0, 0], "monday")
    write_agents([9, 9], "tuesday")
    data = read_files("*day", agent="file", group="folder")
    assert (data.frames.shape, data.subject_names) == ((120, 4), ("monday", "tuesday"))


def test_hint_names_the_id_along_which_values_are_continuous(create_signal):
    positions = create_signal(4, 50, 2, a=0.95).transpose(1, 0, 2).reshape(-1, 2)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(4), (50, 1)), axis=1)
    table = pd.DataFrame({"id": ranks.ravel(), "x": positions[:, 0], "y": positions[:, 1]})
    table = table.assign(frame=np.arange(200) // 4, track=np.arange(200) % 4)
    with pytest.raises(DataError, match=r"sim\.agent=track "):
        read_arrays(table.sort_values(["frame", "id"], ignore_index=True))


def test_changing_ids_cost_linear_memory(create_signal):
    frames = np.arange(40_000) // 4
    ids = np.where(np.arange(40_000) % 4 < 2, np.arange(40_000) % 4, 10 + np.arange(40_000))
    table = pd.DataFrame(create_signal(40_000, 2), columns=["x", "y"]).assign(frame=frames, id=ids)
    tracemalloc.start()
    data = read_arrays(table, agent="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.channels, len(data.frames)) == (("0.x", "0.y", "1.x", "1.y"), 10_000)
    assert peak < 50e6  # the dense array would take 3.2 GB
