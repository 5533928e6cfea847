"""Train any number of networks, in batches of replicas that share a shape and a stage."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain
from math import ceil
from typing import Protocol

import torch
from torch import Tensor

from nisrun.core.types import Row
from nisrun.models.linear import get_linear_fit
from nisrun.models.process_state import lock_device
from nisrun.training.batch import BatchOptimizer
from nisrun.training.initialization import initialize_networks
from nisrun.training.plain_loop import run_plain_round
from nisrun.training.replica import Replica
from nisrun.training.results import TrainingResult, create_models, create_result
from nisrun.training.rounds import RoundResult
from nisrun.training.stages import list_stages
from nisrun.training.task import Task

CPU_BATCH_ROWS = 2048  # more rows than this in a step no longer fit the cache
GPU_BATCH_ROWS = 131_072
MIN_THREAD_WORK = (
    12_000_000  # rows · weights in the step of a thread; below it they contend for the GIL
)

logger = logging.getLogger("nisrun.training")


class CheckpointStore(Protocol):
    """Where the state of unfinished replicas is kept."""

    def restore_replica(self, replica: Replica) -> None: ...

    def save_replicas(self, replicas: Iterable[Replica]) -> None: ...


def _count_round_steps(replica: Replica) -> int:
    return min(replica.task.train.refresh, replica.stage.last_step - replica.state.step)


def _run_callback(replica: Replica, flat: Tensor) -> None:
    task, state = replica.task, replica.state
    if task.callback and not state.failure:
        for model in create_models(task, replica.load_weights(flat), replica.stage.number):
            state.metrics.append({"step": state.step, "q": model.q, **task.callback(model, task)})


def _finish_round(replica: Replica, result: RoundResult) -> None:
    replica.optimizer_state, step_count = result.optimizer_state, _count_round_steps(replica)
    _run_callback(replica, replica.finish_round(step_count, result.mean_weights, result.terms))


@dataclass(frozen=True)
class Trainer:
    """Where and how training runs. None of it changes the results, beyond a GPU's rounding.

    Attributes:
        thread_count: How many batches may run at once.
        on_round: Called after each round with its steps, summed over the replicas, and a line
            that describes one of them.
        completed: Results that `fit_models` returns without fitting again.
    """

    device: str = "cpu"
    thread_count: int = 1
    checkpoints: CheckpointStore | None = None
    on_round: Callable[[int, str], None] | None = None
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

    def report_round(self, step_count: int, task: Task, row: Row) -> None:
        """Show a row of the task's curve in the live display, and in the log."""
        values = ", ".join(
            f"{name} {row[name]:#.3g}" for name in ("loss", "error", "j") if name in row
        )
        status = f"q={task.q} stage {row['stage']} step {row['step']:,}: {values}"
        logger.info(status)
        if self.on_round:
            self.on_round(step_count, status)

    def prepare_linear_fits(self, tasks: Iterable[Task]) -> None:
        """Compute the closed-form start of each fold once, before threads share it."""
        folds = {task.fold for task in tasks if task.train.warm}
        self.map(partial(get_linear_fit, map_function=self.map if len(folds) == 1 else map), folds)

    def _group_replicas(self, replicas: list[Replica]) -> dict[Hashable, list[Replica]]:
        """The batches of a round. One with the same key in the next round has the same step."""
        groups: dict[Hashable, list[Replica]] = defaultdict(list)
        for replica in replicas:
            key = replica.task.architecture, replica.task.train, replica.constants, replica.stage
            groups[key, _count_round_steps(replica)].append(replica)
        batches: dict[Hashable, list[Replica]] = {}
        max_rows = CPU_BATCH_ROWS if self.device == "cpu" else GPU_BATCH_ROWS
        for group_key, group in groups.items():
            rows = group[0].task.batch_size * group[0].task.fold.site_count
            size = min(max(max_rows // rows, 1), ceil(len(replicas) / self.thread_count))
            for index, batch in enumerate(batched(group, size)):
                batches[group_key, index, len(batch)] = list(batch)
        return batches

    def _run_stage(self, replicas: list[Replica]) -> None:
        """Train each replica until its stage ends."""
        optimizers: dict[Hashable, BatchOptimizer] = {}
        try:
            while active := [replica for replica in replicas if not replica.state.is_done]:
                self._run_round(active, optimizers)
        finally:
            with lock_device(self.device):
                optimizers.clear()

    def _run_round(self, active: list[Replica], optimizers: dict[Hashable, BatchOptimizer]) -> None:
        work = sum(
            r.task.batch_size * r.task.fold.site_count * len(r.start_weights)
            for r in active
            if not r.stage.is_codec_frozen
        )
        thread_count = min(self.thread_count, max(work // MIN_THREAD_WORK, 1))
        pool = replace(self, thread_count=thread_count if self.device == "cpu" else 1)
        step_count, batches = sum(map(_count_round_steps, active)), pool._group_replicas(active)
        with lock_device(self.device):
            for key in optimizers.keys() - batches.keys():
                del optimizers[key]
            for key, batch in batches.items():
                if key not in optimizers and not batch[0].task.user_parts:
                    optimizers[key] = BatchOptimizer(batch, self.device)

        def run_steps(key: Hashable) -> list[tuple[Replica, RoundResult]]:
            batch, count = batches[key], _count_round_steps(batches[key][0])
            if key in optimizers:
                return list(zip(batch, optimizers[key].run_round(batch, count), strict=True))
            return [(replica, run_plain_round(replica, count, self.device)) for replica in batch]

        self.map(lambda pair: _finish_round(*pair), chain(*pool.map(run_steps, batches)))
        if self.checkpoints:
            self.checkpoints.save_replicas(active)
        state = active[0].state
        self.report_round(step_count, active[0].task, state.curve[-1] | [{}, *state.metrics][-1])

    def _restore_replica(self, replica: Replica) -> Replica:
        if self.checkpoints:
            self.checkpoints.restore_replica(replica)
        return replica

    def _create_replicas(self, task: Task) -> list[Replica]:
        stage, networks = list_stages(task)[0], enumerate(initialize_networks(task))
        replicas = [self._restore_replica(Replica(task, *network, stage)) for network in networks]
        for replica in replicas:
            if not replica.state.step:
                _run_callback(replica, replica.start_weights)
        return replicas

    def _advance_replicas(self, replicas: list[Replica], stage_number: int) -> list[Replica]:
        """Train each replica through its next stage, if that has `stage_number`."""

        def create_successor(replica: Replica) -> Replica:
            stages = list_stages(replica.task)
            later = stages[stages.index(replica.stage) + 1 :]
            if not later or later[0].number != stage_number:
                return replica
            successor = Replica(replica.task, replica.index, replica.network, later[0], replica)
            return self._restore_replica(successor)

        replicas = self.map(create_successor, replicas)
        self._run_stage(replicas)
        return replicas

    def train_first_stage(self, tasks: list[Task]) -> list[Replica]:
        """Train every start of each task for prediction. Returns each task's best one."""
        self.prepare_linear_fits(tasks)
        replicas = [r for starts in self.map(self._create_replicas, tasks) for r in starts]
        self._run_stage(replicas)
        replicas = self._advance_replicas(replicas, 1)

        def get_cost(replica: Replica) -> tuple[bool, float]:
            loss = replica.best_scores.objective * replica.initial_error  # in units of the error
            return bool(replica.state.failure), loss

        return [min((r for r in replicas if r.task is task), key=get_cost) for task in tasks]

    def train_second_stage(self, replicas: list[Replica]) -> list[Replica]:
        """Go on from the first stage. Replicas without a second one are returned as they are."""
        return self._advance_replicas(replicas, 2)

    def train(self, tasks: Iterable[Task]) -> dict[Task, TrainingResult]:
        """The network of each distinct task, trained through its last stage."""
        distinct = list(dict.fromkeys(tasks))
        replicas = self.train_second_stage(self.train_first_stage(distinct))
        return dict(zip(distinct, self.map(create_result, replicas), strict=True))
