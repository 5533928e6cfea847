"""A user's flow, dynamics and loss term, as parts of a network with one replica.

Each is ordinary PyTorch on [n, feature] tensors, and is created by a function of (p, q).
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from nisrun.core.config import Factory
from nisrun.core.errors import SettingError
from nisrun.core.plugins import translate_user_errors
from nisrun.models.codecs import InvertibleCodec
from nisrun.models.network import Network
from nisrun.models.process_state import fix_evaluation_noise

PROBE_ROWS = 64  # standard normal states on which a new module is checked
ALIGNMENT_ROWS_PER_INPUT, SETTLING_PASSES = 16, 20
INVERSE_TOLERANCE = 1e-2  # the mean of |inverse(forward(z)) − z|; an iterative inverse is inexact


def _copy_rows(x: Tensor, width: int) -> Tensor:
    """x as a contiguous [n, width] tensor of its own, which a module may change in place."""
    return x.reshape(-1, width).clone(memory_format=torch.contiguous_format)


class UserFlow(InvertibleCodec):
    """ψ(u) = (module(u) − offset) · matrix, whose first coordinates are the macro state.

    Args:
        module: Maps [n, inputs] to [n, inputs], and has the method `inverse`.
        latent_mask: [1, 1, width], as in `Codec`.
    """

    offset: Tensor
    matrix: Tensor
    inverse_matrix: Tensor

    def __init__(self, module: nn.Module, inputs: int, latent_mask: Tensor) -> None:
        super().__init__(1, inputs, latent_mask.shape[-1])
        self.module, self.latent_mask = module, latent_mask
        self.register_buffer("offset", torch.zeros(1, 1, inputs))
        for name in ("matrix", "inverse_matrix"):
            self.register_buffer(name, torch.eye(inputs)[None])

    def forward(self, u: Tensor) -> Tensor:
        with fix_evaluation_noise(self):
            return (self.module(_copy_rows(u, self.inputs)) - self.offset) @ self.matrix

    def inverse(self, v: Tensor) -> Tensor:
        with fix_evaluation_noise(self):
            return self.module.inverse((v @ self.inverse_matrix + self.offset)[0])[None]  # type: ignore[operator]

    def align_with_identity(self) -> None:
        """Set the affine layer so that ψ(u) ≈ u on whitened states, by least squares.

        A module that starts as a permutation or another affine map then starts as the linear model.
        """
        u = torch.randn(PROBE_ROWS + ALIGNMENT_ROWS_PER_INPUT * self.inputs, self.inputs)
        regressors = torch.cat([u, torch.ones(len(u), 1)], dim=1).double()
        solution = torch.linalg.lstsq(regressors, self.module(u.clone()).double()).solution
        self.offset.copy_(solution[-1])
        self.inverse_matrix.copy_(solution[:-1])
        self.matrix.copy_(solution[:-1].inverse())


class UserCorrection(nn.Module):
    """Takes the place of the MLP in `Dynamics`. The module's outputs are its features.

    Args:
        module: Maps macro states [n, q] to [n, q]. On a lattice, a state holds all sites.
    """

    def __init__(self, module: nn.Module, q: int) -> None:
        super().__init__()
        self.module, self.q, self.last = module, q, nn.Identity()

    def compute_features(self, y: Tensor) -> Tensor:
        """[1, width, row], from y [1, row, width]."""
        with fix_evaluation_noise(self):
            return self.module(_copy_rows(y, self.q)).reshape(y.shape).mT


def create_module(factory: Factory, p: int, q: int, name: str) -> nn.Module:
    """`factory(p, q)` in float32 and in evaluation mode. `name` identifies it in errors."""
    with translate_user_errors(f"{name} must be a function of (p, q) = ({p}, {q})"):
        module = factory(p, q)
    if not isinstance(module, nn.Module):
        raise SettingError(f"{name} must return a torch.nn.Module, not {type(module).__name__}.")
    return module.cpu().float().eval()


def _prepare_square_map(module: nn.Module, width: int, name: str) -> None:
    """Check that `module` maps [n, width] to [n, width], and let its buffers settle.

    Passes in training mode initialise such layers as BatchNorm, ActNorm and spectral_norm.
    """
    with translate_user_errors(
        f"{name} must give a module that reads [n, {width}] inputs; the micro baseline has q = p"
    ):
        for is_training in [True] * SETTLING_PASSES + [False]:
            output = module.train(is_training)(torch.randn(PROBE_ROWS, width))
    if getattr(output, "shape", None) != (PROBE_ROWS, width):
        actual = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise SettingError(
            f"{name} must map [{PROBE_ROWS}, {width}] to one tensor of that shape, not to {actual}."
        )


def _create_flow(factory: Factory, p: int, q: int) -> nn.Module:
    module, z = create_module(factory, p, q, "model.flow"), torch.randn(PROBE_ROWS, p)
    _prepare_square_map(module, p, "model.flow")
    with translate_user_errors("model.flow must give a module with the method inverse"):
        error = float((module.inverse(module(z.clone())) - z).abs().mean())  # type: ignore[operator]
    if not error < INVERSE_TOLERANCE:
        raise SettingError(
            f"model.flow is not invertible at (p, q) = ({p}, {q}): in evaluation mode, "
            f"inverse(forward(z)) differs from a standard normal z by {error:.2g}."
        )
    return module


def _create_correction(factory: Factory, p: int, q: int) -> UserCorrection:
    module = create_module(factory, p, q, "model.dynamics")
    _prepare_square_map(module, q, "model.dynamics")
    return UserCorrection(module, q)


@torch.no_grad()
def install_user_parts(network: Network, factories: Mapping[str, Factory], q: int) -> None:
    """Replace parts of `network` with those that `factories` create. They draw random numbers.

    Args:
        factories: By part: `flow`, `dynamics` or `loss`.
        q: The macro dimensions on the last level.
    """
    architecture = network.architecture
    p = architecture.channels * architecture.site_count
    for index, level in enumerate(network.levels):
        inputs, width = level.codec.inputs, level.codec.width
        if factory := factories.get("flow"):
            module = network.add_user_module(
                f"level{index}.flow", _create_flow(factory, inputs, width)
            )
            level.codec = flow = UserFlow(module, inputs, level.codec.latent_mask)
            if architecture.warm:
                flow.align_with_identity()
        for direction, dynamics in level.list_dynamics().items():
            if factory := factories.get("dynamics"):
                correction = _create_correction(factory, p, width * architecture.site_count)
                network.add_user_module(f"level{index}.{direction}", correction.module)
                dynamics.mlp, dynamics.lattice = correction, None  # type: ignore[assignment]
    if factory := factories.get("loss"):
        with translate_user_errors(f"model.loss must be a function of (p, q) = ({p}, {q})"):
            term = factory(p, q)
        if not callable(term):
            raise SettingError(
                f"model.loss must return a function of a batch, not {type(term).__name__}."
            )
        if isinstance(term, nn.Module):
            network.add_user_module("loss", term.cpu().float().eval())
        network.user_term = term
    if not network.list_trained_parameters():
        raise SettingError("model.flow and model.dynamics have no weights to train.")
    network.eval().requires_grad_(False)
