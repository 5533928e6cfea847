"""The best subset of the columns of a small least-squares problem."""

import numpy as np

from nisrun.core.types import Array

COLLINEARITY_TOLERANCE = 1e-20  # of a column's squared norm


def select_subset(matrix: Array, target: Array, penalties: Array, beam_width: int) -> list[int]:
    """The columns S that minimise min_β |target − matrix[:, S] β|² + Σ penalties[S].

    A beam search adds one column at a time, and keeps `beam_width` subsets of each size. Columns
    that later ones made redundant are then removed.

    Args:
        matrix, target, penalties: [n, k], [n] and [k].
    """
    matrix = matrix / np.linalg.norm(matrix, axis=0).clip(1e-300)

    def project_out(subset: tuple[int, ...]) -> tuple[Array, Array]:
        basis = np.linalg.qr(matrix[:, subset]).Q
        return matrix - basis @ (basis.T @ matrix), target - basis @ (basis.T @ target)

    def compute_cost(subset: tuple[int, ...]) -> float:
        return float(np.square(project_out(subset)[1]).sum() + penalties[list(subset)].sum())

    best: tuple[int, ...] = ()
    beam, best_cost = [best], compute_cost(best)
    while beam and (len(beam[0]) + 1) * penalties.min() < best_cost:
        costs = {}
        for subset in beam:
            columns, residual = project_out(subset)
            norms, cost = np.square(columns).sum(0), residual @ residual
            cost += penalties[list(subset)].sum()
            for k in np.flatnonzero(norms > COLLINEARITY_TOLERANCE).tolist():
                gain = (residual @ columns[:, k]) ** 2 / norms[k]
                costs[tuple(sorted((*subset, k)))] = cost + penalties[k] - gain
        beam = sorted(costs, key=costs.__getitem__)[:beam_width]
        if beam and costs[beam[0]] < best_cost:
            best, best_cost = beam[0], costs[beam[0]]
    while True:
        smaller = (best[:k] + best[k + 1 :] for k in range(len(best)))
        if (pruned := min([best, *smaller], key=compute_cost)) == best:
            return list(best)
        best = pruned
