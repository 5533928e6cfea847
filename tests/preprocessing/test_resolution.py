"""The rounding step of each channel, in the units of the frames."""

import numpy as np
import pytest

from nisrun.io.recordings import read_arrays

X = np.random.default_rng(0).normal(size=(2000, 6))


@pytest.mark.parametrize("frame_count", [300, 2000])
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (X, 0),
        (X.round(2), 0.01),
        (X.round(6), 1e-6),
        (np.char.mod("%.4g", 100 * X).astype(float), 0.1),
        ((40 * X).round(), 1),
        ((40 * X).round() * 0.195e-6 + 3e-6, 0.195e-6),
        (X.round(3).astype(np.float32), 0.001),
        ((X + 20).astype(np.float32), 2.0**-19),
        (np.random.default_rng(0).poisson(2, X.shape), 0),
    ],
)
def test_resolution_of_raw_values(x, expected, frame_count):
    np.testing.assert_allclose(read_arrays(x[:frame_count]).resolution, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "options", [{"standardize": True}, {"velocity": "only"}, {"detrend": True}, {"period": 900}]
)
def test_resolution_predicts_the_rounding_error_after_transforms(options):
    exact, rounded = (read_arrays(x, **options) for x in (50 * X, (50 * X).round(1)))
    errors = (rounded.frames - exact.frames).std(axis=0)
    if "period" in options:
        errors = np.hypot(errors[::2], errors[1::2]).repeat(2)
    np.testing.assert_allclose(errors, rounded.resolution / np.sqrt(12), rtol=0.1)
