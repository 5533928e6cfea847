"""Encoders from a state u [replica, row, inputs] to a macro state y [..., width], with decoders."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nisrun.data.folds import Lattice
from nisrun.models.dynamics import NEIGHBORHOOD, gather_neighbors
from nisrun.models.layers import MLP, assign_array, create_prefix_mask


def pad_features(y: Tensor, width: int) -> Tensor:
    """y [..., ≤ width] followed by zeros, as [..., width]."""
    return y if y.shape[-1] == width else functional.pad(y.mT, (0, 0, 0, width - y.shape[-1])).mT


class Codec(nn.Module):
    """The identity, which has no coarse-graining, and the base class of the other codecs.

    Attributes:
        latent_mask: [replica, 1, width], 1 on a replica's macro coordinates. Replicas of
            different q share a width by masking the rest.
        is_frozen: Whether a flow is still the identity that it started as, so it is not evaluated.
    """

    latent_mask: Tensor
    is_frozen = False

    def __init__(self, replica_count: int, inputs: int, width: int) -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.register_buffer("latent_mask", torch.zeros(replica_count, 1, width))

    def configure_masks(self, q: int, correction_scale: NDArray) -> None:
        """Keep the first q coordinates.

        Args:
            correction_scale: [inputs], the size of a network's corrections to each coordinate. It
                is 0 on the trailing coordinates that do not vary.
        """
        assign_array(self.latent_mask, create_prefix_mask(q, self.width))

    def encode(self, u: Tensor) -> Tensor:
        return u * self.latent_mask

    def decode(self, y: Tensor, noise: Tensor | None = None) -> Tensor:
        return y


class InvertibleCodec(Codec):
    """y is the first coordinates of an invertible map ψ, which `forward` and `inverse` compute."""

    def inverse(self, v: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, u: Tensor) -> Tensor:
        return self(u)[..., : self.width] * self.latent_mask

    def decode(self, y: Tensor, noise: Tensor | None = None) -> Tensor:
        """Fill the dropped coordinates with `noise` [..., ≥ inputs], or with zeros, and invert."""
        v = pad_features(y, self.inputs)
        if noise is not None:
            dropped = 1 - pad_features(self.latent_mask, self.inputs)
            v = torch.addcmul(v, noise[..., : self.inputs], dropped)
        return self.inverse(v)


class AffineCoupling(nn.Module):
    """u ← u · exp(g · tanh s(m · u)) + g · t(m · u), with the mask m and the gain g as buffers.

    The gain is 0 wherever the mask is 1, so the layer is invertible.
    """

    mask: Tensor
    gain: Tensor

    def __init__(self, replica_count: int, inputs: int, hidden: int, warm: bool) -> None:
        super().__init__()
        self.mlp = MLP(replica_count, inputs, hidden, 2 * inputs, warm, groups=1 if warm else 2)
        self.register_buffer("mask", torch.zeros(replica_count, 1, inputs))
        self.register_buffer("gain", torch.zeros(replica_count, 1, inputs))

    def _select_condition(self, u: Tensor) -> Tensor:
        return u * self.mask

    def _compute_log_scale_and_shift(self, u: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = self.mlp.compute_halves(self._select_condition(u))
        return torch.tanh(scale) * self.gain, shift * self.gain

    def forward(self, u: Tensor) -> Tensor:
        log_scale, shift = self._compute_log_scale_and_shift(u)
        return torch.addcmul(shift, u, log_scale.exp())

    def inverse(self, v: Tensor) -> Tensor:
        log_scale, shift = self._compute_log_scale_and_shift(v)
        return (v - shift) / log_scale.exp()


class NeighborhoodCoupling(AffineCoupling):
    """A warm coupling that is conditioned on the first `width` coordinates of 3 × 3 sites.

    It moves none of those at any site, so it is invertible as a map of the whole lattice.
    """

    def __init__(
        self, replica_count: int, inputs: int, width: int, hidden: int, lattice: Lattice
    ) -> None:
        super().__init__(replica_count, inputs, hidden, warm=True)
        self.width, self.lattice = width, lattice
        self.mlp = MLP(replica_count, len(NEIGHBORHOOD) * width, hidden, 2 * inputs, warm=True)

    def _select_condition(self, u: Tensor) -> Tensor:
        return gather_neighbors((u * self.mask)[..., : self.width], self.lattice)


class Flow(InvertibleCodec):
    """A RealNVP flow ψ whose first coordinates are the macro state (Dinh et al. 2017).

    In a warm flow the last coupling moves only dropped coordinates, so encoding skips it.

    Args:
        lattice: If given, that last coupling reads the macro states of the neighbouring sites too.
    """

    def __init__(
        self,
        replica_count: int,
        inputs: int,
        width: int,
        hidden: int,
        couplings: int,
        warm: bool,
        lattice: Lattice = None,
    ) -> None:
        super().__init__(replica_count, inputs, width)
        self.warm = warm
        self.couplings = [
            AffineCoupling(replica_count, inputs, hidden, warm) for _ in range(couplings)
        ]
        if lattice:
            self.couplings[-1] = NeighborhoodCoupling(replica_count, inputs, width, hidden, lattice)
        self.layers = nn.ModuleList(self.couplings)

    def configure_masks(self, q: int, correction_scale: NDArray) -> None:
        """A warm flow alternates between macro and dropped coordinates, a cold one by halves."""
        super().configure_masks(q, correction_scale)
        varying = (correction_scale > 0).astype(float)
        drops = q < varying.sum()
        head_size = (q if drops else (q + 1) // 2) if self.warm else self.inputs // 2
        head = create_prefix_mask(head_size, self.inputs)
        for index, coupling in enumerate(self.couplings):
            remaining = len(self.couplings) - 1 - index
            moves_head = remaining % 2 if self.warm else not index % 2
            moved = head if moves_head else varying - head
            is_active = not self.warm or bool(remaining or drops)
            assign_array(coupling.mask, varying - moved)
            assign_array(coupling.gain, moved * correction_scale * is_active)

    def forward(self, u: Tensor, coupling_count: int | None = None) -> Tensor:
        """ψ(u), or its first `coupling_count` layers."""
        for coupling in [] if self.is_frozen else self.couplings[:coupling_count]:
            u = coupling(u)
        return u

    def inverse(self, v: Tensor) -> Tensor:
        """ψ⁻¹(v)."""
        for coupling in [] if self.is_frozen else reversed(self.couplings):
            v = coupling.inverse(v)
        return v

    def encode(self, u: Tensor) -> Tensor:
        return self(u, -1 if self.warm else None)[..., : self.width] * self.latent_mask


class SpaceTimeFlow(Codec):
    """A cold flow that is shared by the time slices of a state, and then one across the slices.

    Args:
        slice_count: The inputs are this many equal, consecutive groups: one for each time.
    """

    def __init__(
        self,
        replica_count: int,
        inputs: int,
        width: int,
        hidden: int,
        couplings: int,
        slice_count: int,
    ) -> None:
        super().__init__(replica_count, inputs, width)
        self.slice_count = slice_count
        self.space, self.time = (
            Flow(replica_count, *size, hidden, couplings, warm=False)
            for size in self.list_flow_sizes(inputs, width, slice_count)
        )

    @staticmethod
    def list_flow_sizes(inputs: int, width: int, slice_count: int) -> list[tuple[int, int]]:
        """The inputs and the kept coordinates of the spatial flow, and of the temporal one."""
        slice_width = min(width, inputs // slice_count)
        return [(inputs // slice_count, slice_width), (slice_count * slice_width, width)]

    def configure_masks(self, q: int, correction_scale: NDArray) -> None:
        super().configure_masks(q, correction_scale)
        self.space.configure_masks(self.space.width, np.ones(self.space.inputs))
        self.time.configure_masks(q, np.ones(self.time.inputs))

    def _move_slices_to_rows(self, u: Tensor) -> Tensor:
        return torch.cat(u.chunk(self.slice_count, dim=-1), dim=1)

    def _move_slices_to_features(self, u: Tensor) -> Tensor:
        return torch.cat(u.chunk(self.slice_count, dim=1), dim=-1)

    def encode(self, u: Tensor) -> Tensor:
        slices = self.space.encode(self._move_slices_to_rows(u))
        return self.time.encode(self._move_slices_to_features(slices))

    def decode(self, y: Tensor, noise: Tensor | None = None) -> Tensor:
        """The temporal flow takes its noise from the coordinates that the spatial one keeps."""
        time_noise = None
        if noise is not None:
            noise = self._move_slices_to_rows(noise[..., : self.inputs])
            time_noise = self._move_slices_to_features(noise[..., : self.space.width])
        slices = self._move_slices_to_rows(self.time.decode(y, time_noise))
        return self._move_slices_to_features(self.space.decode(slices, noise))


class Posterior(NamedTuple):
    """A draw y = μ + σ · noise, and KL(N(μ, σ²) ‖ N(0, I)) [replica, row] in nats."""

    sample: Tensor
    divergence: Tensor


class Variational(Codec):
    """A Gaussian encoder and a separate decoder, each a correction to the linear projection."""

    gain: Tensor

    def __init__(
        self, replica_count: int, inputs: int, width: int, hidden: int, warm: bool
    ) -> None:
        super().__init__(replica_count, inputs, width)
        self.encoder = MLP(replica_count, inputs, hidden, 2 * width, warm)
        self.decoder = MLP(replica_count, width, hidden, inputs, warm)
        self.register_buffer("gain", torch.zeros(replica_count, 1, inputs))

    def configure_masks(self, q: int, correction_scale: NDArray) -> None:
        super().configure_masks(q, correction_scale)
        assign_array(self.gain, np.asarray(correction_scale))

    def _compute_posterior(self, u: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_std = self.encoder.compute_halves(u)
        gain = self.gain[..., : self.width]
        mean = torch.addcmul(u[..., : self.width], shift, gain) * self.latent_mask
        return mean, log_std.clamp(-8, 8) + (gain / 2 + 1e-8).log()

    def sample(self, u: Tensor, noise: Tensor) -> Posterior:
        mean, log_std = self._compute_posterior(u)
        mask, std = self.latent_mask, log_std.exp()
        divergence = ((mean**2 + std**2 - 1) / 2 - log_std) * mask
        return Posterior(mean + std * noise[..., : self.width] * mask, divergence.sum(-1))

    def encode(self, u: Tensor) -> Tensor:
        return self._compute_posterior(u)[0]

    def decode(self, y: Tensor, noise: Tensor | None = None) -> Tensor:
        return torch.addcmul(pad_features(y, self.inputs), self.decoder(y), self.gain)
