"""The record of an analysis, as the command stores it and as Python results hold it."""

from typing import Any

from nisrun.analysis.arrays import compute_arrays
from nisrun.analysis.result import AnalysisResult
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Row
from nisrun.storage.records import JobRecord


def create_record(
    result: AnalysisResult, config: AnalysisConfig, labels: Row, metadata: dict[str, Any]
) -> JobRecord:
    """All tables, arrays and texts of `result`, with `labels` in each row of its summary."""
    data, evaluation, arrays = result.trajectories, result.evaluation, dict(result.arrays)
    if evaluation:
        arrays |= compute_arrays(evaluation, config.measures.example_steps)
    if data.centroids is not None:
        arrays["centroids"] = data.centroids
    if data.sensor_positions is not None:
        arrays["sensor_positions"] = data.sensor_positions
    texts = {
        "notes": list(result.notes),
        "channels": list(data.channels),
        "channel_groups": list(data.channel_groups),
    }
    if not evaluation or evaluation.fold.test.source is data:
        texts["macro_subjects"] = [data.subject_names[k] for k in data.subjects]
    summary = [labels | row | {"status": "ok", "error": ""} for row in result.rows]
    tables = {name: rows for name, rows in result.tables.items() if rows} | {"summary": summary}
    return JobRecord(metadata, tables, arrays, texts)
