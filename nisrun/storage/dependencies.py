"""Which records are current.

A record depends on named items (the code, each input file, each user module), each with a hash.
Every command observes the hashes of its own jobs' dependencies under a new sequence number. A
record is current if all of its hashes equal the latest observations. Observations combine by
maximum, so the outcome is independent of file times and of the order in which jobs finish.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from nisrun.storage.files import write_atomically
from nisrun.storage.records import JobRecord, read_metadata
from nisrun.storage.tables import to_rows

CODE = "code"  # the dependency name of nisrun's own source


class Observation(NamedTuple):
    """The hash of a dependency as seen by the command `sweep`. Later observations are greater."""

    sequence: int
    sweep: str
    hash: str


type Observations = dict[str, Observation]


def observe_job(metadata: Mapping[str, Any], default_sequence: int = 0) -> Observations:
    """The observations implied by a job's metadata; none if its input could not be read.

    A record of format 1 stores neither `dependencies` nor `sequence`. Its id stands for its input.
    """
    hashes = metadata.get("dependencies")
    if hashes is None:
        hashes = {CODE: metadata["code_hash"], f"config {metadata['key']}": metadata["id"]}
    sequence = int(metadata.get("sequence", default_sequence))
    return {name: Observation(sequence, metadata["sweep"], value) for name, value in hashes.items()}


def combine_observations(sources: Iterable[Observations]) -> Observations:
    latest: Observations = {}
    for observations in sources:
        for name, observation in observations.items():
            latest[name] = max(observation, latest.get(name, observation))
    return latest


def select_current(records: list[JobRecord], latest: Observations) -> list[JobRecord]:
    """The current records, at most one for each config.

    Unreadable input is no evidence of a change, so that failure is current only if its config
    has no other current record.
    """
    current: dict[str, JobRecord] = {}
    for record in records:
        observations = observe_job(record.metadata)
        if not observations:
            current.setdefault(record.metadata["key"], record)
        elif all(latest[name].hash == each.hash for name, each in observations.items()):
            current[record.metadata["key"]] = record
    return list(current.values())


def serialize_observations(observations: Observations) -> bytes:
    return json.dumps(observations).encode()


def _parse_observations(content: bytes) -> Observations:
    return {name: Observation(*fields) for name, fields in json.loads(content).items()}


def list_observation_files(output_directory: Path) -> list[Path]:
    return sorted(output_directory.glob("sweeps/[!.]*.nisrun-hashes"))


def write_observation_file(output_directory: Path, sweep: str, observations: Observations) -> None:
    with write_atomically(output_directory / "sweeps" / f"{sweep}.nisrun-hashes") as path:
        path.write_bytes(serialize_observations(observations))


def read_observation_file(path: Path) -> Observations:
    """A deleted or damaged file has no observations; the records repeat most of them."""
    try:
        return _parse_observations(path.read_bytes())
    except (OSError, ValueError):
        return {}


def read_merged_observations(results: h5py.File) -> Observations:
    """The observations stored in results.h5. In format 1, those implied by /summary."""
    if "dependencies" in results:
        return _parse_observations(results["dependencies"][:].tobytes())
    job_ids = {row["run"] for row in to_rows(results["summary"])}
    return combine_observations(
        observe_job(read_metadata(results["runs"][job_id]), 1) for job_id in job_ids
    )
