"""The result of a search: a row for each scale, on the test data."""

from collections.abc import Iterable

from nisrun.analysis.comparison import add_compared_measures
from nisrun.analysis.curves import create_curve_tables
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import create_summary_row
from nisrun.analysis.search import ScaleSearch
from nisrun.core.types import Row
from nisrun.measures.collective_skill import create_skill_columns
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import MeasureInput
from nisrun.training.calibration import calibrate_rollout


def create_validation_columns(search: ScaleSearch, q: int) -> Row:
    """The scores by which a scale is chosen."""
    row = {"j_validation": search.fitted[q].j, "skill_kept_validation": search.get_skill_kept(q)}
    if search.is_collective:
        gains = (search.fitted[k].gain for k in (q, search.reference_scale))
        kept = create_skill_columns(next(gains), next(gains), search.config.constants)
        row["collective_skill_kept_validation"] = kept["collective_skill_kept"]
    return row


def create_result(search: ScaleSearch, scales: Iterable[int]) -> AnalysisResult:
    """A row for each of `scales`, of which the first is the reported one."""
    scales, fold, config = list(dict.fromkeys(scales)), search.folds[0], search.config
    micro = search.fitted[search.p].candidates

    def list_inputs(q: int) -> list[MeasureInput]:
        pairs = zip(search.fitted[q].candidates, micro, strict=True)
        return [MeasureInput(macro.test, baseline.test, config) for macro, baseline in pairs]

    def create_row(q: int) -> tuple[Row, Evaluation]:
        inputs = list_inputs(q)
        first = inputs[0].macro.replace_rollout(calibrate_rollout(inputs[0].model, fold))
        row = create_summary_row(inputs, MeasureInput(first, inputs[0].micro, config))
        if search.is_collective:
            gains = (search.fitted[k].test_gain for k in (q, search.reference_scale))
            row |= create_skill_columns(next(gains), next(gains), config.constants)
        return row | create_validation_columns(search, q), first

    reported = search.fitted[scales[0]].candidates
    search.trainer.map(lambda candidate: candidate.test.measure_scores(), {*reported, *micro})
    rows, evaluations = zip(*search.trainer.map(create_row, scales), strict=True)
    tables = create_curve_tables(
        *([(c.training, c.test) for c in each] for each in (reported, micro))
    )
    result = AnalysisResult(
        fold.train.source, list(rows), evaluations[0], tables, create_notes(fold, config)
    )
    add_compared_measures(result, list_inputs(scales[0]))
    return result
