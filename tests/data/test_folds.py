"""Nothing leaks between training, validation and test; surrogates keep what they should."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nisrun
from benchmarks.systems import Planted, sample_autoregressive
from nisrun.core.constants import Constants
from nisrun.data.folds import create_folds, truncate_subjects
from nisrun.data.grouping import estimate_leakage
from nisrun.data.trajectories import Trajectories
from nisrun.stats.surrogates import create_phase_surrogate, create_shift_surrogate
from support import create_trajectories

ALWAYS_LEAKING = Constants(max_leakage=0)


def create_ragged_data(lengths, subjects=None):
    subjects = np.arange(len(lengths)) if subjects is None else np.array(subjects)
    frames = np.random.default_rng(0).standard_normal((sum(lengths), 3)).cumsum(0)
    names = tuple(map(str, range(subjects.max() + 1)))
    return Trajectories(frames, np.array(lengths), subjects, names, ("a", "b", "c"))


@given(
    st.lists(st.integers(100, 400), min_size=1, max_size=9), st.integers(1, 3), st.integers(0, 99)
)
def test_sets_share_no_frame_and_no_pair_spans_two_trajectories(lengths, lag, seed):
    data, owner = create_ragged_data(lengths), np.repeat(np.arange(len(lengths)), lengths)
    folds = create_folds(data, seed, lag)
    for fold in folds:
        sets = fold.train, fold.validation, fold.test
        for pairs in sets:
            assert (owner[pairs.rows] == owner[pairs.rows + lag * pairs.steps_after]).all()
        used = [{*pairs.rows, *(pairs.rows + lag)} for pairs in sets]
        assert all(a.isdisjoint(b) for a, b in combinations(used, 2))
    tested = np.concatenate([fold.test.rows for fold in folds])
    assert len(set(tested)) == len(tested)
    assert set(tested) == {*folds[0].train.rows, *folds[0].validation.rows, *folds[0].test.rows}


@pytest.mark.parametrize("subjects", [[0, 0, 1, 1], [0, 1, 0, 2, 3, 3, 1]])
def test_a_subject_is_never_both_trained_on_and_tested(subjects):
    data = replace(create_ragged_data([90] * len(subjects), subjects), grouped=True)
    owner = np.repeat(subjects, 90)
    for fold in create_folds(data, 0):
        fitted = {*owner[fold.train.rows], *owner[fold.validation.rows]}
        assert fitted.isdisjoint(owner[fold.test.rows])


@given(st.integers(300, 3000), st.integers(0, 99))
def test_validation_blocks_separate_the_test_blocks_from_training(frame_count, seed):
    for fold in create_folds(create_ragged_data([frame_count]), seed, constants=ALWAYS_LEAKING):
        gap = np.abs(fold.train.rows[:, None] - fold.test.rows[::5]).min()
        assert gap >= 0.035 * frame_count
        assert len(fold.train) > 0.55 * frame_count


@pytest.mark.parametrize(
    ("shape", "coefficient"), [((400, 200), 0.95), ((400, 1000), 0.95), ((150, 600), 0.8)]
)
def test_short_recording_of_slow_independent_channels_has_no_delta_j(shape, coefficient):
    """With test blocks between training blocks, the mean is above 0.5."""
    samples = (
        sample_autoregressive(np.random.default_rng(k), shape, coefficient) for k in range(5)
    )
    values = [nisrun.fit(x, 3, seed=seed).delta_j for seed, x in enumerate(samples)]
    assert abs(np.mean(values)) < 0.15


def test_blocks_without_leakage_are_spread_over_the_recording():
    x = sample_autoregressive(np.random.default_rng(0), (4000, 10), 0.8)
    spans = [np.ptp(fold.test.group_ids) for fold in create_folds(create_trajectories(x), 0)]
    assert np.median(spans) > 8


@pytest.mark.parametrize("frame_count", [4000, 40_000])
def test_leakage_equals_that_of_the_true_autocorrelation(frame_count):
    coefficient, lags = 1 - 100 / frame_count, np.arange(frame_count // 20)
    x = sample_autoregressive(np.random.default_rng(0), (frame_count, 200), coefficient)
    expected = 2 * 200 * lags @ coefficient ** (2 * lags) / (len(lags) * frame_count)
    assert estimate_leakage(x, 20) == pytest.approx(expected, rel=0.7)
    assert abs(estimate_leakage(np.diff(x, axis=0), 20)) < 0.01 * expected


def test_truncation_keeps_each_subjects_first_frames():
    data = create_ragged_data([5, 7, 4], [0, 1, 0])
    short = truncate_subjects(data, np.array([6, 0]))
    assert short.lengths.tolist() == [5, 1]
    np.testing.assert_array_equal(short.frames, data.frames[[0, 1, 2, 3, 4, 12]])


def test_a_phase_surrogate_adds_no_jump_to_a_random_walk():
    data = create_ragged_data([700, 300])
    surrogate = create_phase_surrogate(data, np.random.default_rng(1))
    for rows in (slice(700), slice(700, None)):
        before, after = (np.diff(each.frames[rows], axis=0) for each in (data, surrogate))
        np.testing.assert_allclose(np.square(after).sum(0), np.square(before).sum(0), rtol=1e-3)
        assert np.abs(after).max() < 5


def test_surrogates_break_the_coupling():
    rng = np.random.default_rng(2)
    data = create_trajectories(Planted(rng, 1, 4).sample(rng, 5, 2000))
    fold = create_folds(data, 0)[0]
    shifted = create_shift_surrogate(fold, rng)

    def measure_coupling(frames):
        return np.abs(np.corrcoef(frames.T) - np.eye(4)).max()

    assert measure_coupling(data.frames) > 0.4
    assert measure_coupling(create_phase_surrogate(data, rng).frames) < 0.1
    assert measure_coupling(shifted.train.get_frames()) < 0.1
    observed = set(zip(data.frames[:-1, 2], data.frames[1:, 2], strict=True))
    assert set(zip(*(shifted.test.get_frames(t)[:, 2] for t in (0, 1)), strict=True)) <= observed
