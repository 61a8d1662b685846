"""The doctor reads the flight records of real processes."""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from shlex import join

import numpy as np
import pytest

import railwright as rw
from tests.deploy.machines import Machine, require
from tests.runtime.ranks import TRANSPORTS, on_ranks

VERSION_1 = Path(__file__).with_name("flight-record-1.json")


def found(folder):
    return [(finding.rule, finding.where) for finding in rw.diagnose(folder).findings]


def until_saved(folder, *ranks):
    deadline = time.monotonic() + 60
    while not all((folder / f"railwright-rank{rank}.json").exists() for rank in ranks):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_healthy_job_has_no_finding(tmp_path, transport):
    def body(group):
        group.all_reduce(np.ones(500_000))
        group.all_to_all(
            np.ones(3 * group.rank + 3), send_counts=[group.rank + 1] * 3, receive_counts=[1, 2, 3]
        )
        if group.rank:
            with group.subgroup([2, 1]) as pair:
                pair.broadcast(np.ones(3))
        group.barrier()
        if group.rank == 2:  # the others go on for a while without it
            return
        for _ in range(50):
            group.send(np.ones(9), 1) if group.rank == 0 else group.receive(np.ones(9), 0)
            time.sleep(0.002)

    assert on_ranks(3, body, record_dir=tmp_path, **TRANSPORTS[transport]) == [None] * 3
    diagnosis = rw.diagnose(tmp_path)
    assert (diagnosis.findings, diagnosis.verdict) == ((), "clean")


@pytest.mark.parametrize("fault", ["late", "stopped", "killed", "gone"])
def test_the_rank_that_is_missing_is_named(tmp_path, fault):
    def body(group):
        group.barrier()
        group.barrier()
        if group.rank == 1 and fault == "gone":
            return
        if group.rank == 1 and fault == "late":  # it makes the call after all, and that fails too
            until_saved(tmp_path, 0, 2)
        elif group.rank == 1:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGSTOP if fault == "stopped" else signal.SIGKILL)
        group.all_reduce(np.ones(4))

    frozen = [1] if fault == "stopped" else []
    on_ranks(3, body, record_dir=tmp_path, timeout_s=2, frozen=frozen, **TRANSPORTS["rails"])
    assert found(tmp_path) == [("hang.missing-rank", "rank 1")]


def test_a_message_that_never_comes_blames_its_sender_by_its_rank_in_the_job(tmp_path):
    def body(group):
        if group.rank:
            with group.subgroup([2, 1]) as pair:
                pair.barrier()
                pair.receive(np.ones(1), 0) if group.rank == 1 else until_saved(tmp_path, 1)

    on_ranks(3, body, record_dir=tmp_path, timeout_s=2)
    assert found(tmp_path) == [("hang.missing-rank", "rank 2")]


def test_different_calls_are_named(tmp_path):
    on_ranks(2, lambda group: group.all_gather(np.ones(4 + group.rank)), record_dir=tmp_path)
    (finding,) = rw.diagnose(tmp_path).findings
    assert finding.rule == "hang.mismatch"
    assert "all_gather of 4 float64" in finding.summary
    assert "all_gather of 5 float64" in finding.summary


def test_an_abort_is_told_and_not_blamed_on_the_network(tmp_path):
    def body(group):
        group.barrier()
        group.abort() if group.rank else group.barrier()

    on_ranks(2, body, record_dir=tmp_path)
    assert set(found(tmp_path)) - {("hang.missing-rank", "rank 1")} == {("runtime.failed", "rank 1")}


def test_a_refused_connection_is_told(tmp_path):
    def body(group):
        if group.rank == 1:
            with socket.create_connection(group._group.roster.own.rails[0]) as stray, suppress(OSError):
                stray.sendall(bytes(4096))
                while stray.recv(4096):
                    pass
        group.barrier()

    on_ranks(2, body, record_dir=tmp_path, **TRANSPORTS["tcp"])
    assert found(tmp_path) == [("runtime.refused", "rank 1")]


RAILS = """
import os, sys, time, numpy as np, railwright
settings = dict(rails="127.0.0.1,127.0.0.2", transport="tcp", host="h", record_dir="records", timeout_s=60)
rank = int(os.fork() == 0)
with railwright.connect("meeting", rank, 2, **settings) as group:
    for step in range(6):
        group.all_reduce(np.ones(200_000))
        if step == 1 and rank == 0:
            assert os.system(sys.argv[1]) == 0
if rank == 0:
    assert os.wait()[1] == 0
"""
CUT = "tc qdisc add dev lo parent 1:2 pfifo limit 0"


@pytest.mark.parametrize(
    ("mbit", "before", "during", "words"),
    [
        (200, "true", "true", ""),
        (20, "true", "true", "ran at"),
        (200, CUT, "true", "never came"),
        (200, "true", CUT, "broke"),
    ],
)
def test_a_bad_rail_is_named(tmp_path, mbit, before, during, words):
    require("tc")
    with Machine() as machine:
        machine.run("ip link set lo mtu 9000; tc qdisc add dev lo root handle 1: htb")
        for rail, rate in ((1, 200), (2, mbit)):
            machine.run(
                f"tc class add dev lo parent 1: classid 1:{rail} htb rate {rate}mbit;"
                f"tc filter add dev lo parent 1: protocol ip u32 match ip dst 127.0.0.{rail} flowid 1:{rail}"
            )
        machine.run(f"{before}; cd {tmp_path}; {join([sys.executable, '-c', RAILS, during])}")
    findings = rw.diagnose(tmp_path / "records").findings
    assert [(each.where, words in each.summary) for each in findings] == (
        [("h/127.0.0.2", True)] if words else []
    )


def test_version_1_opens_and_a_later_one_is_refused(tmp_path):
    assert found(VERSION_1) == [("hang.missing-rank", "rank 1")]
    record = json.loads(VERSION_1.read_text())
    for change, words in [({"version": 2}, "upgrade railwright"), ({"groups": [7]}, "not laid out")]:
        (tmp_path / "record").write_text(json.dumps(record | change))
        (file,) = rw.parse(tmp_path / "record")
        assert (file.status, words in file.reason) == ("incomplete", True)


def test_the_runtimes_variables_are_no_unknown_settings(tmp_path):
    (tmp_path / "env").write_text("NCCL_DEBUGG=INFO\nRAILWRIGHT_RAILS=eth0\nRAILWRIGHT_SECRET=hush\n")
    diagnosis = rw.diagnose(tmp_path)
    assert "NCCL_DEBUGG" in repr(diagnosis.findings)
    assert "RAILWRIGHT" not in repr((diagnosis.findings, diagnosis.files))
