"""Sequences of consecutive micro states, as every reader and simulator returns them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray


def time_steps_differ(steps: list[float]) -> bool:
    """Whether recordings' time steps are further apart than rounding and jitter explain."""
    return bool(steps) and max(steps) > 1.2 * min(steps)


@dataclass(frozen=True)
class Trajectories:
    """Trajectories laid end to end. Every value is finite, and time runs evenly inside each.

    Attributes:
        frames: [frame, channel] in the data's units; float32 if the source is, else float64.
        lengths: [trajectory], the number of frames in each.
        subjects: [trajectory], an index into `subject_names`. The pieces of one recording that
            was broken at a gap share a subject.
        subject_names: One name for each subject.
        channels: One name for each channel.
        grouped: Whether the user said who the subjects are (`sim.group`).
        channel_groups: One label for each channel, such as its brain network, or empty.
        notes: Sentences that say what was read, and what was dropped and why.
        centroids: [channel, 3], the R, A and S coordinates from a table of labels.
        excluded_channels: The channels that were read but not kept.
        sources: [trajectory], the file or array that each came from, or empty.
        rows: [frame], each frame's row in its source, from 0 at the first row of data.
            In a 3-D array it is the index in time; in a table of agents, that time's first row.
        time_step: The usual time between frames in `time_unit`, if it is known.
        degenerate_channels: Channels that were asked for by name, but are constant or copies here.
        baselines_confirmed: False if the user has not said what offsets between runs mean.
        outliers_confirmed: Whether the values need no further search for outliers.
        warnings: Those of the `notes` that say what reading dropped or changed.
        time_unit: "s" if `time_step` is known to be in seconds, and else empty.
        runs: [trajectory], the index of each one's run (a file, trial or track). The pieces of a
            run that was broken at gaps share it. None if each trajectory is a run.
        parts: [channel], the index of each one's part. An agent's coordinates are one part, as
            are the sine and cosine of a phase. None if each channel is a part.
        resolution: [channel], the step to which the source rounded its values, in the units of
            `frames`; 0 where it shows none, and for counts. None if unknown.
        subject_ids_explicit: Whether `subject_names` are identifiers that the user or the files
            state (BIDS `sub-XXX`, a `sim.group` column, pattern or directory, `groups=`), so that
            equal names in two conditions are one subject. Otherwise they are positions, or what is
            left of the paths without the words that all share.
        subject_full_names: For each subject, its first file's path below the directory that all
            files share, without the extension: `s01` for film/s01.csv, `s01_rest` for s01_rest.csv
            and `patient_s01` for patient_s01.csv, whose `subject_names` are all `s01`. Equal full
            names in two conditions are identical file names in two directories. Empty unless the
            subjects are named after their files.
        source_time_steps: By source, where a study allows them to differ; 0 if unknown.
        sensor_positions: [channel, 3], right, anterior and superior in a montage of the scalp.
        frame_span: The consecutive samples that one frame determines: 2 if it holds both positions
            and velocities. At a shorter lag, a frame's successor would contain it exactly.
    """

    frames: NDArray[np.floating]
    lengths: NDArray[np.int64]
    subjects: NDArray[np.int64]
    subject_names: tuple[str, ...]
    channels: tuple[str, ...]
    grouped: bool = False
    channel_groups: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    centroids: NDArray[np.float64] | None = None
    excluded_channels: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    rows: NDArray[np.int64] | None = None
    time_step: float | None = None
    degenerate_channels: tuple[str, ...] = ()
    baselines_confirmed: bool = True
    outliers_confirmed: bool = True
    warnings: tuple[str, ...] = ()
    time_unit: str = ""
    runs: NDArray[np.int64] | None = None
    parts: NDArray[np.int64] | None = None
    resolution: NDArray[np.float64] | None = None
    subject_ids_explicit: bool = False
    subject_full_names: tuple[str, ...] = ()
    source_time_steps: dict[str, float] | None = None
    sensor_positions: NDArray[np.float64] | None = None
    frame_span: int = 1

    @property
    def frames_by_subject(self) -> NDArray[np.int64]:
        return np.bincount(self.subjects, self.lengths, len(self.subject_names)).astype(np.int64)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the values and of where the trajectories break."""
        digest = hashlib.sha256(np.ascontiguousarray(self.frames).data)
        digest.update(self.lengths.tobytes())
        return digest.hexdigest()

    def drop_channels(self, names: tuple[str, ...]) -> "Trajectories":
        """The same, without the channels `names`."""
        if not names:
            return self
        kept = ~np.isin(self.channels, names)
        return replace(
            self,
            frames=np.ascontiguousarray(self.frames[:, kept]),
            channels=tuple(compress(self.channels, kept)),
            channel_groups=tuple(compress(self.channel_groups, kept)),
            centroids=None if self.centroids is None else self.centroids[kept],
            sensor_positions=None if self.sensor_positions is None else self.sensor_positions[kept],
            parts=None if self.parts is None else self.parts[kept],
            resolution=None if self.resolution is None else self.resolution[kept],
            excluded_channels=(*self.excluded_channels, *names),
        )

    @classmethod
    def from_equal_lengths(cls, array: NDArray, channels: tuple[str, ...]) -> "Trajectories":
        """Wrap a finite [trajectory, time, channel] array; each trajectory is its own subject."""
        count, time, width = array.shape
        names = tuple(map(str, range(count)))
        return cls(
            array.reshape(-1, width), np.full(count, time), np.arange(count), names, channels
        )
