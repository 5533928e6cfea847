"""Workers start only while their estimated memory is available."""

import pytest

from nisrun.runner import local
from nisrun.runner.memory import PROCESS_BYTES, MemoryBudget
from support import SMALL, TINY


def test_prediction_is_high_until_a_worker_reports():
    budget = MemoryBudget(1e10)
    assert budget.predict_peak(1e9) > budget.capacity
    budget.record_estimate(1e9, PROCESS_BYTES + 2e9)
    assert budget.predict_peak(1e6) == budget.predict_peak(1e9) == PROCESS_BYTES + 2e9
    assert budget.predict_peak(2e9) == PROCESS_BYTES + 4e9


@pytest.mark.parametrize(("process_count", "expected"), [(0.5, 1), (2.5, 2), (100, 3)])
def test_available_memory_limits_the_workers(cli, monkeypatch, process_count, expected):
    worker_counts, start_workers = [], local._Scheduler._start_workers

    def start_and_count_workers(scheduler):
        start_workers(scheduler)
        worker_counts.append(len(scheduler.workers))

    monkeypatch.setattr(local._Scheduler, "_start_workers", start_and_count_workers)
    monkeypatch.setattr(local, "get_available_memory", lambda: process_count * PROCESS_BYTES)
    monkeypatch.setattr("nisrun.cli.run.count_usable_cores", lambda: 3)
    assert cli("-m", "seed=0,1,2", *TINY, *SMALL)[0] == 0
    assert max(worker_counts) == expected
