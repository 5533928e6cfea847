"""A trained `Network` as a function of arrays in the data's units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nisrun.core.types import Array
from nisrun.models.architecture import Architecture
from nisrun.models.base import CHUNK_ROWS, MacroModel, StepMode
from nisrun.models.derivatives import compute_jacobians
from nisrun.models.layers import multiply_matrix
from nisrun.models.network import Network

LINEAR = "linear"


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkModel(MacroModel):
    """The last level of a network with one replica.

    Attributes:
        is_untrained: Whether the network is still the linear model that it started as.
        heads: For a step mode, a linear read-out [1 + q / sites + hidden, q / sites] of a
            constant, the macro state and the features of f. It is added to f.
        decoder_rng: If given, a flow decodes with N(0, 1) in its dropped coordinates, not with 0.
    """

    network: Network
    is_untrained: bool
    heads: dict[StepMode, NDArray] = field(default_factory=dict)
    decoder_rng: np.random.Generator | None = None

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    @property
    def _site_width(self) -> int:
        return self.q // self.architecture.site_count

    @property
    def is_encoder_linear(self) -> bool:
        return self.is_untrained

    @property
    def is_step_linear(self) -> bool:
        head = self.heads.get("mean", np.zeros(0))
        return self.is_untrained and not head[1 + self._site_width :].any()

    def count_parameters(self) -> int:
        modules = nn.ModuleList(self.network.user_modules.values())
        return self.architecture.count_parameters(self.q) + sum(
            map(Tensor.numel, modules.parameters())
        )

    def replace_heads(self, heads: dict[StepMode, NDArray]) -> "NetworkModel":
        return replace(self, heads=self.heads | heads)

    def _to_sites(self, y: Tensor) -> Tensor:
        """[n, q] → [1, n · site, width]."""
        y = y.reshape(1, -1, self._site_width)
        return functional.pad(y, (0, self.architecture.widths[-1] - y.shape[-1]))

    def _to_rows(self, y: Tensor) -> Tensor:
        """[1, n · site, width] → [n, q]."""
        return y[..., : self._site_width].reshape(-1, self.q)

    def _split_rows(self, rows: NDArray) -> list[NDArray]:
        return np.array_split(rows, 1 + len(rows) * self.architecture.site_count // CHUNK_ROWS)

    def _map_chunks(self, function: Callable[[Tensor], Tensor], y: NDArray) -> Array:
        chunks = (torch.tensor(chunk, dtype=torch.float32) for chunk in self._split_rows(y))
        return torch.cat([function(chunk) for chunk in chunks]).double().numpy()

    def _encode_tensor(self, standardized: Tensor) -> Tensor:
        network, x = self.network, standardized.reshape(1, -1, self.architecture.channels)
        if self.is_untrained:
            mask = network.levels[-1].codec.latent_mask
            return self._to_rows(x @ network.basis[..., : mask.shape[-1]] * mask)
        return self._to_rows(network.encode(network.project(x))[-1])

    def encode(self, x: NDArray) -> Array:
        chunks = (torch.from_numpy(self.normalization.apply(rows)) for rows in self._split_rows(x))
        return torch.cat([self._encode_tensor(rows.float()) for rows in chunks]).double().numpy()

    def _decode_tensor(self, y: Tensor) -> Tensor:
        level_count = 0 if self.is_untrained else len(self.network.levels)
        y, noise = self._to_sites(y), None
        if self.decoder_rng:
            shape = (*y.shape[:2], self.architecture.channels)
            noise = torch.from_numpy(self.decoder_rng.standard_normal(shape, dtype=np.float32))
        x = self.network.decode(y, level_count, noise)
        if self.kind != "continuous":
            x = x.double().softmax(-1) if self.kind == "onehot" else x.sigmoid()
        return x.reshape(-1, self.p)

    def decode(self, y: NDArray) -> Array:
        x = self._map_chunks(self._decode_tensor, y)
        return self._restore_units(x) if self.kind == "continuous" else x

    def _join_regressors(self, y: Tensor, features: Tensor) -> Tensor:
        state = y[..., : self._site_width].mT
        return torch.cat([torch.ones_like(state[:, :1]), state, features], dim=1).mT

    def compute_regressors(self, y: NDArray) -> Array:
        """What a head reads, [n · site, 1 + q / sites + hidden]."""

        def compute_chunk(chunk: Tensor) -> Tensor:
            sites, dynamics = self._to_sites(chunk), self.network.levels[-1].dynamics
            return self._join_regressors(sites, dynamics.compute_features(sites))[0]

        return self._map_chunks(compute_chunk, y)

    def compute_readout(self, regressor_count: int) -> Array:
        """[regressor, q / sites], the head that equals f without its tanh.

        f is affine in the regressors, so this is its value at 0 and its change along each one.
        """
        width, points = self._site_width, torch.eye(regressor_count)[None]
        y = functional.pad(points[..., 1 : 1 + width], (0, self.architecture.widths[-1] - width))
        steps = self.network.levels[-1].dynamics(y, points[..., 1 + width :].mT, squash=False)
        readout = steps[0, :, :width].double().numpy()
        return np.vstack([readout[:1], readout[1:] - readout[:1]])

    def _step_tensor(self, y: Tensor, mode: StepMode, squash: bool = True) -> Tensor:
        dynamics, y = self.network.levels[-1].dynamics, self._to_sites(y)
        if self.is_untrained and mode not in self.heads:
            return self._to_rows(dynamics.apply_linear_step(y))
        features = dynamics.compute_features(y)
        step = self._to_rows(dynamics(y, features, squash))
        if mode not in self.heads:
            return step
        head = torch.tensor(self.heads[mode], dtype=torch.float32)[None]
        return step + self._to_rows(multiply_matrix(self._join_regressors(y, features), head))

    def step(self, y: NDArray, mode: StepMode = "mean") -> Array:
        return self._map_chunks(lambda chunk: self._step_tensor(chunk, mode), y)

    def compute_step_jacobians(self, y: NDArray, squash: bool = True) -> Array:
        chunk = CHUNK_ROWS // self.architecture.site_count
        return compute_jacobians(lambda at: self._step_tensor(at, "mean", squash), y, self.q, chunk)

    def compute_encoder_jacobians(self, x: NDArray, output_count: int | None = None) -> Array:
        points, chunk = self.normalization.apply(x), CHUNK_ROWS // self.architecture.site_count
        jacobians = compute_jacobians(self._encode_tensor, points, output_count or self.q, chunk)
        return jacobians / self.normalization.scale
