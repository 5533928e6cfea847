"""The settings that the papers' protocols and the figures use."""

import numpy as np
import pytest

from nisrun.core.errors import NisrunError
from nisrun.training.initialization import initialize_networks
from support import SMALL, create_tasks, run_job

TINY = *SMALL, "train.hidden=4", "train.batch=16", "train.steps=4", "train.refresh=2"


def test_paper_sir_starts_from_normal_weights_and_negated_backward_step():
    network = initialize_networks(create_tasks("train=paper", *SMALL)[0])[0]
    parameters = dict(network.named_parameters())
    weights = np.concatenate([p.ravel() for name, p in parameters.items() if "weight" in name])
    assert (weights.mean(), weights.std()) == pytest.approx((0, 0.1), abs=0.003)
    assert not any(p.any() for name, p in parameters.items() if "bias" in name)
    np.testing.assert_array_equal(network.levels[0].backward_dynamics.matrix[0], -np.eye(4))


def test_initial_seed_shares_weights_across_seeds_and_with_plus_model():
    first, second = (
        initialize_networks(create_tasks("train=paper", "train.initial_seed=0", *SMALL, *each)[0])[
            0
        ]
        for each in (["model=nis", "seed=1"], ["model=nisplus", "seed=2"])
    )
    for name, parameter in first.named_parameters():
        np.testing.assert_array_equal(parameter, second.get_parameter(name))


def test_zero_first_stage_starts_in_second_stage():
    result = run_job("train=paper", *TINY, "train.first_stage=0")
    assert {row["stage"] for row in result.tables["curves"] if row["step"]} == {2}


def test_linear_micro_baseline_leaves_macro_model_unchanged():
    separate, linear = (
        run_job("train=paper", *TINY, f"train.micro={name}").rows[0]
        for name in ("separate", "linear")
    )
    assert linear["j"] == separate["j"]
    assert linear["j_micro"] == pytest.approx(run_job(*SMALL, "train.steps=0").rows[0]["j_micro"])


def test_micro_level_shares_one_training_with_the_stack():
    options = "train=paper", *TINY, "train.stacked=true", "q=1"
    (task,) = set(create_tasks(*options))
    assert task.scales == (4, 2, 1)
    assert [row["q"] for row in run_job(*options).rows] == [1, 2]


def test_input_scale_multiplies_standardized_inputs():
    task = create_tasks("train=paper", *SMALL, "train.raw_units=false", "train.input_scale=0.0625")[
        0
    ]
    inputs = task.get_inputs(task.fold.train, task.fold.train.rows[None])[0]
    np.testing.assert_allclose(inputs.std(0), 1 / 16, rtol=0.02)


@pytest.mark.parametrize(("model", "is_noisy"), [("nis", True), ("vae", False)])
def test_recorded_rollout_error_decodes_only_flows_with_noise(model, is_noisy):
    result = run_job("train=paper", *TINY, f"model={model}", "measures.rollouts=true")
    last = [row for row in result.tables["watched"] if row["scale"] == "macro"][-1]
    assert (last["mae_rollout"] > result.rows[0]["mae_rollout"] + 1e-6) == is_noisy


@pytest.mark.parametrize(
    "options",
    [
        "train.initial_std=0.1",
        "train.input_scale=2",
        "train.initial_seed=0 train=paper train.initial_std=null",
        "train.decoded_backward=true",
        "train.time_slices=2",
        "train.time_slices=3 train=paper",
        "train.time_slices=2 train=paper train.stacked=true",
    ],
)
def test_conflicting_setting_raises_error_with_its_key(options):
    with pytest.raises(NisrunError, match=options.partition("=")[0]):
        create_tasks(*SMALL, *options.split())
