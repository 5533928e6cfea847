"""A fitted model in other macro coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array
from nisrun.models.base import MacroModel, StepMode


@dataclass(frozen=True, eq=False, kw_only=True)
class AffineModel(MacroModel):
    """y = u · matrix + offset, for the macro state u of `base`. Predictions are those of `base`.

    Attributes:
        matrix, offset: [q, q], invertible, and [q].
    """

    base: MacroModel
    matrix: Array
    offset: Array

    @classmethod
    def from_model(cls, base: MacroModel, matrix: Array, offset: Array) -> "AffineModel":
        """`base` followed by the map. Two maps in series are merged."""
        if isinstance(base, AffineModel):
            return cls.from_model(base.base, base.matrix @ matrix, base.offset @ matrix + offset)
        return cls(
            name=base.name,
            q=base.q,
            kind=base.kind,
            normalization=base.normalization,
            is_count=base.is_count,
            base=base,
            matrix=matrix,
            offset=offset,
        )

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.matrix)

    def _to_base(self, y: NDArray) -> Array:
        return (y - self.offset) @ self._inverse

    def _from_base(self, u: Array) -> Array:
        return u @ self.matrix + self.offset

    @property
    def history(self) -> int:
        return self.base.history

    @property
    def is_encoder_linear(self) -> bool:
        return self.base.is_encoder_linear

    @property
    def is_step_linear(self) -> bool:
        return self.base.is_step_linear

    @property
    def is_linear(self) -> bool:
        return self.base.is_linear

    def count_parameters(self) -> int:
        return self.base.count_parameters()

    def encode(self, x: NDArray) -> Array:
        return self._from_base(self.base.encode(x))

    def decode(self, y: NDArray) -> Array:
        return self.base.decode(self._to_base(y))

    def step(self, y: NDArray, mode: StepMode = "mean") -> Array:
        return self._from_base(self.base.step(self._to_base(y), mode))

    def predict_macro(self, y: Array, mode: StepMode = "mean") -> Array:
        return self._from_base(self.base.predict_macro(self._to_base(y), mode))

    def rollout(self, x: NDArray) -> Iterator[Array]:
        return self.base.rollout(x)

    def compute_step_jacobians(self, y: NDArray, squash: bool = True) -> Array:
        jacobians = self.base.compute_step_jacobians(self._to_base(y), squash)
        return self.matrix.T @ jacobians @ self._inverse.T

    def compute_log_volume(self, y: NDArray) -> float:
        return self.base.compute_log_volume(self._to_base(y))

    def compute_encoder_jacobians(self, x: NDArray, output_count: int | None = None) -> Array:
        columns = self.matrix[:, :output_count]
        if not self.is_encoder_linear:
            return columns.T @ self.base.compute_encoder_jacobians(x)
        jacobian = columns.T @ self.base.compute_encoder_jacobians(x[:1])[0]
        return np.broadcast_to(jacobian, (len(x), *jacobian.shape))
