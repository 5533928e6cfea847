"""The record of one job, stored as one file under `<out>/jobs/`."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from nisrun.core.columns import COLUMNS
from nisrun.core.file_kinds import FileKind
from nisrun.core.text import escape_text
from nisrun.core.types import Row
from nisrun.storage.files import write_hdf5_atomically
from nisrun.storage.tables import encode_strings, to_rows, to_table

JSON_ATTRIBUTES = ("config", "overridden", "versions", "dependencies", "columns")


@dataclass(frozen=True)
class JobRecord:
    """The output of one job.

    Attributes:
        metadata: The HDF5 attributes: `id`, `key` (the config's hash), `config`, `overridden` (the
            keys set on the command line), `command`, `versions`, `data_hash` and `code_hash`.
        tables: `summary` always; `verdict`, `curves` and others where they apply.
        arrays: Numeric datasets, by name.
        texts: Lists of strings, such as `channels` and `notes`.
    """

    metadata: dict[str, Any]
    tables: dict[str, list[Row]]
    arrays: dict[str, NDArray] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)


def get_job_path(output_directory: Path, job_id: str, failed: bool = False) -> Path:
    """The path of a job's record. A failure has its own name, so it never replaces a result."""
    return output_directory / "jobs" / (f"{job_id}.failed.h5" if failed else f"{job_id}.h5")


def read_job_states(output_directory: Path) -> dict[str, str]:
    """`ok` or `failed` for each job id that has a record. A result overrides a failure."""
    stems = [path.stem for path in output_directory.glob("jobs/[!.]*.h5")]
    failures = {stem.removesuffix(".failed"): "failed" for stem in stems}
    return failures | {stem: "ok" for stem in stems if not stem.endswith(".failed")}


def write_record(
    path: Path,
    record: JobRecord,
    write_extra: Callable[[h5py.Group], None] | None = None,
    kind: FileKind | None = None,
) -> None:
    """Write `record`, then call `write_extra` on the file. `kind` is as in `write_atomically`.

    The specifications of its columns are stored too, so that a process without the plugin that
    registered them can still show them.
    """
    names = {name for rows in record.tables.values() for row in rows[:1] for name in row}
    columns = [vars(column) for name, column in COLUMNS.items() if name in names]
    with write_hdf5_atomically(path, kind) as file:
        for name, value in ({"columns": columns} | record.metadata).items():
            value = json.dumps(value) if isinstance(value, dict | list) else value
            file.attrs[name] = escape_text(value) if isinstance(value, str) else value
        for name, rows in record.tables.items():
            if rows:
                file[name] = to_table(rows)
        for name, array in record.arrays.items():
            file[name] = array
        for name, texts in record.texts.items():
            file[name] = encode_strings(texts)
        if write_extra:
            write_extra(file)


def read_metadata(group: h5py.Group) -> dict[str, Any]:
    return {
        name: json.loads(value) if name in JSON_ATTRIBUTES else value
        for name, value in group.attrs.items()
    }


def read_record(group: h5py.Group) -> JobRecord:
    """Read a job's file, or its group in results.h5, except for the model."""
    record = JobRecord(read_metadata(group), {})

    def read_dataset(name: str, item: h5py.HLObject) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("model/"):
            return
        if item.dtype.names:
            record.tables[name] = to_rows(item)
        elif item.dtype.kind == "S":
            record.texts[name] = [text.decode() for text in item[:]]
        else:
            record.arrays[name] = item[:]

    group.visititems(read_dataset)
    return record
