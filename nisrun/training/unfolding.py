"""Train an encoder network from the kernel encoder's coordinates of a curved state."""

import numpy as np
import torch
from torch import Tensor

from nisrun.data.folds import Fold
from nisrun.models.layers import MLP
from nisrun.models.perceptron import PerceptronEncoder
from nisrun.models.radial_basis import RadialBasisNetwork
from nisrun.models.regression_model import apply_module
from nisrun.models.subspace import get_principal_axes

PERCEPTRON = "mlp"
STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 600, 256, 0.01
INPUT_COUNT, HIDDEN_WIDTH = 32, 64
INPUT_NOISE = 0.3  # its deviation in training, relative to the inputs'
INFORMATION_WEIGHT = 0.2  # β


def _compute_unpredictability(y: Tensor, y_next: Tensor) -> Tensor:
    """ln det of the linear residual's covariance, less that of y' [n, q], for each dimension."""
    q = y.shape[1]
    joint = torch.cat([y, y_next], dim=1).T.cov() + 1e-6 * torch.eye(2 * q)
    return (joint.logdet() - joint[:q, :q].logdet() - joint[q:, q:].logdet()) / q


def train_unfolded_encoder(
    start: RadialBasisNetwork, fold: Fold, rng: np.random.Generator
) -> PerceptronEncoder:
    """Minimise, over an encoder y = φ(z) and a decoder g of the leading coordinates z,

        ln |g(y) − z|² + w · |y − start(x)|² − 2β · J_linear(y)

    The weight w falls to 0, so that the kernel coordinates only keep the start from folding.
    """
    pairs = fold.train.limit_size()
    x, x_next = (fold.normalization.apply(pairs.get_frames(t)) for t in (0, 1))
    axes = get_principal_axes(fold, INPUT_COUNT)
    axes = axes / np.sqrt((x @ axes).var(0).mean())
    z, z_next, anchor = (
        torch.tensor(each, dtype=torch.float32)
        for each in (x @ axes, x_next @ axes, apply_module(start, x))
    )
    q = anchor.shape[1]
    encoder, decoder = (
        PerceptronEncoder(axes, HIDDEN_WIDTH, q),
        MLP(1, q, HIDDEN_WIDTH, z.shape[1], warm=True),
    )
    encoder.reset_parameters(rng)
    decoder.reset_parameters(rng, q)
    parameters = [*encoder.requires_grad_().parameters(), *decoder.requires_grad_().parameters()]
    optimizer = torch.optim.Adam(parameters, fused=True)
    batches = torch.from_numpy(rng.integers(len(z), size=(STEP_COUNT, BATCH_SIZE)))
    with torch.enable_grad():
        for progress, rows in zip(np.arange(STEP_COUNT) / STEP_COUNT, batches, strict=True):
            rate = LEARNING_RATE * min(20 * progress + 0.05, 1, 2 - 2 * progress)
            optimizer.param_groups[0]["lr"] = rate
            inputs = torch.cat([z[rows], z_next[rows]])[None]
            noise = torch.from_numpy(rng.standard_normal(inputs.shape, np.float32))
            states = encoder.mlp(inputs + INPUT_NOISE * noise)
            y, y_next = states[0].chunk(2)
            loss = (decoder(states) - inputs).square().mean().log()
            loss += max(1 - 3 * progress, 0) * 10 * (y - anchor[rows]).square().mean()
            loss += INFORMATION_WEIGHT * _compute_unpredictability(y, y_next)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
    return encoder.requires_grad_(False)
