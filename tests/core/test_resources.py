"""CPU and memory limits, read from a mock cgroup file system."""

import os
from types import SimpleNamespace

import psutil
import pytest

from nisrun.core import resources

GIB = 2**30


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    """A machine with 64 cores and 256 GiB. Returns a function that writes its cgroup files."""
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil, "Process", lambda: SimpleNamespace(cpu_affinity=lambda: range(64)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GIB))
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "SLURM" not in k})

    def create_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return create_files


CASES = {
    "no cgroups": ({}, 64, 256),
    "v2 limit on an ancestor": (
        {
            "membership": "0::/job/step",
            "job/step/cpu.max": "max 100000",
            "job/step/memory.max": "max",
            "job/cpu.max": "450000 100000",
            "job/memory.max": 8 * GIB,
            "job/memory.current": 7 * GIB,
            "job/memory.stat": f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {4 * GIB}",
        },
        4,
        6,
    ),
    "v1 container without a cgroup namespace": (
        {
            "membership": "4:memory:/docker/a:b\n2:cpu,cpuacct:/docker/a:b",
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 4 * GIB,
            "memory/memory.usage_in_bytes": 3 * GIB,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
        },
        1,
        2,
    ),
    "v1 without limits": (
        {
            "membership": "4:memory:/\n2:cpu:/",
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/memory.usage_in_bytes": GIB,
        },
        64,
        256,
    ),
}


@pytest.mark.parametrize(("files", "cores", "gibibytes"), CASES.values(), ids=CASES)
def test_cgroup_limits(create_cgroups, files, cores, gibibytes):
    create_cgroups(files)
    assert resources.count_usable_cores() == cores
    assert resources.get_available_memory() == gibibytes * GIB


@pytest.mark.parametrize("memory", [{"SLURM_MEM_PER_NODE": "3072"}, {"SLURM_MEM_PER_CPU": "1024"}])
def test_slurm_allocation_without_cgroups(create_cgroups, memory):
    os.environ.update(memory, SLURM_CPUS_ON_NODE="3")
    assert (resources.count_usable_cores(), resources.get_available_memory()) == (3, 3 * GIB)
