"""Time reading many files, and one large CSV, against the bare library calls.

python -m benchmarks.reading [--files 1000] [--megabytes 500]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io import loadmat, savemat

from nisrun.core.file_config import FileConfig
from nisrun.io.recordings import read_recordings

MAX_RATIO, MAX_OVERHEAD_MS = 1.5, 0.5  # the target is either; the overhead is for each file
SHAPE = (300, 100)  # frames and regions of a short fMRI run


def write_csv(path: Path, x: NDArray) -> None:
    header = ",".join(f"region{i}" for i in range(x.shape[1]))
    np.savetxt(path, x, fmt="%.6f", delimiter=",", header=header, comments="")


WRITERS: dict[str, Callable[[Path, NDArray], None]] = {
    "csv": write_csv,
    "mat": lambda path, x: savemat(path, {"ts": x}, do_compression=True),
    "npy": np.save,
}
LOADERS: dict[str, Callable[[Path], NDArray]] = {
    "csv": lambda path: pd.read_csv(path).to_numpy(),
    "mat": lambda path: loadmat(path)["ts"],
    "npy": np.load,
}


def load_directly(directory: Path, kind: str) -> NDArray:
    """What a user's own script would do to get one array."""
    return np.concatenate([LOADERS[kind](path) for path in sorted(directory.iterdir())])


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def compare_readers(title: str, kind: str, content: bytes, count: int, repeats: int) -> None:
    """Print the least CPU time of each way, over alternating runs."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for i in range(count):
            (directory / f"s{i}.{kind}").write_bytes(content)
        config = FileConfig.with_defaults(path=name)
        calls: list[Callable[[], object]] = [
            partial(load_directly, directory, kind),
            partial(read_recordings, config),
        ]
        bare, ours = np.min([list(map(measure_cpu_seconds, calls)) for _ in range(repeats)], axis=0)
    overhead = 1000 * (ours - bare) / count
    status = "met" if ours <= MAX_RATIO * bare or overhead <= MAX_OVERHEAD_MS else "missed"
    print(f"{title:<20}{bare:>9.2f}{ours:>11.2f}{ours / bare:>8.2f}{overhead:>15.2f}  {status}")


def create_sample(kind: str) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / f"sample.{kind}"
        WRITERS[kind](path, np.random.default_rng(0).normal(size=SHAPE))
        return path.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{'CPU time':<20}{'bare (s)':>9}{'nisrun (s)':>11}{'ratio':>8}{'ms more a file':>15}")
    for kind in WRITERS:
        compare_readers(
            f"{args.files:,} {kind} files", kind, create_sample(kind), args.files, args.repeats
        )
    header, _, rows = create_sample("csv").partition(b"\n")
    large = header + b"\n" + rows * max(1, round(args.megabytes * 1e6 / len(rows)))
    compare_readers(f"{args.megabytes:g} MB csv", "csv", large, 1, args.repeats)


if __name__ == "__main__":
    main()
