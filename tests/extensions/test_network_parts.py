"""A user's flow, dynamics and loss term get the training and the measures of NIS+."""

import pickle
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import nisrun
from benchmarks.systems import Planted, sample_henon
from nisrun.training.trainer import Trainer
from processes import run_command
from support import SMALL, create_tasks, run_job
from user_code import Flow, create_dynamics, create_loss

PARTS = {"model.flow": Flow, "model.dynamics": create_dynamics, "model.loss": create_loss}
NAMED_PARTS = [f"+{key}=user_code.{value.__name__}" for key, value in PARTS.items()]
FEW_STEPS = "train.steps=6", "train.first_stage=3", "train.hidden=8", "train.restarts=1"
TWO_FOLDS = {"scan.folds": 2}
TUTORIAL = Path(__file__).parents[2] / "docs/tutorial-networks.md"


@pytest.fixture(scope="module")
def henon():
    return sample_henon(np.random.default_rng(0), 2000)


@pytest.fixture(scope="module")
def fitted(henon):
    return nisrun.fit(henon, 2, train="quick", overrides=PARTS | TWO_FOLDS | {"train.steps": 250})


def fit_quickly(x, q=2, **parts):
    overrides = {f"model.{name}": part for name, part in parts.items()} | TWO_FOLDS
    return nisrun.fit(x, q, model="nisplus", train="quick", overrides=overrides)


def test_tutorial_compares_its_parts_with_nisplus_in_a_sweep(tmp_path, monkeypatch):
    text = TUTORIAL.read_text("utf-8")
    module, *scripts = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert len(module.splitlines()) < 40
    (tmp_path / "my_parts.py").write_text(module)
    arguments = shlex.split(re.findall(r"^    nisrun (.*)", text, re.MULTILINE)[0])
    status, error = run_command(*arguments, *SMALL, "train=quick", cwd=tmp_path)
    assert status == 0, error
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    exec("".join(scripts), names := {})
    rows, curves = names["rows"], names["curves"]
    expected = ["nisplus", "nisplus+loss", "nisplus+flow", "nisplus+flow+loss"]
    assert list(rows.fitted_model) == expected
    assert rows.j.nunique() == 4
    assert (rows.skill_kept > 0.95).all()
    assert (curves.loss_user.dropna() > 0).all()
    assert curves.j.iloc[-1] == rows.j.iloc[-1]


def test_parts_get_both_stages_and_learn(fitted):
    curves = fitted.get_table("curves").query("scale == 'macro'")
    assert fitted.summary["fitted_model"] == "nisplus+flow+dynamics+loss"
    assert fitted.summary["skill"] > 0.7  # the linear model has 0.2
    assert set(curves.stage) == {1, 2}
    rounds = curves.dropna(subset="loss")
    np.testing.assert_allclose(rounds.filter(like="loss_").sum(axis=1), rounds.loss)
    assert fitted.attributions.shape == (2, 6)


def test_parts_are_saved_and_loaded_with_their_buffers(fitted, henon, tmp_path):
    fitted.save(path := tmp_path / "model.h5")
    loaded = nisrun.load(path, overrides=PARTS)
    np.testing.assert_array_equal(loaded.predict(henon[:9], 3), fitted.predict(henon[:9], 3))
    (norm,) = [
        m for m in loaded.model.base.network.levels[0].dynamics.modules() if hasattr(m, "eps")
    ]
    assert norm.running_mean.any()

    def create_other_dynamics(p, q):
        dynamics = create_dynamics(p, q)
        dynamics[2] = nn.ReLU()
        return dynamics

    for overrides, message in (
        ({}, r"\+model.flow=NAME"),
        (PARTS | {"model.dynamics": nn.Linear(2, 2)}, "does not have the layers"),
        (PARTS | {"model.dynamics": create_other_dynamics}, "give other outputs"),
        (PARTS | {"train.steps": 3}, "does not apply to a stored model"),
    ):
        with pytest.raises(nisrun.NisrunError, match=message):
            nisrun.load(path, overrides=overrides)


def test_random_numbers_depend_on_the_seed_alone():
    tasks = [create_tasks(*SMALL, *FEW_STEPS, *NAMED_PARTS, f"seed={k}")[0] for k in (0, 1, 2)]
    state = torch.get_rng_state()
    alone = Trainer().train(tasks[:1])[tasks[0]]
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(3)
    trainer = Trainer(thread_count=3)
    together = trainer.map(lambda task: trainer.train([task])[task], tasks)
    np.testing.assert_equal(together[0].curve, alone.curve)
    assert together[1].curve[-1] != alone.curve[-1]


def test_loss_term_changes_the_model_even_at_a_cost_in_error():
    rng = np.random.default_rng(0)
    x = Planted(rng, 1, 4).sample(rng, 2000)

    def create_penalty(p, q):
        return lambda batch: 5 * (batch.y - 1).square()

    means = [
        fit_quickly(x, 1, **parts).model.base.encode(x).mean()
        for parts in ({}, {"loss": create_penalty})
    ]
    np.testing.assert_allclose(means, [0, 1], atol=0.25)


def test_loss_term_may_use_autograd_and_its_own_weights(henon):
    class JacobianPenalty(nn.Module):
        def __init__(self, p, q):
            super().__init__()
            self.offset, self.fixed = (
                nn.Parameter(torch.ones(1)),
                nn.Parameter(torch.ones(1), False),
            )

        def forward(self, batch):
            assert self.fixed.item() == 1
            assert (batch.x_predicted.shape, batch.weights.shape) == (
                batch.x.shape,
                (len(batch.y),),
            )
            (slope,) = torch.autograd.grad(batch.y_predicted.sum(), batch.y, create_graph=True)
            return 1e-4 * slope.square().mean() + self.offset.square()

    with torch.no_grad():
        curves = fit_quickly(henon, loss=JacobianPenalty).get_table("curves")
    first, *_, last = curves.query("scale == 'macro'").loss_user.dropna()
    assert last < first / 2


class Variant(nn.Linear):
    """relu(y) · W + b, written in several ways."""

    def __init__(self, style, p, q):
        super().__init__(q, q)
        self.style = style

    def forward(self, y):
        if self.style == "replaces data":
            self.weight.data = self.weight.data.clamp(-9, 9)
        y = y.relu_() if self.style == "in place" else y.relu()
        return super().forward(y) + (0.1 * torch.randn_like(y) if self.style == "noisy" else 0)


@pytest.mark.parametrize(
    "styles", [("plain", "in place"), ("plain", "replaces data"), ("noisy", "noisy")]
)
def test_equivalent_modules_give_the_same_result(henon, styles):
    overrides = {"train.steps": 30, "train.micro": "linear"}
    first, second = (
        nisrun.fit(henon, 2, train="quick", overrides=overrides | {"model.dynamics": factory})
        for factory in (partial(Variant, style) for style in styles)
    )
    np.testing.assert_equal(first.summary, second.summary)


def test_result_with_a_loss_term_can_be_pickled(henon):
    def create_second_stage_term(p, q):
        return lambda batch: batch.y.square() if batch.stage == 2 else 0

    fit = fit_quickly(henon, loss=create_second_stage_term)
    terms = fit.get_table("curves").groupby("stage").loss_user.max()
    assert terms[1] == 0 < terms[2]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).encode(henon), fit.encode(henon))


def test_flow_that_starts_as_a_permutation_starts_as_the_linear_model():
    class Reversal(nn.Module):
        def forward(self, z):
            return 2 * z.flip(1) + 1

        def inverse(self, z):
            return (z.flip(1) - 1) / 2

    rng = np.random.default_rng(0)
    x = Planted(rng, 2, 5).sample(rng, 2000)
    errors = (fit_quickly(x, **p).get_table("curves").error[0] for p in ({}, {"flow": Reversal()}))
    assert next(errors) == pytest.approx(next(errors), rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        "train=paper train.batch=16",
        "q=auto scan.folds=2 measures.compare=[psi,svd] measures.equations=true",
        "sim=markov",
        "sim=boids train.stacked=true sim.trajectories=8 sim.test_trajectories=4",
        "sim=life sim.trajectories=6 sim.test_trajectories=3",
        "model=vaeplus +model.flow=null",
        "model=nn +model.flow=null",
    ],
)
def test_parts_suit_every_recipe_and_system(options):
    row = run_job(*SMALL, *FEW_STEPS, *NAMED_PARTS, *options.split()).rows[0]
    assert row["fitted_model"].endswith("+dynamics+loss")
    assert np.isfinite([row[name] for name in ("delta_j", "mae_rollout", "psi")]).all()


class IdentityFlow(nn.Identity):
    def inverse(self, z):
        return z


class Irreversible(nn.Linear):
    def inverse(self, z):
        return z


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"flow": lambda p, q: nn.Linear(p, p)}, "with the method inverse"),
        ({"flow": lambda p, q: Irreversible(p, p)}, "not invertible"),
        ({"flow": lambda p, q: nn.Linear(p, q)}, r"not to \[64, 2\]"),
        ({"dynamics": lambda q: nn.Linear(q, q)}, r"a function of \(p, q\)"),
        ({"dynamics": lambda p, q: None}, "must return a torch.nn.Module"),
        ({"loss": lambda p, q: 1.0}, "a function of a batch"),
        ({"loss": lambda p, q: lambda batch: 1.0}, "must be a tensor"),
        ({"loss": lambda p, q: lambda batch: batch.y.log()}, "check model.loss for NaN"),
        ({"flow": IdentityFlow, "dynamics": nn.Identity}, "no weights to train"),
        ({"flow": Flow, "encoder": partial(nn.Linear)}, "conflicts with model.encoder"),
    ],
)
def test_faulty_part_is_named(henon, parts, message):
    with pytest.raises(nisrun.NisrunError, match=message):
        fit_quickly(henon, **parts)


def test_command_applies_a_model_with_its_parts(cli, henon):
    np.save("x.npy", henon)
    assert cli("sim=file", "sim.path=x.npy", "q=2", *FEW_STEPS, *NAMED_PARTS, "out=o")[0] == 0
    assert "nisplus+flow+dynamics+loss" in Path("o/report.html").read_text("utf-8")
    assert "+model.flow=NAME" in cli("apply", "o", "sim.path=x.npy")[2]
    assert cli("apply", "o", "sim.path=x.npy", *NAMED_PARTS, "out=a")[0] == 0
    expected = nisrun.load("o", overrides=PARTS).encode(henon)
    np.testing.assert_allclose(pd.read_csv("a/macro.csv")[["y1", "y2"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("option", "source"),
    [
        ("+model.flow=faulty.create", "def create(p, q):\n    return undefined_name"),
        ("+model.encoder=faulty.create", "def create(p, q):\n    return undefined_name"),
        ("+model.loss=faulty.create", "def create(p, q):\n    return lambda batch: undefined_name"),
        ("plugins=[faulty]", "\nundefined_name"),
    ],
)
def test_error_in_a_users_module_shows_its_traceback(tmp_path, option, source):
    (tmp_path / "faulty.py").write_text(source)
    status, error = run_command(*SMALL, *FEW_STEPS, option, "report=false", cwd=tmp_path)
    assert status == 1
    assert 'faulty.py", line 2' in error
    assert "NameError" in error.splitlines()[-1]
