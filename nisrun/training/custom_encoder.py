"""Train a user's own encoder in a plain loop."""

import copy
import threading

import numpy as np
import torch
from torch import Tensor, nn

from nisrun.core.errors import DataError, NisrunError, SettingError
from nisrun.core.plugins import import_object
from nisrun.core.types import Row
from nisrun.models.regression_model import RegressionModel
from nisrun.training.regression import fit_regression_model
from nisrun.training.task import Task

_GLOBAL_RNG_LOCK = threading.Lock()  # a user's module draws from PyTorch's global generator


class Predictor(nn.Module):
    """x ↦ the next micro state, through the normalised output of `encoder`."""

    def __init__(self, encoder: nn.Module, p: int, q: int, hidden: int) -> None:
        super().__init__()
        self.encoder, self.norm = encoder, nn.BatchNorm1d(q, affine=False)
        self.linear = nn.Linear(q, p)
        self.mlp = nn.Sequential(
            *(nn.Linear(q, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()),
            nn.Linear(hidden, p),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.encoder(x).reshape(len(x), -1))
        return self.linear(y) + self.mlp(y)


def _create_encoder(task: Task) -> nn.Module:
    """A float32 encoder from the task's factory, checked on two frames."""
    model, p = task.model, task.fold.p
    assert model.encoder
    factory = model.encoder_factory or import_object(model.encoder, "model.encoder")
    try:
        encoder = factory(p, task.q).cpu().float().eval()
        shape = tuple(encoder(torch.zeros(2, p)).shape)
    except NisrunError:
        raise
    except Exception as error:
        raise SettingError(
            f"The encoder {model.encoder} must be a torch.nn.Module that reads [n, {p}] inputs "
            f"({type(error).__name__}: {error!s:.200})."
        ) from error
    if shape != (2, task.q) and (shape, task.q) != ((2,), 1):
        raise SettingError(
            f"The encoder {model.encoder} maps [2, {p}] to {list(shape)}, but q={task.q}."
        )
    return encoder


def _train_predictor(predictor: Predictor, task: Task, device: str) -> list[Row]:
    """Minimise the prediction error, and load the weights that were best on validation data."""
    fold, train, constants = task.fold, task.train, task.fold.constants
    rng = np.random.default_rng([task.seed, 4])
    validation = fold.validation.subsample(constants.validation_pairs)
    optimizer = torch.optim.AdamW(predictor.parameters(), train.lr, weight_decay=train.weight_decay)

    def compute_loss(rows: np.ndarray) -> Tensor:
        x, x_next = (task.get_inputs(fold.train, rows + t).to(device) for t in (0, fold.lag))
        residual = predictor(x) - x_next
        absolute = fold.kind == "continuous" and fold.loss == "absolute"
        return residual.abs().mean() if absolute else residual.square().mean()

    curve: list[Row] = []
    best_state, best_error, stale_rounds = predictor.state_dict(), np.inf, 0
    for start in range(0, train.steps, train.refresh):
        predictor.train()
        stop = min(start + train.refresh, train.steps)
        for rows in rng.choice(fold.train.rows, (stop - start, max(task.batch_size, 2))):
            optimizer.zero_grad()
            compute_loss(rows).backward()
            nn.utils.clip_grad_norm_(predictor.parameters(), train.clip or np.inf)
            optimizer.step()
        predictor.eval()
        with torch.no_grad():
            error = float(compute_loss(validation.rows))
        if not np.isfinite(error):
            raise DataError(f"Training diverged by step {stop}; lower train.lr.")
        curve.append({"step": stop, "stage": 1, "error": error, "j_validation": np.nan})
        is_progress = error < best_error * (1 - constants.min_error_progress)
        stale_rounds = 0 if is_progress else stale_rounds + 1
        if error < best_error:
            best_state, best_error = copy.deepcopy(predictor.state_dict()), error
        if stale_rounds >= 2 * train.patience:
            break
        for group in optimizer.param_groups:
            group["lr"] *= 1 if is_progress else constants.rate_decay
    predictor.load_state_dict(best_state)
    return curve


def train_custom_encoder(task: Task, device: str) -> tuple[RegressionModel, list[Row]]:
    """Train the encoder for prediction, then fit the macro step and the decoder in closed form.

    An encoder without trainable weights is used as it is. Returns the model and its curve.
    """
    if task.fold.lattice:
        raise SettingError("model.encoder does not apply to a lattice.")
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(task.seed % (2**63 - 1))
        encoder, curve = _create_encoder(task), []
        if any(parameter.requires_grad for parameter in encoder.parameters()):
            predictor = Predictor(encoder, task.fold.p, task.q, task.train.hidden)
            curve = _train_predictor(predictor.to(device), task, device)
    encoder.cpu().eval().requires_grad_(False)
    return fit_regression_model(encoder, task.fold, task.model.name), curve
