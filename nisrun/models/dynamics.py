"""One step of macro dynamics, forward or backward in time."""

from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nisrun.data.folds import Lattice
from nisrun.models.layers import MLP, assign_array, multiply_matrix

NEIGHBORHOOD = tuple(product((-1, 0, 1), repeat=2))


def gather_neighbors(y: Tensor, lattice: Lattice) -> Tensor:
    """[replica, row · site, width] → [..., 9 · width]: the 3 × 3 sites around each on a torus.

    Without a lattice, y is returned.
    """
    if not lattice:
        return y
    grid = y.reshape(len(y), -1, *lattice, y.shape[-1])
    neighbors = [grid.roll(shift, dims=(2, 3)) for shift in NEIGHBORHOOD]
    return torch.cat(neighbors, dim=-1).reshape(*y.shape[:2], -1)


class Dynamics(nn.Module):
    """f(y) = y · matrix + offset + gain · MLP(y), on y [replica, row, width].

    `matrix`, `offset` and `gain` are buffers.

    Args:
        squash: Apply tanh to the result.
        lattice: If given, each row is one site of this torus, and the MLP reads the 3 × 3 sites
            around it: a circular convolution.
    """

    matrix: Tensor
    offset: Tensor
    gain: Tensor

    def __init__(
        self,
        replica_count: int,
        width: int,
        hidden: int,
        warm: bool,
        squash: bool,
        lattice: Lattice,
    ) -> None:
        super().__init__()
        self.squash, self.lattice = squash, lattice
        inputs = width * len(NEIGHBORHOOD) if lattice else width
        self.mlp = MLP(replica_count, inputs, hidden, width, warm)
        self.register_buffer("matrix", torch.eye(width).repeat(replica_count, 1, 1))
        self.register_buffer("offset", torch.zeros(replica_count, 1, width))
        self.register_buffer("gain", torch.ones(replica_count, 1, width))

    def set_linear_step(self, matrix: NDArray, offset: NDArray) -> None:
        """Set the linear term from a matrix [q, q] and an offset [q], with q up to the width."""
        padding = (0, self.matrix.shape[-1] - len(offset))
        assign_array(self.matrix, np.pad(matrix, padding))
        assign_array(self.offset, np.pad(offset, padding))

    def compute_features(self, y: Tensor) -> Tensor:
        """The MLP's last hidden layer, as [replica, hidden, row]."""
        return self.mlp.compute_features(gather_neighbors(y, self.lattice))

    def apply_linear_step(self, y: Tensor) -> Tensor:
        return multiply_matrix(y, self.matrix) + self.offset

    def forward(self, y: Tensor, features: Tensor | None = None, squash: bool = True) -> Tensor:
        """f(y), from `features` if they are given, and without its tanh unless `squash`."""
        correction = self.mlp.last(self.compute_features(y) if features is None else features).mT
        step = torch.addcmul(self.apply_linear_step(y), correction, self.gain)
        return step.tanh() if self.squash and squash else step
