"""A measure from outside the package, in one file."""

import pytest

import nisrun
from processes import run_command

PLUGIN = """
import numpy as np

from nisrun.core.columns import Column
from nisrun.measures.registry import GroupValues, Measure, MeasureResult, register_measure


def evaluate_speed(inputs):
    y, y_next = (inputs.model.encode(inputs.pairs.get_frames(t)) for t in (0, 1))
    speeds = np.square(y_next - y).sum(1) / y.var(0).sum()
    by_group = GroupValues.from_pairs(speeds, inputs.pairs.group_ids)
    return MeasureResult({"speed": speeds.mean()}, {"speed": by_group})


register_measure(Measure("speed", evaluate_speed, [Column("speed", "Macro speed", "variances")]))
"""


def test_plugin_measure_reaches_results_and_report(tmp_path):
    (tmp_path / "speed.py").write_text(PLUGIN)
    options = "sim=linear", "q=auto", "train.steps=0", "plugins=[speed]", "measures.compare=[speed]"
    assert run_command(*options, "out=o", cwd=tmp_path)[0] == 0
    summary, row = (nisrun.read_results(tmp_path / "o", t).iloc[0] for t in ("summary", "measures"))
    assert (row.measure, row.unit, row.value) == ("speed", "variances", summary.speed)
    assert row.ci_low < row.value < row.ci_high
    assert 0 < row.value < 2
    assert row.ci_high - row.ci_low == pytest.approx(0, abs=0.05)
    assert "Macro speed" in (tmp_path / "o/report.html").read_text("utf-8")
