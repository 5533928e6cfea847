"""The fitted models of a task, from its network."""

from dataclasses import dataclass, field

from nisrun.core.config import MODEL_NAMES
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.models.base import MacroModel
from nisrun.models.network import Network
from nisrun.models.network_model import LINEAR, NetworkModel
from nisrun.training.calibration import calibrate_step
from nisrun.training.replica import Replica
from nisrun.training.task import Task


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a task.

    Attributes:
        levels: A model for each level of the stack, finest first.
        curve, metrics: As in the `TrainingState` of the start that was best.
        best_step: The step whose weights the models have; 0 for a closed-form model.
        failure: Why training failed, or empty.
    """

    task: Task
    levels: list[MacroModel]
    curve: list[Row] = field(default_factory=list)
    metrics: list[Row] = field(default_factory=list)
    best_step: int = 0
    failure: str = ""

    def get_models(self) -> list[MacroModel]:
        """`levels`. A failure raises DataError."""
        if self.failure:
            raise DataError(self.failure)
        return self.levels


def create_models(task: Task, network: Network, stage: int) -> list[NetworkModel]:
    """A model for each level of `network`, as `stage` left it; 0 is the linear start."""
    name = "+".join([MODEL_NAMES[task.model.codec] + "plus" * (stage == 2), *task.user_parts])
    return [
        NetworkModel(
            name=name if stage else LINEAR,
            q=scale * task.fold.site_count,
            kind=task.fold.kind,
            is_count=task.architecture.loss == "poisson",
            normalization=task.normalization,
            network=network.copy_levels(depth),
            is_untrained=not stage,
        )
        for depth, scale in enumerate(task.scales, 1)
    ]


def create_result(replica: Replica) -> TrainingResult:
    """The replica's best weights. After a warm start, the last layer of f is refitted."""
    task, state = replica.task, replica.state
    if state.failure:
        return TrainingResult(task, [], failure=state.failure)
    models = create_models(task, replica.load_weights(replica.best_weights), replica.stage.number)
    levels = [calibrate_step(m, task.fold) if task.train.warm else m for m in models]
    return TrainingResult(task, list(levels), state.curve, state.metrics, state.best_step)
