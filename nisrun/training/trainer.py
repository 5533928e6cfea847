"""Train any number of tasks, in batches of replicas that share a shape and a stage."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from math import ceil
from typing import Protocol

import torch
from torch import Tensor

from nisrun.core.config import MODEL_NAMES
from nisrun.core.errors import DataError
from nisrun.core.types import Row
from nisrun.models.base import MacroModel
from nisrun.models.linear import get_linear_fit
from nisrun.models.network_model import LINEAR, NetworkModel
from nisrun.training.acceptance import is_below_noise_floor
from nisrun.training.batch import BatchOptimizer
from nisrun.training.calibration import calibrate_step, compute_rollout_loss
from nisrun.training.custom_encoder import train_custom_encoder
from nisrun.training.initialization import initialize_networks
from nisrun.training.replica import Replica
from nisrun.training.task import Task
from nisrun.training.validation import select_validation_pairs
from nisrun.training.wide import fit_wide_model

CPU_BATCH_ROWS = 2048  # more rows than this in a step no longer fit the cache
GPU_BATCH_ROWS = 131_072
MIN_THREAD_WORK = 12_000_000  # rows · weights in a step, below which threads contend for the GIL


class CheckpointStore(Protocol):
    """Where the state of unfinished replicas is kept."""

    def restore_replica(self, replica: Replica) -> None: ...

    def save_replicas(self, replicas: Iterable[Replica]) -> None: ...


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a task.

    Attributes:
        curve, metrics: As in the `TrainingState` of the replica that was kept.
        failure: Why training failed, or empty.
    """

    task: Task
    levels: list[MacroModel]
    curve: list[Row] = field(default_factory=list)
    metrics: list[Row] = field(default_factory=list)
    failure: str = ""

    def get_models(self) -> list[MacroModel]:
        """One for each level of the stack, finest first. A failure raises DataError."""
        if self.failure:
            raise DataError(self.failure)
        return self.levels


def _create_models(replica: Replica, flat: Tensor, stage: int) -> list[MacroModel]:
    """A model for each level, with the weights `flat` that `stage` gave; 0 is no training."""
    task, network = replica.task, replica.load_weights(flat)
    is_untrained = task.train.warm and not stage
    name = MODEL_NAMES[task.model.codec] + ("plus" if stage == 2 else "")
    models: list[MacroModel] = []
    for depth, scale in enumerate(task.scales, 1):
        model = NetworkModel(
            name=LINEAR if is_untrained else name,
            q=scale * task.fold.site_count,
            kind=task.fold.kind,
            is_count=task.architecture.loss == "poisson",
            normalization=task.normalization,
            network=network.copy_levels(depth),
            is_untrained=is_untrained,
        )
        calibrates = task.train.warm and task.train.steps
        models.append(calibrate_step(model, task.fold) if calibrates else model)
    return models


def _count_round_steps(replica: Replica) -> int:
    train = replica.task.train
    return min(train.refresh, train.steps - replica.state.step)


def _run_callback(replica: Replica, flat: Tensor) -> None:
    task, state = replica.task, replica.state
    if task.callback and not state.failure:
        for model in _create_models(replica, flat, state.stage):
            metrics = task.callback(model, task.fold)
            state.metrics.append({"step": state.step, "q": model.q, **metrics})


def _train_round(optimizer: BatchOptimizer, batch: list[Replica]) -> None:
    scored = optimizer.run_round(batch, _count_round_steps(batch[0]))
    for replica, weights in zip(batch, scored, strict=True):
        _run_callback(replica, weights)


def _select_result(replicas: list[Replica]) -> TrainingResult:
    """The replica that predicts best on validation data."""
    best = min(replicas, key=lambda each: (bool(each.state.failure), each.state.best_error))
    task, state = best.task, best.state
    models = [] if state.failure else _create_models(best, best.best_weights, state.best_stage)
    is_optional = models and state.best_stage and task.train.warm and task.train.fallback
    if is_optional and is_below_noise_floor(state.best_error, task.fold):
        # Gradient descent stops at the floor. A closed-form refit of its start may lie below it.
        pairs = select_validation_pairs(task)
        models = min(
            (models, _create_models(best, best.initial_weights, 0)),
            key=lambda levels: compute_rollout_loss(levels[-1], task.fold, pairs, 1),
        )
    return TrainingResult(task, models, state.curve, state.metrics, state.failure)


@dataclass(frozen=True)
class Trainer:
    """Where and how training runs. None of it changes the results, beyond a GPU's rounding.

    Attributes:
        thread_count: How many batches may run at once.
        on_steps: Called with the number of steps just taken, summed over the replicas.
        completed: Results that `train` returns without training again.
    """

    device: str = "cpu"
    thread_count: int = 1
    checkpoints: CheckpointStore | None = None
    on_steps: Callable[[int], None] | None = None
    completed: Mapping[Task, TrainingResult] = field(default_factory=dict)

    def map[Item, Output](
        self, function: Callable[[Item], Output], items: Iterable[Item]
    ) -> list[Output]:
        """Apply a function that mostly releases the GIL, on this trainer's threads."""
        items = list(items)
        if min(self.thread_count, len(items)) < 2:
            return [function(item) for item in items]
        pool = ThreadPoolExecutor(
            self.thread_count, initializer=torch.set_num_threads, initargs=(1,)
        )
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def _group_replicas(self, replicas: list[Replica]) -> dict[Hashable, list[Replica]]:
        """The batches of a round. One with the same key in the next round has the same step."""
        groups: dict[Hashable, list[Replica]] = defaultdict(list)
        for each in replicas:
            phase = each.state.stage, each.state.is_codec_frozen
            key = each.task.architecture, each.task.train, each.constants, phase
            groups[key, _count_round_steps(each)].append(each)
        batches: dict[Hashable, list[Replica]] = {}
        max_rows = CPU_BATCH_ROWS if self.device == "cpu" else GPU_BATCH_ROWS
        for group_key, group in groups.items():
            rows = group[0].task.batch_size * group[0].task.fold.site_count
            size = min(max(max_rows // rows, 1), ceil(len(replicas) / self.thread_count))
            for index, batch in enumerate(batched(group, size)):
                batches[group_key, index, len(batch)] = list(batch)
        return batches

    def _create_replicas(self, task: Task) -> list[Replica]:
        replicas = [Replica(task, k, each) for k, each in enumerate(initialize_networks(task))]
        for replica in replicas:
            if self.checkpoints:
                self.checkpoints.restore_replica(replica)
            if not replica.state.step:
                _run_callback(replica, replica.initial_weights)
        return replicas

    def _train_networks(self, tasks: list[Task]) -> list[TrainingResult]:
        folds = {task.fold for task in tasks if task.train.warm}
        self.map(partial(get_linear_fit, map_function=self.map if len(folds) == 1 else map), folds)
        replicas = self.map(self._create_replicas, tasks)
        optimizers: dict[Hashable, BatchOptimizer] = {}
        while active := [r for each in replicas for r in each if not r.state.is_done]:
            work = sum(
                r.task.batch_size * r.task.fold.site_count * len(r.initial_weights)
                for r in active
                if not r.state.is_codec_frozen
            )
            thread_count = min(self.thread_count, 1 + work // MIN_THREAD_WORK)
            pool = replace(self, thread_count=thread_count if self.device == "cpu" else 1)
            step_count = sum(map(_count_round_steps, active))
            batches = pool._group_replicas(active)
            optimizers = {
                key: optimizers.get(key) or BatchOptimizer(batch, self.device)
                for key, batch in batches.items()
            }
            pairs = zip(optimizers.values(), batches.values(), strict=True)
            pool.map(lambda pair: _train_round(*pair), pairs)
            for starts in replicas:
                leader = min((each.state for each in starts), key=lambda state: state.best_error)
                for replica in starts:
                    replica.stop_if_behind(leader)
            if self.checkpoints:
                self.checkpoints.save_replicas(active)
            if self.on_steps:
                self.on_steps(step_count)
        return self.map(_select_result, replicas)

    def train(self, tasks: Iterable[Task]) -> dict[Task, TrainingResult]:
        """The result of each distinct task, in order."""
        distinct = list(dict.fromkeys(tasks))
        pending = [task for task in distinct if task not in self.completed]
        built_in = [
            task for task in pending if not (task.has_custom_encoder or task.uses_sample_span)
        ]
        results = {
            **self.completed,
            **dict(zip(built_in, self._train_networks(built_in), strict=True)),
        }
        for task in (task for task in pending if task.has_custom_encoder):
            model, curve = train_custom_encoder(task, self.device)
            results[task] = TrainingResult(task, [model], curve)
        for task in (task for task in pending if task.uses_sample_span):
            results[task] = TrainingResult(
                task, [fit_wide_model(task.fold, q) for q in task.scales]
            )
        return {task: results[task] for task in distinct}
