"""Jacobians of row-wise functions, and the attributions built from them."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nisrun.core.types import Array


def compute_jacobians(
    function: Callable[[Tensor], Tensor], points: NDArray, output_count: int, chunk_size: int
) -> Array:
    """∂fᵢ/∂xⱼ as [n, i, j], for points [n, j] and the first `output_count` values of f.

    Each point is copied once for each output, so one backward pass serves `chunk_size` gradients.
    """
    blocks = []
    for start in range(0, len(points) * output_count, chunk_size):
        indices = np.arange(start, min(start + chunk_size, len(points) * output_count))
        point, output = np.divmod(indices, output_count)
        copies = torch.tensor(points[point], dtype=torch.float32, requires_grad=True)
        with torch.enable_grad():
            selected = function(copies)[torch.arange(len(output)), torch.from_numpy(output)].sum()
        blocks.append(torch.autograd.grad(selected, copies)[0])
    return torch.cat(blocks).double().numpy().reshape(len(points), output_count, -1)


def integrate_gradients(
    jacobians_at: Callable[[NDArray], Array], x: NDArray, baseline: NDArray, node_count: int
) -> Array:
    """(xⱼ − bⱼ) · ∫₀¹ ∂fᵢ/∂xⱼ (b + t (x − b)) dt as [n, i, j], by Gauss–Legendre quadrature.

    The sum over j is fᵢ(x) − fᵢ(b).
    """
    times, weights = np.polynomial.legendre.leggauss(node_count)
    displacement = x - baseline
    path = zip((times + 1) / 2, weights / 2, strict=True)
    return (
        sum(weight * jacobians_at(baseline + t * displacement) for t, weight in path)
        * displacement[:, None]
    )
