"""The hook, and the agent's end of its socket."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from railwright.errors import InputError
from railwright.watch.jobs.duties import MOST_OF_A_USER, Ranks
from railwright.watch.jobs.hook import watch_job
from railwright.watch.jobs.job import new_job
from railwright.watch.jobs.messages import short_address
from railwright.watch.jobs.records import hang_signs
from railwright.watch.wire.watch_pb2 import Rank, Report
from tests.watch.services import until


@contextmanager
def listening(path, topics=None):
    """The agent's duty, in a thread. Gives a function that makes a report's ranks."""
    duty, started, running = Ranks(path), threading.Event(), []
    duty.follow(topics or {})

    async def serve():
        running.append(asyncio.current_task())
        started.set()
        with suppress(asyncio.CancelledError):
            await duty.run()

    async def ranks():
        duty.add_to(report := Report())
        return list(report.ranks)

    thread = threading.Thread(target=asyncio.run, args=[serve()])
    thread.start()
    started.wait()
    loop = running[0].get_loop()
    try:
        until(path.exists)
        yield lambda: asyncio.run_coroutine_threadsafe(ranks(), loop).result()
    finally:
        loop.call_soon_threadsafe(running[0].cancel)
        thread.join()


def test_the_hook_outlives_its_agent_and_gets_the_membership(tmp_path, monkeypatch):
    path = tmp_path / ("long" * 30) / "jobs.sock"
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    watch = watch_job(rank=1, size=4, socket=path)
    for generation in (1, 2):
        watch.step()
        with listening(path, {"job/slurm-42": {"generation": generation}, "job/other": {}}) as ranks:
            until(lambda generation=generation: watch.membership == {"generation": generation})
            assert [(r.job, r.rank, r.steps, r.pid) for r in ranks()] == [
                ("slurm-42", 1, generation, os.getpid())
            ]
            if generation == 2:
                watch.close()
                until(lambda: ranks()[0].state == Rank.FINISHED)
    with pytest.raises(InputError, match="no rank 4"):
        watch_job(rank=4, size=4)


def test_bad_clients_are_dropped_and_bounded(tmp_path):
    path, claim = tmp_path / "jobs.sock", {"version": 1, "job": "a", "rank": 0, "size": 1000, "steps": 1}

    def is_refused(stack, data):
        client = stack.enter_context(socket.socket(socket.AF_UNIX))
        with short_address(path) as address:
            client.connect(address)
        try:
            client.sendall(data + b"\n")
            return not client.recv(100)
        except ConnectionError:
            return True

    with listening(path, {"job/a": {}}) as ranks, ExitStack() as stack:
        odd = [{"rank": 1000}, {"version": 2}, {"job": "\ud800"}, {"waiting_s": float("nan")}, {"steps": -1}]
        for data in (b"\xff", b"[" * 50_000, b"x" * 200_000, *(json.dumps(claim | o).encode() for o in odd)):
            assert is_refused(stack, data)
        assert ranks() == []
        refusals = [is_refused(stack, json.dumps(claim | {"rank": rank}).encode()) for rank in range(70)]
        assert refusals.count(False) == len(ranks()) == MOST_OF_A_USER


OWN_RUNTIME = """
import sys, time
sys.modules["grpc"] = sys.modules["google.protobuf"] = sys.modules["torch"] = None
import numpy, railwright
from railwright.watch.jobs.hook import watch_job
group, watch = railwright.connect(), watch_job("own")
while True:
    group.all_reduce(numpy.zeros(1000, "float32"))
    time.sleep(0.05)
    watch.step()
"""


def test_railwrights_own_collectives_are_timed_without_grpc_and_a_death_is_seen(tmp_path):
    path = tmp_path / "jobs.sock"
    with listening(path) as ranks, ExitStack() as stack:
        env = {"WORLD_SIZE": "2", "RAILWRIGHT_STORE": str(tmp_path), "RAILWRIGHT_JOB_SOCKET": str(path)}
        processes = []
        for rank in "01":
            command = [sys.executable, "-c", OWN_RUNTIME]
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=os.environ | env | {"RANK": rank}))
            )
            stack.callback(processes[-1].kill)
        steps = until(
            lambda: [s for r in ranks() for s in r.finished_steps if s.number > 3 and s.collectives]
        )
        assert steps[0].communicated_bytes == 4000 * steps[0].collectives
        assert 0 < steps[0].communication_s < steps[0].duration_s

        until(lambda: len(ranks()) == 2)
        processes[1].send_signal(signal.SIGSTOP)
        job = new_job("own", 2, 0.0)
        job.take("a", until(lambda: next((r for r in ranks() if r.flight_record and r.waiting_s), None)), 0.0)
        assert [(sign.rule.name, sign.hit.places) for sign in hang_signs(job)] == [
            ("hang.missing-rank", ("rank 1",))
        ]
        assert {rank.rank: rank.state for rank in ranks()}[1] == Rank.STOPPED
        processes[1].kill()
        until(lambda: {rank.rank: rank.state for rank in ranks()}[1] == Rank.DEAD)


AS_NOBODY = """
import json, os, socket
os.setuid(65534)
for job in ("mine", "theirs"):
    client = socket.socket(socket.AF_UNIX)
    client.connect("jobs.sock")
    client.sendall(json.dumps({"version": 1, "job": job, "rank": 1, "size": 2, "steps": 0}).encode() + b"\\n")
    print(job, bool(client.recv(100)))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_may_report_but_not_for_a_job_that_is_taken(tmp_path):
    tmp_path.chmod(0o755)
    with listening(tmp_path / "jobs.sock", {"job/mine": {}, "job/theirs": {}}) as ranks:
        watch = watch_job("mine", rank=0, size=2, socket=tmp_path / "jobs.sock")
        until(ranks)
        said = subprocess.check_output([sys.executable, "-c", AS_NOBODY], cwd=tmp_path, text=True)
        watch.close()
    assert said == "mine False\ntheirs True\n"
