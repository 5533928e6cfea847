"""Positions of sensors on the scalp."""

import mne
import numpy as np

from nisrun.io.recordings import read_arrays
from nisrun.report.anatomy import STANDARD_MONTAGE, find_standard_positions


def test_standard_names_give_positions():
    front, left, top = find_standard_positions(["EEG Fpz-Ref", "T3", "Cz.."])
    assert (front.argmax(), left.argmin(), top.argmax()) == (1, 0, 2)
    assert find_standard_positions(["c1", "c2", "c3"]) is None


def test_montage_positions_follow_kept_channels():
    values = np.random.default_rng(0).normal(size=(3, 200)) * [[1], [0], [1]]
    raw = mne.io.RawArray(values, mne.create_info(["T8", "Cz", "T7"], 100, "eeg"), verbose=False)
    data = read_arrays(raw.set_montage(STANDARD_MONTAGE))
    assert data.channels == ("T8", "T7")
    assert list(np.sign(data.sensor_positions[:, 0])) == [1, -1]
