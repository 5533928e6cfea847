"""What an analysis returns."""

from dataclasses import dataclass, field

from numpy.typing import NDArray

from nisrun.analysis.tasks import is_too_short_for_networks
from nisrun.core.config import AnalysisConfig
from nisrun.core.types import Row
from nisrun.data.folds import Fold
from nisrun.data.trajectories import Trajectories
from nisrun.measures.evaluation import Evaluation
from nisrun.models.readable import make_readable
from nisrun.models.subspace import count_dimensions
from nisrun.stats.polynomials import PolynomialSystem


@dataclass
class AnalysisResult:
    """Tables and arrays by their names in the results file.

    Attributes:
        trajectories: What was analysed; the first condition of a contrast.
        rows: Those of /summary, one for each scale. The first is that of the reported scale.
        evaluation: The model at that scale, on its test set. None if no encoder was fitted.
        arrays: Those that do not follow from `evaluation`.
        system: The equations of the macro variables, if they were asked for and fit.
        warnings: Those of the `notes` that put the result in doubt.
    """

    trajectories: Trajectories
    rows: list[Row]
    evaluation: Evaluation | None
    tables: dict[str, list[Row]]
    notes: list[str]
    arrays: dict[str, NDArray] = field(default_factory=dict)
    system: PolynomialSystem | None = None
    warnings: list[str] = field(default_factory=list)

    def add_warning(self, message: str) -> None:
        self.notes.append(message)
        self.warnings.append(message)

    def make_readable(self) -> None:
        """Give the model readable macro variables. The rows, with `j_paper`, stay as measured."""
        if evaluation := self.evaluation:
            model = make_readable(evaluation.model, evaluation.fold)
            if model is not evaluation.model:
                self.evaluation = evaluation.replace_coordinates(model)


def create_notes(fold: Fold, config: AnalysisConfig) -> list[str]:
    """What was read, and how the data shaped the analysis."""
    source = fold.train.source
    notes = list(source.notes)
    if isinstance(config.lag, int) and config.lag < source.frame_span:
        notes.append(f"The lag is {fold.lag}: with velocities, a frame contains the one before it.")
    if (rank := count_dimensions(fold)) < fold.p:
        notes.append(f"The {fold.p} channels span only {rank} dimensions, so J is per {rank}.")
    if fold.loss == "poisson":
        notes.append("The values are counts, so skill is of the Poisson deviance.")
    if fold.loss == "squared":
        notes.append("The values often repeat in the next frame, so skill is of the squared error.")
    if is_too_short_for_networks(fold, config):
        notes.append(
            f"{len(fold.train):,} training pairs are too few for networks on {fold.p} channels: "
            f"model={config.model.name} is linear here."
        )
    if config.model.codec == "identity":
        notes.append(f"model={config.model.name} has no coarse-graining, so q = p = {fold.p}.")
    return notes
