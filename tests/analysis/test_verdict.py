"""The verdict for each kind of evidence."""

from dataclasses import replace

import numpy as np
import pytest

from nisrun.analysis.verdict import Evidence, Finding, NullTest, compute_verdict
from nisrun.core.config import ScanConfig
from nisrun.core.constants import DEFAULT_CONSTANTS
from nisrun.stats.intervals import Estimate


def create_finding(delta_j=(0.7, 0.1), gain=(0.1, 0.01), exceedance_count=0):
    """Each estimate is given as its value and the half-width of its 95% interval."""
    estimates = (Estimate(value, margin / 1.959964, 1e9) for value, margin in (delta_j, gain))
    return Finding(*estimates, NullTest(0.5, 1.0 * (np.arange(99) < exceedance_count)))


CLEAR = Evidence(2, 30, create_finding(), 6000, 30)
NO_GAIN = create_finding(gain=(-0.001, 0.002), exceedance_count=80)


@pytest.mark.parametrize(
    ("evidence", "settings", "verdict", "reason"),
    [
        ({}, {}, "emergent", "(95% interval 0.600 to 0.800), beyond what uncoupled"),
        ({}, {"confidence": 0.9}, "emergent", "90% interval"),
        ({"finding": Finding(CLEAR.finding.delta_j)}, {}, "emergent", "0.800)."),
        ({"pair_count": 99}, {}, "inconclusive", "channels need 100"),
        ({"pair_count": 150, "channel_count": 76}, {}, "inconclusive", "need 152"),
        ({"is_predictable": False}, {}, "not_emergent", "Nothing in the data predicts"),
        ({"has_coarse_graining": False}, {}, "inconclusive", "no coarse-graining"),
        ({"lacks_controls": True}, {}, "inconclusive", "the controls need"),
        ({"q": 30}, {}, "not_emergent", "No scale below 30"),
        ({"q": 30, "has_gain": False}, {}, "inconclusive", "only the test data"),
        ({"q": 30, "has_gain": False, "finding": NO_GAIN}, {}, "not_emergent", "No scale was"),
        ({"finding": create_finding(exceedance_count=4)}, {}, "emergent", "p = 0.05"),
        (
            {"finding": create_finding(gain=(0.01, 0.03), exceedance_count=20)},
            {},
            "inconclusive",
            "about 9 times",
        ),
        ({"finding": create_finding(exceedance_count=1)}, {"alpha": 0.01}, "inconclusive", "gain"),
        ({"finding": NO_GAIN}, {}, "not_emergent", "below 0.005"),
        ({"finding": create_finding(gain=(-0.08, 0.01))}, {}, "inconclusive", "about 4 times"),
        ({"without_drift": NO_GAIN}, {}, "not_emergent", "without each run's slow trend"),
        ({"without_drift": create_finding((0.1, 0.2))}, {}, "inconclusive", "slow trend, ΔJ"),
        ({"finding": create_finding((0.03, 0.01))}, {}, "not_emergent", "below 0.05"),
        ({"finding": create_finding((0.03, 0.01))}, {"min_effect": 0}, "emergent", "0.030"),
        ({"finding": create_finding((0.045, 0.01))}, {}, "inconclusive", "about 2 times"),
        ({}, {"min_effect": 0.75}, "inconclusive", "0.750"),
        ({"finding": create_finding((0.06, 0.12))}, {}, "inconclusive", "about 4 times"),
        ({"finding": create_finding((-0.2, 0.1))}, {}, "not_emergent", "below 0.05"),
    ],
)
def test_verdict_table(evidence, settings, verdict, reason):
    scan = ScanConfig(skill_kept=0.95, surrogates=None, **settings)
    result = compute_verdict(replace(CLEAR, **evidence), scan, DEFAULT_CONSTANTS)
    assert result.name == verdict
    assert reason in result.reason
