"""The subset of results.h5 that a report shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nisrun.core.types import Row
from nisrun.report.rows import mask_undefined_ratios, select_reported_rows
from nisrun.storage.files import open_hdf5
from nisrun.storage.records import JobRecord, read_metadata, read_record
from nisrun.storage.results import read_table, register_stored_columns
from nisrun.storage.settings import NOISES

MAX_DETAILED_JOBS = 3


@dataclass(frozen=True)
class Contents:
    """The merged tables, and the full records of a few jobs.

    Attributes:
        jobs: The summary row of each job's reported scale, by job id. For a contrast, that of
            the first condition.
        rows: Those rows, and the rows of the second conditions.
        keys: The columns that distinguish the jobs' settings.
        metadata: Each job's metadata, by job id.
        records: The first successful jobs with different settings, or a single failed job.
    """

    jobs: dict[str, Row]
    rows: list[Row]
    keys: list[str]
    verdicts: list[Row]
    contrasts: list[Row]
    metadata: dict[str, dict[str, Any]]
    notes: list[str]
    records: list[JobRecord]


def _serialize_values(row: Row, keys: list[str]) -> str:
    """A string that is equal for rows with equal values of `keys`, NaN included."""
    return repr([row.get(key) for key in keys])


def _find_distinguishing_keys(rows: list[Row], swept_keys: list[str]) -> list[str]:
    """The keys that vary, except those determined by earlier keys, as q may be by sim."""
    keys: list[str] = []
    setting_count = 1
    for key in ("sim", "model", "train", *swept_keys, *NOISES, "q_setting"):
        count = len({_serialize_values(row, [*keys, key]) for row in rows})
        if count > setting_count:
            keys, setting_count = [*keys, key], count
    return keys


def _select_detailed_jobs(jobs: dict[str, Row], keys: list[str]) -> list[str]:
    ids_by_setting: dict[str, str] = {}
    for job_id, row in jobs.items():
        if row["status"] == "ok" or len(jobs) == 1:
            ids_by_setting.setdefault(_serialize_values(row, keys or ["seed"]), job_id)
    return list(ids_by_setting.values())[:MAX_DETAILED_JOBS]


def read_contents(path: Path) -> Contents:
    """Read what the report needs from the results file `path`."""
    with open_hdf5(path) as file:
        register_stored_columns(file)
        summary, verdicts, contrasts = (
            read_table(file, name) for name in ("summary", "verdict", "contrast")
        )
        rows = [mask_undefined_ratios(row) for row in select_reported_rows(summary)]
        jobs = {row["run"]: row for row in rows if row.get("condition") != "second"}
        keys = _find_distinguishing_keys(rows, list(file.attrs["swept"]))
        metadata, notes = {}, []
        for job_id in jobs:
            group = file["runs"][job_id]
            metadata[job_id] = read_metadata(group)
            notes += [note.decode() for note in group["notes"][:]] if "notes" in group else []
        detailed_ids = _select_detailed_jobs(jobs, keys)
        records = [read_record(file["runs"][job_id]) for job_id in detailed_ids]
    return Contents(jobs, rows, keys, verdicts, contrasts, metadata, notes, records)
