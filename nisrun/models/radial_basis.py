"""A linear map plus Gaussian units, whose weights have a closed form."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from nisrun.core.constants import Constants
from nisrun.core.types import Array

SAMPLES_PER_CENTER, MAX_CENTERS = 20, 100
MAX_RADIAL_INPUTS = 20  # the leading coordinates that the units read
BANDWIDTHS = 1.5, 4.0  # in units of the distance between neighbouring centres
REFIT_RIDGES = 1e-1, 1e-3, 1e-5, 1e-7  # relative to a regressor's variance


def compute_gaussian_features(points: Array, centers: Array) -> Array:
    """exp(−|u − c|² / 2) as [n, center], for points u [n, d] and centres c [center, d]."""
    return _evaluate_units(torch.from_numpy(points), torch.from_numpy(centers)).numpy()


def _evaluate_units(points: Tensor, centers: Tensor) -> Tensor:
    exponents = torch.addmm(-centers.square().sum(1) / 2, points, centers.T)
    return (exponents - points.square().sum(1, keepdim=True) / 2).clamp(min=-50).exp()


class RadialBasisNetwork(nn.Module):
    """x ↦ offset + x · matrix + exp(−|x · projection − c|² / 2) · weights, in double precision.

    Args:
        matrix, offset: [inputs, outputs] and [outputs].
        projection: [inputs, d], to the coordinates in which the units have width 1.
        centers: [unit, d], the c. Without any, the map is linear.
        weights: [unit, outputs].
    """

    projection: Tensor
    centers: Tensor

    def __init__(
        self,
        matrix: Array,
        offset: Array,
        projection: Array | None = None,
        centers: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        super().__init__()

        def convert_array(array: Array | None, *empty_shape: int) -> Tensor:
            return torch.tensor(np.zeros(empty_shape) if array is None else array).double()

        self.matrix = nn.Parameter(convert_array(matrix), False)
        self.offset = nn.Parameter(convert_array(offset), False)
        self.weights = nn.Parameter(convert_array(weights, 0, len(offset)), False)
        self.register_buffer("projection", convert_array(projection, len(matrix), 0))
        self.register_buffer("centers", convert_array(centers, 0, 0))

    @property
    def is_linear(self) -> bool:
        return not len(self.centers)

    def forward(self, x: Tensor) -> Tensor:
        linear = torch.addmm(self.offset, x, self.matrix)
        if self.is_linear:
            return linear
        return torch.addmm(linear, _evaluate_units(x @ self.projection, self.centers), self.weights)


def select_centers(points: Array, count: int) -> tuple[Array, float]:
    """Up to `count` k-means centres of points [n, d], and the mean distance between neighbours."""
    from scipy.cluster.vq import vq  # scipy is slow to import
    from scipy.spatial.distance import pdist, squareform

    count = max(min(count, len(points) // SAMPLES_PER_CENTER), 2)
    sample = points[:: 1 + len(points) // (SAMPLES_PER_CENTER * count)]
    centers = sample[np.random.default_rng(0).choice(len(sample), count, replace=False)]
    for _ in range(4):  # kmeans2 warns of empty clusters, which threads cannot safely silence
        members = vq(sample, centers)[0][:, None] == np.arange(count)
        sizes = members.sum(0)[:, None]
        centers = np.where(sizes, members.T @ sample / sizes.clip(1), centers)
    distances = squareform(pdist(centers))
    # Centres of one discrete value differ only by rounding.
    nearest = np.where(distances > 1e-9, distances, np.inf).min(1)
    return centers, float(nearest.mean()) if np.isfinite(nearest).all() else 1.0


def _solve_ridges(
    regressors: Array, targets: Array, linear_count: int, ridges: tuple[float, ...]
) -> Iterator[tuple[Array, Array]]:
    """(coefficients, offset) for each ridge, which spares the first `linear_count` regressors."""
    mean = regressors.mean(0)
    centered = regressors - mean
    gram, cross = centered.T @ centered / len(centered), centered.T @ targets / len(centered)
    variances = np.diag(gram) + 1e-30
    is_linear = np.arange(len(gram)) < linear_count
    for ridge in ridges:
        penalty = np.where(is_linear, 1e-10 * variances, ridge * variances[-1:].clip(1e-2))
        coefficients = np.linalg.solve(gram + np.diag(penalty), cross)
        yield coefficients, targets.mean(0) - mean @ coefficients


def fit_radial_basis(
    train: tuple[Array, Array], validation: tuple[Array, Array], constants: Constants
) -> RadialBasisNetwork:
    """Regress targets [n, outputs] on inputs [n, inputs], each given as (inputs, targets).

    The width and the ridge are chosen on `validation`, by the mean log of the outputs' squared
    errors. The result is linear unless the units clearly lower that error.
    """
    (x, targets), (held_x, held_targets) = train, validation
    width = x.shape[1]

    def score_fit(regressors: Array, coefficients: Array, offset: Array) -> float:
        errors = np.square(held_targets - regressors @ coefficients - offset).mean(0)
        return float(np.log(errors + 1e-30).mean())

    matrix, offset = next(_solve_ridges(x, targets, width, (0,)))
    best = RadialBasisNetwork(matrix, offset)
    best_score = score_fit(held_x, matrix, offset) + 2 * math.log1p(-constants.min_error_gain)
    scale = x.std(0)
    axes = np.eye(width, min(width, MAX_RADIAL_INPUTS)) / np.where(scale, scale, 1)[:, None]
    centers, spacing = select_centers(x @ axes, MAX_CENTERS)
    for bandwidth in spacing * np.array(BANDWIDTHS):
        projection, scaled = axes / bandwidth, centers / bandwidth
        regressors, held_regressors = (
            np.c_[each, compute_gaussian_features(each @ projection, scaled)]
            for each in (x, held_x)
        )
        for solution, offset in _solve_ridges(regressors, targets, width, REFIT_RIDGES):
            if (score := score_fit(held_regressors, solution, offset)) < best_score:
                units = projection, scaled, solution[width:]
                best, best_score = RadialBasisNetwork(solution[:width], offset, *units), score
    return best
