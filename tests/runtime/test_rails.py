"""Several rails between hosts that are network namespaces."""

import subprocess
import threading
import time

import numpy as np
import pytest

from tests.deploy.machines import require
from tests.runtime.network import shaped_network

ITEMS = 2**20


@pytest.fixture(autouse=True)
def _namespaces():
    require("tc")


def checked_all_reduce(comm, step=0):
    values = (np.arange(ITEMS, dtype=np.int32) + step) * (comm.rank + 1)
    total = (np.arange(ITEMS, dtype=np.int32) + step) * (comm.size * (comm.size + 1) // 2)
    assert np.array_equal(comm.all_reduce(values), total)


def test_a_slow_rail_carries_less():
    def body(comm):
        for step in range(3):
            checked_all_reduce(comm, step)
        return {path.local: path.sent_bytes for path in comm.paths()}

    with shaped_network(2, [20, 100]) as network:
        for host, sent in enumerate(network.on_ranks(body), 1):
            slow, fast = sent[f"10.0.0.{host}"], sent[f"10.1.0.{host}"]
            assert slow + fast == 3 * 4 * ITEMS
            assert 0 < slow < fast / 2


def test_a_rail_that_is_cut_in_mid_call_is_left_and_later_used_again():
    with shaped_network(3, [200, 200]) as network:
        cut, mend = (network.switch_command(f"ip link set switch1 {state}") for state in ("down", "up"))

        def carried(comm):
            return sum(path.sent_bytes for path in comm.paths() if path.rail == 1)

        def cut_once_busy(comm):
            while carried(comm) < 2**20:
                time.sleep(0.005)
            subprocess.run(cut, check=True)

        def body(comm):
            cutter = threading.Thread(target=cut_once_busy, args=(comm,))
            if comm.rank == 0:
                cutter.start()
            for step in range(4):
                checked_all_reduce(comm, step)
            resent = sum(path.resent_segments for path in comm.paths() if path.rail == 1)
            if comm.rank == 0:
                cutter.join()
                subprocess.run(mend, check=True)
            before = carried(comm)
            for step in range(200):
                if comm.all_reduce(np.array([carried(comm) > before]), op="min")[0]:
                    return resent
                checked_all_reduce(comm, step)
            return "the rail was never used again"

        results = network.on_ranks(body, path_timeout_s=0.3)
    assert all(isinstance(resent, int) for resent in results), results
    assert sum(results) > 0


def test_a_rail_that_is_down_from_the_start_is_done_without():
    def body(comm):
        checked_all_reduce(comm)
        return [(path.is_up, path.sent_bytes) for path in comm.paths()]

    with shaped_network(2, [500, 500]) as network:
        network.switches.run("ip link set switch0 down")
        assert network.on_ranks(body) == [[(False, 0), (True, 4 * ITEMS)]] * 2


def test_what_a_rank_sent_before_it_left_arrives_after_an_outage():
    with shaped_network(2, [8]) as network:
        outage = network.switch_command("ip link set r0h1 nomaster; sleep 1; ip link set r0h1 master switch0")

        def body(comm):
            comm.barrier()
            if comm.rank == 0:
                comm.broadcast(np.arange(25_000))  # which its kernel takes at once
                comm.close()
                time.sleep(0.1)
                return subprocess.run(outage, check=True).returncode
            return int((comm.broadcast(np.zeros(25_000, int)) != np.arange(25_000)).sum())

        assert network.on_ranks(body) == [0, 0]


def test_a_host_that_is_cut_off_is_named():
    with shaped_network(3, [500]) as network:
        cut = network.switch_command("ip link set r0h2 nomaster")

        def body(comm):
            checked_all_reduce(comm)
            comm.barrier()
            if comm.rank == 0:
                subprocess.run(cut, check=True)
            checked_all_reduce(comm)

        first, second, alone = network.on_ranks(body, timeout_s=3)
    assert [(error.cause, error.ranks) for error in (first, second)] == [("silent", (2,))] * 2
    assert alone.cause == "silent"
