import copy
import os

for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ[name] = "1"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Only `-m gpu` sees a GPU: the other tests fork, which a process that has used CUDA cannot."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def cache_packaged_configs():
    """Hydra takes 0.3 s to compose a config. Those of the package are composed once."""
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    def cache_method(method):
        results = {}

        def get_cached_result(loader, *arguments, **options):
            key = repr((arguments, options))
            paths = [each.path for each in loader.get_search_path().get_path()]
            if "hydra" in key or any(path.startswith("file:") for path in paths):
                return method(loader, *arguments, **options)
            if key not in results:
                results[key] = method(loader, *arguments, **options)
            return copy.deepcopy(results[key])

        return get_cached_result

    with pytest.MonkeyPatch.context() as patch:
        for name in ("load_configuration", "get_group_options"):
            patch.setattr(ConfigLoaderImpl, name, cache_method(getattr(ConfigLoaderImpl, name)))
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run the command in this process, in an empty directory. Returns (status, stdout, stderr)."""
    import sys

    from nisrun.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nisrun", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        captured = capfd.readouterr()
        assert "Traceback" not in captured.err or "on purpose" in captured.err
        return stop.value.code, captured.out, captured.err

    return run
