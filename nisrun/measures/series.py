"""Time series as the compared measures read them: validated pairs, moments and state counts."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.errors import DataError, SettingError
from nisrun.core.types import Array, Indices
from nisrun.data.folds import CHUNK_VALUES, Fold
from nisrun.data.pairs import LaggedPairs, create_pairs, get_frame_subjects
from nisrun.data.trajectories import Trajectories
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import MeasureInput

MIN_PAIRS = 10


def convert_to_pairs(x: ArrayLike, lag: int, name: str = "x") -> LaggedPairs:
    """The pairs of a [time], [time, channel] or [trajectory, time, channel] array."""
    if isinstance(lag, bool) or not isinstance(lag, int | np.integer) or lag < 1:
        raise SettingError(f"lag must be a positive integer, not {lag!r}.")
    array = np.asarray(x, dtype=float)
    if not 1 <= array.ndim <= 3 or not array.size:
        raise DataError(
            f"{name} must be [time, channel] or [trajectory, time, channel], not {array.shape}."
        )
    if not np.isfinite(array).all():
        raise DataError(f"{name} has NaN or infinite values.")
    array = array if array.ndim == 3 else array.reshape(1, len(array), -1)
    source = Trajectories.from_equal_lengths(array, tuple(map(str, range(array.shape[2]))))
    pairs = create_pairs(source, get_frame_subjects(source), int(lag))
    if len(pairs) < MIN_PAIRS:
        raise DataError(f"{name} has {len(pairs)} pairs at lag={lag}; {MIN_PAIRS} are needed.")
    return pairs


def convert_macro_to_pairs(macro: ArrayLike, micro: LaggedPairs) -> LaggedPairs:
    """The pairs of `macro`, after checking that it has the frames of `micro`."""
    pairs = convert_to_pairs(macro, micro.lag, "macro")
    shapes = [(len(s.lengths), int(s.lengths[0])) for s in (micro.source, pairs.source)]
    if shapes[0] != shapes[1]:
        raise DataError(f"x has (trajectories, frames) = {shapes[0]}, but macro has {shapes[1]}.")
    return pairs


def convert_to_matrix(matrix: ArrayLike, name: str) -> Array:
    """A finite, square float matrix."""
    array = np.asarray(matrix, dtype=float)
    if array.ndim != 2 or len(array) != array.shape[1] or not array.size:
        raise DataError(f"{name} must be a square matrix, not of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise DataError(f"{name} has NaN or infinite values.")
    return array


def convert_to_transition_matrix(matrix: ArrayLike) -> Array:
    """[cause, effect] probabilities, from a square matrix of probabilities or of counts."""
    array = convert_to_matrix(matrix, "matrix")
    totals = array.sum(1, keepdims=True)
    if (is_invalid := (array < 0).any(1) | (totals[:, 0] == 0)).any():
        raise DataError(f"Row {is_invalid.argmax()} of matrix is all 0, or has a negative entry.")
    is_counts = (array == array.round()).all()
    if not is_counts and np.abs(totals - 1).max() > 0.02:
        index = np.abs(totals - 1).argmax()
        raise DataError(
            f"Row {index} of matrix sums to {totals[index, 0]:.4g}. Each row must hold the "
            "probabilities, or the integer counts, of one cause's effects."
        )
    return array / totals


def compute_covariance(chunks: Iterable[NDArray]) -> Array:
    """The covariance [column, column] of the rows of all `chunks`; 0 for constant columns."""
    origin, count = None, 0
    products = totals = np.zeros(())
    for chunk in chunks:
        origin = chunk[0].astype(float) if origin is None else origin
        shifted = chunk - origin
        products, totals = products + shifted.T @ shifted, totals + shifted.sum(0)
        count += len(chunk)
    return products / count - np.outer(totals, totals) / count**2


def split_rows(rows: Indices, width: int) -> list[Indices]:
    """Chunks of `rows` that bound the memory of `width` values for each."""
    return np.array_split(rows, min(1 + len(rows) * width // CHUNK_VALUES, len(rows)))


def compute_lagged_covariance(pairs: LaggedPairs) -> Array:
    """The [2p, 2p] covariance of (x, x'), in the data's units."""
    frames = pairs.source.frames
    return compute_covariance(
        frames[rows[:, None] + [0, pairs.lag]].reshape(len(rows), -1)
        for rows in split_rows(pairs.rows, frames.shape[1])
    )


def _compute_evaluation_covariance(evaluation: Evaluation) -> Array:
    return compute_lagged_covariance(evaluation.all_pairs)


def check_channel_count(inputs: MeasureInput) -> None:
    if inputs.macro.fold.p > inputs.constants.max_channels:
        raise DataError(
            f"The {inputs.macro.fold.p:,} channels exceed "
            f"measures.constants.max_channels={inputs.constants.max_channels}."
        )


def get_lagged_covariance(inputs: MeasureInput) -> Array:
    """`compute_lagged_covariance` of all pairs of `inputs`, computed once for all measures."""
    check_channel_count(inputs)
    return inputs.macro.derive(_compute_evaluation_covariance)


def compute_scales(covariance: Array) -> Array:
    """The standard deviations, with 1 for constant variables."""
    variances = np.diag(covariance)
    return np.sqrt(np.where(variances > 0, variances, 1))


def convert_to_correlation(covariance: Array) -> Array:
    scales = compute_scales(covariance)
    return covariance / np.outer(scales, scales)


def compute_principal_axes(covariance: Array, tolerance: float) -> tuple[Array, Array]:
    """The variances [rank] above `tolerance`, largest first, and their axes [variable, rank]."""
    variances, axes = np.linalg.eigh(covariance)
    indices = np.flatnonzero(variances > tolerance)[::-1]
    return variances[indices], axes[:, indices]


def count_possible_states(fold: Fold) -> float:
    """The size of the state space, which surrogates share; infinite if it is continuous."""
    return {"continuous": np.inf, "onehot": fold.p, "binary": 2**fold.p}[fold.kind]


def count_state_transitions(pairs: LaggedPairs) -> tuple[Indices, NDArray]:
    """The [cause, effect] counts of binary frames, and their states [state, p].

    States are in the order of their highest active channel. A state that is never left, which
    can only be the last of a trajectory, has no row and is excluded with the pairs that reach it.
    """
    packed = np.packbits(pairs.source.frames[:, ::-1] > 0.5, axis=1)
    rows = np.concatenate([pairs.rows, pairs.rows + pairs.lag])
    keys = packed.view(f"S{packed.shape[1]}")[rows, 0]
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    cells = labels[: len(pairs)] * len(first) + labels[len(pairs) :]
    counts = np.bincount(cells, minlength=len(first) ** 2).reshape(len(first), -1)
    states = pairs.source.frames[rows[first]]
    while not (is_left := counts.any(1)).all():
        counts, states = counts[is_left][:, is_left], states[is_left]
    if len(counts) < 2:
        raise DataError(f"Only {len(counts)} states have counted transitions; 2 are needed.")
    return counts, states
