"""A whole network: a fixed linear layer, then one level of codec and dynamics for each scale."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nisrun.models.architecture import Architecture
from nisrun.models.base import RATE_SOFTNESS
from nisrun.models.codecs import Codec, Flow, SpaceTimeFlow, Variational
from nisrun.models.dynamics import Dynamics
from nisrun.models.layers import multiply_matrix


class Level(nn.Module):
    """The codec from the level above, and the dynamics of this level's macro state."""

    def __init__(self, a: Architecture, replica_count: int, inputs: int, width: int) -> None:
        super().__init__()
        self.codec = Codec(replica_count, inputs, width)
        sizes = replica_count, inputs, width, a.hidden, a.couplings
        if a.codec == "flow" and a.time_slices > 1:
            self.codec = SpaceTimeFlow(*sizes, a.time_slices)
        elif a.codec == "flow":
            self.codec = Flow(*sizes, a.warm, a.lattice if a.wide_decoder else None)
        elif a.codec == "variational":
            self.codec = Variational(replica_count, inputs, width, a.hidden, a.warm)
        arguments = replica_count, width, a.hidden, a.warm, a.squash, a.lattice
        self.dynamics = Dynamics(*arguments)
        self.backward_dynamics = Dynamics(*arguments) if a.plus else None

    def list_dynamics(self) -> dict[str, Dynamics]:
        """f as `forward`, and g as `backward` if there is one."""
        directions = {"forward": self.dynamics, "backward": self.backward_dynamics}
        return {name: dynamics for name, dynamics in directions.items() if dynamics}


class Network(nn.Module):
    """Maps between standardised micro states x [replica, row · site, channels] and macro states.

    Attributes:
        basis, inverse_basis: [replica, channels, channels], the linear layer and its inverse.
        logit_gain, logit_offset: [replica, 1, channels], from a decoded discrete state to logits.
        threshold: The same shape: the standardised value above which a discrete channel is on.
        mean_count: The same shape: each count channel's mean, in its standard deviations.
        user_modules: A user's parts, by their stored names. See `user_parts`.
        user_term: A user's term of the loss.
    """

    basis: Tensor
    inverse_basis: Tensor
    logit_gain: Tensor
    logit_offset: Tensor
    threshold: Tensor
    mean_count: Tensor

    def __init__(self, architecture: Architecture, replica_count: int = 1) -> None:
        super().__init__()
        self.architecture, channels = architecture, architecture.channels
        sizes = pairwise((channels, *architecture.widths))
        self.levels = [Level(architecture, replica_count, *size) for size in sizes]
        self.layers = nn.ModuleList(self.levels)
        self.user_modules: dict[str, nn.Module] = {}
        self.user_term: Callable[[Any], Tensor] | None = None
        self._fixed_parameters: list[Tensor] = []
        for name in ("basis", "inverse_basis"):
            self.register_buffer(name, torch.eye(channels).repeat(replica_count, 1, 1))
        self.register_buffer("logit_gain", torch.ones(replica_count, 1, channels))
        for name in ("logit_offset", "threshold", "mean_count"):
            self.register_buffer(name, torch.zeros(replica_count, 1, channels))

    @classmethod
    def stack(cls, networks: Sequence["Network"]) -> "Network":
        """One network with the buffers of these as its replicas, for `bind_weights`."""
        stacked = cls(networks[0].architecture, len(networks))
        stacked.load_buffers(networks)
        return stacked

    def load_buffers(self, networks: Sequence["Network"]) -> None:
        """Overwrite the buffers of each replica with those of one of `networks`."""
        for target, *sources in zip(*(each.buffers() for each in (self, *networks)), strict=True):
            target.copy_(torch.cat(sources))

    def copy_levels(self, level_count: int) -> "Network":
        """An independent copy with only the first `level_count` levels, and no user's loss term."""
        network = copy.deepcopy(self, {id(self.user_term): None})  # a module is not copied
        network.user_term = None
        widths = self.architecture.widths[:level_count]
        network.architecture = replace(self.architecture, widths=widths)
        del network.levels[level_count:], network.layers[level_count:]
        prefixes = tuple(f"level{index}." for index in range(level_count))
        modules = network.user_modules.items()
        network.user_modules = {k: module for k, module in modules if k.startswith(prefixes)}
        return network

    def add_user_module(self, name: str, module: nn.Module) -> nn.Module:
        """Track the state of `module`. Its parameters that need no gradient stay fixed."""
        self.user_modules[name] = module
        self._fixed_parameters += [each for each in module.parameters() if not each.requires_grad]
        return module

    def list_trained_parameters(self) -> list[nn.Parameter]:
        """Those of g come last, so that the ones that a stage trains are consecutive."""
        fixed = set(map(id, self._fixed_parameters))
        backward = nn.ModuleList(filter(None, (level.backward_dynamics for level in self.levels)))
        last = set(map(id, backward.parameters()))
        trained = (parameter for parameter in self.parameters() if id(parameter) not in fixed)
        return sorted(trained, key=lambda parameter: id(parameter) in last)

    def _list_user_buffers(self) -> list[Tensor]:
        return [buffer for module in self.user_modules.values() for buffer in module.buffers()]

    def flatten_weights(self) -> Tensor:
        """[weight]: one replica's trained parameters, then the buffers of a user's modules.

        Those buffers, such as a BatchNorm's running moments, also change in training.
        """
        tensors = *self.list_trained_parameters(), *self._list_user_buffers()
        return torch.cat([tensor.detach().flatten().float() for tensor in tensors])

    def split_weights(self, flat: Tensor) -> list[Tensor]:
        """Views of `flat` [replica, ≥ weight], in the order of `flatten_weights`."""
        tensors = *self.list_trained_parameters(), *self._list_user_buffers()
        sizes = [tensor.numel() // len(flat) for tensor in tensors]
        pieces = flat[:, : sum(sizes)].split(sizes, dim=1)
        return [piece.view(tensor.shape) for tensor, piece in zip(tensors, pieces, strict=True)]

    def bind_weights(self, flat: Tensor) -> None:
        """Make the parameters views of `flat`, so that one operation on it updates them all."""
        views, parameters = self.split_weights(flat), self.list_trained_parameters()
        for parameter, view in zip(parameters, views, strict=False):
            parameter.data = view
        for buffer, view in zip(self._list_user_buffers(), views[len(parameters) :], strict=True):
            buffer.copy_(view)

    def project(self, x: Tensor) -> Tensor:
        return multiply_matrix(x, self.basis)

    def encode(self, z: Tensor) -> list[Tensor]:
        """The macro state on every level, from projected states z."""
        states = []
        for level in self.levels:
            z = level.codec.encode(z)
            states.append(z)
        return states

    def decode(self, y: Tensor, level_count: int, noise: Tensor | None = None) -> Tensor:
        """Standardised micro states, or logits, through the first `level_count` levels' codecs."""
        for level in reversed(self.levels[:level_count]):
            y = level.codec.decode(y, noise)
        x = multiply_matrix(y, self.inverse_basis[:, : y.shape[-1]])
        if self.architecture.kind == "continuous":
            return x
        return torch.addcmul(self.logit_offset, x, self.logit_gain)

    def compute_error(self, decoded: Tensor, x: Tensor) -> Tensor:
        """[replica, row · site]: the mean error over channels, or the log-loss in nats."""
        kind = self.architecture.kind
        if kind == "continuous" and self.architecture.loss == "poisson":
            count, softness = (
                (x + self.mean_count).clamp(min=0),
                RATE_SOFTNESS * self.mean_count + 1e-9,
            )
            rate = softness * functional.softplus((decoded + self.mean_count) / softness) + 1e-7
            deviance = 2 * (torch.xlogy(count, count) - count * rate.log() - count + rate)
            return (deviance * self.mean_count).mean(-1)
        if kind == "continuous":
            residual = decoded - x
            absolute = self.architecture.loss == "absolute"
            return (residual.abs() if absolute else residual.square()).mean(-1)
        on = (x > self.threshold).to(x.dtype)
        if kind == "onehot":
            return -(decoded.log_softmax(-1) * on).sum(-1)
        return functional.binary_cross_entropy_with_logits(decoded, on, reduction="none").mean(-1)
