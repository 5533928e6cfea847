"""The interface through which measures and analyses see every fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array
from nisrun.data.folds import Normalization, StateKind
from nisrun.data.pairs import LaggedPairs

CHUNK_ROWS = 2048
SAMPLED_PATHS = 16
RATE_SOFTNESS = 0.2  # the width of the softplus that keeps a rate positive, in mean counts

type StepMode = Literal["mean", "first", "later"]


@dataclass(frozen=True, eq=False, kw_only=True)
class MacroModel(ABC):
    """A fitted coarse-graining y = φ(x), its macro dynamics f and its decoder.

    Micro states x are [n, p] in the data's units, and macro states y are [n, q].

    Attributes:
        name: The model that was kept, as in the column `fitted_model`.
        normalization: What turns a micro state into the model's input.
        is_count: Whether the channels are counts, so that the decoder gives positive rates.
        history_head: [1 + history · q, q], a linear term in a constant and the last macro states,
            which is added to the step where those are known. None if history is 1.
        later_head: [1 + q, q], a linear term that is added to the `later` step. A network has its
            own refit instead.
    """

    name: str
    q: int
    kind: StateKind
    normalization: Normalization
    is_count: bool = False
    history_head: Array | None = None
    later_head: Array | None = None

    @property
    def p(self) -> int:
        return len(self.normalization.mean)

    @property
    def history(self) -> int:
        """The frames that a prediction can use."""
        return 1 if self.history_head is None else (len(self.history_head) - 1) // self.q

    @property
    @abstractmethod
    def is_encoder_linear(self) -> bool: ...

    @property
    @abstractmethod
    def is_step_linear(self) -> bool: ...

    @property
    def is_linear(self) -> bool:
        return self.is_encoder_linear and self.is_step_linear

    @abstractmethod
    def count_parameters(self) -> int: ...

    @abstractmethod
    def encode(self, x: NDArray) -> Array:
        """The macro states [n, q] of micro states [n, p]."""

    @abstractmethod
    def decode(self, y: NDArray) -> Array:
        """Micro states [n, p], or the probability that each channel is on if they are discrete."""

    @abstractmethod
    def step(self, y: NDArray, mode: StepMode = "mean") -> Array:
        """The macro states [n, q] one lag later.

        Args:
            mode: `mean` is the conditional mean of the next macro state, on which J is measured.
                `first` is the step that is decoded into a prediction. `later` is the same for a
                state that was itself predicted, and so carries no fresh noise.
        """

    @abstractmethod
    def compute_step_jacobians(self, y: NDArray, squash: bool = True) -> Array:
        """∂fᵢ/∂yⱼ of the mean step as [n, i, j]; without a final tanh unless `squash`."""

    @abstractmethod
    def compute_encoder_jacobians(self, x: NDArray, output_count: int | None = None) -> Array:
        """∂yᵢ/∂xⱼ in the data's units as [n, i, j], for the first `output_count` variables.

        They are 0 for an encoder without gradients, such as a majority rule.
        """

    def compute_log_volume(self, y: NDArray) -> float:
        """The mean of ln |det ∂f/∂y| over y [n, q], without a final tanh."""
        return float(np.linalg.slogdet(self.compute_step_jacobians(y, squash=False))[1].mean())

    def _restore_units(self, standardized: Array) -> Array:
        """Continuous states [n, p] in the data's units."""
        mean, scale = self.normalization
        x, softness = standardized * scale + mean, RATE_SOFTNESS * mean + 1e-9
        return softness * np.logaddexp(0, x / softness) if self.is_count else x

    def encode_history(self, pairs: LaggedPairs, history: int) -> Array:
        """[pair, history, q], the macro states at t, t − lag, ..."""
        return np.stack([self.encode(pairs.get_frames(-k)) for k in range(history)], axis=1)

    def predict_macro(self, y: Array, mode: StepMode = "mean") -> Array:
        """The next macro states [n, q], from the last ones y [n, 1 or history, q], latest first."""
        predicted = self.step(y[:, 0], mode)
        if self.history_head is None or y.shape[1] < self.history:
            return predicted
        return predicted + self.history_head[0] + y.reshape(len(y), -1) @ self.history_head[1:]

    def rollout(self, x: NDArray) -> Iterator[Array]:
        """Predicted micro states [n, p], one lag after another.

        Continuous states iterate the macro dynamics. The mean of discrete macro states is no
        state, so their probabilities are averaged over 16 seeded, sampled paths.

        Args:
            x: The current frames [n, p], or the last frames [n, history, p], latest first.
        """
        frames = x[:, None] if x.ndim == 2 else x
        past = self.encode(frames.reshape(-1, self.p)).reshape(*frames.shape[:2], self.q)
        y = self.predict_macro(past, "first")
        predicted = self.decode(y)
        yield predicted
        while self.kind == "continuous":
            past = np.concatenate([y[:, None], past[:, :-1]], axis=1)
            y = self.predict_macro(past, "later")
            yield self.decode(y)
        rng, paths = np.random.default_rng(0), np.tile(predicted, (SAMPLED_PATHS, 1))
        while True:
            if self.kind == "onehot":
                drawn = np.eye(self.p)[(paths.cumsum(1) > rng.random((len(paths), 1))).argmax(1)]
            else:
                drawn = rng.random(paths.shape) < paths
            paths = self.decode(self.step(self.encode(drawn), "first"))
            yield paths.reshape(SAMPLED_PATHS, *predicted.shape).mean(0)
