"""A small encoder network on the leading linear coordinates."""

import numpy as np
import torch
from torch import Tensor, nn

from nisrun.core.types import Array
from nisrun.models.layers import MLP


class PerceptronEncoder(nn.Module):
    """x [n, p] ↦ MLP(x · projection) [n, q].

    Args:
        projection: [p, d], which is not trained.
    """

    projection: Tensor

    def __init__(self, projection: Array, hidden: int, q: int) -> None:
        super().__init__()
        self.register_buffer("projection", torch.tensor(projection, dtype=torch.float32))
        self.mlp = MLP(1, projection.shape[1], hidden, q, warm=True)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.mlp.reset_parameters(rng, self.mlp.inputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp((x @ self.projection)[None])[0]
