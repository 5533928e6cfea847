"""The stages of a training, which run one after another."""

from dataclasses import dataclass

from nisrun.training.task import Task

SHORTENED_FIRST_STAGE = 5 / 6  # of train.steps, where train.first_stage leaves none for the second


@dataclass(frozen=True)
class Stage:
    """A run of steps with one objective and one optimiser.

    Attributes:
        number: 1 for prediction alone; 2 with the backward loss and inverse-density weights.
        last_step: The step, counted over all stages, at which it ends at the latest.
        is_final: Whether its weights are the reported ones.
        is_codec_frozen: Whether f alone is trained, at a fifth of the cost of a step.
    """

    number: int
    last_step: int
    is_final: bool
    is_codec_frozen: bool = False


def _count_frozen_steps(task: Task, first_stage_steps: int) -> int:
    """The maximum steps of f alone; 0 unless a built-in flow starts as the identity."""
    train, fold = task.train, task.fold
    count = int(fold.constants.max_frozen_share * first_stage_steps)
    is_identity = train.warm and task.model.codec == "flow" and "flow" not in task.user_parts
    is_applicable = is_identity and len(task.scales) == 1 and fold.kind == "continuous"
    return count if is_applicable and count > train.refresh * train.patience else 0


def list_stages(task: Task) -> list[Stage]:
    """f alone, then the whole network, then the second stage of a "plus" model."""
    train, is_plus = task.train, task.model.plus
    first_steps = train.first_stage if is_plus else train.steps
    if is_plus and first_steps >= train.steps:
        first_steps = int(SHORTENED_FIRST_STAGE * train.steps)
    stages = [Stage(1, first_steps, is_final=not is_plus)]
    if frozen_steps := _count_frozen_steps(task, first_steps):
        stages.insert(0, Stage(1, frozen_steps, is_final=False, is_codec_frozen=True))
    return [*stages, Stage(2, train.steps, is_final=True)] if is_plus else stages
