"""Channels that wrap."""

import numpy as np
import pandas as pd
import pytest

from nisrun.core.errors import DataError, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.io.recordings import read_arrays

STEPS = np.random.default_rng(0).normal(0.05, 0.3, (1000, 4))
PHASES = STEPS.cumsum(0)
TAU = 2 * np.pi


@pytest.mark.parametrize(
    ("x", "period"),
    [
        (PHASES % TAU, "6.2832"),
        (STEPS % TAU, "6.2832"),
        (np.degrees(PHASES) % 360 - 180, "360"),
        (PHASES % 25, "25"),
    ],
)
def test_evident_wraps_stop_the_run(x, period):
    with pytest.raises(DataError, match=rf"sim\.period={period}, or sim\.period=false"):
        read_arrays(x)
    assert read_arrays(x, period=float(period)).frames.shape == (1000, 8)
    np.testing.assert_array_equal(read_arrays(x, period=False, outliers=True).frames, x)


@pytest.mark.parametrize("x", [PHASES, PHASES % TAU])
def test_phases_become_sines_and_cosines(x):
    data = read_arrays(x, period=TAU)
    assert (data.channels[:3], data.warnings) == (("1.sin", "1.cos", "2.sin"), ())
    assert data.parts.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    np.testing.assert_allclose(data.frames[:, ::2], np.sin(PHASES), atol=1e-12)
    np.testing.assert_allclose(data.frames[:, 1::2], np.cos(PHASES), atol=1e-12)


def test_velocities_are_taken_across_the_wrap():
    flock = (PHASES % 10).reshape(1000, 2, 2)
    options = {"axes": ["time", "channel", "channel"], "period": 10}
    data = read_arrays(flock, velocity="only", **options)
    assert (data.parts.tolist(), data.warnings) == ([0, 0, 1, 1], ())
    np.testing.assert_allclose(data.frames, STEPS[1:], atol=1e-12)
    both = read_arrays(flock, velocity=True, **options)
    assert np.bincount(both.parts).tolist() == [6, 6]
    again = read_arrays(flock, channels=both.channels[::-1], velocity=True, **options)
    np.testing.assert_array_equal(again.frames, both.frames[:, ::-1])


def test_period_by_pattern():
    frame = pd.DataFrame({"phi1": PHASES[:, 0] % TAU, "phi2": PHASES[:, 1] % TAU, "r": STEPS[:, 2]})
    with pytest.raises(DataError, match=r"sim\.period=\{phi1:6\.2832,phi2:6\.2832\}"):
        read_arrays(frame)
    with pytest.raises(DataError, match="Channels phi2 "):
        read_arrays(frame, period={"phi1": TAU})
    with pytest.raises(DataError, match="'theta', which matches none"):
        read_arrays(frame, period={"theta": TAU})
    assert read_arrays(frame, period={"phi*": TAU}).parts.tolist() == [0, 0, 1, 1, 2]


def test_gaps_are_filled_across_the_wrap():
    x = np.outer(np.arange(200), [0.3, 0.5])
    gappy = x % TAU
    gappy[21, 0] = np.nan  # the first frame after a wrap
    np.testing.assert_allclose(read_arrays(gappy, period=TAU, fill=1).frames[:, 0], np.sin(x[:, 0]))


@pytest.mark.parametrize("period", [-1, True, "pi", {"a": "b"}])
def test_invalid_period_is_refused(period):
    with pytest.raises(SettingError, match=r"sim\.period"):
        FileConfig.with_defaults(path="x", period=period)


def test_frame_transforms_and_format_1_options():
    options = FileConfig.with_defaults(path="x", standardize=False).model_dump()
    new = ("time_step", "period", "censor", "min_likelihood", "atlas")
    assert FileConfig(**{k: v for k, v in options.items() if k not in new}).frame_transforms == ()
    config = FileConfig(**(options | {"period": 1, "velocity": "only"}))
    assert config.frame_transforms == ("velocity", "period")
    assert FileConfig(**config.model_dump(mode="json")) == config
