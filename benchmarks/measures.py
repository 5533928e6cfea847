"""The compared measures: false positives, values on known systems, and times.

python -m benchmarks.measures [null] [table] [kernels] [recordings] [--data GLOB] [--every N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nisrun
from benchmarks.baseline import measure_baseline_seconds
from benchmarks.systems import Planted, sample_null
from benchmarks.timing import Benchmark, time_call
from nisrun.measures.autoregression import fit_var
from nisrun.measures.ce2 import compute_causal_lattice
from nisrun.measures.dynamical_dependence import minimize_dynamical_dependence
from nisrun.measures.phiid import estimate_phiid

SIMULATORS = ("sir", "spring", "linear", "boids", "markov", "boolean", "life")


def compare_measures(x: np.ndarray, surrogate_count: int, seed: int = 0) -> pd.DataFrame:
    overrides = {"measures.compare": "all", "train.steps": 0, "scan.surrogates": surrogate_count}
    return (
        nisrun.fit(x, 2, seed=seed, overrides=overrides).get_table("measures").set_index("measure")
    )


def count_false_positives(benchmark: Benchmark, args: argparse.Namespace) -> None:
    """40 sets of uncoupled channels; no measure may be significant in more than 5."""
    outcomes = []
    for index in range(0, 40, args.every):
        kind, count = (
            ("equal_ar", "mixed_ar", "one_slow", "walks")[index % 4],
            (1, 10, 60)[index % 3],
        )
        x = sample_null(
            np.random.default_rng([18, index]), kind, (count, 3000 // count, 4 + index % 7)
        )
        outcomes.append(compare_measures(x, args.surrogates, index).p_value.dropna() <= 0.05)
    print(f"Significant of {len(outcomes)}:\n{pd.DataFrame(outcomes).sum().to_string()}")


def print_table(benchmark: Benchmark, args: argparse.Namespace) -> None:
    """Every measure on the simulators' linear models, and on a planted and a null system."""
    rng, tables = np.random.default_rng(18), {}
    tables["planted"] = compare_measures(Planted(rng, 2, 10).sample(rng, 6000), args.surrogates)
    tables["null"] = compare_measures(sample_null(rng, "mixed_ar", (6000, 10)), args.surrogates)
    for name in SIMULATORS:
        benchmark.time_command(
            name, f"sim={name}", "measures.compare=all", "train.steps=0", "report=false"
        )
        table = nisrun.read_results(benchmark.get_output_directory(name), "measures")
        tables[name] = table.set_index("measure")
    cells = {
        name: table.value.dropna()
        .map("{:z.3f}".format)
        .add((table.p_value <= 0.05).map({True: "*", False: ""}))
        for name, table in tables.items()
    }
    print(pd.DataFrame(cells).fillna("–").to_csv(sep="|"))


def time_kernels(benchmark: Benchmark, args: argparse.Namespace) -> None:
    rng = np.random.default_rng(18)
    x, matrix = Planted(rng, 5, 200).sample(rng, 1200), rng.dirichlet(np.ones(8), 8)
    model = fit_var(Planted(rng, 8, 64).sample(rng, 9600)).model
    for title, call, target in (
        ("ΦID, 200 × 1,200", lambda: estimate_phiid(x), 1 / 500),
        ("4,140 partitions", lambda: compute_causal_lattice(matrix), 1 / 500),
        ("DD, 100 starts, 64 → 5", lambda: minimize_dynamical_dependence(model, 5), 1 / 8),
    ):
        benchmark.print_timing(title, time_call(call), target)


def time_recordings(benchmark: Benchmark, args: argparse.Namespace) -> None:
    """The whole command on the recordings of --data."""
    if not args.data:
        print("skipped: no --data")
        return
    options = "sim=file", f"sim.path={Path(args.data).absolute()}", "measures.compare=all"
    benchmark.report_command("measures.compare=all", *options, target=1 / 5)


SECTIONS = {
    "null": count_false_positives,
    "table": print_table,
    "kernels": time_kernels,
    "recordings": time_recordings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--data", help="a glob of recordings")
    parser.add_argument("--every", type=int, default=1, help="run only every Nth null set")
    parser.add_argument("--surrogates", type=int, default=99)
    parser.add_argument("--baseline", type=float, help="B in seconds; measured if absent")
    args = parser.parse_args()
    baseline_seconds = args.baseline or measure_baseline_seconds()
    for name in args.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[name](Benchmark(Path(directory), baseline_seconds), args)


if __name__ == "__main__":
    main()
