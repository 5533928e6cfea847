"""Time a process or a call, and print the result beside its target."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

NISRUN = (sys.executable, "-m", "nisrun")
SAMPLE_INTERVAL = 0.25  # seconds
MAX_SLOWDOWN = 1.05  # relative to the reference installation


@dataclass(frozen=True)
class Timing:
    """The result of one measurement.

    Attributes:
        seconds: Wall time.
        memory_samples: The bytes in use by the process and its children, through the run.
        reference_seconds: The wall time of the reference installation, if one was timed.
    """

    seconds: float
    memory_samples: tuple[int, ...] = ()
    reference_seconds: float | None = None


def _measure_memory(process: psutil.Process) -> int:
    """The bytes in use by `process` and its children, with each shared page counted once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            info = member.memory_full_info()
            total += getattr(info, "pss", info.rss)
    return total


def time_process(
    command: Sequence[object],
    cwd: Path,
    python_path: Path | None = None,
    on_sample: Callable[[], object] = lambda: None,
) -> Timing:
    """Run `command` to completion, with PYTHONPATH set to `python_path` if that is given."""
    environment = os.environ | ({"PYTHONPATH": str(python_path)} if python_path else {})
    arguments, memory_samples, start_time = list(map(str, command)), [], time.perf_counter()
    process = psutil.Popen(arguments, cwd=cwd, env=environment, stdout=subprocess.DEVNULL)
    while True:
        try:
            if exit_status := process.wait(SAMPLE_INTERVAL):
                raise subprocess.CalledProcessError(exit_status, arguments)
            return Timing(time.perf_counter() - start_time, tuple(memory_samples))
        except psutil.TimeoutExpired:
            memory_samples.append(_measure_memory(process))
            on_sample()


def time_call(call: Callable[[], object]) -> Timing:
    start_time = time.perf_counter()
    call()
    return Timing(time.perf_counter() - start_time)


def convert_to_directory_name(title: str) -> str:
    return re.sub(r"\W+", "_", title, flags=re.ASCII).strip("_")


@dataclass(frozen=True)
class Benchmark:
    """The context of one section of timings.

    Attributes:
        directory: A temporary directory for inputs and results.
        baseline_seconds: B.
        recordings_directory, labels_path: Real recordings and their regions, if given.
        reference_site: A directory that holds another installation of nisrun, if given.
        repeat_count: How often each process runs. The fastest run counts.
    """

    directory: Path
    baseline_seconds: float
    recordings_directory: Path | None = None
    labels_path: Path | None = None
    reference_site: Path | None = None
    repeat_count: int = 1

    def time_installations(self, command: Sequence[object], clear: str | None = None) -> Timing:
        """Time `command` with this installation, alternating with the reference installation.

        Each has its own working directory, so input paths must be absolute. The subdirectory
        `clear` is removed before each run, so that no run resumes an earlier one.
        """
        sites: dict[Path, Path | None] = {self.directory: None}
        if self.reference_site:
            sites[self.directory / "reference"] = self.reference_site
        timings: dict[Path, list[Timing]] = {cwd: [] for cwd in sites}
        for repeat in range(self.repeat_count):
            for cwd in reversed(sites) if repeat % 2 else sites:
                cwd.mkdir(exist_ok=True)
                if clear:
                    shutil.rmtree(cwd / clear, ignore_errors=True)
                timings[cwd].append(time_process(command, cwd, sites[cwd]))
        fastest, *reference = (min(runs, key=lambda run: run.seconds) for runs in timings.values())
        return replace(fastest, reference_seconds=reference[0].seconds) if reference else fastest

    def time_command(self, title: str, *arguments: object) -> Timing:
        """Time `nisrun *arguments`. Its results go to `get_output_directory(title)`."""
        name = convert_to_directory_name(title)
        return self.time_installations([*NISRUN, *arguments, f"out={name}"], clear=name)

    def get_output_directory(self, title: str) -> Path:
        return self.directory / convert_to_directory_name(title)

    def report_command(
        self, title: str, *arguments: object, target: float | None = None, note: str = ""
    ) -> None:
        self.print_timing(title, self.time_command(title, *arguments), target, note)

    def print_timing(
        self, title: str, timing: Timing, target: float | None = None, note: str = ""
    ) -> None:
        """Print one line. `target` is the maximum time, as a fraction of B."""
        fraction = f"B/{self.baseline_seconds / timing.seconds:.3g}" if timing.seconds > 2 else ""
        memory = f"{max(timing.memory_samples) / 1e6:,.0f} MB" if timing.memory_samples else ""
        fields = [f"{title:<52}{timing.seconds:>8.2f} s{fraction:>8}{memory:>10}"]
        if timing.reference_seconds:
            ratio = timing.seconds / timing.reference_seconds
            flag = " SLOWER" if ratio > MAX_SLOWDOWN else ""
            fields.append(f"reference {timing.reference_seconds:6.2f} s, ratio {ratio:.2f}{flag}")
        if target:
            outcome = "met" if timing.seconds <= target * self.baseline_seconds else "MISSED"
            fields.append(f"target B/{1 / target:.3g}: {outcome}")
        print("  ".join([*fields, note]).rstrip(), flush=True)
