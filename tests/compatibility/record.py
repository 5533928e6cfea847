"""Write the format 1 fixtures. Run it with release 0.1.0 (commit 78d3da3) installed.

    python tests/compatibility/record.py

For each case it stores `<case>.h5`, the command's results.h5, and in `outputs.npz` the stored
model's inputs, encodings and predictions. `model.h5` is a file of `Fit.save`.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

import nisrun

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
COMMON_OVERRIDES = "train.hidden=8 measures.example_steps=3 report=false device=cpu"
SHORT_TRAINING = "train.steps=60 train.first_stage=40 train.refresh=20"
SIR = f"sim.trajectories=200 sim.test_trajectories=30 {SHORT_TRAINING}"
CASES = {
    "continuous": f"sim=file sim.path=henon.npy q=2 {SHORT_TRAINING}",
    "paper": f"train=paper train.batch=50 {SIR}",
    "vae": f"model=vaeplus train=short {SIR}",
    "nn": f"model=nn noise.sigma=0.0001 {SIR}",
    "discrete": f"sim=boolean sim.trajectories=4000 sim.test_trajectories=100 {SHORT_TRAINING}",
    "lattice": f"sim=life sim.trajectories=12 sim.test_trajectories=3 {SHORT_TRAINING}",
    "stacked": "sim=boids train.stacked=true sim.trajectories=12 sim.test_trajectories=4 "
    f"sim.test_steps=10 {SHORT_TRAINING}",
    "scan": "sim=file sim.path=first.npy train.steps=0",
    "contrast": "sim=file sim.path=first.npy contrast=second.npy q=1 train.steps=0",
}


def write_recordings(directory):
    """Write a noisy Hénon map, and two samples of one slow variable in five channels."""
    rng = np.random.default_rng(0)
    states = np.full((900, 2), 0.1)
    for t in range(1, len(states)):
        x, y = states[t - 1]
        states[t] = 1 - 1.4 * x * x + y, 0.3 * x
    noise = 0.02 * rng.standard_normal((len(states), 4))
    np.save(directory / "henon.npy", states @ rng.standard_normal((2, 4)) + noise)
    for name, coefficient in (("first", 0.9), ("second", 0.6)):
        latent = rng.standard_normal((4, 200, 1))
        for t in range(1, 200):
            latent[:, t] += coefficient * latent[:, t - 1]
        np.save(directory / f"{name}.npy", latent + 2 * rng.standard_normal((4, 200, 5)))


def get_arguments(case):
    return [*CASES[case].split(), *COMMON_OVERRIDES.split(), f"out={case}"]


def main():
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    outputs = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_recordings(directory)
        for case in CASES:
            command = [sys.executable, "-m", "nisrun", *get_arguments(case)]
            subprocess.run(command, cwd=directory, check=True)
            path = shutil.copy(directory / case / "results.h5", FIXTURE_DIRECTORY / f"{case}.h5")
            with h5py.File(path) as file:
                (run,) = file["runs"].values()
                x = run["examples/observed"][0, :2]
            fit = nisrun.load(path)
            outputs[f"{case}/x"], outputs[f"{case}/encoded"] = x, fit.encode(x)
            outputs[f"{case}/decoded"] = fit.decode(fit.encode(x))
            outputs[f"{case}/predicted"] = fit.predict(x, steps=3)
    nisrun.load(FIXTURE_DIRECTORY / "continuous.h5").save(FIXTURE_DIRECTORY / "model.h5")
    np.savez_compressed(FIXTURE_DIRECTORY / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
