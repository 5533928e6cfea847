"""An encoder from outside the package, in one file."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import nisrun
from benchmarks.systems import Planted, sample_henon

PLUGIN = """
from torch import nn


def create_encoder(p, q):
    return nn.Linear(p, q)
"""


class ChannelMean(nn.Module):
    def forward(self, x):
        return x.mean(1)


class MajorityRule(nn.Module):
    def __init__(self, library):
        super().__init__()
        self.library = library

    def forward(self, x):
        if self.library == "numpy":
            return torch.from_numpy((x.numpy() > 0).mean(1) > 0.5)
        return x.sign().sum(1).sign() if self.library == "sign" else (x > 0).sum(1) > 2


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("library", ["comparison", "sign", "numpy"])
def test_encoder_without_gradients_is_saved_and_reported(library, tmp_path):
    rng, encoder = np.random.default_rng(3), MajorityRule(library)
    x = Planted(rng, 1, 5).sample(rng, 1000)
    overrides = {"measures.equations": True, "measures.compare": "psi", "scan.surrogates": 0}
    fit = nisrun.fit(x, 1, model=encoder, train="quick", overrides=overrides)
    fit.save(tmp_path / "model.h5")
    loaded = nisrun.load(tmp_path / "model.h5", model=encoder)
    assert len(np.unique(loaded.encode(x))) == 2
    assert loaded.j == fit.j > 0
    assert fit.attributions.shape == loaded.attributions.shape == (0, 5)
    fit.write_report(tmp_path / "report.html")
    assert "has no gradients" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(nisrun.NisrunError, match="has no gradients"):
        fit.plot_attributions()


def test_module_is_trained_saved_and_loaded(tmp_path):
    x = sample_henon(np.random.default_rng(0), 3000)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(0.01), nn.Linear(16, 2))
    initial, rng_state = module[0].weight.clone(), torch.get_rng_state()
    fit = nisrun.fit(x, model=module, train="quick")
    assert (fit.q, fit.summary["fitted_model"]) == (2, "Sequential")
    assert fit.summary["skill"] > 0.85
    assert torch.equal(module[0].weight, initial)
    assert torch.equal(torch.get_rng_state(), rng_state)
    fit.save(tmp_path / "model.h5")
    loaded = nisrun.load(tmp_path / "model.h5", model=module)
    np.testing.assert_array_equal(loaded.predict(x[:9], 3), fit.predict(x[:9], 3))
    for template, message in (
        (None, r"\+model.encoder=NAME.*model=module"),
        (nn.Linear(6, 2), "does not have the layers"),
    ):
        with pytest.raises(nisrun.NisrunError, match=message):
            nisrun.load(tmp_path / "model.h5", model=template)


def test_module_without_weights_is_a_fixed_coarse_graining():
    rng = np.random.default_rng(1)
    x = Planted(rng, 1, 5).sample(rng, 2000)
    fit = nisrun.fit(x, 1, model=ChannelMean(), train="quick")
    assert np.corrcoef(fit.encode(x)[:, 0], (x / x.std(0)).mean(1))[0, 1] > 0.999


def test_command_scans_with_encoder_factory(cli, tmp_path):
    rng = np.random.default_rng(2)
    np.save("x.npy", Planted(rng, 2, 6).sample(rng, 3000))
    (tmp_path / "linear_encoder.py").write_text(PLUGIN)
    options = "+model.encoder=linear_encoder.create_encoder", "train=quick", "report=false"
    assert cli("sim=file", "sim.path=x.npy", *options, "out=o")[0] == 0
    row = nisrun.read_results("o").iloc[0]
    assert (row.q, row.fitted_model) == (2, "linear_encoder.create_encoder")
    assert cli("apply", "o", "sim.path=x.npy", options[0], "out=a")[0] == 0
    expected = nisrun.load("o", model=nn.Linear(6, 2)).encode(np.load("x.npy"))
    np.testing.assert_allclose(pd.read_csv("a/macro.csv")[["y1", "y2"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "message"), [(nn.Linear(5, 2), r"reads \[n, 6\]"), (nn.Linear(6, 3), "but q=2")]
)
def test_module_of_wrong_shape_raises_nisrun_error(module, message):
    with pytest.raises(nisrun.NisrunError, match=message):
        nisrun.fit(sample_henon(np.random.default_rng(0), 500), 2, model=module, train="quick")
