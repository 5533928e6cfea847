import numpy as np
import pytest
from scipy.signal import lfilter

from nisrun.core.file_config import FileConfig
from nisrun.io.recordings import read_recordings


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read_files():
    def read(path, channels=None, excluded_channels=(), **options):
        config = FileConfig.with_defaults(path=path, **options)
        return read_recordings(config, channels, excluded_channels)

    return read


@pytest.fixture
def create_signal():
    """Independent AR(1) channels, as [..., time, channel]."""
    rng = np.random.default_rng(0)
    return lambda *shape, a=0.7: lfilter([1], [1, -a], rng.normal(size=shape), axis=-2)
