"""Parts of a model as a researcher would write them: ordinary PyTorch, with random numbers."""

import torch
from torch import nn


class Coupling(nn.Module):
    """An affine coupling with default initial weights, which then reverses the coordinates."""

    def __init__(self, p):
        super().__init__()
        self.split = p // 2
        self.net = nn.Sequential(
            *(nn.Linear(self.split, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.05)),
            nn.Linear(16, 2 * (p - self.split)),
        )

    def forward(self, z):
        fixed, moved = z[:, : self.split], z[:, self.split :]
        log_scale, shift = (0.1 * self.net(fixed)).chunk(2, dim=1)
        return torch.cat([fixed, moved * log_scale.exp() + shift], dim=1).flip(1)

    def inverse(self, z):
        fixed, moved = z.flip(1).tensor_split([self.split], dim=1)
        log_scale, shift = (0.1 * self.net(fixed)).chunk(2, dim=1)
        return torch.cat([fixed, (moved - shift) / log_scale.exp()], dim=1)


class Flow(nn.Sequential):
    def __init__(self, p, q):
        super().__init__(*(Coupling(p) for _ in range(3)))

    def inverse(self, z):
        for layer in reversed(list(self)):
            z = layer.inverse(z)
        return z


def create_dynamics(p, q):
    return nn.Sequential(nn.Linear(q, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, q))


def create_loss(p, q):
    def compute_roughness(batch):
        perturbed = batch.step(batch.y + 0.01 * torch.randn_like(batch.y))
        return (perturbed - batch.y_predicted).square().sum(1)

    return compute_roughness
