"""A measure from outside the package, in one file."""

import pytest

import nisrun
from nisrun.core.columns import Column, check_column_names
from nisrun.measures.registry import MEASURES, Measure, MeasureResult, register_measure
from processes import run_command
from support import SMALL, create_job, run_job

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


@pytest.mark.parametrize(
    ("name", "column"), [("own", "delta_j"), ("own", "seed"), ("own", "ce2"), ("psi", "own")]
)
def test_plugin_may_not_take_a_built_in_name(name, column):
    with pytest.raises(nisrun.NisrunError, match="A plugin may not"):
        register_measure(Measure(name, lambda inputs: MeasureResult({}), [Column(column, "")]))


def test_undeclared_value_does_not_overwrite_a_built_in_column():
    register_measure(Measure("own", lambda inputs: MeasureResult({"delta_j": 99.0})))
    try:
        result = run_job(*SMALL, "model=linear", "measures.compare=[own]")
    finally:
        MEASURES.unregister("own")
    assert result.rows[0]["delta_j"] < 2
    assert "built-in column delta_j" in result.tables["measures"][0]["note"]


def test_failing_plugin_measure_warns_with_its_traceback():
    register_measure(Measure("own", lambda inputs: inputs.missing_attribute))
    try:
        with pytest.warns(RuntimeWarning, match=r"(?s)test_measure.py.*AttributeError"):
            run_job(*SMALL, "model=linear", "measures.compare=[own]")
    finally:
        MEASURES.unregister("own")


def test_every_built_in_column_is_protected():
    options = "sim=boolean", "sim.test_trajectories=2000", "model=linear", "q=auto", "scan.folds=2"
    for name in run_job(*options).rows[0] | create_job(*options).labels:
        with pytest.raises(nisrun.NisrunError, match=name):
            check_column_names([name])
