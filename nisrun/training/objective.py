"""The training loss of all six models."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nisrun.core.config import TrainConfig
from nisrun.models.codecs import Variational
from nisrun.models.network import Network


@dataclass(frozen=True)
class Objective:
    """For each replica, the mean over the levels of

        w · error(decode(f(y)), x') / e₀  +  λ · w · |y − g(y')| / s  +  a · (y − z)²

    with y = encode(x), w the inverse-density weights, g the backward dynamics, s the size of the
    network's corrections and z the linear macro state. λ is `train.backward_weight`, and a is
    `train.anchor`. The first stage has no w and no backward term, except that the papers' recipe
    trains g alone in it. A VAE samples y, and adds the error of reconstructing x and the KL
    divergence for each channel, unless `train.variational` is false. With
    `train.decoded_backward`, the backward term is λ · w · error(decode(g(y')), x), and is only in
    the second stage.

    Attributes:
        initial_error: [replica, 1], e₀.
        bottleneck_noise: The deviation of the noise on y, where `has_bottleneck`.
    """

    network: Network
    train: TrainConfig
    is_second_stage: bool
    initial_error: Tensor
    bottleneck_noise: float

    @property
    def uses_backward_loss(self) -> bool:
        pretrains = not (self.train.warm or self.train.decoded_backward)
        return self.network.architecture.plus and (self.is_second_stage or pretrains)

    @property
    def uses_noise(self) -> bool:
        """Whether a step needs standard normal noise of the shape of x."""
        codec = self.network.architecture.codec
        is_cold_flow = codec == "flow" and not self.train.warm
        is_sampled = codec == "variational" and self.train.variational
        return is_sampled or is_cold_flow or self.network.architecture.has_bottleneck

    def __call__(
        self, x: Tensor, x_next: Tensor, weights: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        """[replica], from x, x' and noise [replica, row, channel] and weights [replica, row]."""
        network, train = self.network, self.train
        z, has_bottleneck = network.project(x), network.architecture.has_bottleneck
        states = network.encode(z)
        if self.uses_backward_loss:
            with torch.set_grad_enabled(self.is_second_stage):
                next_states = network.encode(network.project(x_next))
        losses = []
        for index, (level, y) in enumerate(zip(network.levels, states, strict=True)):
            codec, depth = level.codec, index + 1
            if isinstance(codec, Variational) and train.variational and noise is not None:
                sample, divergence = codec.sample([z, *states][index], noise)
                error = network.compute_error(network.decode(level.dynamics(sample), depth), x_next)
                error = error + network.compute_error(network.decode(sample, depth), x)
                loss = error / self.initial_error + train.kl_weight / x.shape[-1] * divergence
            else:
                cause = y
                if has_bottleneck and noise is not None:
                    cause = (
                        y + self.bottleneck_noise * noise[..., : codec.width] * codec.latent_mask
                    )
                decoded = network.decode(
                    level.dynamics(cause), depth, None if train.warm else noise
                )
                loss = network.compute_error(decoded, x_next) / self.initial_error
            share = codec.latent_mask / codec.latent_mask.sum(-1, keepdim=True)
            backward = level.backward_dynamics
            if self.uses_backward_loss and backward:
                previous = backward(next_states[index], squash=False)
                if train.decoded_backward:
                    decoded = network.decode(previous, depth, noise)
                    loss = loss + train.backward_weight * network.compute_error(decoded, x)
                else:
                    target = y if self.is_second_stage else y.detach()
                    factor = train.backward_weight * share / (backward.gain + 1e-12)
                    loss = loss + ((previous - target).abs() * factor).sum(-1)
            if self.is_second_stage and weights is not None:
                loss = loss * weights
            if train.anchor:
                deviation = (y if has_bottleneck else y - z[..., : codec.width]).square()
                loss = loss + (deviation * (train.anchor * share)).sum(-1)
            losses.append(loss.mean(1))
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean(0)
