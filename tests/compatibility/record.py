"""Write the fixtures of a stored format. Run it with the release that wrote that format installed.

    python tests/compatibility/record.py 1    # commit 78d3da3
    python tests/compatibility/record.py 2    # commit abb218f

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
import torch

import nisrun

DIRECTORIES = {version: Path(__file__).parent / f"format{version}" for version in (1, 2)}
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
    "encoder": f"sim=file sim.path=henon.npy q=2 +model.encoder=torch.nn.Linear {SHORT_TRAINING}",
}
CASES_BY_VERSION = {1: [case for case in CASES if case != "encoder"], 2: list(CASES)}


def load_fit(path):
    has_encoder = path.stem == "encoder"
    return nisrun.load(path, **{"model": torch.nn.Linear(4, 2)} if has_encoder else {})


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
    fixtures = DIRECTORIES[version := int(sys.argv[1])]
    fixtures.mkdir(exist_ok=True)
    outputs = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_recordings(directory)
        for case in CASES_BY_VERSION[version]:
            command = [sys.executable, "-m", "nisrun", *get_arguments(case)]
            subprocess.run(command, cwd=directory, check=True)
            path = shutil.copy(directory / case / "results.h5", fixtures / f"{case}.h5")
            with h5py.File(path) as file:
                (run,) = file["runs"].values()
                x = run["examples/observed"][0, :2]
            fit = load_fit(Path(path))
            outputs[f"{case}/x"], outputs[f"{case}/encoded"] = x, fit.encode(x)
            outputs[f"{case}/decoded"] = fit.decode(fit.encode(x))
            outputs[f"{case}/predicted"] = fit.predict(x, steps=3)
    nisrun.load(fixtures / "continuous.h5").save(fixtures / "model.h5")
    np.savez_compressed(fixtures / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
