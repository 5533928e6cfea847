"""What a job's id depends on."""

import ast
import sys
from pathlib import Path

import pytest

import nisrun
from nisrun.runner.grid import Grid
from nisrun.runner.identity import DependencyHasher, list_hashed_sources


def test_code_hash_covers_the_packages_that_compute_results():
    sources = list_hashed_sources()
    package = Path(nisrun.__file__).parent
    for name in ("analysis", "data", "io", "measures", "models", "preprocessing", "training"):
        assert {*(package / name).rglob("*.py")} <= {*sources.values()}
    assert {"data_gen/sir.py", "core/config.py", "runner/execution.py"} <= {*sources}
    assert not {"cli/run.py", "report/page.py", "runner/slurm.py", "storage/merging.py"} & {
        *sources
    }


def test_only_the_adapter_imports_hydra():
    importers = {
        path.name
        for path in Path(nisrun.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and ast.unparse(node).split()[1].partition(".")[0] == "hydra"
    }
    assert importers == {"hydra_adapter.py"}


@pytest.mark.parametrize("setting", ["plugins=[{}]", "model.encoder={}.Encoder.create"])
def test_user_module_and_its_local_imports_are_dependencies(tmp_path, monkeypatch, setting):
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = f"own_{setting[:5]}"
    source = f"import {name}_values\nclass Encoder:\n    create = print"
    (tmp_path / f"{name}.py").write_text(source)
    hashes = []
    for text in ("A = 1", "A = 2", "A = 1"):
        (tmp_path / f"{name}_values.py").write_text(text)
        (point,), _ = Grid(["++" + setting.format(name)], config_directory=tmp_path).create_points()
        hashes.append(DependencyHasher().hash_dependencies(point.job)[f"module {name}"])
    assert hashes[0] == hashes[2] != hashes[1]
