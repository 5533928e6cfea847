"""Kill a sweep at 20 random times, and compare its results with an uninterrupted sweep's.

python -m benchmarks.durability [--small-disk DIRECTORY]
"""

import argparse
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import nisrun
from benchmarks.timing import NISRUN

KILL_COUNT = 20
SWEEP = (*NISRUN, "-m", "train=quick", "q=1,2,3", "seed=range(16)", "report=false")


def read_summary(directory: Path) -> pd.DataFrame:
    return (
        nisrun.read_results(directory).drop(columns="seconds").sort_values("run", ignore_index=True)
    )


def run_sweep(directory: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*SWEEP, f"out={directory}"], capture_output=True, text=True)


def count_readable_files(directory: Path) -> int:
    paths = list(directory.rglob("*.h5"))
    for path in paths:
        with h5py.File(path) as file:
            file["summary"][:]
    return len(paths)


def check_kills(directory: Path, expected: pd.DataFrame, seconds: float) -> None:
    """A sweep that finishes before the kill is checked and restarted."""
    rng, kill_count, file_count, sweep_count = np.random.default_rng(2027), 0, 0, 0
    while kill_count < KILL_COUNT:
        process = subprocess.Popen(
            [*SWEEP, f"out={directory}"], stdout=subprocess.DEVNULL, process_group=0
        )
        try:
            process.wait(rng.uniform(0.05, 0.5) * seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            kill_count += 1
            file_count += count_readable_files(directory)
            if kill_count < KILL_COUNT:
                continue
            run_sweep(directory).check_returncode()
        pd.testing.assert_frame_equal(read_summary(directory), expected, check_exact=True)
        assert not list(directory.rglob("*.tmp"))
        shutil.rmtree(directory)
        sweep_count += 1
    print(f"{kill_count} kills: {file_count} files opened, {sweep_count} resumed sweeps equal")


def check_full_disk(disk: Path, expected: pd.DataFrame, size: int) -> None:
    """Leave space for some of the jobs, and then for the jobs but not for results.h5."""
    directory, filler = disk / "out", disk / "filler"
    for free_bytes in (0.3 * size, 0.6 * size):
        filler.write_bytes(b"")
        filler.write_bytes(bytes(int(shutil.disk_usage(disk).free - free_bytes)))
        result = run_sweep(directory)
        count = count_readable_files(directory)
        print(f"full disk: status {result.returncode}, {count} files open; {result.stderr[-90:]}")
    filler.unlink()
    run_sweep(directory).check_returncode()
    pd.testing.assert_frame_equal(read_summary(directory), expected, check_exact=True)
    print("with free space again, the resumed sweep was equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small-disk", type=Path, help="a file system of about 100 MB to fill")
    disk = parser.parse_args().small_disk
    with tempfile.TemporaryDirectory() as name:
        started, reference = time.perf_counter(), Path(name, "reference")
        run_sweep(reference).check_returncode()
        check_kills(Path(name, "killed"), read_summary(reference), time.perf_counter() - started)
        if disk:
            with tempfile.TemporaryDirectory(dir=disk) as small_directory:
                size = sum(path.stat().st_size for path in reference.rglob("*.h5"))
                if shutil.disk_usage(small_directory).free > 1e9:
                    parser.error("--small-disk has over 1 GB free")
                check_full_disk(Path(small_directory), read_summary(reference), size)


if __name__ == "__main__":
    main()
