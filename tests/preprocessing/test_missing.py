"""Padding, and channels that are dead in some sources."""

import numpy as np
import pytest

from nisrun.core.errors import DataError
from nisrun.io.recordings import read_arrays

LENGTHS = [100, 93, 70, 98]


def pad_trials(**options):
    trials = [np.random.default_rng(n).normal(size=(n, 4)) for n in LENGTHS]
    return trials, np.array([np.pad(x, ((0, 100 - len(x)), (0, 0)), **options) for x in trials])


@pytest.mark.parametrize(
    "options", [{}, {"mode": "edge"}, {"constant_values": -1}, {"constant_values": np.nan}]
)
@pytest.mark.parametrize("step", [1, -1])
def test_padding_is_not_data(options, step):
    trials, padded = pad_trials(**options)
    data = read_arrays(padded[:, ::step])
    assert (data.lengths.tolist(), len(data.warnings)) == (LENGTHS, 1)
    np.testing.assert_array_equal(data.frames, np.vstack([x[::step] for x in trials]))


def test_padding_inside_a_recording_breaks_it():
    x = (100 * pad_trials()[1]).round().reshape(-1, 4)
    data = read_arrays(x, standardize=True)
    assert (data.lengths.tolist(), data.runs.tolist()) == ([193, 70, 98], [0, 0, 0])


def test_initial_zeros_and_held_samples_are_data():
    x = np.random.default_rng(0).normal(size=(200, 4))
    x[0] = 0
    for array in (x, x[1:].repeat(5, axis=0)):
        np.testing.assert_array_equal(read_arrays(array).frames, array)


def test_one_source_with_many_dead_channels_is_named():
    x = np.random.default_rng(0).normal(size=(6, 60, 10))
    x[2, :, 3:] = 0
    with pytest.raises(DataError, match=r"7 of 10 channels .* in x\[2\]: .*sim\.max_missing=0\.5"):
        read_arrays(list(x))
    assert read_arrays(list(x), max_missing=0.5).channels == ("1", "2", "3")
