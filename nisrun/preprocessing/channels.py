"""Selection of channels: the same ones, in the same order, for every source."""

from collections import defaultdict
from hashlib import blake2b

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.preprocessing.names import find_channel_indices
from nisrun.preprocessing.notes import Notes, format_list, format_option
from nisrun.preprocessing.recording import Floats, Mask, Recording

MAX_MISSING = 0.5
MIN_SOURCE_FRAMES = 20  # a shorter source does not by itself exclude a channel
MAX_COLLATERAL_SHARE = 0.2  # of the channels that may be excluded because of only some sources


def find_shared_channels(
    recordings: list[Recording], config: FileConfig, notes: Notes
) -> list[str]:
    """The channels of all `recordings`, which take the first one's letter case.

    Only agents may be absent from some of them.
    """
    first = recordings[0]
    shared = first.channels
    for other in recordings:
        if other.channels == first.channels:
            continue
        found = find_channel_indices(other.channels, first.channels)
        pairs = zip(other.channels, found, strict=True)
        other.channels = [name if i is None else first.channels[i] for name, i in pairs]
        different = sorted(set(other.channels) ^ set(first.channels))
        if different and config.agent:
            notes.add("Excluded as absent from some files: {}.", different)
            shared = [name for name in shared if name not in different]
        elif different and other.named and first.named:
            raise DataError(
                f"{other.source} and {first.source} differ in their columns, as only one has "
                f"{format_list(different)}: add {format_option('drop', different)}."
            )
        elif different:
            raise DataError(
                f"{other.source} has {len(other.channels)} channels "
                f"({format_list(other.channels, 3)}) but {first.source} has {len(shared)} "
                f"({format_list(shared, 3)}): give each the same columns, or add "
                "sim.axes=[channel,time] if channels are in rows."
            )
    if not shared:
        raise DataError(f"No agent of {first.source} is in every file.")
    return shared


class ChannelStatistics:
    """The range and the missing values of each channel in each source of a recording."""

    def __init__(self, recording: Recording, has_missing: bool) -> None:
        self.recording, self.segments = recording, recording.list_source_segments()
        blocks = [recording.values[segment] for segment in self.segments]
        self.low = np.array([np.fmin.reduce(block) for block in blocks])
        self.high = np.array([np.fmax.reduce(block) for block in blocks])
        self.missing = np.isnan(recording.values) if has_missing else None
        self.frame_counts = np.array([len(block) for block in blocks])
        self.missing_counts = np.zeros(self.low.shape)
        if self.missing is not None:
            for source, segment in enumerate(self.segments):
                present = self.missing[segment][~self.missing[segment].all(axis=1)]
                self.frame_counts[source] = len(present)
                self.missing_counts[source] = present.sum(axis=0)
        self.is_long = self.frame_counts[:, None] >= MIN_SOURCE_FRAMES

    def find_constant(self) -> Mask:
        """[source, channel], constant in all sources, or in this one unless it holds integers."""
        everywhere = np.fmin.reduce(self.low) == np.fmax.reduce(self.high)
        constant = (self.low == self.high) & self.is_long
        for index in np.flatnonzero(constant.any(axis=0) & ~everywhere):
            constant[:, index] &= (self.recording.values[:, index] % 1 > 0).any()
        return constant | everywhere

    def compute_missing_shares(self) -> Floats:
        """[source, channel], the share of missing values in the source, or overall if greater."""
        total = self.frame_counts.sum()
        overall = self.missing_counts.sum(axis=0) / total if total else 1.0
        own = self.missing_counts / np.maximum(self.frame_counts, 1)[:, None]
        return np.maximum(own * self.is_long, overall)

    def choose_missing_limit(self, shares: Floats, usable: Mask) -> float:
        """MAX_MISSING, unless a lower limit on `shares` [channel] keeps a quarter more values."""
        order = np.flatnonzero(usable & (shares <= MAX_MISSING))
        order = order[np.argsort(shares[order], kind="stable")]
        if self.missing is None or not len(order):
            return MAX_MISSING
        missing = self.missing[:, order]
        first = np.where(missing.any(axis=1), missing.argmax(axis=1), len(order))
        first = np.minimum(first[1:], first[:-1])[~self.recording.starts[1:]]
        counts = np.arange(1, len(order) + 1)
        kept = counts * (len(first) - np.cumsum(np.bincount(first, minlength=len(order) + 1))[:-1])
        kept[:-1] *= (np.diff(shares[order]) > 0) & (counts[:-1] > 1)
        return float(shares[order[kept.argmax()]]) if kept.max() > 1.25 * kept[-1] else MAX_MISSING

    def find_copies(self, usable: Mask) -> dict[int, int]:
        """For each usable channel that equals an earlier one in every frame, that one."""
        ranges = np.nan_to_num(np.vstack([self.low[:20], self.high[:20]])) + 0.0
        candidates = defaultdict(list)
        for index in np.flatnonzero(usable).tolist():
            candidates[ranges[:, index].tobytes()].append(index)
        copies, originals = {}, dict[bytes, int]()
        for index in (index for group in candidates.values() if len(group) > 1 for index in group):
            column = np.nan_to_num(self.recording.values[:, index] + 0.0, nan=np.inf)
            original = originals.setdefault(blake2b(column.tobytes()).digest(), index)
            if original != index:
                copies[index] = original
        return copies

    def get_source(self, invalid: Mask) -> str:
        """The source that has the most channels in `invalid` [source, channel]."""
        frame = self.segments[invalid.sum(axis=1).argmax()].start
        return self.recording.runs[self.recording.run_indices[frame]].source


def select_valid_channels(stats: ChannelStatistics, config: FileConfig, notes: Notes) -> list[int]:
    """The indices of the channels that are not mostly missing, constant, or a copy of another."""
    names = np.array(stats.recording.channels, object)
    shares, constant = stats.compute_missing_shares(), stats.find_constant()
    limit = config.max_missing
    if limit is None:
        limit = stats.choose_missing_limit(shares.max(axis=0), ~constant.any(axis=0))
    incomplete = shares > limit
    constant &= ~incomplete.any(axis=0)
    invalid = incomplete | constant
    valid, collateral = ~invalid.any(axis=0), invalid.any(axis=0) & ~invalid.all(axis=0)
    too_many = collateral.sum() > max(1, MAX_COLLATERAL_SHARE * (valid | collateral).sum())
    if too_many and config.max_missing is None and not config.agent:
        raise DataError(
            f"{collateral.sum()} of {len(names)} channels ({format_list(names[collateral])}) are "
            f"constant or missing in only some sources, most of them in "
            f"{stats.get_source(invalid & collateral)}: remove that from sim.path, or add "
            f"sim.max_missing={MAX_MISSING} to exclude these channels from all sources."
        )
    problems = {f"missing in over {100 * limit:.3g}% of frames (sim.max_missing)": incomplete}
    for problem, affected in (problems | {"constant": constant}).items():
        for index in np.flatnonzero(affected.any(axis=0)):
            own = affected[:, [index]]
            where = "" if own.all() else f" (in {stats.get_source(own)})"
            notes.add(f"Excluded as {problem}: {{}}.", [names[index] + where])
    copies = stats.find_copies(valid)
    notes.add("Excluded as copies: {}.", (f"{names[i]} (of {names[j]})" for i, j in copies.items()))
    return [index for index in np.flatnonzero(valid).tolist() if index not in copies]


def match_channels(
    stats: ChannelStatistics,
    expected: list[str],
    excluded: set[str],
    config: FileConfig,
    notes: Notes,
) -> list[int]:
    """The indices of the `expected` channels. Any other must be in `excluded`, or invalid."""
    recording = stats.recording
    names = recording.channels
    found = find_channel_indices(expected, names)
    if None in found and not recording.named and len(names) == len(expected):
        notes.add("Took the unnamed columns, in order, as {}.", expected, warn=False)
        return list(range(len(names)))
    indices = [index for index in found if index is not None]
    extra = [i for i in sorted(set(range(len(names))) - set(indices)) if names[i] not in excluded]
    if absent := [name for name, index in zip(expected, found, strict=True) if index is None]:
        instead = f"; it also has {format_list(names[i] for i in extra)}" if extra else ""
        raise DataError(
            f"Of the {len(expected)} channels expected, {recording.source} lacks "
            f"{format_list(absent)}{instead}."
        )
    valid = set(select_valid_channels(stats, config, Notes())) if extra else set()
    if unexpected := [names[index] for index in extra if index in valid]:
        raise DataError(
            f"{recording.source} has {format_list(unexpected)} besides the {len(expected)} "
            f"channels expected: if the rest match, add {format_option('drop', unexpected)}."
        )
    notes.add("Excluded as not among the channels expected: {}.", (names[i] for i in extra))
    return indices
