"""Frames in time order, as the cleaning steps pass them on."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Indices

type Floats = NDArray[np.floating]
type Mask = NDArray[np.bool_]

CHUNK_VALUES = 1 << 15  # processed at a time, which fits the CPU cache


def list_chunks(values: Floats) -> list[slice]:
    """Consecutive slices of the rows of [row, column], each of about CHUNK_VALUES values."""
    size = CHUNK_VALUES // max(values.shape[1], 1) + 8
    return [slice(start, start + size) for start in range(0, len(values), size)]


def list_segments(labels: Indices) -> list[slice]:
    """The slices over which the non-negative `labels` [frame] are constant."""
    bounds = np.flatnonzero(np.diff(labels, prepend=-1, append=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise(bounds)]


@dataclass
class Run:
    """A file, trial or track. `confounds` is [row, regressor], indexed by `Recording.rows`."""

    source: str
    name: str
    subject: str = ""
    confounds: Floats | None = None


@dataclass
class Recording:
    """The runs of one source, or of all sources concatenated. Cleaning steps modify it in place.

    Attributes:
        values: [frame, channel], NaN where missing.
        parts: The part of each channel that shares one with other channels.
        named: Whether the channel names come from the source, and are not column numbers.
        run_indices: [frame], an ascending index into `runs`.
        rows: [frame], the row in the source.
        times: [frame], the time, or the row if the source has no time index.
        starts: [frame], whether the frame starts a run or follows a gap.
        time_step: The usual step in `time_unit`, or 0 if it is unknown.
        owns_values: Whether `values` may be overwritten; otherwise it may be the caller's array.
    """

    values: Floats
    channels: list[str]
    parts: dict[str, str]
    named: bool
    runs: list[Run]
    run_indices: Indices
    rows: Indices
    times: Floats
    starts: Mask
    time_step: float = 0.0
    time_unit: str = ""
    owns_values: bool = False

    @property
    def source(self) -> str:
        return self.runs[0].source

    def locate_frame(self, frame: int) -> str:
        return f"row {self.rows[frame] + 1} of {self.runs[self.run_indices[frame]].source}"

    def list_source_segments(self) -> list[slice]:
        """The frames of each file or array."""
        sources = np.unique([run.source for run in self.runs], return_inverse=True)[1]
        return list_segments(sources[self.run_indices])

    def drop_frames(self, dropped: Mask) -> None:
        """Remove the frames in `dropped` [frame], and start a new trajectory after each."""
        if dropped.any():
            kept = np.flatnonzero(~dropped)
            self._compact(kept, np.arange(len(self.channels)))
            self.starts = self.starts[kept] | (np.diff(kept, prepend=-2) > 1)
            self.run_indices, self.rows = self.run_indices[kept], self.rows[kept]
            self.times = self.times[kept]

    def keep_channels(self, indices: list[int]) -> None:
        if indices != list(range(len(self.channels))):
            self._compact(np.arange(len(self.values)), np.array(indices, np.int64))
            self.channels = [self.channels[index] for index in indices]

    def _compact(self, rows: Indices, columns: Indices) -> None:
        """Select ascending `rows`. Each chunk is written at or before the offset it was read at."""
        size = len(rows) * len(columns)
        reuse = self.owns_values and self.values.flags.c_contiguous and size <= self.values.size
        buffer = self.values.reshape(-1)[:size] if reuse else np.empty(size, self.values.dtype)
        selected = buffer.reshape(len(rows), len(columns))
        for chunk in list_chunks(selected):
            selected[chunk] = self.values[rows[chunk]][:, columns]
        self.values, self.owns_values = selected, True


def concatenate_recordings(recordings: list[Recording], channels: list[str]) -> Recording:
    """Copy the `channels` of all `recordings` into one, in float32 only if all are float32."""
    dtype = np.result_type(*{recording.values.dtype for recording in recordings})
    values = np.empty((sum(len(each.values) for each in recordings), len(channels)), dtype)
    runs: list[Run] = []
    run_indices, offset = [], 0
    for recording in recordings:
        columns: slice | list[int] = slice(None)
        if recording.channels != channels:
            index_of = {name: index for index, name in enumerate(recording.channels)}
            columns = [index_of[name] for name in channels]
        target = values[offset : (offset := offset + len(recording.values))]
        for chunk in list_chunks(target):
            target[chunk] = recording.values[chunk, columns]
        run_indices.append(recording.run_indices + len(runs))
        runs += recording.runs
    first = recordings[0]
    timed = max(recordings, key=lambda each: (each.time_unit, each.time_step > 0))
    return Recording(
        values=values,
        channels=list(channels),
        parts=dict(first.parts),
        named=first.named,
        runs=runs,
        run_indices=np.concatenate(run_indices),
        rows=np.concatenate([each.rows for each in recordings]),
        times=np.concatenate([each.times for each in recordings]),
        starts=np.concatenate([each.starts for each in recordings]),
        time_step=timed.time_step,
        time_unit=timed.time_unit,
        owns_values=True,
    )
