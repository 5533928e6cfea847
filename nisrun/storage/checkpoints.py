"""Saved training state, from which an interrupted run continues to the same result."""

import hashlib
import json
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import h5py
import torch

from nisrun.storage.files import write_hdf5_atomically
from nisrun.training.replica import Replica, TrainingState
from nisrun.training.stages import list_stages

INTERVAL_SECONDS = 10.0


class Checkpoints:
    """One file for each replica and stage, written every ten seconds; short trainings write none.

    Only the code that wrote a file reads it, as `code_hash` is part of its name.
    """

    def __init__(self, directory: Path, code_hash: str) -> None:
        self.directory, self.code_hash = directory, code_hash
        self._unsaved: dict[Replica, None] = {}
        self._paths: set[Path] = set()
        self._saved_at = time.monotonic()

    def _get_path(self, replica: Replica) -> Path:
        key = self.code_hash + replica.task.training_key
        digest = hashlib.sha256(key.encode()).hexdigest()[:20]
        return (
            self.directory
            / f"{digest}-{replica.index}-{list_stages(replica.task).index(replica.stage)}"
        )

    def restore_replica(self, replica: Replica) -> None:
        if replica.state.is_done or not self.directory.is_dir():
            return
        path = self._get_path(replica)
        try:
            with h5py.File(path, locking=False) as file:
                replica.optimizer_state = torch.tensor(file["optimizer_state"][:])
                replica.best_weights = torch.tensor(file["best_weights"][:])
                replica.state = TrainingState(**json.loads(file["state"][()]))
        except FileNotFoundError:
            return
        self._paths.add(path)

    def save_replicas(self, replicas: Iterable[Replica]) -> None:
        """Mark these replicas as changed, and write all such once the interval has passed."""
        self._unsaved |= dict.fromkeys(replicas)
        if time.monotonic() - self._saved_at < INTERVAL_SECONDS:
            return
        for replica in self._unsaved:
            self._paths.add(path := self._get_path(replica))
            with write_hdf5_atomically(path) as file:
                file["optimizer_state"] = replica.optimizer_state.numpy()
                file["best_weights"] = replica.best_weights.numpy()
                file["state"] = json.dumps(asdict(replica.state))
        self._unsaved, self._saved_at = {}, time.monotonic()

    def delete_files(self) -> None:
        """Delete what was saved or restored here, once the results are stored."""
        for path in self._paths:
            path.unlink(missing_ok=True)
