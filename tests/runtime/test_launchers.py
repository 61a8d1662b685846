"""`connect` under the real launchers, and in a folder."""

import getpass
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from shlex import join, quote

import pytest

import railwright as rw
from railwright.runtime.launchers import find_meeting
from tests.deploy.machines import Machine, eventually, require
from tests.helpers import needs

PROGRAM = """
import os, sys, time, numpy as np, railwright
say = lambda text: os.write(1, f"<{text}>\\n".encode())
def join(timeout_s=60):
    with railwright.connect(rails="127.0.0.1", timeout_s=timeout_s) as group:
        say(f"{group.rank} of {group.size}: {group.all_reduce(np.array([group.rank + 1]))[0]}")
"""
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
MPIRUNS = [[*OPEN_MPI.split(), "--mca", "btl", "self,vader"], ["mpiexec.mpich", "-hosts", "127.0.0.1"]]
PMIX, PMI = (pytest.param(words, marks=needs(words[0]), id=words[0]) for words in MPIRUNS)
each_mpirun = pytest.mark.parametrize("mpirun", [PMIX, PMI])


def python(body):
    return [sys.executable, "-c", PROGRAM + body]


def said(output):
    return sorted(re.findall("<(.*?)>", output))


def sums(size, times=1):
    return sorted([f"{rank} of {size}: {size * (size + 1) // 2}" for rank in range(size)] * times)


def launched(*command, succeeds=True):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as launcher:
        try:
            output, errors = launcher.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            os.killpg(launcher.pid, signal.SIGKILL)
            raise
    assert (launcher.returncode == 0) == succeeds, output + errors
    return said(output)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@each_mpirun
def test_mpirun_serves_two_groups(mpirun):
    assert launched(*mpirun, "-n", "3", *python("join(); join()")) == sums(3, times=2)


@needs("mpirun.openmpi")
def test_mpi4py_works_before_and_after():
    body = "join(); from mpi4py import MPI; join(); assert MPI.COMM_WORLD.allreduce(1) == 2"
    assert launched(*MPIRUNS[0], "-n", "2", *python(body)) == sums(2, times=2)


@each_mpirun
def test_a_rank_that_never_comes_is_named(mpirun):
    size = 3 if mpirun == MPIRUNS[0] else 2  # PMI cannot say who is missing
    body = """
if (os.environ.get("PMIX_RANK") or os.environ["PMI_RANK"]) == "1":
    time.sleep(100)
try:
    join(2)
except railwright.CommunicationError as error:
    say(f"{error.cause} {1 in error.ranks}")
    sys.exit(1)
"""
    assert set(launched(*mpirun, "-n", str(size), *python(body), succeeds=False)) == {"absent True"}


def test_torchrun_after_a_restart_and_beside_a_process_group():
    # The first attempt leaves a call that was never answered in the agent's store.
    body = """
import torch.distributed as dist
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    join(0.05) if os.environ["RANK"] == "0" else time.sleep(100)
join()
dist.init_process_group("gloo")
os.environ["MASTER_PORT"] = "not needed now"
join()
dist.destroy_process_group()
"""
    options = f"--nproc-per-node 2 --max-restarts 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    torchrun = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run"]
    assert launched(*torchrun, *options.split(), "--no-python", *python(body)) == sums(2, times=2)


SLURM_CONF = """
ClusterName=test
SlurmctldHost=head(192.0.2.1)
SlurmUser={user}
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/pgid
TaskPlugin=task/none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName=head NodeAddr=192.0.2.1
PartitionName=all Nodes=ALL Default=YES
"""


def test_srun_in_each_of_its_modes(tmp_path):
    require("slurmctld", "slurmd", "srun", "hostname")
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(user=getpass.getuser(), folder=tmp_path))
    start = f"cd {quote(str(tmp_path))}; export SLURM_CONF=$PWD/slurm.conf;"
    body = "try:\n join(); join()\nexcept railwright.InputError as error:\n say(error)"
    with Machine() as machine:
        machine.plug("eth0", machine, "eth1")
        machine.run("ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up; ip link set eth1 up")
        machine.run(f"hostname head; {start} slurmctld -D -c -i >log1 2>&1 & slurmd -D >log2 2>&1 &")
        eventually(lambda: machine.run(f"{start} sinfo -h -o %T", check=False).strip(), "idle")

        def srun(mode, before=""):
            return said(
                machine.run(f"{start} {before} srun --overcommit -n 2 --mpi={mode} {join(python(body))}")
            )

        assert srun("pmi2") == sums(2, times=2)
        assert srun("pmix") == sums(2, times=2)
        assert srun("none", "RAILWRIGHT_STORE=meeting") == sums(2, times=2)
        assert ["RAILWRIGHT_STORE" in message for message in srun("none")] == [True, True]


@pytest.mark.parametrize("variables", [{}, {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, {"WORLD_SIZE": "1"}])
def test_with_no_launcher_it_is_a_group_of_one(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with rw.connect(rails="127.0.0.1") as group:
        assert (group.rank, group.size) == (0, 1)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"RANK": "1", "WORLD_SIZE": "4"}, "rank 1 of 4, but MASTER_ADDR"),
        ({"WORLD_SIZE": "4"}, "RANK is not"),
        ({"RANK": "4", "WORLD_SIZE": "4"}, "'4' is not a number from 0 to 3"),
        ({"PMI_RANK": "1", "PMI_SIZE": "4"}, "RAILWRIGHT_STORE"),
        ({"PMI_RANK": "1", "PMI_SIZE": "4", "PMI_FD": "99999"}, "socket is not open"),
    ],
)
def test_one_of_several_is_never_left_alone(variables, words, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(rw.InputError, match=words):
        rw.connect()


def test_arguments_are_checked(tmp_path):
    (tmp_path / "file").touch()
    for arguments, words in [
        ((tmp_path, 2, 2), "ranks are 0 to 1"),
        ((tmp_path, 0, 0), "size is 0"),
        ((tmp_path, "0", 2), "rank is '0'"),
        ((tmp_path,), "size is None"),
        ((None, 0, 2), "need a store"),
        ((7, 0, 2), "Give a folder"),
        (("tcp://127.0.0.1:1", 0, 2), "not the path of a folder"),
        ((tmp_path / "file", 0, 2), "it is a file"),
    ]:
        with pytest.raises(rw.InputError, match=words):
            rw.connect(*arguments)


def meet(folder, sizes, timeout_s=60.0, job="new"):
    """What each rank in `sizes` gets. They start in its order, each once the one before has had a look."""

    def one(rank):
        try:
            return find_meeting(folder, rank, sizes[rank], timeout_s).exchange(f"{job} {rank}".encode())
        except (rw.CommunicationError, rw.InputError) as error:
            return error

    with ThreadPoolExecutor(len(sizes)) as threads:
        futures = [(threads.submit(one, rank), threading.Event().wait(0.02))[0] for rank in sizes]
        return [future.result() for future in futures]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_what_a_failed_job_left_is_private_and_fools_nobody(tmp_path, order):
    errors = meet(tmp_path, {0: 3, 1: 3}, 1.0, "old")
    assert [(error.cause, error.ranks) for error in errors] == [("absent", (2,))] * 2
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2
    (tmp_path / "railwright-job.2").write_bytes(b"\xff[")
    assert meet(tmp_path, dict.fromkeys(order, 3)) == [[b"new 0", b"new 1", b"new 2"]] * 3
    assert list(tmp_path.iterdir()) == []


def test_a_missing_first_rank_and_unequal_sizes_are_named(tmp_path):
    assert meet(tmp_path, {1: 3}, 0.1)[0].ranks == (0,)
    assert ["2 on rank 0, but 3 on rank 1" in str(e) for e in meet(tmp_path, {0: 2, 1: 3})] == [True] * 2
