"""Messages and progress. Users' text is never interpreted as markup."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from nisrun.runner.local import JobProgress

MIN_TABLE_WIDTH, BAR_WIDTH = 250, 4
LOG_INTERVAL_SECONDS = 10.0


def print_message(text: object = "", error: bool = False) -> None:
    console = Console(stderr=error, markup=False, highlight=False, emoji=False)
    if isinstance(text, Table):
        console.width = max(console.width, MIN_TABLE_WIDTH)
    console.print(text, soft_wrap=isinstance(text, str))


def _create_logging_progress(job_count: int) -> JobProgress:
    """Progress for a log file: a line when jobs or steps have finished, at a limited rate."""
    logged_at, logged_counts = time.monotonic(), (0, 0)

    def log_progress(progress: JobProgress) -> None:
        nonlocal logged_at, logged_counts
        counts = progress.finished_count, progress.step_count
        is_due = time.monotonic() - logged_at > LOG_INTERVAL_SECONDS
        if is_due and counts != logged_counts and progress.finished_count < job_count:
            logged_at, logged_counts = time.monotonic(), counts
            line = f"{counts[0]:,} of {job_count:,} jobs finished. {progress.training_status}"
            print_message(line.strip(), error=True)

    return JobProgress(log_progress)


@contextmanager
def show_progress(job_count: int) -> Iterator[JobProgress]:
    """Show progress on standard error. No thread refreshes it, as the process forks."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _create_logging_progress(job_count)
        return
    with Progress(
        *(BarColumn(BAR_WIDTH), MofNCompleteColumn(), TextColumn("jobs"), TimeElapsedColumn()),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task("", total=job_count)
        yield JobProgress(
            lambda progress: bar.update(
                task,
                completed=progress.finished_count,
                description=progress.training_status,
                refresh=True,
            )
        )
