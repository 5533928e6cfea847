"""What a user's loss term reads."""

from collections.abc import Callable
from functools import cached_property
from numbers import Real

import torch
from torch import Tensor

from nisrun.core.errors import SettingError
from nisrun.models.codecs import pad_features
from nisrun.models.network import Network
from nisrun.training.forward_pass import Batch
from nisrun.training.task import Task


class TrainingBatch:
    """n pairs of frames, and the functions of the model that is being trained.

    Micro states are [n, p] in standard deviations, and macro states are [n, q]. Each tensor is
    differentiable with respect to the weights and to the tensors that it is computed from.

    Attributes:
        x, x_next: The frames at t and at t + lag.
        weights: [n], each pair's inverse density, with mean 1. All are 1 in the first stage.
        stage: 1, or 2 once a "plus" model has its backward loss and weights.
    """

    def __init__(self, task: Task, network: Network, batch: Batch, stage: int) -> None:
        self._task, self._network, self.stage = task, network, stage
        self.x, self.x_next = (
            self._to_micro_rows(x).detach().requires_grad_() for x in (batch.x, batch.x_next)
        )
        weights = torch.ones_like(batch.x[..., 0]) if batch.weights is None else batch.weights
        self.weights = weights[0, :: task.fold.site_count]

    def _to_micro_rows(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self._task.fold.p).contiguous()

    def _to_macro_rows(self, y: Tensor) -> Tensor:
        return y[..., : self._task.scales[-1]].reshape(-1, self._task.q).contiguous()

    def _to_sites(self, y: Tensor) -> Tensor:
        sites = y.reshape(1, -1, self._task.scales[-1])
        return pad_features(sites, self._network.levels[-1].codec.width)

    def encode(self, x: Tensor) -> Tensor:
        """φ(x)."""
        z = self._network.project(x.reshape(1, -1, self._task.channels))
        return self._to_macro_rows(self._network.encode(z)[-1])

    def step(self, y: Tensor) -> Tensor:
        """f(y), the macro states one lag later."""
        return self._to_macro_rows(self._network.levels[-1].dynamics(self._to_sites(y)))

    def decode(self, y: Tensor) -> Tensor:
        """φ†(y); logits if the states are discrete."""
        x = self._network.decode(self._to_sites(y), len(self._network.levels))
        return self._to_micro_rows(x)

    @cached_property
    def y(self) -> Tensor:
        """`encode(x)`."""
        return self.encode(self.x)

    @cached_property
    def y_next(self) -> Tensor:
        """`encode(x_next)`."""
        return self.encode(self.x_next)

    @cached_property
    def y_predicted(self) -> Tensor:
        """`step(y)`."""
        return self.step(self.y)

    @cached_property
    def x_predicted(self) -> Tensor:
        """`decode(y_predicted)`."""
        return self.decode(self.y_predicted)


@torch.enable_grad()
def compute_user_term(term: Callable[[TrainingBatch], Tensor], batch: TrainingBatch) -> Tensor:
    """[1], the mean of the values of `term`. It may use autograd, also on validation data.

    The number 0 switches the term off. Any other number has lost its gradient, and is refused.
    """
    values = term(batch)
    if not isinstance(values, Tensor) and not (isinstance(values, Real) and values == 0):
        raise SettingError(f"The term of model.loss must be a tensor, not {type(values).__name__}.")
    return torch.as_tensor(values, dtype=torch.float32, device=batch.x.device).mean()[None]
