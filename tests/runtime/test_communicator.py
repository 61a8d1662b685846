"""Handles, messages, subgroups, schedules of one's own, and bad arguments."""

import gc
import itertools
import runpy
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import railwright
from railwright import InputError, Layout, Phase, Schedule, ScheduleError, transfers
from railwright.runtime.choice import choose_algorithm, layout_of_hosts
from railwright.runtime.settings import read_settings
from tests.runtime.ranks import LOOPBACK, TRANSPORTS, all_pass

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def alone(tmp_path):
    with railwright.connect(tmp_path, 0, 1, **LOOPBACK) as comm:
        yield comm


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_started_calls_run_in_order_and_without_being_waited_for(transport):
    def body(comm):
        values = np.ones(100_000, np.int64)
        handles = [comm.start.all_reduce(values) for _ in range(30)]
        comm.start.all_gather(np.ones(10**6))  # dropped, with its buffers
        gc.collect()
        while not handles[-1].done():
            time.sleep(0.01)
        assert all(handle.done() for handle in handles)
        assert (handles[0].wait() == 3**30).all()
        comm.barrier()

    all_pass(3, body, **TRANSPORTS[transport])


def test_started_calls_keep_their_order_on_views_that_are_copied():
    views = [np.s_[:], np.s_[::2], np.s_[::-1], np.s_[1::3]]

    def body(comm):
        for chain in itertools.product(views, repeat=3):
            values, wanted = np.ones(12), np.ones(12)
            for view in chain:
                comm.start.all_reduce(values[view])
                wanted[view] *= 2
            comm.start.all_reduce(values[:-1], values[1:])
            wanted[1:] = 2 * wanted[:-1]
            comm.start.all_reduce(values[::2])
            wanted[::2] *= 2
            comm.barrier()
            assert values.tolist() == wanted.tolist(), chain

    all_pass(2, body)


def test_a_pending_receive_keeps_no_other_calls_buffers():
    def body(comm):
        pending, alive = comm.start.receive(np.ones(1), 1 - comm.rank), []
        for i in range(100):
            values = np.ones(10)
            alive.append(weakref.ref(values))
            handle = comm.start.all_reduce(values)
            handle.wait() if i % 2 else comm.barrier()
        assert sum(each() is not None for each in alive) < 10
        comm.send(np.ones(1), 1 - comm.rank)
        pending.wait()

    all_pass(2, body)


def test_the_program_may_end_while_a_daemon_thread_makes_calls(tmp_path):
    script = f"""
import contextlib, threading, time, railwright
comm = railwright.connect({str(tmp_path)!r}, 0, 1, rails="lo")
def work():
    while True:
        with contextlib.suppress(railwright.CommunicationError):
            comm.barrier()
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
"""
    for _ in range(3):
        subprocess.run([sys.executable, "-c", script], check=True)


def test_a_wait_that_times_out_leaves_the_call_running():
    def body(comm):
        if comm.rank == 0:
            handle = comm.start.all_reduce(np.ones(3))
            with pytest.raises(TimeoutError):
                handle.wait(0.05)
            comm.send(np.ones(0), 1)
            assert handle.wait().tolist() == [2, 2, 2]
        else:
            comm.receive(np.ones(0), 0)
            comm.all_reduce(np.ones(3))

    all_pass(2, body)


def test_no_rank_leaves_a_barrier_before_the_last_has_come():
    def body(comm):
        for late in range(comm.size):
            time.sleep(0.05 if comm.rank == late else 0)
            came = time.monotonic_ns()
            comm.barrier()
            times = comm.all_gather(np.array([came, time.monotonic_ns()]))
            assert times[:, 0].max() < times[:, 1].min()

    all_pass(7, body)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_messages_keep_their_order_by_tag_and_none_holds_up_another(transport):
    """More is sent than a receiver would keep unasked, and it takes the last message first."""
    sizes = np.random.default_rng(0).choice([0, 1, 999, 30_000, 200_000], 150)

    def body(comm):
        other = 1 - comm.rank
        sends = [comm.start.send(np.full(size, i), other, tag=i % 3) for i, size in enumerate(sizes)]
        comm.all_reduce(np.ones(100_000))
        sends.append(comm.start.send(np.full(30_000, -1), other, tag=2**31 - 1))
        assert (comm.receive(np.empty(30_000, int), other, tag=2**31 - 1) == -1).all()
        for i in sorted(range(len(sizes)), key=lambda i: -(i % 3)):
            assert (comm.receive(np.empty(sizes[i], int), other, tag=i % 3) == i).all()
        for handle in sends:
            handle.wait()

    all_pass(2, body, **TRANSPORTS[transport])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_root_that_runs_ahead_and_exits_loses_nothing(transport):
    def body(comm):
        time.sleep(0.3 if comm.rank else 0)
        for i in range(400):
            assert (comm.broadcast(np.full(4000, i if comm.rank == 0 else -1)) == i).all()

    all_pass(3, body, **TRANSPORTS[transport])


def test_subgroups_run_side_by_side_on_threads():
    def body(comm):
        row = [comm.rank // 3 * 3 + i for i in range(3)]
        column = [comm.rank % 3 + 3, comm.rank % 3]

        def work(group, members):
            assert group.rank == members.index(comm.rank)
            for _ in range(50):
                assert group.all_gather(np.full(20_000, comm.rank))[:, -1].tolist() == members

        with comm.subgroup(row) as across, comm.subgroup(column) as down, ThreadPoolExecutor() as threads:
            list(threads.map(work, [across, down, comm], [row, column, list(range(6))]))

    all_pass(6, body)


def test_the_example_algorithm_runs():
    def body(comm):
        schedule = runpy.run_path(str(EXAMPLES / "grid_all_reduce.py"))["build"](
            "all_reduce", Layout(6, 3, 3)
        )
        for count in (0, 5, 100_003):
            total = comm.all_reduce(np.arange(count) * (comm.rank + 1), algorithm=schedule)
            assert np.array_equal(total, np.arange(count) * 21)

    all_pass(6, body)


def test_a_schedule_whose_steps_swap_slots_reads_before_it_writes():
    ranks, slots = np.arange(2)[:, None], np.arange(2)
    own = Phase("swap own", 1, lambda _: transfers(ranks, ranks, slots, 1 - slots))
    across = Phase("swap across", 2, lambda _: transfers(ranks, 1 - ranks, slots))
    add = Phase("add", 1, lambda _: transfers(ranks, 1 - ranks, slots, reduce=True))
    schedule = Schedule("all_reduce", 2, 2, [own, across, add, own])

    def body(comm):
        for count in (2, 6_000_000):
            values = np.arange(count, dtype=np.int32) * (comm.rank + 1)
            assert np.array_equal(comm.all_reduce(values, algorithm=schedule), np.arange(count) * 3)
        with pytest.raises(InputError, match="multiple of 2"):
            comm.all_reduce(np.ones(3), algorithm=schedule)
        with pytest.raises(ScheduleError, match="lacks the input"):
            comm.all_reduce(np.ones(2), algorithm=Schedule("all_reduce", 2, 2, [across]))

    for transport in TRANSPORTS.values():
        all_pass(2, body, **transport)


def test_shapes_and_other_types():
    def body(comm):
        matrix = np.asfortranarray(np.arange(12).reshape(4, 3) + comm.rank)
        assert np.array_equal(comm.all_gather(matrix), [matrix - comm.rank, matrix - comm.rank + 1])
        assert (
            comm.reduce_scatter(matrix).tolist()
            == (2 * np.arange(12) + 1).reshape(2, 2, 3)[comm.rank].tolist()
        )
        assert comm.all_reduce(np.array(1.5)) == 3
        flags = np.array([True, comm.rank == 0, False])
        assert comm.all_reduce(flags.copy()).view(np.uint8).tolist() == [1, 1, 0]
        assert comm.all_reduce(flags, op="product").tolist() == [True, False, False]
        assert comm.all_reduce(np.array([1 + 2j]) * (comm.rank + 1), op="mean") == 1.5 + 3j
        assert comm.all_gather(np.array(["ab", "cd"][comm.rank])).tolist() == ["ab", "cd"]
        days = np.array([comm.rank], "datetime64[D]")
        assert comm.broadcast(days, root=1) == np.datetime64("1970-01-02")
        frozen = np.frombuffer(b"abc", np.uint8)
        assert comm.broadcast(frozen if comm.rank == 0 else np.empty(3, np.uint8)).tobytes() == b"abc"
        shifted = np.arange(100_001)
        assert np.array_equal(comm.all_reduce(shifted[:-1], shifted[1:]), 2 * np.arange(100_000))

    all_pass(2, body)


ONES = np.ones(4)
BAD_CALLS = [
    (lambda c: c.all_reduce([1, 2]), "the input is of type list"),
    (lambda c: c.all_reduce(np.broadcast_to(1, 3)), "read-only"),
    (lambda c: c.all_reduce(ONES, np.ones(3)), "has 3 float64, but needs 4 float64"),
    (lambda c: c.all_gather(ONES, np.ones(4, np.float32)), "has 4 float32"),
    (lambda c: c.all_reduce(ONES, op="summ"), "Did you mean 'sum'"),
    (lambda c: c.all_reduce(ONES, op=None), "unknown op"),
    (lambda c: c.all_reduce(ONES, op=["sum"]), "unknown op"),
    (lambda c: c.all_reduce(ONES, algorithm="rign"), "Did you mean 'ring'"),
    (lambda c: c.all_reduce(ONES, algorithm=[1]), "unknown algorithm"),
    (lambda c: c.all_reduce(ONES, algorithm="pairwise"), "no pairwise algorithm for all_reduce"),
    (lambda c: c.all_reduce(ONES, algorithm="sharp"), "sharp needs"),
    (lambda c: c.all_reduce(ONES, algorithm=Schedule("reduce", 1, 1, [])), "the schedule's collective"),
    (lambda c: c.all_reduce(ONES.astype(">f8")), "no sum of >f8"),
    (lambda c: c.all_reduce(ONES.astype(complex), op="max"), "no max of complex128"),
    (lambda c: c.all_gather(np.array([None])), "Python objects"),
    (lambda c: c.broadcast(ONES, root=1), "the ranks are 0 to 0"),
    (lambda c: c.broadcast(ONES, root=0.0), "the ranks are 0 to 0"),
    (lambda c: c.reduce(ONES, root=-1), "the ranks are 0 to 0"),
    (lambda c: c.send(ONES, 0), "cannot send to itself"),
    (lambda c: c.receive(ONES, 0, tag=-1), "the tag is -1"),
    (lambda c: c.all_to_all(ONES, send_counts=[4]), "receive_counts is None"),
    (lambda c: c.all_to_all(ONES, send_counts=[3], receive_counts=[3]), "add up to 3"),
    (lambda c: c.all_to_all(ONES, send_counts=[4], receive_counts=[3]), "sends itself 4 rows"),
    (lambda c: c.all_to_all(ONES, send_counts=[4.0], receive_counts=[4]), "send_counts is"),
    (lambda c: c.all_reduce(np.lib.stride_tricks.as_strided(ONES, (4,), (0,))), "share memory"),
    (lambda c: c.start.barrier().wait("1"), "timeout_s is"),
    (lambda c: c.subgroup(3), "List their ranks"),
    (lambda c: c.subgroup([0, 0]), "must differ"),
]


@pytest.mark.parametrize(("call", "words"), BAD_CALLS, ids=[words for _, words in BAD_CALLS])
def test_a_bad_call_is_refused_and_the_group_goes_on(alone, call, words):
    with pytest.raises(InputError, match=words):
        call(alone)
    assert alone.all_gather(ONES).shape == (1, 4)


def test_every_bad_setting_is_reported_where_it_was_made():
    with pytest.raises(InputError) as caught:
        read_settings({"timeout": 3, "connections": 0}, {"RAILWRIGHT_TRANSPORT": "rmda"})
    wheres = [(problem.where, problem.remedy) for problem in caught.value.problems]
    assert wheres == [
        ("", "Did you mean 'timeout_s'?"),
        ("RAILWRIGHT_TRANSPORT", "Did you mean 'rdma'?"),
        ("connections", ""),
    ]


def test_a_keyword_wins_over_the_environment():
    environment = {"RAILWRIGHT_RAILS": "a, b", "RAILWRIGHT_TIMEOUT_S": "9", "RAILWRIGHT_SECRET": "hush"}
    settings = read_settings({"timeout_s": 5}, environment)
    assert (settings.rails, settings.timeout_s, settings.secret) == (("a", "b"), 5, "hush")
    assert "hush" not in repr(settings)


@pytest.mark.parametrize(
    ("rail", "words"), [("l0", "neither an address"), ("192.0.2.77", "cannot listen on")]
)
def test_a_rail_that_this_host_lacks_is_refused(tmp_path, rail, words):
    with pytest.raises(InputError, match=words):
        railwright.connect(tmp_path, 0, 1, rails=rail)


@pytest.mark.parametrize("hosts", ["a", "aa", "ab", "aabb", "aaabbbccc", "abcdefghijk", "aabbb"])
def test_the_chosen_algorithm_is_right_and_large_calls_cross_hosts_least(hosts):
    layout = layout_of_hosts(hosts)
    for collective in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce"):
        for size_bytes in 4 ** np.arange(16):
            name = choose_algorithm(collective, size_bytes, layout, is_one_host=len(set(hosts)) == 1)
            railwright.verify(railwright.build_schedule(collective, name, layout))
    if layout.node_ranks > 1:
        name = choose_algorithm("all_reduce", 2**30, layout, is_one_host=False)
        schedule = railwright.build_schedule("all_reduce", name, layout)
        steps = [phase.step(i) for phase in schedule.phases for i in range(phase.steps)]
        node = layout.node_ranks
        crossing = sum(step.count[step.src // node != step.dst // node].sum() for step in steps)
        assert crossing / schedule.slots == 2 * (len(set(hosts)) - 1)
