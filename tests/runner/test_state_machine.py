"""After any sequence of edits, failures and kills, /summary is current and no result is lost."""

import itertools
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import nisrun
from nisrun.runner import identity

SETTINGS = ["sim=file", "sim.path=data/*/*.npy", "sim.group=folder", "q=1", "train.steps=0"]
SETTINGS += ["report=false", "workers=1", "device=cpu"]
SEEDS = (0, 1, 2)
COMMANDS = ("run", "run", "collect", "run_without_input", "run_on_invalid_input", "kill_run")
CHANGES = ("edit_input", "edit_input", "move_file", "change_code", "delete_jobs", "delete_sweeps")


class OutputDirectoryMachine:
    """Applies operations to the directory `out`, and tracks what /summary must hold.

    A version is the state of the data and the code. Each has few values, so earlier ones recur.
    """

    def __init__(self, cli, monkeypatch, rng):
        self.cli, self.rng = cli, rng
        self.content, self.subject, self.code = 0, "a", 0
        self.observed_version = None
        self.finished = set()  # (version, seed)
        self.result_ids = set()
        self.references = {}
        monkeypatch.setattr(identity, "compute_code_hash", lambda: f"release {self.code}")
        for index, name in enumerate(("a/1", "a/2", "b/3", "c/4", "d/5", "e/6")):
            self.write_recording(name, index + 10)
        self.write_recording("a/1", self.content)

    @property
    def version(self):
        return self.content, self.subject, self.code

    def write_recording(self, name, seed):
        path = Path("data", f"{name}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(seed).standard_normal((81, 3))
        np.save(path, noise[1:] + noise[:-1])

    def edit_input(self):
        self.content = (self.content + self.rng.integers(1, 3)) % 3
        self.write_recording("a/1", self.content)

    def move_file(self):
        previous, self.subject = self.subject, "b" if self.subject == "a" else "a"
        Path(f"data/{previous}/2.npy").rename(f"data/{self.subject}/2.npy")

    def change_code(self):
        self.code = 1 - self.code

    def delete_jobs(self):
        shutil.rmtree("out/jobs", ignore_errors=True)

    def delete_sweeps(self):
        shutil.rmtree("out/sweeps", ignore_errors=True)

    def choose_seeds(self):
        return self.rng.choice(SEEDS, self.rng.integers(1, 3), replace=False).tolist()

    def run_command(self, seeds, out="out"):
        return self.cli("-m", *SETTINGS, f"seed={','.join(map(str, seeds))}", f"out={out}")[0]

    def run(self, seeds=None):
        seeds = seeds or self.choose_seeds()
        assert self.run_command(seeds) == 0
        self.observed_version = self.version
        self.finished |= {(self.version, seed) for seed in seeds}
        if self.version not in self.references:
            out = f"reference{len(self.references)}"
            assert self.run_command(SEEDS, out) == 0
            self.references[self.version] = nisrun.read_results(out)

    def collect(self):
        self.cli("collect", "out")

    def run_without_input(self):
        Path("data").rename("renamed")
        assert self.run_command(self.choose_seeds()) == 1
        Path("renamed").rename("data")

    def run_on_invalid_input(self):
        np.save("data/a/1.npy", np.zeros((80, 3, 2, 2, 2)))
        assert self.run_command(self.choose_seeds()) == 1
        self.observed_version = "invalid"
        self.write_recording("a/1", self.content)

    def kill_run(self):
        """Kill all processes in the middle of a random write, and then resume."""
        seeds, write_count = self.choose_seeds(), self.rng.integers(4)

        def run_until_killed():
            os.setsid()
            counter = itertools.count()
            os.fsync = lambda _: next(counter) < write_count or os.killpg(0, signal.SIGKILL)
            self.run_command(seeds)

        process = multiprocessing.get_context("fork").Process(target=run_until_killed)
        process.start()
        process.join()
        self.run(seeds)

    def check_invariants(self):
        summary = nisrun.read_results("out")
        successes = summary[summary.status == "ok"].sort_values("seed", ignore_index=True)
        seeds = [seed for seed in SEEDS if (self.observed_version, seed) in self.finished]
        assert list(successes.seed) == seeds
        assert summary.seed.is_unique
        if seeds:
            expected = self.references[self.observed_version].drop(columns="seconds").iloc[seeds]
            pd.testing.assert_frame_equal(
                successes[expected.columns],
                expected.reset_index(drop=True),
                check_dtype=False,
                check_exact=True,
            )
            assert list(nisrun.read_results("out", "tables/mae")["count"]) == [len(seeds)]
        self.result_ids |= set(successes.run)
        with h5py.File("out/results.h5") as file:
            assert {run for run in file["runs"] if "model" in file["runs"][run]} == self.result_ids
            superseded = (
                {run.decode() for run in file["superseded"]["run"]}
                if "superseded" in file
                else set()
            )
            assert self.result_ids <= superseded | set(summary.run)
        assert not list(Path("out").rglob("*.tmp"))


@pytest.mark.parametrize("seed", range(int(os.environ.get("NISRUN_STATE_MACHINE_SEEDS", 2))))
def test_summary_equals_a_fresh_run_after_random_operations(cli, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    machine = OutputDirectoryMachine(cli, monkeypatch, rng)
    machine.run()
    machine.check_invariants()
    for command in rng.permutation(COMMANDS * 2):
        for change in rng.choice(CHANGES, rng.integers(3)):
            getattr(machine, change)()
        getattr(machine, command)()
        machine.check_invariants()
