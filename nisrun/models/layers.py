"""Layers that hold the weights of several replicas, so that those train as one batch.

Inputs are [replica, row, feature]. Rows are contiguous in memory, which makes work on a few
features several times faster.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional


def multiply_matrix(x: Tensor, matrix: Tensor) -> Tensor:
    """x · matrix for each replica, with contiguous rows."""
    is_narrow = x.shape[-1] < 8  # MKL can be 20 times slower on a narrow transposed operand
    return torch.bmm(matrix.mT, x.mT.contiguous() if is_narrow else x.mT).mT


def assign_array(tensor: Tensor, values: NDArray | float) -> None:
    """Overwrite a parameter or a buffer with `values`, broadcast over the replicas."""
    tensor.copy_(torch.as_tensor(values))


def create_prefix_mask(count: int, width: int) -> NDArray:
    """[width], 1 on the first `count` coordinates and 0 on the rest."""
    return (np.arange(width) < count).astype(float)


class StackedLinear(nn.Module):
    """weight · x + bias for each replica, on x [replica, inputs · groups, row].

    Args:
        groups: The number of independent blocks, as in a grouped convolution.
    """

    def __init__(self, replica_count: int, inputs: int, outputs: int, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups
        self.weight = nn.Parameter(torch.zeros(replica_count, outputs, inputs), False)
        self.bias = nn.Parameter(torch.zeros(replica_count, outputs, 1), False)

    def forward(self, x: Tensor, activation: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """The activation comes before any view, on which an in-place one has a slow backward."""
        if self.groups == 1:
            return activation(torch.baddbmm(self.bias, self.weight, x))
        batch = self.groups * len(x)
        operands = (each.reshape(batch, -1, each.shape[-1]) for each in (self.bias, self.weight, x))
        return activation(torch.baddbmm(*operands)).view(len(x), -1, x.shape[-1])


class MLP(nn.Module):
    """A perceptron with two hidden layers, from [replica, row, inputs] to [..., outputs].

    Args:
        warm: Use SiLU, and start as the zero function. Otherwise use LeakyReLU and PyTorch's
            default initialisation, as the papers do.
        groups: The number of separate perceptrons on the one input, whose outputs are joined.
    """

    def __init__(
        self,
        replica_count: int,
        inputs: int,
        hidden: int,
        outputs: int,
        warm: bool,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.inputs, self.warm = inputs, warm
        self.activation = functional.silu if warm else functional.leaky_relu_
        self.first = StackedLinear(replica_count, inputs, hidden * groups)
        self.second = StackedLinear(replica_count, hidden, hidden * groups, groups)
        self.last = StackedLinear(replica_count, hidden, outputs, groups)

    @staticmethod
    def count_parameters(inputs: int, hidden: int, outputs: int, groups: int = 1) -> int:
        return (inputs + hidden + 2) * hidden * groups + (hidden + 1) * outputs

    def reset_parameters(self, rng: np.random.Generator, active_inputs: int) -> None:
        """Draw random weights, given that only `active_inputs` inputs are not masked to zero."""
        for index, layer in enumerate((self.first, self.second, self.last)):
            outputs, inputs = layer.weight.shape[1:]
            bound = bias_bound = (inputs if index else active_inputs) ** -0.5
            if self.warm:
                bound = ((3 / max(active_inputs, 1)) ** 0.5, (6 / inputs) ** 0.5, 0.0)[index]
                bias_bound = (1.0, 0.1, 0.0)[index]
            assign_array(layer.weight, bound * rng.uniform(-1, 1, (outputs, inputs)))
            assign_array(layer.bias, bias_bound * rng.uniform(-1, 1, (outputs, 1)))

    def compute_features(self, x: Tensor) -> Tensor:
        """The last hidden layer, as [replica, hidden, row]."""
        return self.second(self.first(x.mT, self.activation), self.activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.compute_features(x)).mT

    def compute_halves(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output in two halves, split so that their gradients also have contiguous rows."""
        first, second = self.last(self.compute_features(x)).chunk(2, dim=1)
        return first.mT, second.mT
