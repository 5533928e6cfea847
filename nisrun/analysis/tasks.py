"""The training tasks of an analysis, and their models."""

from collections.abc import Iterable

from nisrun.analysis.callback import MetricCallback
from nisrun.core.config import AnalysisConfig
from nisrun.data.folds import Fold
from nisrun.models.subspace import is_underdetermined
from nisrun.training.custom_encoder import train_custom_encoder
from nisrun.training.initialization import initialize_networks
from nisrun.training.results import TrainingResult, create_models
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer
from nisrun.training.wide import fit_wide_model


def is_too_short_for_networks(fold: Fold, config: AnalysisConfig) -> bool:
    """On a short trajectory of many channels, a network is not a candidate of `model=auto`."""
    count, channels = len(fold.train) * fold.site_count, fold.p // fold.site_count
    is_short = is_underdetermined(count, channels) and count < fold.constants.min_network_pairs
    return config.selects_model and (is_short or fold.is_wide)


def resolve_scale(config: AnalysisConfig, p: int) -> int:
    """The given q. The models without a coarse-graining always have q = p."""
    assert config.q != "auto"
    return p if config.model.codec == "identity" else config.q


def create_tasks(q: int, folds: list[Fold], config: AnalysisConfig) -> list[Task]:
    """A task for each fold, with its own seed.

    At q = p it is the baseline that `train.micro` names, which may be a level of another task.
    """
    p, sites, reference_q = folds[0].p, folds[0].site_count, None
    requested = p if config.q == "auto" else min(config.q, p)
    if config.model.codec == "identity":
        reference_q = max(requested - requested % sites, sites)
    elif (
        q == p
        and config.train.stacked
        and config.train.micro == "level"
        and not config.model.encoder
    ):
        q = requested
    measures = config.measures
    first = MetricCallback(measures.curves, measures.information, measures.rollouts, config.paper)
    train = config.train.model_copy(update={"fallback": config.selects_model})
    tasks = [
        Task(
            fold,
            q,
            config.seed + (k << 63),
            config.model,
            train,
            MetricCallback() if k else first,
            reference_q,
        )
        for k, fold in enumerate(folds)
    ]
    if q == p and train.micro == "linear" and (config.q == "auto" or resolve_scale(config, p) < p):
        return [task.replace_with_linear_model() for task in tasks]
    return tasks


def _fit_linear_models(task: Task) -> TrainingResult:
    """The closed-form model with the lowest total error, on each level."""
    if task.fold.is_wide:
        return TrainingResult(task, [fit_wide_model(task.fold, q) for q in task.scales])
    return TrainingResult(task, list(create_models(task, initialize_networks(task)[0], 0)))


def fit_models(tasks: Iterable[Task], trainer: Trainer) -> dict[Task, TrainingResult]:
    """The result of each distinct task, in order: a user's encoder, a linear model or a network."""
    distinct = list(dict.fromkeys(tasks))
    results = {task: trainer.completed[task] for task in distinct if task in trainer.completed}
    for task in distinct:
        if task.has_custom_encoder and task not in results:
            results[task] = train_custom_encoder(task, trainer)
    pending = [task for task in distinct if task not in results]
    trainer.prepare_linear_fits(task for task in pending if not task.fold.is_wide)
    linear = [task for task in pending if not task.train.steps]
    results |= zip(linear, trainer.map(_fit_linear_models, linear), strict=True)
    results |= trainer.train(task for task in pending if task.train.steps)
    return {task: results[task] for task in distinct}
