"""The second moments of consecutive frames, in each fold's training and validation sets."""

from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from nisrun.core.types import Array, Indices, MapFunction
from nisrun.data.folds import CHUNK_VALUES, Fold
from nisrun.models.own_past import NormalEquations

MAX_PRODUCTS = 20_000_000_000  # multiplications for the moments, unless under 15 pairs a row


@dataclass(frozen=True)
class LaggedMoments:
    """Second moments of the frames x(t + τ), x(t), x(t − τ), ... about the training means.

    Attributes:
        mean: [1 + history, p], those means.
        offset: [1 + history, p], the pairs' own means less `mean`.
        blocks: [1 + history, p, 1 + history, p].
    """

    count: int
    mean: Array
    offset: Array
    blocks: Array

    @property
    def history(self) -> int:
        return len(self.mean) - 1

    def truncate(self, history: int) -> "LaggedMoments":
        blocks = np.ascontiguousarray(self.blocks[: history + 1, :, : history + 1])
        return LaggedMoments(
            self.count, self.mean[: history + 1], self.offset[: history + 1], blocks
        )

    def project_rows(self, basis: Array) -> Array:
        """[1 + history, q, 1 + history, p], the moments of y = x · basis with x."""
        size, p = self.mean.shape
        return (basis.T @ self.blocks.reshape(size, p, -1)).reshape(size, -1, size, p)

    def create_equations(self, members: Indices, basis: Array) -> NormalEquations:
        """For the parts `members` [p, m], and the last frames of y = x · basis as regressors."""
        h, (p, m), q = self.history, members.shape, basis.shape[1]
        flat = self.blocks.reshape((1 + h) * p, -1)
        own = (p * np.arange(1, 1 + h)[:, None] + members[:, None]).reshape(p, h * m)
        projected = self.project_rows(basis)[1:].reshape(h * q, 1 + h, p)
        return NormalEquations(
            flat[own[:, :, None], own[:, None, :]],
            flat[own, np.arange(p)[:, None]],
            np.diag(flat)[:p],
            (projected[:, 1:].reshape(h * q * h, p) @ basis).reshape(h * q, h * q),
            projected.reshape(h * q, (1 + h) * p)[:, own],
            projected[:, 0],
        )


def _sum_windows(folds: list[Fold], map_function: MapFunction) -> tuple[Indices, Array, Array]:
    """The counts [set], sums [set, w] and products [set, w, w] of the windows in each set.

    The sets are each fold's training and validation pairs, in the first fold's standard units. They
    overlap, so the pairs that belong to the same sets are multiplied once, for all of those.
    """
    first, sets = folds[0], [pairs for fold in folds for pairs in (fold.train, fold.validation)]
    frames, width = first.train.source.frames, (1 + first.history) * first.p
    rows = np.unique(np.concatenate([pairs.rows for pairs in sets]))
    limit = max(MAX_PRODUCTS // width**2, 15 * width)
    rows = rows[np.random.default_rng(0).permutation(len(rows)) < limit]
    counts = np.array([np.bincount(pairs.rows, minlength=len(frames))[rows] for pairs in sets])
    keys = np.random.default_rng(0).integers(2**40, size=len(sets)) @ counts
    order = np.argsort(keys, kind="stable")
    chunk_size = 1 + 4 * CHUNK_VALUES // width
    window_rows = replace(first.train, rows=rows).get_window_rows(first.history)
    starts = np.union1d(
        np.flatnonzero(np.diff(keys[order])) + 1, np.arange(chunk_size, len(rows), chunk_size)
    )

    def multiply_windows(indices: Indices) -> tuple[Array, Array]:
        windows = first.normalization.apply(frames[window_rows[indices]])
        windows = windows.reshape(len(indices), width)
        return windows.sum(0), windows.T @ windows

    sums, products = np.zeros((len(sets), width)), np.zeros((len(sets), width, width))
    for chunks in batched(np.split(order, starts), max(16 * CHUNK_VALUES // width**2, 2)):
        for chunk, (total, square) in zip(
            chunks, map_function(multiply_windows, chunks), strict=True
        ):
            for index in np.repeat(np.arange(len(sets)), counts[:, chunk[0]]):
                sums[index] += total
                products[index] += square
    return counts.sum(1), sums, products


def compute_moments(
    folds: list[Fold], map_function: MapFunction = map
) -> list[tuple[LaggedMoments, LaggedMoments]]:
    """Those of each fold's training and validation sets, in its own standard units."""
    counts, sums, products = _sum_windows(folds, map_function)
    shape, units = (1 + folds[0].history, folds[0].p), folds[0].normalization

    def create_moments(index: int) -> LaggedMoments:
        (mean, scale), train_index = folds[index // 2].normalization, index - index % 2
        center, own = (sums[k] / max(counts[k], 1) for k in (train_index, index))
        square, factor = products[index], np.tile(units.scale / scale, shape[0])
        square /= max(counts[index], 1)
        square += np.outer(own - center, own - center) - np.outer(own, own)
        square *= np.outer(factor, factor)
        center, offset = ((each * factor).reshape(shape) for each in (center, own - center))
        center += (units.mean - mean) / scale
        return LaggedMoments(int(counts[index]), center, offset, square.reshape(*shape, *shape))

    moments = list(map_function(create_moments, range(len(counts))))
    return list(zip(moments[::2], moments[1::2], strict=True))
