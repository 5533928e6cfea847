"""Nothing leaks between training, validation and test; surrogates keep what they should."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nisrun
from benchmarks.systems import Planted, sample_autoregressive
from nisrun.data.folds import create_folds
from nisrun.data.trajectories import Trajectories
from nisrun.stats.surrogates import create_phase_surrogate
from support import create_trajectories


def create_ragged_data(lengths, subjects=None):
    subjects = np.arange(len(lengths)) if subjects is None else np.array(subjects)
    frames = np.random.default_rng(0).standard_normal((sum(lengths), 3)).cumsum(0)
    names = tuple(map(str, range(subjects.max() + 1)))
    return Trajectories(frames, np.array(lengths), subjects, names, ("a", "b", "c"))


@given(st.lists(st.integers(100, 400), min_size=1, max_size=9), st.integers(1, 3))
def test_sets_share_no_frame_and_no_pair_spans_two_trajectories(lengths, lag):
    data, owner = create_ragged_data(lengths), np.repeat(np.arange(len(lengths)), lengths)
    folds = create_folds(data, lag)
    for fold in folds:
        sets = fold.train, fold.validation, fold.test
        for pairs in sets:
            assert (owner[pairs.rows] == owner[pairs.rows + lag * pairs.steps_after]).all()
        used = [{*pairs.rows, *(pairs.rows + lag)} for pairs in sets]
        assert all(a.isdisjoint(b) for a, b in combinations(used, 2))
    tested = np.concatenate([fold.test.rows for fold in folds])
    assert len(set(tested)) == len(tested)
    assert len(tested) >= sum(lengths) - lag * (len(lengths) + len(folds))


@pytest.mark.parametrize("subjects", [[0, 0, 1, 1], [0, 1, 0, 2, 3, 3, 1]])
def test_a_subject_is_never_both_trained_on_and_tested(subjects):
    data = replace(create_ragged_data([90] * len(subjects), subjects), grouped=True)
    owner = np.repeat(subjects, 90)
    for fold in create_folds(data):
        fitted = {*owner[fold.train.rows], *owner[fold.validation.rows]}
        assert fitted.isdisjoint(owner[fold.test.rows])


@given(st.integers(300, 3000))
def test_validation_blocks_separate_the_test_blocks_from_training(frame_count):
    for fold in create_folds(create_ragged_data([frame_count])):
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
    values = [nisrun.fit(x, 3, model="linear").delta_j for x in samples]
    assert abs(np.mean(values)) < 0.15


@given(st.permutations(range(7)))
def test_division_of_subjects_ignores_their_order(order):
    x = sample_autoregressive(np.random.default_rng(0), (7, 60, 3), 0.8)

    def list_sets(subjects):
        folds = create_folds(create_trajectories(x[subjects]))
        return [{*subjects[s.group_ids]} for f in folds for s in (f.train, f.validation, f.test)]

    assert list_sets(np.array(order)) == list_sets(np.arange(7))


def test_a_phase_surrogate_adds_no_jump_to_a_random_walk():
    data = create_ragged_data([700, 300])
    surrogate = create_phase_surrogate(data, np.random.default_rng(1))
    for rows in (slice(700), slice(700, None)):
        before, after = (np.diff(each.frames[rows], axis=0) for each in (data, surrogate))
        np.testing.assert_allclose(np.square(after).sum(0), np.square(before).sum(0), rtol=1e-3)
        assert np.abs(after).max() < 5


def test_phase_surrogate_breaks_the_coupling_only_between_parts():
    rng = np.random.default_rng(2)
    data = create_trajectories(Planted(rng, 1, 4).sample(rng, 5, 2000))
    surrogate = create_phase_surrogate(replace(data, parts=np.array([0, 0, 1, 1])), rng)
    before, after = (np.corrcoef(each.frames.T) for each in (data, surrogate))
    assert np.abs(before[:2, 2:]).max() > 0.2 > 0.1 > np.abs(after[:2, 2:]).max()
    assert (after[0, 1], after[2, 3]) == pytest.approx((before[0, 1], before[2, 3]), abs=0.02)
