"""Regression of each channel on its own past, and on regressors that all channels share.

    x̂ᵢ(t + τ) = Σₖ dᵢₖ · oᵢₖ(t) + Σⱼ cⱼᵢ · sⱼ(t)

The own regressors o are the last frames of the channel's part. The shared regressors s are the
last macro states. All channels are in standardised units.
"""

from dataclasses import dataclass

import numpy as np

from nisrun.core.types import Array, Indices
from nisrun.data.folds import Fold
from nisrun.models.subspace import get_subspace

JITTER = 1e-11  # keeps collinear regressors solvable
MAX_PART_SIZE = 8  # the channels of a larger part count as separate parts
MIN_INNOVATION_VARIANCE = 1e-7  # in standard units; a lower own-past error counts as none


def list_part_members(fold: Fold) -> Indices:
    """[p, m], the channels of each channel's part. A smaller part repeats its channels."""
    parts, channels = fold.train.source.parts, np.arange(fold.p)
    if parts is None:
        return channels[:, None]
    members = [np.flatnonzero(parts == part) for part in parts]
    members = [
        each if len(each) <= MAX_PART_SIZE else channels[[k]] for k, each in enumerate(members)
    ]
    size = max(map(len, members))
    return np.array([np.resize(each, size) for each in members])


@dataclass(frozen=True)
class Coefficients:
    """d as `own` [p, m] and c as `shared` [k, p]."""

    own: Array
    shared: Array


@dataclass(frozen=True)
class NormalEquations:
    """The second moments of the own regressors o, the shared regressors s and the target t.

    Attributes:
        own_own, own_target, target_target: [p, m, m], [p, m] and [p].
        shared_shared, shared_own, shared_target: [k, k], [k, p, m] and [k, p].
    """

    own_own: Array
    own_target: Array
    target_target: Array
    shared_shared: Array
    shared_own: Array
    shared_target: Array

    @classmethod
    def from_samples(cls, own: Array, shared: Array, target: Array) -> "NormalEquations":
        """From centred samples [n, p, m], [n, k] and [n, p]."""
        (n, p, m), by_channel = own.shape, own.transpose(1, 2, 0)
        return cls(
            by_channel @ by_channel.mT / n,
            np.einsum("npm,np->pm", own, target) / n,
            np.square(target).mean(0),
            shared.T @ shared / n,
            (shared.T @ own.reshape(n, -1)).reshape(-1, p, m) / n,
            shared.T @ target / n,
        )

    def solve(self, penalty: Array | float = 0.0) -> Coefficients:
        """Least squares for every channel at once, with the ridge `penalty` [k, k] on c."""
        k, p, m = self.shared_own.shape
        inverse = np.linalg.inv(self.shared_shared + penalty + JITTER * np.eye(k))
        projected = (inverse @ self.shared_own.reshape(k, p * m)).reshape(k, p, m)
        gram = self.own_own - self.shared_own.transpose(1, 2, 0) @ projected.transpose(1, 0, 2)
        cross = self.own_target - np.einsum("kpm,kp->pm", projected, self.shared_target)
        own = np.linalg.solve(gram + 100 * JITTER * np.eye(m), cross[..., None])[..., 0]
        shared = inverse @ self.shared_target - np.einsum("kpm,pm->kp", projected, own)
        return Coefficients(own, shared)

    def compute_errors(self, coefficients: Coefficients) -> Array:
        """[p], each channel's mean squared error."""
        d, c = coefficients.own, coefficients.shared
        own = (d * (np.einsum("pmn,pn->pm", self.own_own, d) - 2 * self.own_target)).sum(1)
        cross = np.einsum("kpm,pm->kp", self.shared_own, d) - self.shared_target
        return (self.target_target + own + (c * (self.shared_shared @ c + 2 * cross)).sum(0)).clip(
            0
        )


def compute_channel_weights(own_errors: Array, fold: Fold) -> Array:
    """[p], summing to 1 when multiplied by `own_errors`; 0 for a channel that others determine."""
    weights, channels = np.zeros(fold.p), get_subspace(fold).channels
    weights[channels] = 1 / (own_errors[channels] + MIN_INNOVATION_VARIANCE) / len(channels)
    return weights
