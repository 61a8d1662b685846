"""Every collective, algorithm, type and transport against NumPy, on real processes."""

import hashlib
import itertools

import ml_dtypes
import numpy as np
import pytest

from railwright.collectives.algorithms import ALGORITHMS
from railwright.collectives.layout import Layout
from tests.runtime.ranks import TRANSPORTS, on_ranks

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
TYPES = [*INTEGERS, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
OPS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum, "average": np.add}
# Empty, fewer than the slots, odd, and beyond a segment, the eager limit and the credit.
COUNTS = [0, 1, 2, 3, 7, 64, 1001, 4097, 70_001]
LARGE_COUNTS = [150_001, 300_007]
POOL = 10_007  # values repeat after this many, which no slot or segment is a multiple of
SHAPES = ["plain", "plain", "strided", "misaligned"]
PAIRS = [
    (collective, name)
    for name, algorithm in ALGORITHMS.items()
    for collective in algorithm.collectives
    if algorithm.can_run(collective, Layout(8))
]
REDUCING = [pair for pair in PAIRS if "reduce" in pair[0]]


def inputs(seed, ranks, count, dtype, op):
    """Values that every order of adding gives exactly. Integers overflow, which has no order either."""
    random = np.random.default_rng(seed)
    if dtype in INTEGERS:
        pool = np.frombuffer(random.bytes(8 * POOL), dtype)[:POOL]
    else:
        pool = random.choice(
            np.array([-2, -1, 0.5, 1, 2] if op == "product" else range(-15, 16), dtype), POOL
        )
    return np.resize(pool, (ranks, count))


def reduced(rows, op):
    total = OPS[op].reduce(rows, axis=0, dtype=rows.dtype)
    if op != "average":
        return total
    if rows.dtype in INTEGERS:
        return (total - np.fmod(total, len(rows))) // len(rows)
    return (total.astype(np.float64) / len(rows)).astype(rows.dtype)


def expected(collective, rows, rank, op, root):
    ranks = len(rows)
    match collective:
        case "all_reduce":
            return reduced(rows, op)
        case "reduce":
            return reduced(rows, op) if rank == root else None
        case "broadcast":
            return rows[root]
        case "all_gather":
            return rows.reshape(-1)
        case "reduce_scatter":
            return reduced(np.split(rows, ranks, axis=1)[rank], op)
        case "all_to_all":
            return np.split(rows, ranks, axis=1)[rank].reshape(-1)
    return rows[rank - 1]


def laid_out(values, shape):
    if shape == "strided":
        array = np.zeros(2 * len(values), values.dtype)[::-2]
    elif shape == "misaligned":
        array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    else:
        array = np.zeros_like(values)
    array[:] = values
    return array


def check_one(comm, collective, algorithm, dtype, op, count, seed):
    shared, own = np.random.default_rng(seed), np.random.default_rng([seed, comm.rank])
    root = int(shared.integers(comm.size))
    has_blocks = collective in ("reduce_scatter", "all_to_all")
    if count > POOL and (has_blocks or collective == "all_gather"):
        count //= comm.size
    rows = inputs(seed, comm.size, count * comm.size if has_blocks else count, dtype, op)
    wanted = expected(collective, rows, comm.rank, op, root)

    # Each rank holds its buffers in its own way.
    array = laid_out(rows[comm.rank], own.choice(SHAPES))
    out = None if wanted is None else laid_out(np.ones_like(wanted), own.choice(SHAPES))
    block = slice(comm.rank * count, (comm.rank + 1) * count)
    if in_place := own.random() < 0.5:
        if collective == "all_gather":
            out[block] = array
            array = out[block]
        else:
            out = array[block] if collective == "reduce_scatter" else array
    options = {"algorithm": algorithm}
    options |= {"op": op} if "reduce" in collective else {}
    options |= {"root": root} if collective in ("broadcast", "reduce") else {}
    if own.random() < 0.3:
        result = getattr(comm.start, collective)(array, out, **options).wait()
    else:
        result = getattr(comm, collective)(array, out, **options)

    case = f"{collective} {options} of {count} {np.dtype(dtype)}, seed {seed}, {in_place=}"
    if wanted is not None:
        assert result is out, case
        assert (result == wanted).all(), case
    if not in_place or wanted is None:
        assert (array == rows[comm.rank]).all(), f"the input changed: {case}"


def check_many(comm, seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    automatic = [(collective, None) for collective in sorted({collective for collective, _ in PAIRS})]
    cases = [(*pair, pick(TYPES), pick([*OPS]), pick(COUNTS)) for pair in PAIRS + automatic]
    cases += [(*pick(REDUCING), dtype, op, pick(COUNTS)) for dtype, op in itertools.product(TYPES, OPS)]
    cases += [(*pick(PAIRS), np.int64, "sum", pick(LARGE_COUNTS)) for _ in range(4)]
    for case in cases:
        check_one(comm, *case, int(random.integers(2**31)))
    return {path.transport for path in comm.paths() if path.sent_bytes}, len(cases)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ranks", range(1, 9))
def test_results_equal_numpys(ranks, transport):
    results = on_ranks(ranks, lambda comm: check_many(comm, [ranks, len(transport)]), **TRANSPORTS[transport])
    used = {"shm" if transport == "shm" else "tcp"} if ranks > 1 else set()
    assert results == [(used, len(PAIRS) + 7 + 60 + 4)] * ranks


@pytest.mark.parametrize("hosts", ["aaabbb", "aabbccdd", "abab", "aab"])
def test_results_on_several_hosts_with_several_ranks_each(hosts):
    results = on_ranks(
        len(hosts),
        lambda comm: check_many(comm, list(hosts.encode()))[0],
        per_rank=lambda rank: {"host": hosts[rank]},
        transport="no-rdma",
    )
    assert results == [{"shm", "tcp"} if hosts.count(host) > 1 else {"tcp"} for host in hosts]


@pytest.mark.parametrize(("ranks", "transport"), [(2, "shm"), (5, "rails"), (8, "shm")])
def test_every_rank_gets_the_same_bits_every_time(ranks, transport):
    """From values that round, and from NaNs and zeros that differ only in their bits."""

    def body(comm):
        random, digests = np.random.default_rng(comm.rank), []
        for dtype, op in itertools.product(TYPES[-4:], OPS):
            values = random.normal(size=20_011).astype(dtype)
            values[:999] = np.frombuffer(random.bytes(values[:999].nbytes), dtype)
            values[999:1200] = random.choice(np.array([0.0, -0.0, np.nan, -np.nan, np.inf], dtype), 201)
            for algorithm in [name for collective, name in PAIRS if collective == "all_reduce"]:
                once, again = (
                    comm.all_reduce(values, np.empty_like(values), op=op, algorithm=algorithm)
                    for _ in range(2)
                )
                assert once.tobytes() == again.tobytes(), (dtype, op, algorithm)
                digests.append(hashlib.sha1(once.tobytes()).hexdigest())
        return digests

    first, *others = on_ranks(ranks, body, **TRANSPORTS[transport])
    assert len(first) > 200
    assert others == [first] * (ranks - 1)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("ranks", [1, 3, 8])
def test_uneven_all_to_all(ranks, transport):
    def body(comm):
        random = np.random.default_rng(ranks)
        for most in [1, 2, 5, 100, 100, 60_000]:
            counts = random.integers(most, size=(ranks, ranks)) * random.integers(2, size=(ranks, ranks))
            blocks = [[random.integers(1000, size=(n, 3), dtype=np.int16) for n in row] for row in counts]
            got = comm.all_to_all(
                np.concatenate(blocks[comm.rank]),
                send_counts=counts[comm.rank],
                receive_counts=counts[:, comm.rank],
            )
            assert np.array_equal(got, np.concatenate([row[comm.rank] for row in blocks]))
        return True

    assert on_ranks(ranks, body, **TRANSPORTS[transport]) == [True] * ranks


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_message_beyond_2_gib(transport):
    """A pattern whose period is odd shows a segment that has landed 2^31 bytes off."""
    period = np.random.default_rng(0).integers(85, size=1_000_003, dtype=np.uint8)

    def body(comm):
        rows = np.empty((2**31 // len(period) + 30, len(period)), np.uint8)
        rows[:] = period * (comm.rank + 1)
        rows[:, 0] = np.arange(len(rows)) % 127
        comm.all_reduce(rows, algorithm="binomial")
        assert rows.nbytes > 2**31
        assert (rows[:, 0] == np.arange(len(rows)) % 127 * 2).all()
        wanted = (period * 3)[1:].tobytes()
        return all(row[1:].tobytes() == wanted for row in rows)

    assert on_ranks(2, body, **TRANSPORTS[transport]) == [True, True]
