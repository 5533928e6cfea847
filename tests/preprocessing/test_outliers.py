"""Codes for missing values, isolated artefacts, and legitimate data that resemble them."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from benchmarks.systems import Planted
from nisrun.core.errors import DataError
from nisrun.data.trajectories import Trajectories
from nisrun.io.recordings import read_arrays
from nisrun.preprocessing.outliers import check_outliers, compute_ranges, find_tail_gap

SHAPE = (2000, 8)


def filter_ar(x, a):
    return lfilter([1], [1, -a], x, axis=0)


def compute_delta_j(data):
    """ΔJ at q = 1 of a linear model, from the canonical correlations of consecutive frames."""
    rows = np.setdiff1d(np.arange(len(data.frames)), np.cumsum(data.lengths) - 1)
    past, future = (np.linalg.qr(data.frames[rows + t] - data.frames.mean(0)).Q for t in (0, 1))
    information = -0.5 * np.log(1 - np.linalg.svd(past.T @ future, compute_uv=False)[0] ** 2)
    return information * (1 - 1 / len(data.channels))


def add_spikes(x, rng, height, width=1):
    spiked = x.copy()
    for channel in range(x.shape[1]):
        for frame in rng.choice(len(x), 3, replace=False):
            spiked[frame : frame + width, channel] += rng.choice([-1, 1]) * height * x.std()
    return spiked


@pytest.mark.parametrize("height", [3, 5, 7, 10, 20, 40])
def test_three_spikes_stop_the_run_or_barely_move_delta_j(height):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = Planted(rng, 1, 8).sample(rng, 3000)
        spiked, expected = add_spikes(x, rng, height), compute_delta_j(read_arrays(x))
        if height > 5:
            with pytest.raises(DataError, match=r"isolated.*sim\.outliers=drop.*outliers=true"):
                read_arrays(spiked)
        assert abs(compute_delta_j(read_arrays(spiked, outliers="drop")) - expected) < 0.05
        assert len(read_arrays(spiked, outliers=True).frames) == 3000


def test_wide_spikes_and_spikes_within_a_smooth_range_are_found():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=SHAPE).cumsum(0)
    for x in (add_spikes(rng.normal(size=SHAPE), rng, 15, width=5), add_spikes(walks, rng, 1)):
        with pytest.raises(DataError, match="isolated"):
            read_arrays(x)


@pytest.mark.parametrize("shape", [(1, 3), (700, 100), (5000, 7)])
def test_ranges_match_the_direct_formula(shape):
    rng = np.random.default_rng(0)
    x, starts = rng.normal(size=shape), rng.random(shape[0]) < 0.3
    steps = np.abs(np.diff(x, axis=0))[~starts[1:]].max(0, initial=0)
    np.testing.assert_array_equal(compute_ranges(x, starts), [x.min(0), x.max(0), steps])


LEGITIMATE = {
    "student": lambda rng: rng.standard_t(3, SHAPE),
    "student with memory": lambda rng: filter_ar(rng.standard_t(3, SHAPE), 0.9),
    "lognormal": lambda rng: np.exp(filter_ar(rng.normal(size=SHAPE), 0.6)),
    "sparse counts": lambda rng: rng.poisson(0.02, SHAPE),
    "firing rates": lambda rng: rng.poisson(0.2, SHAPE) / 0.03,
    "spike trains": lambda rng: rng.random(SHAPE) < 0.005,
    "deconvolved": lambda rng: rng.poisson(0.02, SHAPE) * rng.exponential(size=SHAPE),
    "calcium": lambda rng: filter_ar(rng.poisson(0.01, SHAPE), 0.9) + rng.normal(0, 0.05, SHAPE),
    "switching": lambda rng: (rng.random(SHAPE) < 0.02).cumsum(0) % 2 + rng.normal(0, 0.05, SHAPE),
    "rectified": lambda rng: filter_ar(rng.normal(size=SHAPE), 0.9).clip(0),
    "saturated": lambda rng: np.tanh(3 * filter_ar(rng.normal(size=SHAPE), 0.5)),
    "markov": lambda rng: rng.normal(size=(5, 8))[(rng.random(2000) < 0.2).cumsum() % 5],
    "uniform angles": lambda rng: rng.uniform(0, 2 * np.pi, SHAPE),
}


@pytest.mark.parametrize("kind", LEGITIMATE)
def test_legitimate_data_pass_unchanged(kind):
    for seed in range(5):
        x = LEGITIMATE[kind](np.random.default_rng(seed))
        data = read_arrays(x)
        assert data.warnings == ()
        np.testing.assert_array_equal(data.frames, x)


@pytest.mark.parametrize("index", [0.5, 1, 3])
def test_power_law_tails_rarely_have_gaps(index):
    samples = np.random.default_rng(0).pareto(index, (500, 500)) + 1
    p_values = np.array([gap.p_value for gap in map(find_tail_gap, samples) if gap])
    assert len(p_values) < 30  # 10 ranks are tested, each at 0.003
    assert (p_values < 1e-5).sum() == 0


@pytest.mark.parametrize("code", [-999, 32767, 9.96921e36, -1234.5])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"velocity": "only"}, {"channels": tuple("12345678")}]
)
def test_codes_are_found_before_any_transform(code, options):
    rng = np.random.default_rng(0)
    x = filter_ar(rng.normal(size=SHAPE), 0.5)
    x[rng.random(SHAPE) < 0.03] = code
    with pytest.raises(DataError, match=r"sim\.missing=") as error:
        read_arrays(x, **options)
    hint = str(error.value).partition("sim.missing=")[2].split()[0]
    assert float(hint) == code
    assert len(read_arrays(x, missing=hint).frames) == (x != code).all(axis=1).sum()


def test_one_dominant_value_and_mixed_codes_stop_the_run():
    x = np.random.default_rng(0).normal(size=(200, 3))
    single, coded = x.copy(), x.copy()
    single[5, 0], coded[::19, 0], coded[1::23, 0] = 50, -999, -888
    for array, message in ((single, "outlier of 50 in row 6"), (coded, r"sim\.missing=-999")):
        with pytest.raises(DataError, match=message):
            read_arrays(array)


def test_block_of_fill_values_is_not_taken_for_padding():
    x = np.random.default_rng(0).normal(size=SHAPE)
    x[200:220] = 9.969209968386869e36
    with pytest.raises(DataError, match=r"row 201 of x.*sim\.missing="):
        read_arrays(x, outliers=True)


@pytest.mark.parametrize("center", [300, 0])
def test_zero_coded_positions_stop_the_run(center):
    x = (
        center
        + np.array([0, 0, 200, -150])
        + filter_ar(np.random.default_rng(0).normal(size=(400, 4)), 0.9)
    )
    x[100:140, 2:] = 0
    frame = pd.DataFrame(x, columns=["m1.x", "m1.y", "m2.x", "m2.y"])
    with pytest.raises(DataError, match=r"m2\..*sim\.missing=0 "):
        read_arrays(frame)
    assert read_arrays(frame, missing=0).frames.shape == (360, 4)


def test_simulation_with_an_extreme_value_is_refused():
    x = np.random.default_rng(0).normal(size=(2, 500, 2))
    check_outliers(Trajectories.from_equal_lengths(x, ("a", "b")))
    x[1, 7, 1] = 1e6
    with pytest.raises(DataError, match=r"'b' has an outlier of 1e\+06"):
        check_outliers(Trajectories.from_equal_lengths(x, ("a", "b")))


def test_largest_count_is_no_code():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.8, (3000, 3)).clip(max=7)
    counts[rng.choice(3000, 7, replace=False), 1] = 7, 8, 8, 8, 8, 8, 8
    np.testing.assert_array_equal(read_arrays(counts).frames, counts)
