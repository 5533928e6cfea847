"""Build results.h5 from the job records of an output directory, and restore them from it."""

import hashlib
import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from nisrun.core.errors import StoreError
from nisrun.core.file_kinds import detect_file_kind
from nisrun.storage.dependencies import (
    Observations,
    combine_observations,
    list_observation_files,
    observe_job,
    read_merged_observations,
    read_observation_file,
    select_current,
    serialize_observations,
)
from nisrun.storage.files import (
    NewerFormatError,
    check_replaceable,
    open_hdf5,
    write_hdf5_atomically,
)
from nisrun.storage.records import JobRecord, get_job_path, read_job_states, read_metadata
from nisrun.storage.settings import (
    LABELS,
    aggregate_over_seeds,
    find_swept_columns,
    get_setting_keys,
    label_rows,
)
from nisrun.storage.tables import to_rows, to_table

SUMMARY_COLUMNS = (
    *LABELS,
    *(
        "status",
        "ei",
        "j",
        "j_micro",
        "delta_j",
        "ci_low",
        "ci_high",
        "determinism",
        "degeneracy",
        "j_paper",
    ),
    *("delta_j_paper", "mae", "nmae", "mae_rollout", "skill", "skill_kept", "psi"),
    *("ei_bits_micro", "ei_bits_macro", "at_floor", "seconds", "error", "run"),
)
MERGED_TABLES = (
    *("verdict", "contrast", "contrast_subjects"),
    *("study", "conditions", "reliability", "changes"),
    *("measures", "recordings", "effects", "effects_by_lag", "windows", "equations"),
)
AGGREGATED_MEASURES = ("ei", "delta_j", "mae")
JOB_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class _Snapshot:
    """The inputs of a merge, and a digest that changes when any of them does."""

    job_paths: dict[str, Path]
    observation_paths: list[Path]
    stamp: str


@dataclass(frozen=True)
class _MergedState:
    """What the existing results.h5 contributes to the next one."""

    job_ids: set[str] = field(default_factory=set)
    observations: Observations = field(default_factory=dict)


def _is_job_file(path: Path, job_id: str) -> bool:
    """A file that is named like a job's is one even if damaged. Others are checked by content."""
    if JOB_ID.fullmatch(job_id):
        return True
    with suppress(StoreError), open_hdf5(path) as file:
        return bool(file.attrs["id"] == job_id)
    return False


def _take_snapshot(directory: Path) -> _Snapshot:
    paths, versions = {}, []
    for job_id, state in sorted(read_job_states(directory).items()):
        path = get_job_path(directory, job_id, state == "failed")
        with suppress(FileNotFoundError):  # a concurrent command is retrying a failure
            if _is_job_file(path, job_id):
                status = path.stat()
                versions.append((path.name, status.st_mtime_ns, status.st_size))
                paths[job_id] = path
    observation_paths = list_observation_files(directory)
    content = repr([versions, [path.name for path in observation_paths]])
    return _Snapshot(paths, observation_paths, hashlib.sha256(content.encode()).hexdigest())


def _is_merged(directory: Path, snapshot: _Snapshot) -> bool:
    with suppress(StoreError), open_hdf5(directory / "results.h5") as file:
        return bool(file.attrs["jobs_stamp"] == snapshot.stamp)
    return False


def _quarantine_file(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.rename(path.with_suffix(f".{secrets.token_hex(4)}.damaged"))


def _read_merged_state(directory: Path, snapshot: _Snapshot) -> _MergedState:
    """Raises StoreError for a foreign results.h5. A damaged one beside job records is renamed."""
    path = directory / "results.h5"
    if detect_file_kind(path) == "results":
        with open_hdf5(path) as file:
            return _MergedState(set(file["runs"]), read_merged_observations(file))
    if snapshot.job_paths and path.is_file():
        try:
            h5py.File(path, locking=False).close()
        except OSError:
            _quarantine_file(path)
    check_replaceable(path, "results")
    return _MergedState()


def _restore_jobs(directory: Path, job_ids: set[str]) -> int:
    """Copy the successful jobs of `job_ids` from results.h5 to `jobs/`. Returns their count."""
    if not job_ids:
        return 0
    with open_hdf5(directory / "results.h5") as merged:
        groups = {job_id: merged["runs"].get(job_id) for job_id in job_ids}
        count = 0
        for job_id, group in groups.items():
            if group and group["summary"][0]["status"] == b"ok":
                with write_hdf5_atomically(get_job_path(directory, job_id)) as file:
                    file.attrs.update(group.attrs)
                    for name in group:
                        merged.copy(group[name], file)
                count += 1
    return count


def _find_missing_jobs(state: _MergedState, snapshot: _Snapshot) -> set[str]:
    return state.job_ids - {path.stem for path in snapshot.job_paths.values()}


def _read_job(path: Path, destination: h5py.Group | None = None) -> JobRecord:
    """Read a record's metadata and tables, and copy it to `destination`. Rename it if damaged."""
    try:
        with open_hdf5(path) as file:
            tables = {name: to_rows(file[name]) for name in MERGED_TABLES if name in file}
            record = JobRecord(read_metadata(file), tables | {"summary": to_rows(file["summary"])})
            if destination is not None:
                file.copy(file["/"], destination, record.metadata["id"])
            return record
    except NewerFormatError:
        raise
    except StoreError:
        _quarantine_file(path)
        raise


def _write_tables(file: h5py.File, records: list[JobRecord], latest: Observations) -> None:
    def get_position(record: JobRecord) -> tuple[int, str, int]:
        return (
            record.metadata.get("sequence", 0),
            record.metadata["sweep"],
            record.metadata["place"],
        )

    current = sorted(select_current(records, latest), key=get_position)
    swept = find_swept_columns(current)
    rows = label_rows(current, "summary", swept)
    file["summary"] = to_table(rows, SUMMARY_COLUMNS)
    for name in MERGED_TABLES:
        if table := label_rows(current, name, swept):
            file[name] = to_table(table)
    keys = get_setting_keys(rows, swept)
    for name in AGGREGATED_MEASURES:
        columns = [*keys, "mean", "std", "count"]
        file[f"tables/{name}"] = to_table(aggregate_over_seeds(rows, keys, name), columns)
    current_ids = {record.metadata["id"] for record in current}
    if others := [record for record in records if record.metadata["id"] not in current_ids]:
        rows = label_rows(sorted(others, key=get_position), "summary", find_swept_columns(records))
        file["superseded"] = to_table(rows, SUMMARY_COLUMNS)
    specifications = {
        column["name"]: column
        for record in current
        for column in record.metadata.get("columns", ())
    }
    file.attrs["columns"] = json.dumps(list(specifications.values()))
    file.attrs["swept"] = np.array(swept, dtype=h5py.string_dtype())


def _combine_stored_observations(state: _MergedState, snapshot: _Snapshot) -> Observations:
    files = map(read_observation_file, snapshot.observation_paths)
    return combine_observations([state.observations, *files])


def _write_results(directory: Path, snapshot: _Snapshot, state: _MergedState) -> None:
    with write_hdf5_atomically(directory / "results.h5", "results") as file:
        runs, records = file.create_group("runs"), []
        sources = [_combine_stored_observations(state, snapshot)]
        for job_id, path in snapshot.job_paths.items():
            records.append(_read_job(path, runs))
            # A record of format 1 that was never merged is newer than all that were.
            sequence = 0 if job_id in state.job_ids else int(path.stat().st_mtime)
            sources.append(observe_job(records[-1].metadata, sequence))
        latest = combine_observations(sources)
        _write_tables(file, records, latest)
        file["dependencies"] = np.frombuffer(serialize_observations(latest), np.uint8)
        file.attrs["jobs_stamp"] = snapshot.stamp


def merge_results(directory: Path) -> None:
    """Bring `<directory>/results.h5` up to date, keeping every result that it already holds.

    The inputs are checked again after each write, so concurrent commands leave a complete file
    without a lock, which network file systems lack.
    """
    while not _is_merged(directory, snapshot := _take_snapshot(directory)):
        state = _read_merged_state(directory, snapshot)
        if _restore_jobs(directory, _find_missing_jobs(state, snapshot)):
            continue
        if not snapshot.job_paths:
            return
        try:
            _write_results(directory, snapshot, state)
        except StoreError:
            if _take_snapshot(directory) == snapshot:
                raise


def repair_jobs(directory: Path) -> Observations:
    """Make `jobs/` hold every readable result of `directory`, and return the latest observations.

    Damaged records are renamed, and missing ones are restored from results.h5.
    """
    snapshot = _take_snapshot(directory)
    state = _read_merged_state(directory, snapshot)
    if not _is_merged(directory, snapshot):
        for path in snapshot.job_paths.values():
            try:
                _read_job(path)
            except StoreError:
                if path.exists():
                    raise
        _restore_jobs(directory, _find_missing_jobs(state, _take_snapshot(directory)))
    return _combine_stored_observations(state, snapshot)
