"""A linear map of many channels that is never held as a full matrix."""

import numpy as np
import torch
from torch import Tensor, nn

from nisrun.core.types import Array


class LowRankMap(nn.Module):
    """x ↦ offset + x ⊙ diagonal + x · left · right, in double precision.

    Args:
        diagonal, offset: [p].
        left, right: [p, r] and [r, p].
    """

    is_linear = True

    def __init__(self, diagonal: Array, offset: Array, left: Array, right: Array) -> None:
        super().__init__()
        self.diagonal, self.offset, self.left, self.right = (
            nn.Parameter(torch.tensor(each, dtype=torch.float64), False)
            for each in (diagonal, offset, left, right)
        )

    @classmethod
    def create_identity(cls, p: int) -> "LowRankMap":
        return cls(np.ones(p), np.zeros(p), np.zeros((p, 0)), np.zeros((0, p)))

    def forward(self, x: Tensor) -> Tensor:
        return self.offset + x * self.diagonal + x @ self.left @ self.right

    def compute_logdet(self) -> float:
        """ln |det| of the matrix, by the matrix determinant lemma."""
        diagonal = torch.where(self.diagonal.abs() > 1e-30, self.diagonal, 1e-30)
        core = torch.eye(len(self.right)) + self.right / diagonal @ self.left
        return float(diagonal.abs().log().sum() + core.slogdet().logabsdet)
