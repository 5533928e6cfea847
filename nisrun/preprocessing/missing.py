"""Missing values, padding and interpolation."""

from contextlib import suppress

import numpy as np

from nisrun.preprocessing.outliers import is_missing_code
from nisrun.preprocessing.recording import Floats, Mask, Recording, list_chunks, list_segments

SAMPLE_FRAMES = 500
MAX_TIE_SHARE = 0.1  # of continuous values that are 0, or equal to their predecessor, by chance
MAX_BLOCK_SHARE = 0.2  # of distinct frames that repeat; more is a sample-and-hold signal
MIN_INTERIOR_REPEATS = 4  # of a frame inside a run; at either end one repeat is padding


def mark_missing(values: Floats, codes: tuple[str, ...]) -> bool:
    """Write NaN over infinities and numeric `codes` in `values`; return whether any is NaN."""
    numbers = []
    for code in codes:
        with suppress(ValueError):  # the text readers handle words
            numbers.append(float(code))
    has_missing = False
    for chunk in list_chunks(values):
        block = values[chunk]
        valid = np.isfinite(block)
        for number in numbers:
            # A large code, such as NetCDF's 9.96921e36, is printed with few digits.
            valid &= np.abs(block - number) > (1e-5 * abs(number) if abs(number) > 1e15 else 0)
        if not valid.all():
            block[~valid], has_missing = np.nan, True
    return has_missing


def _match_frames(values: Floats, columns: list[int], *, previous: bool) -> Mask:
    """[frame], whether all `columns` that are present equal 0, or else the `previous` frame."""
    frames = np.arange(int(previous), len(values))
    compared = np.zeros(len(frames), bool)
    for column in columns:
        difference = values[frames, column] - (values[frames - 1, column] if previous else 0)
        equal = ~(np.abs(difference) > 0)
        frames, compared = frames[equal], (compared | (difference == 0))[equal]
        if not len(frames):
            break
    matches = np.zeros(len(values), bool)
    matches[frames[compared]] = True
    return matches


def find_padding(recording: Recording) -> Mask:
    """[frame], the frames of zeros and the blocks of one repeated frame, in continuous data.

    Data are continuous if they are not counts, and exact ties are rare in the other frames.
    """
    values, run_starts = recording.values, np.diff(recording.run_indices, prepend=-1) > 0
    sample = values[:: 1 + len(values) // SAMPLE_FRAMES]
    columns = np.flatnonzero(np.fmax.reduce(sample) > np.fmin.reduce(sample)).tolist()
    zeros = _match_frames(values, columns, previous=False)
    repeats = _match_frames(values, columns, previous=True) & ~run_starts & ~zeros
    padding = np.zeros(len(values), bool)
    others = np.flatnonzero(~(zeros | repeats | run_starts))
    if len(columns) < 2 or not len(others) or not (zeros | repeats).any():
        return padding
    frames = others[:: 1 + len(others) // SAMPLE_FRAMES, None]
    sample = values[frames, columns]
    if not ((sample < 0) | (sample % 1 > 0)).any():
        return padding
    # Zeros only in the first frames of runs are a simulation's initial state.
    if (sample == 0).mean() < MAX_TIE_SHARE and (zeros & ~run_starts).any():
        padding |= zeros
    edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
    tie_share = (sample == values[frames - 1, columns]).mean()
    if tie_share < MAX_TIE_SHARE and len(edges) < MAX_BLOCK_SHARE * len(others):
        bounds = np.append(run_starts, True)
        blocks = [
            (a, b) for a, b in edges if bounds[a - 1] or bounds[b] or b - a >= MIN_INTERIOR_REPEATS
        ]
        contents = [values[start].tobytes() for start, _ in blocks]
        shared = len(set(contents)) < len(contents)
        for start, stop in blocks:
            if is_missing_code(values[start, columns[0]]):
                continue  # which the search for outliers reports
            padding[start - 1 : stop] = True
            if not shared and np.ptp(values[start, columns]) > 0:  # a real frame was repeated
                padding[stop - 1 if bounds[start - 1] else start - 1] = False
    return padding


def interpolate_gaps(recording: Recording, max_length: int, periods: Floats) -> int:
    """Fill up to `max_length` consecutive NaNs linearly, inside trajectories; return the count.

    A channel with a positive entry in `periods` [channel] is interpolated across its wrap.
    """
    total = 0
    for segment in list_segments(np.cumsum(recording.starts)):
        block = recording.values[segment]
        for index in np.flatnonzero(np.isnan(block).any(axis=0)):
            column = block[:, index]
            known, missing = np.flatnonzero(~np.isnan(column)), np.flatnonzero(np.isnan(column))
            if len(known) > 1:
                missing = missing[(missing > known[0]) & (missing < known[-1])]
                following = np.searchsorted(known, missing)
                missing = missing[known[following] - known[following - 1] <= max_length + 1]
                anchors, period = column[known], periods[index]
                anchors = np.unwrap(anchors, period=period) if period > 0 else anchors
                column[missing] = np.interp(missing, known, anchors)
                total += len(missing)
    return total
