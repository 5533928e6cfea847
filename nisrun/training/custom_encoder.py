"""Train a user's own encoder in a plain loop."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from nisrun.core.errors import DataError, SettingError
from nisrun.core.plugins import translate_user_errors
from nisrun.core.types import Row
from nisrun.models.process_state import seed_user_code
from nisrun.models.user_parts import create_module
from nisrun.training.regression import fit_regression_model
from nisrun.training.results import TrainingResult
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer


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
    encoder = create_module(model.resolve_factories()["encoder"], p, task.q, "model.encoder")
    with (
        translate_user_errors(
            f"The encoder {model.encoder} must be a torch.nn.Module that reads [n, {p}] inputs"
        ),
        torch.no_grad(),
    ):
        shape = tuple(encoder(torch.zeros(2, p)).shape)
    if shape != (2, task.q) and (shape, task.q) != ((2,), 1):
        raise SettingError(
            f"The encoder {model.encoder} maps [2, {p}] to {list(shape)}, but q={task.q}."
        )
    return encoder


def _train_predictor(predictor: Predictor, task: Task, trainer: Trainer) -> list[Row]:
    """Minimise the prediction error, and load the weights that were best on validation data."""
    fold, train, constants = task.fold, task.train, task.fold.constants
    rng = np.random.default_rng([task.seed, 4])
    validation = fold.validation.subsample(constants.validation_pairs)
    optimizer = torch.optim.AdamW(predictor.parameters(), train.lr, weight_decay=train.weight_decay)

    def compute_loss(rows: np.ndarray) -> Tensor:
        x, x_next = (
            task.get_inputs(fold.train, rows + t).to(trainer.device) for t in (0, fold.lag)
        )
        residual = predictor(x) - x_next
        absolute = fold.kind == "continuous" and fold.loss == "absolute"
        return residual.abs().mean() if absolute else residual.square().mean()

    curve: list[Row] = []
    best_state, best_error, stale_rounds = predictor.state_dict(), np.inf, 0
    for start in range(0, train.steps, train.refresh):
        predictor.train()
        stop, losses = min(start + train.refresh, train.steps), []
        for rows in rng.choice(fold.train.rows, (stop - start, max(task.batch_size, 2))):
            optimizer.zero_grad()
            (loss := compute_loss(rows)).backward()
            losses.append(loss.item())
            nn.utils.clip_grad_norm_(predictor.parameters(), train.clip or np.inf)
            optimizer.step()
        predictor.eval()
        with torch.no_grad():
            error = float(compute_loss(validation.rows))
        if not np.isfinite(error):
            raise DataError(f"Training diverged by step {stop}; lower train.lr.")
        means = dict.fromkeys(("loss", "loss_prediction"), float(np.mean(losses)))
        curve.append({"step": stop, "stage": 1, **means, "validation_loss": error, "error": error})
        trainer.report_round(len(losses), task, curve[-1])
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


def train_custom_encoder(task: Task, trainer: Trainer) -> TrainingResult:
    """Train the encoder for prediction, then fit the macro step and the decoder in closed form.

    An encoder without trainable weights is used as it is.
    """
    if task.fold.lattice:
        raise SettingError("model.encoder does not apply to a lattice.")
    with seed_user_code(task.seed, trainer.device), torch.enable_grad():
        encoder, curve = _create_encoder(task), []
        if any(parameter.requires_grad for parameter in encoder.parameters()):
            predictor = Predictor(encoder, task.fold.p, task.q, task.train.hidden)
            curve = _train_predictor(predictor.to(trainer.device), task, trainer)
        encoder.cpu().eval().requires_grad_(False)
    best_step = min(curve, key=lambda row: row["error"])["step"] if curve else 0
    model = fit_regression_model(encoder, task.fold, task.model.name)
    return TrainingResult(task, [model], curve, best_step=best_step)
