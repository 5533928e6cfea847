"""One model to be fitted, and the shapes that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import ceil

import numpy as np
import torch
from torch import Tensor

from nisrun.core.config import WARM_START_VALUES, ModelConfig, TrainConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Indices, Row
from nisrun.data.folds import Fold, Normalization
from nisrun.data.pairs import LaggedPairs
from nisrun.models.architecture import Architecture
from nisrun.models.base import MacroModel

MAX_PADDED_CHANNELS = 16  # up to this p, every q is given width p, so that all share one batch


@dataclass(frozen=True)
class Task:
    """Equal tasks give equal models, so one micro baseline can serve every q.

    Attributes:
        callback: Takes further measures of the model after each round of training.
        reference_q: For a model without a coarse-graining, the q of the NIS whose size it takes.
    """

    fold: Fold
    q: int
    seed: int
    model: ModelConfig
    train: TrainConfig
    callback: Callable[[MacroModel, Fold], Row] | None = None
    reference_q: int | None = None

    def __post_init__(self) -> None:
        fold = self.fold
        if self.q > fold.p:
            raise DataError(f"q={self.q} is more than the {fold.p} channels of the data.")
        if self.q % fold.site_count:
            raise DataError(f"q={self.q} must be a multiple of the {fold.site_count} blocks.")
        if self.channels % self.train.time_slices:
            raise DataError(
                f"train.time_slices={self.train.time_slices} must divide the {self.channels} "
                "channels of a site."
            )

    @cached_property
    def training_key(self) -> str:
        """Equal, in any process, for tasks whose training differs at most in the test pairs."""
        fold, settings = self.fold, [getattr(self, each.name) for each in fields(self)[1:]]
        test_digest = fold.test.source.digest if self.callback else None
        return repr((fold.digest, fold.kind, test_digest, settings))

    def skip_training(self) -> "Task":
        """The same task, ending at the closed-form model that a warm training starts from."""
        return replace(self, train=self.train.model_copy(update={"steps": 0}))

    def replace_with_linear_model(self) -> "Task":
        """The task of the closed-form linear model, whether or not this training starts warm."""
        update = WARM_START_VALUES | {"warm": True}
        return replace(self, train=self.train.model_copy(update=update)).skip_training()

    @property
    def has_custom_encoder(self) -> bool:
        """Whether a user's encoder is trained. The micro baseline is always a built-in model."""
        return bool(self.model.encoder) and self.q < self.fold.p

    @property
    def uses_sample_span(self) -> bool:
        """Whether the model is linear in the span of the samples, and no network is built."""
        return self.fold.is_wide and self.train.warm and not self.has_custom_encoder

    @property
    def channels(self) -> int:
        """Micro channels at each site."""
        return self.fold.p // self.fold.site_count

    @property
    def has_micro_level(self) -> bool:
        """Whether the stack starts with a level at q = p, which is the micro baseline."""
        return self.train.stacked and self.train.micro == "level" and not self.has_custom_encoder

    @cached_property
    def scales(self) -> tuple[int, ...]:
        """Macro coordinates at each site, on each level of the stack."""
        last = self.q // self.fold.site_count
        first = 0 if self.has_micro_level else 1
        halves = [self.channels >> k for k in range(first, self.channels.bit_length())]
        return (*(half for half in halves if self.train.stacked and half > last), last)

    @cached_property
    def architecture(self) -> Architecture:
        train = self.train
        if self.model.codec != "flow":
            flow = self.model.model_copy(update={"codec": "flow"})
            nis = replace(self, model=flow, q=self.reference_q or self.q).architecture
            return nis.match_size(self.model.codec, self.scales)
        padded = self.fold.p <= MAX_PADDED_CHANNELS and not train.stacked and train.time_slices == 1
        is_coarse_lattice = bool(self.fold.lattice) and self.q < self.fold.p
        return Architecture(
            codec="flow",
            plus=self.model.plus,
            kind=self.fold.kind,
            loss="squared" if train.raw_units and self.fold.loss == "poisson" else self.fold.loss,
            lattice=self.fold.lattice,
            channels=self.channels,
            widths=(self.channels,) if padded else self.scales,
            hidden=train.hidden,
            couplings=train.couplings,
            warm=train.warm,
            squash=train.squash,
            time_slices=train.time_slices,
            wide_decoder=train.wide_decoder and train.warm and is_coarse_lattice,
        )

    @property
    def batch_size(self) -> int:
        """Pairs in a step."""
        return ceil(self.train.batch / self.pair_weight) if self.train.warm else self.train.batch

    @property
    def pair_weight(self) -> float:
        """How many ordinary pairs one pair counts as: more on a lattice, or with many channels."""
        width = self.channels / self.fold.constants.wide_channel_count
        return self.fold.site_count**0.5 * min(max(width, 1), 4)

    @property
    def normalization(self) -> Normalization:
        """What turns a frame into the network's input."""
        mean, scale = self.fold.normalization
        if self.train.raw_units:
            mean, scale = np.zeros_like(mean), np.ones_like(scale)
        return Normalization(mean, scale / self.train.input_scale)

    def get_pair_inputs(self, pairs: LaggedPairs) -> list[Tensor]:
        """x and x' of all of the pairs, each as inputs [1, pair · site, channels]."""
        return [self.get_inputs(pairs, pairs.rows[None] + t) for t in (0, pairs.lag)]

    def get_inputs(self, pairs: LaggedPairs, rows: Indices) -> Tensor:
        """The frames `rows` [..., n] of the pairs' source, as inputs [..., n · site, channels]."""
        frames = self.normalization.apply(pairs.source.frames.take(rows, axis=0))
        return torch.from_numpy(frames).float().reshape(*rows.shape[:-1], -1, self.channels)
