"""The finished rows of a job that is still running, from which it resumes after a kill."""

import json
from contextlib import suppress
from pathlib import Path
from threading import Lock

from nisrun.core.types import Row


class RowCheckpoint:
    """One line of JSON for each row, in a file named by the job's id.

    The id covers the config, the data and the code, so a stored row is never stale. A line that a
    kill cut short is ignored. If the file cannot be written, only the resumption is lost.
    """

    def __init__(self, output_directory: Path, job_id: str) -> None:
        self.path, self._lock = output_directory / "checkpoints" / f"{job_id}.nisrun-rows", Lock()
        self._rows: dict[str, Row] = {}
        with suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError):
                    self._rows |= json.loads(line)

    def get_row(self, key: str) -> Row | None:
        return self._rows.get(key)

    def save_row(self, key: str, row: Row) -> None:
        with self._lock, suppress(OSError):
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps({key: row})}")

    def delete_file(self) -> None:
        with suppress(OSError):
            self.path.unlink()
