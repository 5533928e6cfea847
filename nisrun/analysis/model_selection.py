"""Fit the model that each task asks for: a named one, or the best kind on validation data."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

from nisrun.analysis.model_comparison import CandidateScores, is_preferred
from nisrun.analysis.screening import can_network_gain
from nisrun.measures.evaluation import Evaluation
from nisrun.models.base import MacroModel
from nisrun.models.network_model import NetworkModel
from nisrun.training.calibration import calibrate_step
from nisrun.training.custom_encoder import train_custom_encoder
from nisrun.training.initialization import initialize_networks
from nisrun.training.replica import Replica
from nisrun.training.results import TrainingResult, create_models, create_result
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer
from nisrun.training.wide import fit_wide_model


def score_candidate(model: MacroModel, task: Task) -> CandidateScores:
    return CandidateScores(Evaluation(model, task.fold, task.validation_pairs))


def _fit_linear_models(task: Task) -> list[MacroModel]:
    """The closed-form linear model on each level."""
    task = task.replace_with_linear_model()
    if task.fold.is_wide:
        return [fit_wide_model(task.fold, q) for q in task.scales]
    return list(create_models(task, initialize_networks(task)[0], 0))


def _refit_steps(levels: list[MacroModel], task: Task) -> list[MacroModel]:
    """The linear models, with f refitted on random features where that gains."""
    return [calibrate_step(m, task.fold) if isinstance(m, NetworkModel) else m for m in levels]


def _is_preferred(new: list[MacroModel], old: list[MacroModel], task: Task) -> bool:
    return is_preferred(score_candidate(new[-1], task), score_candidate(old[-1], task))


def _select_models(tasks: list[Task], trainer: Trainer) -> dict[Task, TrainingResult]:
    """For each task the network, if its first stage is preferred to the linear model.

    Only such a network goes on to its second stage. It is then reported, unless its first stage or
    the closed-form refit of the linear model is preferred to it.
    """
    linear = dict(zip(tasks, trainer.map(_fit_linear_models, tasks), strict=True))
    refits = trainer.map(lambda task: TrainingResult(task, _refit_steps(linear[task], task)), tasks)
    results = dict(zip(tasks, refits, strict=True))
    alternatives = {task: [result] for task, result in results.items()}

    def compare_first_stage(replica: Replica) -> bool:
        task, state = replica.task, replica.state
        results[task] = replace(
            results[task], curve=state.curve, metrics=state.metrics, failure=state.failure
        )
        if state.failure or not state.best_step:
            return False
        alternatives[task].append(network := create_result(replica))
        return _is_preferred(network.levels, linear[task], task)

    def compare_last_stage(replica: Replica) -> None:
        task = replica.task
        best = last = create_result(replica) if task.model.plus else alternatives[task].pop()
        for other in reversed(alternatives[task]):
            if not last.failure and _is_preferred(other.levels, best.levels, task):
                best = other
        results[task] = replace(best, curve=last.curve, metrics=last.metrics)

    gains = trainer.map(lambda task: can_network_gain(linear[task][-1], task), tasks)
    replicas = trainer.train_first_stage(list(compress(tasks, gains)))
    winners = compress(replicas, trainer.map(compare_first_stage, replicas))
    trainer.map(compare_last_stage, trainer.train_second_stage(list(winners)))
    return results


def fit_models(tasks: Iterable[Task], trainer: Trainer) -> dict[Task, TrainingResult]:
    """The result of each distinct task, in order."""
    distinct = list(dict.fromkeys(tasks))
    results = {task: trainer.completed[task] for task in distinct if task in trainer.completed}
    for task in distinct:
        if task.has_custom_encoder and task not in results:
            results[task] = train_custom_encoder(task, trainer)
    pending = [task for task in distinct if task not in results]
    trainer.prepare_linear_fits(task for task in pending if not task.fold.is_wide)
    linear = [task for task in pending if not task.train.steps]
    for task, levels in zip(linear, trainer.map(_fit_linear_models, linear), strict=True):
        results[task] = TrainingResult(task, levels)
    results |= _select_models([t for t in pending if t.train.steps and t.train.fallback], trainer)
    results |= trainer.train(task for task in pending if task not in results)
    return {task: results[task] for task in distinct}
