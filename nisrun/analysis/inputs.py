"""The trajectories that an analysis reads."""

from dataclasses import dataclass, replace
from typing import Protocol

from nisrun.core.config import AnalysisConfig
from nisrun.core.constants import Constants
from nisrun.core.memoization import Memoizing
from nisrun.core.types import Row
from nisrun.data.design import Design
from nisrun.data.folds import Fold, Lattice, create_folds
from nisrun.data.pairs import create_pairs, get_frame_subjects
from nisrun.data.trajectories import Trajectories


class RowStore(Protocol):
    """Where the finished rows of an interrupted job are kept."""

    def get_row(self, key: str) -> Row | None: ...

    def save_row(self, key: str, row: Row) -> None: ...


def _get_fold_arguments(config: AnalysisConfig) -> tuple[int, int, int, Constants]:
    lag = 1 if config.lag == "auto" else config.lag
    return config.seed, lag, config.scan.folds, config.constants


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

    def create_folds(self, config: AnalysisConfig) -> list[Fold]:
        """At lag=auto they have lag 1, and `Fold.rescale` gives the others."""
        seed, lag, count, constants = _get_fold_arguments(config)
        return create_folds(self.trajectories, seed, lag, self.test, self.lattice, count, constants)

    def _create_single_fold(self, seed: int, lag: int, count: int, constants: Constants) -> Fold:
        data, test = self.trajectories, self.test
        (fold,) = create_folds(data, seed, lag, test, self.lattice, count, constants, limit=1)
        if test is None:
            return fold
        return replace(fold, test=create_pairs(test, get_frame_subjects(test), lag))

    def get_single_fold(self, config: AnalysisConfig) -> Fold:
        """The first fold, tested on all of `test` if there is one. Equal configs share it."""
        return self.derive(AnalysisData._create_single_fold, *_get_fold_arguments(config))
