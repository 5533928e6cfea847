"""Contrasts of two conditions."""

import numpy as np
import pandas as pd
import pytest

import nisrun
from benchmarks.systems import Planted, sample_autoregressive

LINEAR = {"train.steps": 0}
pytestmark = pytest.mark.filterwarnings("ignore::nisrun.DataWarning")


@pytest.mark.parametrize("subject_count", [1, 8])
def test_contrast_finds_real_difference_and_no_other(subject_count):
    rng, length = np.random.default_rng(7), 4000 // subject_count
    system, groups = Planted(rng, 2, 10), list(range(8)) if subject_count > 1 else None
    first, same = (system.sample(rng, subject_count, each) for each in (length, 3 * length))
    system.a -= 0.3
    equal, unequal = (
        nisrun.contrast(first, second, groups=groups, overrides=LINEAR)
        for second in (same, system.sample(rng, subject_count, length))
    )
    assert (equal.q, equal.differs, equal.paired) == (2, False, subject_count > 1)
    assert unequal.differs
    assert unequal.ci_low > 0


def test_common_scale_is_that_of_the_coupled_condition():
    rng = np.random.default_rng(0)
    coupled, uncoupled = (
        Planted(rng, 2, 8).sample(rng, 3000),
        sample_autoregressive(rng, (3000, 8), 0.5),
    )
    result = nisrun.contrast(coupled, uncoupled, overrides=LINEAR)
    assert (result.q, result.differs) == (2, True)


def test_files_are_paired_by_name(cli, tmp_path):
    rng = np.random.default_rng(8)
    system = Planted(rng, 1, 5)
    for directory, names, length in (("film", "abcde", 300), ("rest", "bcdef", 200)):
        (tmp_path / directory).mkdir()
        for name in names:
            np.save(tmp_path / directory / f"{name}.npy", system.sample(rng, length))
    options = "sim.path=film", "contrast=rest", "q=1", "train.steps=0", "out=o"
    status, printed, _ = cli("sim=file", *options)
    assert status == 0
    assert (
        "Paired 4 subjects, with 1,500 and 1,000 frames; 2 more are in one condition only"
        in printed
    )
    subjects, contrast = (nisrun.read_results("o", t) for t in ("contrast_subjects", "contrast"))
    assert list(subjects.subject) == list("abcdef")
    assert list(subjects.dropna(subset="difference").subject) == list("bcde")
    assert contrast.difference[0] == pytest.approx(
        contrast.delta_j_first[0] - contrast.delta_j_second[0]
    )
    assert list(nisrun.read_results("o", "recordings").pairs) == [299] * 5 + [199] * 5


@pytest.mark.parametrize(
    ("patterns", "setting", "expected"),
    [
        (("patient_{}", "control_{}"), "auto", False),
        (("patient_{}", "control_{}"), True, True),
        (("s{}_film", "s{}_rest"), "auto", False),
        (("s{}_film", "s{}_rest"), True, True),
        (("sub-{}_task-film", "sub-{}_task-rest"), "auto", True),
        (("sub-{}_task-film", "sub-{}_task-rest"), False, False),
    ],
)
def test_subjects_are_paired_only_if_identified(tmp_path, patterns, setting, expected):
    rng = np.random.default_rng(0)
    system = Planted(rng, 1, 4)
    paths = [[tmp_path / f"{pattern.format(k)}.npy" for k in range(4)] for pattern in patterns]
    for path in (*paths[0], *paths[1]):
        np.save(path, system.sample(rng, 200))
    result = nisrun.contrast(*paths, 1, contrast_paired=setting, overrides=LINEAR)
    assert result.paired == expected
    assert ("add contrast_paired=true" in result.notes[-1]) == (setting == "auto" and not expected)


def test_conditions_are_made_comparable_or_refused():
    rng = np.random.default_rng(12)
    x = Planted(rng, 1, 5).sample(rng, 2000)
    constant_channel = x * [1, 1, 0, 1, 1]
    for pair in ((x, constant_channel), (constant_channel, x)):
        result = nisrun.contrast(*pair, 1, overrides=LINEAR)
        assert list(result.attributions) == ["1", "2", "4", "5"]
        assert result.difference == pytest.approx(0, abs=0.01)
    assert "Nothing was compared" in nisrun.contrast(x, x[::2], 5, overrides=LINEAR).reason
    with pytest.raises(nisrun.NisrunError, match="needs three subjects"):
        nisrun.contrast(x, x, 1, contrast_paired=True)
    fast, slow = (pd.DataFrame(x).assign(time=step * np.arange(2000)) for step in (0.5, 1.5))
    with pytest.raises(nisrun.NisrunError, match=r"time steps of 0\.5 and 1\.5"):
        nisrun.contrast(fast, slow, 1)


def test_paired_contrast_is_the_mean_of_the_subjects_differences():
    rng = np.random.default_rng(3)
    system = Planted(rng, 1, 5)
    first, second = system.sample(rng, 6, 200), system.sample(rng, 6, 500)
    result = nisrun.contrast(first, second, 1, groups=list("abcdef"), overrides=LINEAR)
    assert result.difference == pytest.approx(result.subjects.difference.mean())
    reported = result.scales.query("q == 1").set_index("condition").delta_j
    assert reported["first"] - reported["second"] == pytest.approx(result.difference)


def test_short_trials_are_compared_in_blocks():
    rng = np.random.default_rng(4)
    system = Planted(rng, 1, 5)
    first = system.sample(rng, 300, 8)
    system.a -= 0.3
    result = nisrun.contrast(first, system.sample(rng, 600, 8), 1, overrides=LINEAR)
    assert result.ci_low > 0
    assert result.subjects.count()[["delta_j_first", "delta_j_second"]].tolist() == [10, 20]


def test_offset_between_conditions_changes_nothing():
    rng = np.random.default_rng(5)
    first, second = Planted(rng, 1, 5).sample(rng, 2, 1500)
    plain, shifted = (
        nisrun.contrast(first, each, 1, overrides=LINEAR)
        for each in (second, second + 50 * np.arange(5))
    )
    assert shifted.difference == pytest.approx(plain.difference, abs=0.005)


def test_recordings_of_two_blocks_are_compared():
    first, second = sample_autoregressive(np.random.default_rng(0), (2, 60, 8), 0.95)
    assert np.isfinite(nisrun.contrast(first, second, 2, overrides=LINEAR).difference)
