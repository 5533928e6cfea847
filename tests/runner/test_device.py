"""A GPU that PyTorch counts but cannot use."""

import pytest
import torch

from nisrun.core.errors import SettingError
from nisrun.training.device import resolve_device
from support import SMALL, TINY


@pytest.fixture(autouse=True)
def mock_unusable_gpu(monkeypatch):
    create_ones = torch.ones

    def create_ones_on_cpu(*arguments, **options):
        if options.get("device") == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging...")
        return create_ones(*arguments, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", create_ones_on_cpu)


def test_auto_falls_back_to_the_cpu_and_cuda_is_refused():
    with pytest.warns(RuntimeWarning, match="uses the CPU.*no kernel image"):
        assert resolve_device("auto") == "cpu"
    with pytest.raises(SettingError, match="no kernel image"):
        resolve_device("cuda")


def test_sweep_runs_on_the_cpu_and_prints_the_cause_once(cli):
    status, _, error = cli("-m", "seed=0,1", *TINY, *SMALL)
    assert status == 0
    assert error.count("no kernel image is available") == 1
