"""The plain training loop: ordinary PyTorch on one replica, for networks with a user's parts."""

from collections import defaultdict

import torch

from nisrun.models.process_state import seed_user_code
from nisrun.training.objective import Objective
from nisrun.training.replica import Replica
from nisrun.training.rounds import RoundResult, compute_rates, draw_batches


def run_plain_round(replica: Replica, step_count: int, device: str) -> RoundResult:
    """Take `step_count` steps of AdamW. On built-in parts, this equals `BatchOptimizer`."""
    train, batches = replica.task.train, draw_batches([replica], step_count, device)
    seed = int(replica.create_rng(3).integers(2**63))
    with seed_user_code(seed, device), torch.enable_grad():
        state = replica.optimizer_state.to(device, copy=True)
        replica.network.to(device)
        network = replica.load_weights(state[0]).train()
        parameters = [parameter.requires_grad_() for parameter in network.list_trained_parameters()]
        optimizer = torch.optim.AdamW(
            parameters,
            betas=replica.constants.adam_betas,
            weight_decay=train.weight_decay,
            foreach=True,
        )
        moments = (network.split_weights(moment[None]) for moment in state[1:])
        for parameter, first, second in zip(parameters, *moments, strict=False):
            step = torch.tensor(float(replica.state.update_count))
            optimizer.state[parameter] = {"step": step, "exp_avg": first, "exp_avg_sq": second}
        initial_error = torch.tensor([replica.initial_error], device=device)
        objective = Objective(replica.task, network, replica.stage.number, initial_error)
        weight_sum = torch.zeros_like(network.flatten_weights())
        mean_terms: dict[str, float] = defaultdict(float)

        for batch, rate in zip(batches, compute_rates(replica, step_count), strict=True):
            optimizer.param_groups[0]["lr"] = float(rate)
            optimizer.zero_grad()
            terms = objective(batch)
            torch.stack(list(terms.values())).sum().backward()
            if train.clip:
                torch.nn.utils.clip_grad_norm_(parameters, train.clip, foreach=True)
            optimizer.step()
            weight_sum += network.flatten_weights()  # a module may have replaced a `.data`
            for name, value in terms.items():
                mean_terms[name] += value.item() / step_count

        optimizer.zero_grad()
        last_weights = network.eval().requires_grad_(False).cpu().flatten_weights()
        state, mean_weights = state.cpu(), (weight_sum / step_count).cpu()
    trained_count = sum(parameter.numel() for parameter in parameters)
    state[0, : len(last_weights)] = last_weights
    # Buffers keep their last values, and are not averaged.
    mean_weights = torch.cat([mean_weights[:trained_count], state[0, trained_count:]])
    return RoundResult(state, mean_weights, dict(mean_terms))
