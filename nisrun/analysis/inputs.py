"""The trajectories that an analysis reads."""

from dataclasses import dataclass
from typing import Protocol

from nisrun.core.config import AnalysisConfig
from nisrun.core.constants import Constants
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Row
from nisrun.data.design import Design
from nisrun.data.folds import Fold, Lattice, create_folds
from nisrun.data.trajectories import Trajectories
from nisrun.preprocessing.baselines import check_baselines


class RowStore(Protocol):
    """Where the finished rows of an interrupted job are kept."""

    def get_row(self, key: str) -> Row | None: ...

    def save_row(self, key: str, row: Row) -> None: ...


def get_base_lag(data: Trajectories, config: AnalysisConfig) -> int:
    """The given lag, or the shortest that `auto` tries; at least the frames' span."""
    return max(1 if config.lag == "auto" else config.lag, data.frame_span)


@dataclass(frozen=True, eq=False)
class AnalysisData(Memoizing):
    """Recordings, or a simulation.

    Attributes:
        test: A simulator's separate test trajectories.
        second: The second condition of a contrast.
        is_simulated: Whether a simulator made them. It sets the default number of surrogates.
        design: The recordings of a study, which `trajectories` holds together.
        row_store: The values of recordings that an interrupted run of this job has finished.
    """

    trajectories: Trajectories
    test: Trajectories | None = None
    second: Trajectories | None = None
    lattice: Lattice = None
    is_simulated: bool = False
    design: Design | None = None
    row_store: RowStore | None = None

    @property
    def has_conditions(self) -> bool:
        """Whether it is a study or a contrast."""
        return bool(self.design or self.second)

    def _create_folds(self, lag: int, count: int, constants: Constants) -> list[Fold]:
        check_baselines(self.trajectories)
        return create_folds(self.trajectories, lag, self.test, self.lattice, count, constants)

    def get_folds(self, config: AnalysisConfig) -> list[Fold]:
        """At the base lag; `Fold.rescale` gives the others. Equal configs share them."""
        lag = get_base_lag(self.trajectories, config)
        return self.derive(AnalysisData._create_folds, lag, config.scan.folds, config.constants)
