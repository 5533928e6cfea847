"""The verdict for each kind of evidence."""

from dataclasses import replace

import pytest

from nisrun.analysis.null_test import NullTest
from nisrun.analysis.verdict import Evidence, compute_verdict
from nisrun.core.config import ScanConfig
from nisrun.core.constants import DEFAULT_CONSTANTS


def create_null_test(exceedance_count):
    return NullTest("statistic", 1.0, [0.0] * 99, exceedance_count)


CLEAR = Evidence(2, 30, 0.7, 0.6, 0.8, 6000, 30, null_test=create_null_test(0))


@pytest.mark.parametrize(
    ("evidence", "settings", "verdict", "reason"),
    [
        ({}, {}, "emergent", "(95% interval 0.600 to 0.800), beyond what uncoupled"),
        ({}, {"confidence": 0.9}, "emergent", "90% interval"),
        ({"null_test": None}, {}, "emergent", "0.800)."),
        ({"pair_count": 99}, {}, "inconclusive", "too few"),
        ({"pair_count": 150, "channel_count": 76}, {}, "inconclusive", "too few"),
        ({"is_predictable": False}, {}, "not_emergent", "Nothing in the data predicts"),
        ({"has_coarse_graining": False}, {}, "inconclusive", "no coarse-graining"),
        ({"q": 30}, {}, "not_emergent", "No scale below 30"),
        ({"null_test": create_null_test(4)}, {}, "emergent", "p = 0.05"),
        ({"null_test": create_null_test(5)}, {}, "not_emergent", "5 of 99 surrogates"),
        ({"null_test": create_null_test(1)}, {"alpha": 0.01}, "not_emergent", "1 of 99"),
        ({"collective_gain": 0.1}, {}, "emergent", "95% of the collective skill"),
        ({"collective_gain": 0.004}, {}, "not_emergent", "add nothing"),
        ({"collective_gain": 0.1, "is_trend": True}, {}, "not_emergent", "slow trend"),
        ({"delta_j": 0.04, "ci_low": 0.03, "ci_high": 0.05}, {}, "not_emergent", "min_effect=0.05"),
        (
            {"delta_j": 0.04, "ci_low": 0.03, "ci_high": 0.05},
            {"min_effect": 0},
            "emergent",
            "0.040",
        ),
        ({}, {"min_effect": 0.75}, "inconclusive", "0.600 from 0.75"),
        ({"only_selects_channels": True}, {}, "not_emergent", "only leave out"),
        ({"delta_j": 0.06, "ci_low": -0.01, "ci_high": 0.13}, {}, "inconclusive", "too wide"),
        ({"delta_j": 0.02, "ci_low": -0.01, "ci_high": 0.05}, {}, "not_emergent", "not clearly"),
        ({"delta_j": -0.2, "ci_low": -0.3, "ci_high": -0.1}, {}, "not_emergent", "not clearly"),
    ],
)
def test_verdict_table(evidence, settings, verdict, reason):
    scan = ScanConfig(skill_kept=0.95, surrogates=None, **settings)
    result = compute_verdict(replace(CLEAR, **evidence), scan, DEFAULT_CONSTANTS)
    assert result.name == verdict
    assert reason in result.reason
