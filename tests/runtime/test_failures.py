"""A group that cannot go on says so on every rank, and names those to blame."""

import os
import re
import signal
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import railwright
from tests.runtime.ranks import LOOPBACK, TRANSPORTS, Died, on_processes, on_ranks, until_it_fails


def verdicts(results):
    return [result if isinstance(result, Died) else (result.cause, result.ranks) for result in results]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("when", ["before any call", "between calls", "in a call"])
def test_a_killed_rank_is_named_without_waiting_for_the_timeout(when, transport):
    def body(comm):
        values = np.ones(2**20, np.float32)
        if when != "before any call":
            comm.all_reduce(values)
        if comm.rank == 2:
            if when == "in a call":
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGKILL)).start()
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        while True:
            comm.all_reduce(values, op="max")

    results = on_ranks(5, body, timeout_s=1000, **TRANSPORTS[transport])
    dead = ("dead", (2,))
    assert verdicts(results) == [dead, dead, Died(), dead, dead]
    assert str(results[0]).startswith("Rank 2 (")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_forked_child_does_not_hide_its_parents_death(transport):
    def body(comm):
        first = comm.all_gather(np.array(os.getpid()))[0]
        comm.barrier()
        if comm.rank == 1:
            warnings.simplefilter("ignore")  # of forks beside threads
            if os.fork() == 0:  # like a data loader's worker, it lives on
                while Path(f"/proc/{first}").exists():
                    time.sleep(0.05)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        comm.barrier()

    results = on_ranks(2, body, timeout_s=1000, frozen=[1], **TRANSPORTS[transport])
    assert verdicts(results) == [("dead", (1,)), Died()]


@pytest.mark.parametrize("transport", ["shm", "rails"])
@pytest.mark.parametrize("algorithm", ["ring", "recursive-doubling"])
def test_a_stopped_rank_is_named_even_by_ranks_that_never_talk_to_it(algorithm, transport):
    def body(comm):
        comm.all_reduce(np.ones(100), algorithm=algorithm)
        if comm.rank == 4:
            os.kill(os.getpid(), signal.SIGSTOP)
        comm.all_reduce(np.ones(100), algorithm=algorithm)

    results = on_ranks(6, body, timeout_s=3, frozen=[4], **TRANSPORTS[transport])
    assert verdicts(results) == [("silent", (4,))] * 4 + [Died(), ("silent", (4,))]


def test_a_rank_that_skips_a_call_is_named_and_learns_of_it():
    def body(comm):
        comm.barrier()
        if comm.rank == 3:
            until_it_fails(comm)
        comm.all_reduce(np.ones(10**6), algorithm="ring")

    results = on_ranks(6, body, timeout_s=3)
    assert verdicts(results) == [("absent", (3,))] * 6
    assert "collective #2, all_reduce(1000000 float64, sum)" in str(results[0])


ONES, LARGE = np.ones(12, np.float32), np.ones(2**18, np.float32)
MISMATCHES = {
    "operation": (lambda c: c.all_reduce(ONES), lambda c: c.all_gather(ONES), "all_gather(12 float32)"),
    "count": (lambda c: c.all_reduce(ONES), lambda c: c.all_reduce(ONES[1:]), "all_reduce(11 float32, sum)"),
    "algorithm by size": (lambda c: c.all_reduce(ONES), lambda c: c.all_reduce(LARGE), "262144 float32"),
    "type": (lambda c: c.all_reduce(ONES), lambda c: c.all_reduce(ONES.view(np.int32)), "12 int32"),
    "op": (lambda c: c.all_reduce(ONES), lambda c: c.all_reduce(ONES, op="max"), "12 float32, max"),
    "algorithm": (lambda c: c.all_reduce(ONES), lambda c: c.all_reduce(ONES, algorithm="tree"), "by tree"),
    "barrier": (lambda c: c.all_reduce(ONES), lambda c: c.barrier(), "called barrier"),
    "nobody sends": (lambda c: c.broadcast(ONES, root=2), lambda c: c.broadcast(ONES, root=0), "root 0"),
    "two roots": (lambda c: c.broadcast(ONES, root=0), lambda c: c.broadcast(ONES, root=2), "root 2"),
}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("kind", MISMATCHES)
def test_a_mismatched_call_is_named_without_waiting_for_the_timeout(kind, transport):
    usual, odd, words = MISMATCHES[kind]

    def body(comm):
        (odd if comm.rank == 2 else usual)(comm)
        comm.barrier()  # a rank that only sends has returned before anybody knows

    for error in on_ranks(3, body, timeout_s=1000, **TRANSPORTS[transport]):
        assert (error.cause, len(error.ranks), error.ranks[-1]) == ("mismatch", 2, 2)
        assert "collective #1" in str(error)
        assert words in str(error)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [(5, 6), (6, 5), (0, 1), (1, 0), (2**20, 8), (8, 2**20), (2**21, 2**20), (2**20, 2**21)],
)
def test_counts_that_disagree_are_refused(sent, expected):
    def body(comm):
        counts = ([0, sent], [0, 0]) if comm.rank == 0 else ([0, 0], [expected, 0])
        comm.all_to_all(np.ones(sum(counts[0])), send_counts=counts[0], receive_counts=counts[1])
        comm.barrier()

    assert verdicts(on_ranks(2, body, timeout_s=1000)) == [("mismatch", (0, 1))] * 2


def test_a_message_of_another_size_is_refused():
    def body(comm):
        comm.send(np.ones(3), 1, tag=7) if comm.rank == 0 else comm.receive(np.ones(4), 0, tag=7)
        comm.barrier()

    for error in on_ranks(2, body, timeout_s=1000):
        assert "message #1 with tag 7" in str(error)
        assert re.search(r"3 float64 on rank 0 ", str(error))
        assert re.search(r"4 float64 on rank 1 ", str(error))


def test_ranks_that_wait_for_each_other_time_out():
    results = on_ranks(2, lambda comm: comm.receive(np.ones(1), 1 - comm.rank), timeout_s=1)
    assert {error.cause for error in results} <= {"stalled"}


def test_a_rank_that_leaves_early_is_named():
    results = on_ranks(3, lambda comm: comm.rank == 1 or comm.barrier(), timeout_s=1000)
    assert verdicts(results[::2]) == [("dead", (1,))] * 2


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_rank_that_has_done_its_part_may_leave_while_its_data_waits_its_turn(transport):
    def body(comm):
        time.sleep(0.7 if comm.rank == 1 else 0)  # the root adds rank 1's data before rank 2's
        totals = [comm.start.reduce(np.ones(count), algorithm="direct") for count in (5000, 0)]
        return [None if (total := handle.wait()) is None else total.sum() for handle in totals]

    assert on_ranks(3, body, **TRANSPORTS[transport]) == [[15_000, 0], [None, None], [None, None]]


def test_a_subgroups_error_names_ranks_as_the_job_does():
    def body(comm):
        if comm.rank in (3, 1):
            with comm.subgroup([3, 1]) as pair:
                return comm.rank == 3 or pair.barrier()
        return None

    assert verdicts(on_ranks(4, body)[1:2]) == [("dead", (3,))]


@pytest.mark.parametrize("how", ["abort", "interrupt"])
def test_a_call_can_be_broken_off(how):
    def body(comm):
        comm.barrier()
        if comm.rank == 1:
            until_it_fails(comm)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop = comm.abort if how == "abort" else lambda: os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(0.2, stop).start()
        with pytest.raises(railwright.CommunicationError if how == "abort" else KeyboardInterrupt):
            comm.all_reduce(LARGE)
        comm.barrier()

    assert verdicts(on_ranks(2, body, timeout_s=1000)) == [("aborted", (0,))] * 2


def test_a_closed_group_refuses_calls():
    def body(comm):
        pending = comm.start.receive(np.ones(1), 1 - comm.rank)
        comm.close()
        for call in (pending.wait, comm.barrier, lambda: comm.start.all_gather(ONES).wait()):
            with pytest.raises(railwright.CommunicationError):
                call()
        comm.close()

    assert on_ranks(2, body) == [None, None]


def test_a_forked_child_is_refused():
    def body(comm):
        pending = comm.start.receive(np.ones(1), 1 - comm.rank)
        comm.barrier()
        warnings.simplefilter("ignore")  # of forks beside threads
        if (child := os.fork()) == 0:
            refused = 0
            for call in (comm.barrier, comm.start.barrier, pending.wait, lambda: comm.all_gather(ONES)):
                try:
                    call()
                except railwright.CommunicationError as error:
                    refused += "forked" in str(error)
            comm.abort()
            comm.close()
            os._exit(refused)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        comm.barrier()
        comm.send(np.ones(1), 1 - comm.rank)
        pending.wait()
        return status

    assert on_ranks(2, body) == [4, 4]


def test_members_who_disagree_about_their_order_are_told():
    def body(comm):
        with pytest.raises(railwright.InputError, match="lists the members"):
            comm.subgroup([comm.rank, 1 - comm.rank])
        comm.barrier()

    assert on_ranks(2, body, timeout_s=1000) == [None, None]


def test_the_record_of_a_closed_group_names_messages_that_differ(tmp_path):
    def body(comm):
        with suppress(railwright.CommunicationError), comm:
            comm.send(np.ones(3), 1) if comm.rank == 0 else comm.receive(np.ones(4), 0)
            comm.barrier()
        return comm.save_record(tmp_path).name

    assert on_ranks(2, body) == ["railwright-rank0.json", "railwright-rank1.json"]
    (finding,) = railwright.diagnose(tmp_path).findings
    assert "Mismatched message #1" in finding.summary


@pytest.mark.parametrize("connections", [2, 4])
def test_a_peer_that_pauses_is_no_broken_path(connections):
    def body(comm):
        pids = comm.all_gather(np.array(os.getpid()))
        # On waking, the peer's answer to a new connection races with its acknowledgements on the old ones.
        for _ in range(3):
            comm.all_reduce(LARGE)
            if comm.rank == 0:
                os.kill(pids[1], signal.SIGSTOP)
                threading.Timer(1.2, os.kill, (pids[1], signal.SIGCONT)).start()
                comm.send(np.ones(10_000), 1)
            else:
                comm.receive(np.ones(10_000), 0)
            assert (comm.all_reduce(np.ones(10**5)) == 2).all()
        paths = comm.paths()
        comm.barrier()  # or the peer's exit would count as a break
        return [sum(getattr(path, name) for path in paths) for name in ("resent_segments", "breaks")]

    (resent, breaks), _ = on_ranks(2, body, **TRANSPORTS["tcp"], connections=connections, path_timeout_s=0.3)
    assert (resent > 0, breaks) == (True, 0)


def test_settings_that_must_match_are_compared():
    def body(rank, folder):
        with pytest.raises(railwright.InputError, match="connections is 1 on rank 0, but 2 on rank 1"):
            railwright.connect(folder, rank, 2, connections=1 + rank, **LOOPBACK)

    on_processes(2, body)


def test_no_shared_memory_outlives_a_killed_job():
    def body(comm):
        comm.all_reduce(LARGE)
        maps = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
        segments = {(columns[4], columns[5]) for columns in maps if columns[1] == "rw-s"}
        comm.barrier()
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return segments

    segments, _ = on_ranks(2, body)
    # With no name in a file system and no System V key, only a process could keep one.
    assert [name for _, name in segments] == ["/memfd:railwright (deleted)"] * 2
    for maps in Path("/proc").glob("[0-9]*/maps"):
        with suppress(OSError):
            text = maps.read_text()
            assert not any(re.search(rf" {inode} +/memfd:railwright", text) for inode, _ in segments)
