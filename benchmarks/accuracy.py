"""Default fits against exact values, on seeds that no setting was chosen on.

python -m benchmarks.accuracy [SECTION ...]
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import nisrun
from benchmarks.simulators import load_simulator_config, run_simulator
from benchmarks.systems import (
    compute_sir_j,
    sample_autoregressive,
    sample_curved_surface,
    sample_henon,
)
from benchmarks.timing import NISRUN
from nisrun.data_gen.simulation import Simulation
from nisrun.measures.linear_theory import stationary_j
from nisrun.results.fit import Fit

SEED = 2027
FREE_BOIDS = "sim=boids", "sim.start=free", "noise.delta_max=0.1"


def print_range(title: str, values: Iterable[float], target: str) -> None:
    array = np.array(list(values), dtype=float)
    summary = f"{array.min():.4g} to {array.max():.4g}, mean {array.mean():.4g}, n = {len(array)}"
    print(f"{title:<46}{summary:<48}{target}", flush=True)


def run_sweep(output_directory: Path, seed_count: int, *overrides: str) -> pd.DataFrame:
    command = [*NISRUN, "-m", *overrides, f"seed=range({SEED},{SEED + seed_count})", "report=false"]
    subprocess.run([*command, f"out={output_directory}"], check=True, stdout=subprocess.DEVNULL)
    return nisrun.read_results(output_directory)


def check_sir(directory: Path) -> None:
    rows = run_sweep(directory / "low", 3, "noise.sigma=1e-4,3e-4,1e-3,3e-3,1e-2,2e-2")
    exact = rows.sigma.map(compute_sir_j)
    print_range("SIR: fitted_model is nisplus", rows.fitted_model == "nisplus", "all")
    print_range("SIR, σ 1e-4 to 0.02: j − exact", rows.j - exact, "within 0.05")
    print_range("  micro j − exact", rows.j_micro - exact / 2, "within 0.05")
    print_range("  MAE / floor", rows.mae / (rows.sigma * np.sqrt(2.5 / np.pi)), "≤ 1.03")
    print_range(
        "SIR, σ = 1: ΔJ", run_sweep(directory / "high", 3, "noise.sigma=1").delta_j, "within 0.03"
    )
    regions = "sim.train_region=partial", "sim.test_region=outside"
    for model in ("nisplus", "auto"):
        rows = run_sweep(directory / model, 5, f"model={model}", "noise.sigma=0.03", *regions)
        print_range(f"SIR outside, {model}: rollout MAE", rows.mae_rollout, "mean ≤ 0.029")


def check_linear(directory: Path) -> None:
    rows = run_sweep(directory / "spring", 3, "sim=spring")
    print_range("spring: MAE / floor", rows.mae / np.sqrt(2 / np.pi), "≤ 1.03")
    config, rows = load_simulator_config("linear"), run_sweep(directory / "linear", 3, "sim=linear")
    exact = stationary_j(config["a"], config["covariance"])
    print_range("linear: micro j − exact", rows.j_micro - exact, "within 0.05")
    for a in (0, 0.8):
        rngs = np.random.default_rng(SEED).spawn(3)
        fits = [nisrun.fit(sample_autoregressive(rng, (20_000, 6), a), 2) for rng in rngs]
        errors = (fit.j + np.log(1 - a**2) / 2 for fit in fits)
        print_range(
            f"independent AR(1), a = {a}: j − exact", errors, "within 0.05" if a else "≤ 0.02"
        )
        print_range("  ΔJ", (fit.delta_j for fit in fits), "within 0.05")


def check_short_recordings(directory: Path) -> None:
    """Independent slow channels in one recording, whose blocks of time resemble each other."""
    overrides = {"train.steps": 0}
    for shape in ((400, 30), (400, 200), (400, 2000), (1200, 200), (1200, 1000)):
        rngs = np.random.default_rng(SEED).spawn(8)
        fits = (
            nisrun.fit(sample_autoregressive(rng, shape, 0.95), 3, seed=seed, overrides=overrides)
            for seed, rng in enumerate(rngs)
        )
        print_range(f"AR(1), a = 0.95, {shape}: ΔJ", (fit.delta_j for fit in fits), "mean 0")


def check_nonlinear(directory: Path) -> None:
    for system, measure, target in (
        (sample_henon, "skill", "≥ 0.85"),
        (sample_curved_surface, "skill_kept", "≥ 0.9"),
    ):
        values, changes = [], []
        for rng in np.random.default_rng(SEED).spawn(3):
            x = system(rng, 8000)
            p = x.shape[1]
            rescaled_x = x * 10 ** rng.uniform(-4, 4, p) + rng.normal(0, 100, p)
            fit, rescaled = nisrun.fit(x, 2), nisrun.fit(rescaled_x, 2)
            values.append(fit.summary[measure])
            changes.append(rescaled.delta_j - fit.delta_j)
        print_range(f"{system.__name__}, q = 2: {measure}", values, target)
        print_range("  change in ΔJ with other units", changes, "within 0.02")


def check_discrete(directory: Path) -> None:
    for sim, sizes, micro, macro in (
        ("markov", [1, 7], 0.543564, 1),
        ("boolean", [1, 3, 3, 9], 1.148579, 1.551829),
    ):
        rows = run_sweep(directory / sim, 10, f"sim={sim}")
        with h5py.File(directory / sim / "results.h5") as file:
            groups = [file[f"runs/{job_id}/states/group"][:] for job_id in rows.run]
        print_range(
            f"{sim}: groups correct",
            (sorted(np.bincount(labels)) == sizes for labels in groups),
            "all",
        )
        errors = [*(rows.ei_bits_micro - micro), *(rows.ei_bits_macro - macro)]
        print_range("  EI − exact, in bits", errors, "within 0.02")


def check_boids(directory: Path) -> None:
    rows, distances = run_sweep(directory, 3, *FREE_BOIDS), []
    for job_id, seed in zip(rows.run, rows.seed, strict=True):
        test = run_simulator("boids", seed, start="free", delta_max=0.1).test
        predicted = nisrun.load(directory, job_id).predict(test.observed[:, 0], 50)
        error = predicted.reshape(-1, 50, 2, 8, 4).mean(3) - test.truth[:, 1:].reshape(-1, 50, 2, 4)
        distances.append(np.linalg.norm(error[..., :2], axis=-1).mean())
    print_range("free Boids, q = 8: skill kept", rows.skill_kept, "≥ 0.95")
    print_range("  distance of the centres over 50 steps", distances, "≤ 3")


def compute_life_losses(fit: Fit, simulation: Simulation) -> list[float]:
    """The log-loss of the fit, and of repeating the last generation at its training accuracy."""
    train, test = (
        sample.observed.reshape(*sample.observed.shape[:2], 36, 2, 9)
        for sample in (simulation.train, simulation.test)
    )
    before, after = train[:, :-1, :, 1] > 0, np.moveaxis(train[:, 1:], 3, -1)
    rates = np.array([after[before == on].mean(0) for on in (False, True)])
    persistence = np.moveaxis(rates[test[:, :-1, :, 1].astype(int)], -1, 3).reshape(-1, 648)
    actual, current = test[:, 1:].reshape(-1, 648), test[:, :-1].reshape(-1, 648)
    return [
        -np.log(np.where(actual > 0, p, 1 - p).clip(1e-7)).mean()
        for p in (fit.predict(current)[:, 0], persistence)
    ]


def check_life(directory: Path) -> None:
    """The macro model is the default one; no micro network is trained, as none is scored."""
    rows = run_sweep(directory, 3, "sim=life", "train.micro=linear")
    for pattern, target in (("random", "≤ 0.65"), ("glider", "")):
        model, baseline = np.transpose(
            [
                compute_life_losses(
                    nisrun.load(directory, job_id),
                    run_simulator("life", seed, test_pattern=pattern),
                )
                for job_id, seed in zip(rows.run, rows.seed, strict=True)
            ]
        )
        title = f"Life, {pattern}: log-loss {model.mean():.4f} / {baseline.mean():.4f}"
        print_range(title, model / baseline, target)


def check_scales(directory: Path) -> None:
    for target, *overrides in (
        *(("2", "sim=sir"), ("2", "sim=spring"), ("1", "sim=markov"), ("1", "sim=boolean")),
        ("6 to 8", *FREE_BOIDS),
    ):
        run_sweep(output_directory := directory / overrides[0][4:], 2, *overrides, "q=auto")
        print_range(
            f"{overrides[0]}: best q",
            nisrun.read_results(output_directory, "verdict").best_q,
            target,
        )


SECTIONS = {
    "sir": check_sir,
    "linear": check_linear,
    "short": check_short_recordings,
    "nonlinear": check_nonlinear,
    "discrete": check_discrete,
    "boids": check_boids,
    "life": check_life,
    "scales": check_scales,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    for name in parser.parse_args().sections:
        with tempfile.TemporaryDirectory() as directory:
            SECTIONS[name](Path(directory))


if __name__ == "__main__":
    main()
