"""Sweeps on a real one-node Slurm, which listens on the loopback of a private network.

`make test-slurm` runs these, as root, with Debian's slurmctld, slurmd, slurm-client and munge.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import nisrun
from support import COMMAND, TINY, write_user_simulator

pytestmark = pytest.mark.slurm

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/ctld.pid
SlurmdPidFile={directory}/d.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
KillWait=2
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
PartitionName=hidden Nodes=ALL Hidden=YES State=DOWN
"""
SLURM = "hydra/launcher=slurm"
LONG = ["train=paper", "train.batch=32", "train.steps=12000", "train.refresh=200", "report=false"]


def read_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def wait_until(condition, timeout=400):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module", autouse=True)
def start_cluster():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    subprocess.run("ip link set lo up && ip addr add 127.0.0.2/8 dev lo", shell=True, check=True)
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        host, config = socket.gethostname().partition(".")[0], Path(directory, "slurm.conf")
        config.write_text(CONFIG.format(host=host, directory=directory))
        Path(directory).chmod(0o755)
        patch.setenv("SLURM_CONF", str(config))
        subprocess.run(["mungekey", "-c", "-k", f"{directory}/key"], check=True)
        files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed")]
        daemons = [subprocess.Popen(["munged", "-Ff", f"--socket={directory}/munge.sock", *files])]
        try:
            wait_until(Path(directory, "munge.sock").exists, 20)
            daemons += map(subprocess.Popen, (["slurmctld", "-Dc"], ["slurmd", "-D"]))
            wait_until(lambda: "idle" in read_output("sinfo"), 60)
            yield
        finally:
            read_output("scancel", "--user=root")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_slurm_result_equals_the_local_result(cli):
    sweep = [*COMMAND, "-m", "noise.sigma=0.001,0.01", "seed=0,1", SLURM, "out=o"]
    assert subprocess.run(sweep).returncode == 0
    cli("noise.sigma=0.001", "seed=1", "report=false", "out=local")
    assert nisrun.read_results("o").delta_j[1] == nisrun.read_results("local").delta_j[0]


def test_detached_sweep_is_collected_later(cli, tmp_path):
    options = (
        "-m",
        *write_user_simulator(tmp_path),
        "seed=0,1",
        "sim.fault=none,kill",
        SLURM,
        "out=o 1",
    )
    submitter = subprocess.Popen([*COMMAND, *options], start_new_session=True)
    wait_until(lambda: read_output("squeue", "-h"))
    os.killpg(submitter.pid, signal.SIGKILL)
    submitter.wait()
    assert "Slurm has" in cli("status", "o 1")[1]
    wait_until(lambda: not read_output("squeue", "-h"))
    assert list(nisrun.read_results("o 1").status) == ["ok", "failed"] * 2
    status, printed, _ = cli("collect", "o 1")
    assert status == 1
    assert "4 jobs: 2 ok, 2 failed, 0 unfinished" in printed


def test_killed_task_fails_and_requeued_task_resumes(cli):
    command = [*COMMAND, *LONG, SLURM, "hydra.launcher.cpus_per_task=1", "out=o"]
    submitter = subprocess.Popen(command)
    wait_until(lambda: list(Path("o").glob("checkpoints/[!.]*")))
    read_output("scancel", "--signal=KILL", "--user=root")
    assert submitter.wait(120) == 1
    assert "ended early" in nisrun.read_results("o").error[0]

    (checkpoint, *_) = Path("o").glob("checkpoints/[!.]*")
    submitter = subprocess.Popen(command)
    for interruption in (
        ["scontrol", "requeue"],
        ["scancel", "--signal=USR2"],
    ):  # pre-emption, time-out
        inode = checkpoint.stat().st_ino
        wait_until(lambda inode=inode: checkpoint.stat().st_ino != inode)
        job = read_output("squeue", "-h", "--format=%i").strip()
        read_output(*interruption, job)
        wait_until(lambda: "PD" in read_output("squeue", "-h", "--format=%t"), 60)
        read_output("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert submitter.wait(600) == 0
    cli(*LONG, "out=uninterrupted")
    assert nisrun.read_results("o").j[0] == nisrun.read_results("uninterrupted").j[0]


def test_tasks_queued_in_a_hidden_partition_are_not_presumed_dead(cli, tmp_path, monkeypatch):
    """Slurm hides no partition from root, so squeue runs as the user `nobody`."""
    wrapper = tmp_path / "bin/squeue"
    wrapper.parent.mkdir()
    user = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
    wrapper.write_text(f'#!/bin/sh\nexec {user} {shutil.which("squeue")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    options = "hydra.launcher.partition=hidden", "hydra.launcher.mem_per_cpu=1G", "out=o"
    submitter = subprocess.Popen([*COMMAND, "-m", "seed=0,1", *TINY, SLURM, *options])
    try:
        wait_until(lambda: list(Path("o").rglob("last_listed")), 60)
        assert read_output("squeue", "-h") == ""
        printed = cli("collect", "o")[1]
        assert "0 failed, 2 unfinished" in printed
        assert "Slurm has 2 tasks" in printed
        read_output("scontrol", "update", "PartitionName=hidden", "State=UP")
        assert submitter.wait(300) == 0
    finally:
        submitter.kill()
    assert list(nisrun.read_results("o").status) == ["ok", "ok"]
