"""The tensors from which the terms of a loss are computed, each on first use."""

from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from nisrun.models.codecs import Posterior, Variational
from nisrun.models.network import Network
from nisrun.training.task import Task


class Batch(NamedTuple):
    """The inputs of one step. A row is a pair of frames, or one site of a pair on a lattice.

    Attributes:
        x, x_next: [replica, row, channel], standardised frames one lag apart.
        weights: [replica, row], inverse densities with mean 1; None in the first stage.
        noise: Standard normal, of the shape of x; None if the loss needs none.
    """

    x: Tensor
    x_next: Tensor
    weights: Tensor | None = None
    noise: Tensor | None = None


class ForwardPass:
    """A batch on one level of a network. States are [replica, row, coordinate].

    Args:
        initial_error: [replica], the prediction error of the linear start.
        finer: The passes through the levels above this one, finest first.
    """

    def __init__(
        self,
        task: Task,
        network: Network,
        batch: Batch,
        initial_error: Tensor,
        finer: list["ForwardPass"],
    ) -> None:
        self.task, self.network, self.initial_error = task, network, initial_error
        self.batch = batch
        self.x, self.x_next, self.weights, self.noise = batch
        self.finer, self.level = finer, network.levels[len(finer)]
        self.z: Tensor = finer[0].z if finer else network.project(self.x)
        self.inputs: Tensor = finer[-1].y if finer else self.z
        self.compute_error = network.compute_error

    @cached_property
    def y(self) -> Tensor:
        """φ(x); for a VAE, the posterior's mean."""
        return self.level.codec.encode(self.inputs)

    @cached_property
    def y_next(self) -> Tensor:
        """φ(x')."""
        inputs = self.finer[-1].y_next if self.finer else self.network.project(self.x_next)
        return self.level.codec.encode(inputs)

    @property
    def linear_state(self) -> Tensor:
        """The macro state of the linear model."""
        return self.z[..., : self.level.codec.width]

    @cached_property
    def posterior(self) -> Posterior:
        assert isinstance(self.level.codec, Variational) and self.noise is not None
        return self.level.codec.sample(self.inputs, self.noise)

    @cached_property
    def cause(self) -> Tensor:
        """What f reads: y, a VAE's sample ỹ, or y with the noise of a bottleneck."""
        if self.noise is not None and self.task.samples_posterior:
            return self.posterior.sample
        if self.noise is not None and self.task.architecture.has_bottleneck:
            codec, deviation = self.level.codec, self.task.fold.constants.bottleneck_noise
            return self.y + deviation * self.noise[..., : codec.width] * codec.latent_mask
        return self.y

    @cached_property
    def prediction_error(self) -> Tensor:
        """[replica, row], error(φ†(f(y)), x')."""
        return self.compute_error(self.decode(self.level.dynamics(self.cause)), self.x_next)

    @property
    def backward_scale(self) -> Tensor:
        """[replica, 1, coordinate], the size of the corrections that g makes."""
        assert self.level.backward_dynamics
        return self.level.backward_dynamics.gain + 1e-12

    def step_backward(self, y_next: Tensor) -> Tensor:
        """g(y')."""
        assert self.level.backward_dynamics
        return self.level.backward_dynamics(y_next, squash=False)

    def decode(self, y: Tensor) -> Tensor:
        """φ†(y). A flow that starts from random weights has noise in its dropped coordinates."""
        noise = None if self.task.train.warm else self.noise
        return self.network.decode(y, len(self.finer) + 1, noise)

    def average_rows(self, values: Tensor) -> Tensor:
        """[replica], the weighted mean of `values` [replica, row]."""
        return (values if self.weights is None else values * self.weights).mean(1)

    def average_coordinates(self, values: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """[replica, row], the mean of values / scale over each replica's q macro coordinates."""
        mask = self.level.codec.latent_mask
        return (values * (mask / (mask.sum(-1, keepdim=True) * scale))).sum(-1)
