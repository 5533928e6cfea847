"""Repeated-measures tests, reliability and change points."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS

from nisrun.stats.change_points import compute_change_p_value, locate_change
from nisrun.stats.group_tests import (
    RepeatedMeasuresFit,
    adjust_p_values,
    encode_covariate,
    estimate_icc,
)


def estimate_difference(values, conditions, subjects, *covariates, folds=None):
    design = np.hstack([np.eye(2)[conditions], *map(encode_covariate, covariates)])
    fit = RepeatedMeasuresFit.from_values(values, design, subjects)
    contrast = np.r_[1, -1, np.zeros(design.shape[1] - 2)]
    return fit.estimate_contrast(contrast, subjects if folds is None else folds)


def test_complete_pairs_give_paired_t_test():
    rng = np.random.default_rng(0)
    values = rng.normal(size=9) + rng.normal(size=(2, 9)) * [[0.2], [0.6]]
    estimate = estimate_difference(values.ravel(), np.repeat([0, 1], 9), np.tile(np.arange(9), 2))
    expected = stats.ttest_rel(*values)
    assert estimate.p_value == pytest.approx(expected.pvalue)
    assert estimate.get_interval() == pytest.approx(tuple(expected.confidence_interval()))


def test_standard_error_equals_statsmodels_jackknife():
    rng = np.random.default_rng(1)
    values, age, conditions = *rng.normal(size=(2, 15)), (np.arange(15) < 5) * 1
    fit = OLS(values, np.c_[np.eye(2)[conditions], age]).fit(
        cov_type="cluster-jk", cov_kwds={"groups": np.arange(15), "use_correction": False}
    )
    expected, estimate = (
        fit.t_test([1, -1, 0]),
        estimate_difference(values, conditions, np.arange(15), age),
    )
    assert estimate.value == pytest.approx(expected.effect[0])
    assert estimate.standard_error == pytest.approx(expected.sd.item(), rel=0.04)


def test_small_noisy_group_keeps_error_rate():
    rng, conditions = np.random.default_rng(2), (np.arange(25) >= 5) * 1
    samples = rng.normal(size=(300, 25)) * np.where(conditions, 1, 3)
    p_values = [estimate_difference(each, conditions, np.arange(25)).p_value for each in samples]
    assert np.mean(np.less(p_values, 0.05)) <= 0.075


def test_effect_shared_by_a_fold_widens_interval():
    rng, subjects = np.random.default_rng(3), np.tile(np.arange(40), 2)
    conditions = np.repeat([0, 1], 40)
    values = 0.1 * rng.normal(size=80) + conditions * rng.normal(size=5)[subjects % 5]
    estimate = estimate_difference(values, conditions, subjects, folds=subjects % 5)
    fold_means = (values[:40] - values[40:]).reshape(8, 5).mean(0)
    assert estimate.standard_error == pytest.approx(stats.sem(fold_means))
    assert estimate.degrees_of_freedom < 6


def test_effect_needs_more_than_one_subject_across_sites():
    values, conditions = np.random.default_rng(4).normal(size=12), np.repeat([0, 1], 6)
    for sites, is_estimable in (
        ("aaaaaabbbbbb", False),
        ("aaaaabbbbbbb", False),
        ("aaacbbbbbbaa", True),
    ):
        estimate = estimate_difference(values, conditions, np.arange(12), list(sites))
        assert (estimate is not None) == is_estimable


def test_holm_correction_skips_untested_effects():
    adjusted = adjust_p_values([0.01, np.nan, 0.04, 0.03])
    np.testing.assert_allclose(adjusted, [0.03, np.nan, 0.06, 0.06])


def test_icc_equals_ratio_of_mean_squares():
    rng = np.random.default_rng(5)
    values = rng.normal(size=(400, 1)) + rng.normal(size=(400, 3))
    icc, low, high = estimate_icc(values.ravel(), np.repeat(np.arange(400), 3), 0.95)
    ratio = stats.f_oneway(*values).statistic
    assert icc == pytest.approx((ratio - 1) / (ratio + 2))
    assert low < 0.5 < high < low + 0.15


def test_change_test_finds_steps_and_pulses_at_its_level():
    rng = np.random.default_rng(6)
    p_values = [compute_change_p_value(rng.normal(size=24), 99, rng) for _ in range(300)]
    assert 0.02 <= np.mean(np.less_equal(p_values, 0.05)) <= 0.08
    step, pulse = rng.normal(size=(2, 24)) + 4 * np.array(
        [np.arange(24) >= 7, np.arange(24) // 8 == 1]
    )
    assert max(compute_change_p_value(each, 999, rng) for each in (step, pulse)) < 0.01
    assert locate_change(step) == 7
