"""The shapes of a network."""

from dataclasses import dataclass, replace
from itertools import count, pairwise

from nisrun.core.config import CodecName
from nisrun.data.folds import Lattice, LossName, StateKind
from nisrun.models.codecs import SpaceTimeFlow
from nisrun.models.dynamics import NEIGHBORHOOD
from nisrun.models.layers import MLP


@dataclass(frozen=True)
class Architecture:
    """Everything that fixes a network's shapes. Replicas that share one can train as a batch.

    Attributes:
        plus: Whether there are backward dynamics.
        loss: The prediction loss of continuous states.
        channels: Micro channels at each site. Without a lattice there is one site.
        widths: Macro coordinates at each site, for each level of the stack, finest first.
        warm: Whether the networks start as zero corrections to a linear model.
        time_slices: Above 1, a flow is a `SpaceTimeFlow`.
        wide_decoder: Whether a warm flow decodes a site from the macro states of 3 × 3 sites.
        user_parts: Those of `flow`, `dynamics` and `loss` that a user supplies.
    """

    codec: CodecName
    plus: bool
    kind: StateKind
    loss: LossName
    lattice: Lattice
    channels: int
    widths: tuple[int, ...]
    hidden: int
    couplings: int
    warm: bool
    squash: bool
    time_slices: int = 1
    wide_decoder: bool = False
    user_parts: tuple[str, ...] = ()

    @property
    def has_bottleneck(self) -> bool:
        """Whether noise on y and a penalty on y² map equivalent discrete states to one value."""
        return self.warm and self.kind != "continuous" and not self.lattice

    @property
    def site_count(self) -> int:
        return self.lattice[0] * self.lattice[1] if self.lattice else 1

    def _count_flow_parameters(self, inputs: int, width: int) -> int:
        sizes, groups = [(inputs, width)], 1 if self.warm else 2
        if self.time_slices > 1:
            sizes = SpaceTimeFlow.list_flow_sizes(inputs, width, self.time_slices)
        total = sum(MLP.count_parameters(size, self.hidden, 2 * size, groups) for size, _ in sizes)
        further_inputs = len(NEIGHBORHOOD) * width - inputs if self.wide_decoder else 0
        return self.couplings * total + further_inputs * self.hidden

    def count_parameters(self, q: int | None = None) -> int:
        """The built-in weights; at q macro dimensions, without those that only pad the width."""
        widths = (*self.widths[:-1], q // self.site_count) if q else self.widths
        total, hidden = 0, self.hidden
        for inputs, width in pairwise((self.channels, *widths)):
            if self.codec == "flow" and "flow" not in self.user_parts:
                total += self._count_flow_parameters(inputs, width)
            elif self.codec == "variational":
                total += MLP.count_parameters(inputs, hidden, 2 * width)
                total += MLP.count_parameters(width, hidden, inputs)
            neighbors = len(NEIGHBORHOOD) if self.lattice else 1
            if "dynamics" not in self.user_parts:
                total += (1 + self.plus) * MLP.count_parameters(neighbors * width, hidden, width)
        return total

    def match_size(self, codec: CodecName, widths: tuple[int, ...]) -> "Architecture":
        """A baseline with the least hidden width that gives it 99% of this one's parameters."""
        target = 0.99 * self.count_parameters()
        candidates = (replace(self, codec=codec, widths=widths, hidden=size) for size in count(1))
        return next(each for each in candidates if each.count_parameters() >= target)
