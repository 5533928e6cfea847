"""EEG and MEG files and objects, against MNE's own reading."""

from pathlib import Path

import mne
import numpy as np
import pytest
from scipy.io import savemat

from nisrun.core.file_config import FileConfig
from nisrun.io.paths import list_input_files
from nisrun.io.recordings import read_arrays

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES = ("Fz", "Cz", "T", "Oz")
mne.set_log_level("error")


@pytest.fixture
def raw(create_signal):
    info = mne.create_info([*NAMES, "VEOG"], 100.0, ["eeg"] * 4 + ["eog"])
    return mne.io.RawArray(1e-5 * create_signal(1000, 5).T, info)


@pytest.mark.parametrize("name", ["a.edf", "a.bdf", "a_raw.fif", "a.vhdr", "a.set"])
def test_raw_file_matches_mne(raw, read_files, name):
    raw.set_annotations(mne.Annotations([2.0], [0.5], ["BAD_blink"]))
    (raw.save if name.endswith("fif") else raw.export)(name)
    expected = mne.io.read_raw(name)
    data = read_files(".")
    assert (data.channels, data.time_step, data.time_unit) == (NAMES, 0.01, "s")
    assert data.lengths.tolist() == [200, 750]
    np.testing.assert_array_equal(data.frames, expected.get_data()[:4].T[data.rows])
    assert set(list_input_files(FileConfig.with_defaults(path=name))) == set(Path().iterdir())


@pytest.mark.parametrize("name", ["a-epo.fif", "a.set"])
def test_epochs_are_trajectories(raw, read_files, name):
    epochs = mne.make_fixed_length_epochs(raw, 2.0, preload=True)
    (epochs.save if name.endswith("fif") else epochs.export)(name)
    for data in (read_files(name), read_arrays(epochs)):
        assert (data.channels, data.lengths.tolist()) == (NAMES, [200] * 5)
        np.testing.assert_allclose(data.frames, raw.get_data()[:4].T, rtol=1e-6)


def test_raw_object_keeps_bad_channels_and_boundaries(raw):
    joined = mne.concatenate_raws([raw.copy().crop(1, 4, include_tmax=False), raw.copy().crop(6)])
    joined.info["bads"] = ["Cz"]
    data = read_arrays([joined, raw], groups=["a", "b"])
    assert (data.channels, data.lengths.tolist()) == (("Fz", "T", "Oz"), [300, 400, 1000])
    assert any("marks as bad" in warning for warning in data.warnings)
    assert read_arrays(raw, columns=["Fz", "VEOG"]).channels == ("Fz", "VEOG")


def test_fieldtrip_trials_may_differ_in_length(read_files, create_signal):
    trials, times = np.empty((2, 2), object)
    trials[:] = [create_signal(length, 4).T for length in (80, 120)]
    times[:] = [np.arange(length) / 250 for length in (80, 120)]
    labels = np.array(NAMES, object)[:, None]
    savemat("a.mat", {"data": {"trial": trials, "time": times, "label": labels, "fsample": 250}})
    data = read_files("a.mat")
    assert (data.channels, data.lengths.tolist(), data.time_step) == (NAMES, [80, 120], 0.004)
    np.testing.assert_array_equal(data.frames, np.hstack(trials).T)


def test_auxiliary_channels_are_excluded_under_clinical_names(read_files, create_signal):
    brain = ("EEG Fp1-REF", "EEG Cz-LE", "LOC1", "POL O2")
    others = ("EEG EKG1-REF", "EEG LOC-REF", "ROC-A1", "POL EOG", "Chin EMG", "PHOTIC-REF", "SpO2")
    info = mne.create_info([*brain, *others], 100.0, "eeg")
    mne.io.RawArray(1e-5 * create_signal(300, 11).T, info).export("a.edf")
    data = read_files("a.edf")
    assert (data.channels, data.excluded_channels) == (brain, others)
