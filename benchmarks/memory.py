"""Compare the peak resident memory of a run with the planner's estimate.

python -m benchmarks.memory [--large] [FRAMESxCHANNELS ...] [--settings KEY=VALUE ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.timing import NISRUN
from nisrun.runner.grid import Grid
from nisrun.runner.memory import estimate_peak_memory

MAX_RATIO = 1.5
FILE_SETTINGS = ("sim=file", "sim.path=x.npy", "report=false")
SHAPES = (  # more frames than channels, and then fewer
    *("1000x10", "10000000x2", "1000000x100", "10000x1000", "4000x2000"),
    *("400x2000", "400x5000", "1500x5000"),
)
LARGE_SHAPES = ("10000000x100", "20000x5000", "20000000x100")  # up to the limits; 20 GB
CHUNK_VALUES = 1_000_000
RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def write_recording(path: Path, frame_count: int, channel_count: int, dtype: str) -> None:
    """One slow AR(1) signal, observed through random weights and unit noise."""
    rng = np.random.default_rng(0)
    frames = np.lib.format.open_memmap(path, "w+", dtype, (frame_count, channel_count))
    signal = lfilter([0.3], [1, -0.95], rng.standard_normal(frame_count))
    weights, step = rng.standard_normal(channel_count), CHUNK_VALUES // channel_count
    for start in range(0, frame_count, step):
        chunk = np.outer(signal[start : start + step], weights)
        frames[start : start + step] = chunk + rng.standard_normal(chunk.shape)
    frames.flush()


def measure_peak_memory(directory: str, settings: list[str]) -> int:
    """The largest resident size of the command or its worker, in bytes."""
    command = [*NISRUN, *FILE_SETTINGS, *settings]
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if exit_code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(exit_code, command)
    return usage.ru_maxrss * RSS_UNIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="such as 400x5000")
    parser.add_argument("--large", action="store_true", help="add the shapes at the limits")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--settings", nargs="*", default=["q=1"], help="default: q=1")
    args = parser.parse_args()
    job = Grid([*FILE_SETTINGS, *args.settings]).create_points()[0][0].job
    value_bytes, ratios = np.dtype(args.dtype).itemsize, []
    for shape in args.shapes or (*SHAPES, *(LARGE_SHAPES if args.large else ())):
        frame_count, channel_count = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as directory:
            # In another process, since a child's peak includes its parent's.
            with ProcessPoolExecutor(1) as pool:
                path = Path(directory, "x.npy")
                pool.submit(write_recording, path, frame_count, channel_count, args.dtype).result()
            peak = measure_peak_memory(directory, args.settings)
        estimate = estimate_peak_memory(job, frame_count, channel_count, value_bytes)
        ratios.append(peak / estimate)
        print(
            f"{frame_count:>10,} × {channel_count:<5,} peak {peak / 1e9:5.2f} GB, estimate "
            f"{estimate / 1e9:5.2f} GB, ratio {ratios[-1]:.2f} (target: at most {MAX_RATIO})",
            flush=True,
        )
    sys.exit(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    main()
