"""A model whose macro step and decoder are regressions on the output of any encoder."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nisrun.core.types import Array
from nisrun.data.folds import CACHE_VALUES
from nisrun.models.base import CHUNK_ROWS, MacroModel, StepMode
from nisrun.models.derivatives import compute_jacobians
from nisrun.models.low_rank import LowRankMap
from nisrun.models.radial_basis import RadialBasisNetwork

MIN_PROBABILITY = 1e-3
MIN_CHUNK_ROWS = 256

ClosedForm = RadialBasisNetwork | LowRankMap


def apply_module(module: nn.Module, x: NDArray) -> Array:
    """`module` on the rows of x, in chunks and in the precision of its weights."""
    if isinstance(module, RadialBasisNetwork) and module.is_linear:
        return x @ module.matrix.numpy() + module.offset.numpy()
    chunks = np.array_split(x, 1 + len(x) // CHUNK_ROWS)
    with torch.no_grad():
        outputs = [_call_module(module, torch.tensor(chunk)) for chunk in chunks]
    return torch.cat(outputs).double().numpy()


def _call_module(module: nn.Module, x: Tensor) -> Tensor:
    floats = (
        each for each in chain(module.parameters(), module.buffers()) if each.is_floating_point()
    )
    output = module(x.to(next(floats, torch.zeros(0)).dtype))
    return output[:, None] if output.ndim == 1 else output


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionModel(MacroModel):
    """Three modules in series.

    Attributes:
        encoder: From standardised micro states [n, p] to macro states [n, q].
        dynamics: From macro states to the conditional mean of the next ones.
        decoder: From predicted macro states to standardised micro states.
    """

    encoder: nn.Module
    dynamics: ClosedForm
    decoder: ClosedForm

    @property
    def is_encoder_linear(self) -> bool:
        return isinstance(self.encoder, ClosedForm) and self.encoder.is_linear

    @property
    def is_step_linear(self) -> bool:
        return self.dynamics.is_linear

    @property
    def is_linear(self) -> bool:
        return super().is_linear and self.decoder.is_linear

    def count_parameters(self) -> int:
        modules = self.encoder, self.dynamics, self.decoder
        return sum(parameter.numel() for module in modules for parameter in module.parameters())

    def encode(self, x: NDArray) -> Array:
        chunks = np.array_split(x, 1 + len(x) // max(CACHE_VALUES // self.p, MIN_CHUNK_ROWS))
        return np.vstack([apply_module(self.encoder, self.normalization.apply(c)) for c in chunks])

    def decode(self, y: NDArray) -> Array:
        x = self._restore_units(apply_module(self.decoder, y))
        if self.kind == "continuous":
            return x
        x = x.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return x / x.sum(1, keepdims=True) if self.kind == "onehot" else x

    def step(self, y: NDArray, mode: StepMode = "mean") -> Array:
        predicted = apply_module(self.dynamics, y)
        if mode != "later" or self.later_head is None:
            return predicted
        return predicted + self.later_head[0] + y @ self.later_head[1:]

    def compute_step_jacobians(self, y: NDArray, squash: bool = True) -> Array:
        if isinstance(self.dynamics, RadialBasisNetwork) and self.dynamics.is_linear:
            return np.broadcast_to(self.dynamics.matrix.numpy().T, (len(y), self.q, self.q))
        return compute_jacobians(lambda at: self.dynamics(at.double()), y, self.q, CHUNK_ROWS)

    def compute_log_volume(self, y: NDArray) -> float:
        if isinstance(self.dynamics, LowRankMap):
            return self.dynamics.compute_logdet()
        return super().compute_log_volume(y[:1] if self.is_step_linear else y)

    def compute_encoder_jacobians(self, x: NDArray, output_count: int | None = None) -> Array:
        points, count = self.normalization.apply(x), output_count or self.q
        try:
            encode = partial(_call_module, self.encoder)
            jacobians = compute_jacobians(encode, points, count, CHUNK_ROWS)
        except RuntimeError:  # a user's encoder that autograd cannot follow
            jacobians = np.zeros((len(x), count, self.p))
        return jacobians / self.normalization.scale
