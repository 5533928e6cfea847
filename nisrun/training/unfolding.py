"""Train an encoder network from the kernel encoder's coordinates of a curved state."""

import numpy as np
import torch
from torch import Tensor

from nisrun.data.folds import Fold
from nisrun.models.kernel import get_leading_axes
from nisrun.models.layers import MLP
from nisrun.models.perceptron import PerceptronEncoder
from nisrun.models.radial_basis import RadialBasisNetwork
from nisrun.models.regression_model import apply_module

PERCEPTRON = "mlp"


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
    constants, pairs = fold.constants, fold.train.subsample(fold.constants.unfolding_pairs)
    x, x_next = (fold.normalization.apply(pairs.get_frames(t)) for t in (0, 1))
    axes = get_leading_axes(fold, constants.unfolding_inputs)
    axes = axes / np.sqrt((x @ axes).var(0).mean())
    z, z_next, anchor = (
        torch.tensor(each, dtype=torch.float32)
        for each in (x @ axes, x_next @ axes, apply_module(start, x))
    )
    q, hidden, step_count = anchor.shape[1], constants.unfolding_hidden, constants.unfolding_steps
    encoder, decoder = PerceptronEncoder(axes, hidden, q), MLP(1, q, hidden, z.shape[1], warm=True)
    encoder.reset_parameters(rng)
    decoder.reset_parameters(rng, q)
    parameters = [*encoder.requires_grad_().parameters(), *decoder.requires_grad_().parameters()]
    optimizer = torch.optim.Adam(parameters, fused=True)
    batches = torch.from_numpy(rng.integers(len(z), size=(step_count, constants.unfolding_batch)))
    with torch.enable_grad():
        for progress, rows in zip(np.arange(step_count) / step_count, batches, strict=True):
            rate = constants.unfolding_rate * min(20 * progress + 0.05, 1, 2 - 2 * progress)
            optimizer.param_groups[0]["lr"] = rate
            inputs = torch.cat([z[rows], z_next[rows]])[None]
            noise = torch.from_numpy(rng.standard_normal(inputs.shape, np.float32))
            states = encoder.mlp(inputs + constants.unfolding_noise * noise)
            y, y_next = states[0].chunk(2)
            loss = (decoder(states) - inputs).square().mean().log()
            loss += max(1 - 3 * progress, 0) * 10 * (y - anchor[rows]).square().mean()
            loss += constants.unfolding_information_weight * _compute_unpredictability(y, y_next)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
    return encoder.requires_grad_(False)
