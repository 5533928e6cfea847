"""B: the papers' SIR recipe in plain eager PyTorch, one model at a time, training steps only."""

import time

import torch
from torch import Tensor, nn

SCHEDULE_STEPS, BATCH_SIZE, CHANNEL_COUNT, HIDDEN_WIDTH = 30_001, 700, 4, 64
PAIR_COUNT = 63_000
TIMING_COUNT = 6
TIMING_SECONDS = 0.5  # not a step count: two threads on a busy host can be far slower
THREAD_COUNTS = (1, 2)


def _create_mlp(width: int, *output_layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(width, HIDDEN_WIDTH), nn.LeakyReLU()),
        *(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH), nn.LeakyReLU()),
        nn.Linear(HIDDEN_WIDTH, width),
        *output_layers,
    )


class BaselineModel(nn.Module):
    """Three affine coupling layers, with forward dynamics f and backward dynamics g."""

    def __init__(self, q: int) -> None:
        super().__init__()
        self.q = q
        self.scales = nn.ModuleList(_create_mlp(CHANNEL_COUNT, nn.Tanh()) for _ in range(3))
        self.shifts = nn.ModuleList(_create_mlp(CHANNEL_COUNT) for _ in range(3))
        self.f, self.g = _create_mlp(q), _create_mlp(q)
        self.masks = torch.tensor([[0.0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]])

    def encode(self, x: Tensor) -> Tensor:
        for mask, scale, shift in zip(self.masks, self.scales, self.shifts, strict=True):
            x = x * (scale(x * mask) * (1 - mask)).exp() + shift(x * mask) * (1 - mask)
        return x[:, : self.q]

    def decode(self, y: Tensor) -> Tensor:
        x = torch.cat([y, torch.randn(len(y), CHANNEL_COUNT - self.q)], dim=1)
        for index in (2, 1, 0):
            fixed, complement = x * self.masks[index], 1 - self.masks[index]
            shift, scale = self.shifts[index](fixed), self.scales[index](fixed)
            x = (x - shift * complement) * (-scale * complement).exp()
        return x


def measure_step_seconds(q: int) -> float:
    """The mean seconds of one step of the NIS+ loss, which is nine tenths of the schedule."""
    model = BaselineModel(q)
    pairs, weights = torch.rand(PAIR_COUNT, 2, CHANNEL_COUNT), torch.ones(PAIR_COUNT, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)

    def run_step() -> None:
        indices = torch.randint(PAIR_COUNT, (BATCH_SIZE,))
        x, x_next, w = pairs[indices, 0], pairs[indices, 1], weights[indices]
        y, y_next = model.encode(x), model.encode(x_next)
        forward_loss = (w * (model.decode((y + model.f(y)).tanh()) - x_next).abs()).mean()
        backward_loss = (w * (y - (y_next + model.g(y_next)).tanh()).abs()).mean()
        optimizer.zero_grad()
        (forward_loss + 3 * backward_loss).backward()
        optimizer.step()

    run_step()  # allocates the optimizer's state
    step_count, start_time = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < TIMING_SECONDS:
        run_step()
        step_count += 1
    return elapsed / step_count


def measure_baseline_seconds() -> float:
    """B in seconds: a macro and a micro model of 30,001 steps each.

    It is extrapolated from the fastest of six short timings on one thread and six on two, since a
    single timing on a busy host can be twice too long.
    """
    original_thread_count, step_seconds = torch.get_num_threads(), []
    for thread_count in THREAD_COUNTS * TIMING_COUNT:
        torch.set_num_threads(thread_count)
        step_seconds.append(measure_step_seconds(2) + measure_step_seconds(CHANNEL_COUNT))
    torch.set_num_threads(original_thread_count)
    return SCHEDULE_STEPS * min(step_seconds)


if __name__ == "__main__":
    print(measure_baseline_seconds())
