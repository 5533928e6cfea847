"""The CPU cores and memory that this process may use, within cgroup and Slurm limits."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMORY_FILES = (  # the limit, the usage, and the prefix of the keys of memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))  # the quota and the period


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """This process's cgroups (v1 and v2) and their ancestors, whose limits all apply.

    In a container only the root of the hierarchy may exist.
    """
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def count_usable_cores() -> int:
    """The minimum of the CPU affinity, the cgroup CPU quotas and the Slurm allocation."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    limits = [cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores))]
    for directory in _list_cgroup_directories("cpu"):
        for names in CPU_FILES:
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                text = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    limits.append(quota // period)
    return max(min(limits), 1)


def get_available_memory() -> int:
    """The bytes that can still be allocated: the minimum over the machine, cgroups and Slurm.

    A cgroup's usage includes the page cache, which the kernel reclaims and so counts as available.
    """
    limits = [psutil.virtual_memory().available]
    for directory in _list_cgroup_directories("memory"):
        for limit_file, usage_file, prefix in MEMORY_FILES:
            with suppress(OSError, ValueError):  # no such file, or the limit is "max"
                limit, usage = (int((directory / n).read_text()) for n in (limit_file, usage_file))
                limits.append(limit)
                lines = (directory / "memory.stat").read_text().splitlines()
                statistics = dict(line.split() for line in lines)
                cache = sum(
                    int(statistics.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive")
                )
                limits.append(limit - usage + cache)
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpus:
        limits.append(mebibytes * 2**20)
    return max(min(limits), 0)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For code that allocates many long-lived objects, which each collection would scan.

    They are then frozen, so that later collections skip them too, also in forked processes.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
