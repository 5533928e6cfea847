"""Recognise the files that nisrun writes, by their content."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

type FileKind = Literal["results", "job", "model", "report", "macro", "recordings"]

SIGNATURE_BYTES = 8192
HDF5_SIGNATURE = b"\x89HDF"
MACRO_SIGNATURE = b"source,subject,trajectory,row,y1"
RECORDINGS_SIGNATURE = re.compile(rb'"path"\t"subject"\t"condition"\t"q"\t"lag"\t.*\t"run"\n')
REPORT_SIGNATURE = re.compile(rb"\s*<!DOCTYPE html>.* \xc2\xb7 nisrun</title>", re.DOTALL)


def _detect_hdf5_kind(path: Path) -> FileKind | None:
    import h5py

    with path.open("rb") as raw, h5py.File(raw) as file:
        if "format_version" not in file.attrs:
            return None
        if "jobs_stamp" in file.attrs:
            return "results"
        if "code_hash" in file.attrs and "sweep" in file.attrs:
            return "job"
        return "model" if "model/description" in file else None


def detect_file_kind(path: Path) -> FileKind | None:
    """The kind of nisrun file at `path`; None if it is absent, foreign or damaged."""
    if not path.is_file():
        return None
    with suppress(OSError, ValueError, RuntimeError):
        with path.open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
        if start.startswith(HDF5_SIGNATURE):
            return _detect_hdf5_kind(path)
        if start.startswith(MACRO_SIGNATURE):
            return "macro"
        if RECORDINGS_SIGNATURE.match(start):
            return "recordings"
        if REPORT_SIGNATURE.match(start):
            return "report"
    return None
