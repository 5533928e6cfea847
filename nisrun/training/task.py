"""One model to be fitted, and the shapes that follow from it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import ceil
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from nisrun.core.config import LINEAR_MODEL_VALUES, ModelConfig, TrainConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Indices, Row
from nisrun.data.folds import Fold, Normalization
from nisrun.data.pairs import LaggedPairs
from nisrun.models.architecture import Architecture
from nisrun.models.base import MacroModel

MAX_PADDED_CHANNELS = 16  # up to this p, every q is given width p, so that all share one batch


class Callback(Protocol):
    """Measures a model after each round of training. Its row has `j`, in nats per dimension."""

    @property
    def reads_test_pairs(self) -> bool: ...

    @property
    def has_optional_measures(self) -> bool: ...

    def __call__(self, model: MacroModel, task: "Task") -> Row: ...


@dataclass(frozen=True)
class Task:
    """Equal tasks give equal models, so one micro baseline can serve every q.

    Attributes:
        train: Its `fallback` is resolved to whether the kind of model is chosen.
        reference_q: For a model without a coarse-graining, the q of the NIS whose size it takes.
    """

    fold: Fold
    q: int
    seed: int
    model: ModelConfig
    train: TrainConfig
    callback: Callback | None = None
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
        reads_test_pairs = self.callback and self.callback.reads_test_pairs
        test_digest = fold.test.source.digest if reads_test_pairs else None
        return repr((fold.digest, fold.kind, test_digest, settings))

    def replace_with_linear_model(self) -> "Task":
        """The task of the closed-form linear model, whether or not this training starts warm."""
        return replace(self, train=self.train.model_copy(update=LINEAR_MODEL_VALUES))

    @property
    def has_custom_encoder(self) -> bool:
        """Whether a user's encoder is trained. The micro baseline is always a built-in model."""
        return bool(self.model.encoder) and self.q < self.fold.p

    @property
    def is_named(self) -> bool:
        """Whether the task's own model is reported, and not the best kind on validation data."""
        return self.has_custom_encoder or (bool(self.train.steps) and not self.train.fallback)

    @property
    def user_parts(self) -> tuple[str, ...]:
        """The parts of the network that a user supplies. The linear model has none."""
        return self.model.network_parts if self.train.steps else ()

    @property
    def samples_posterior(self) -> bool:
        """Whether the model is a VAE with its sampling, KL term and reconstruction term."""
        return self.model.codec == "variational" and self.train.variational

    @property
    def uses_noise(self) -> bool:
        """Whether a step needs standard normal noise of the shape of x."""
        is_cold_flow = self.model.codec == "flow" and not self.train.warm
        return self.samples_posterior or is_cold_flow or self.architecture.has_bottleneck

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
            flow = ModelConfig(codec="flow", plus=self.model.plus)
            nis = replace(self, model=flow, q=self.reference_q or self.q).architecture
            baseline = nis.match_size(self.model.codec, self.scales)
            return replace(baseline, user_parts=self.user_parts)
        padded = self.fold.p <= MAX_PADDED_CHANNELS and not train.stacked and train.time_slices == 1
        padded &= {"flow", "dynamics"}.isdisjoint(self.user_parts)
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
            user_parts=self.user_parts,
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
    def validation_pairs(self) -> LaggedPairs:
        """The pairs that score each round of training, and each kind of model."""
        count = self.fold.constants.validation_pairs / self.pair_weight / self.fold.site_count**0.25
        return self.fold.validation.subsample(int(count))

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
