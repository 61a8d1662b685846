"""The arithmetic of each instruction set against NumPy's, bit for bit, on values of every kind."""

import itertools

import numpy as np
import pytest

from railwright._transport import Engine, Plan, Reach, Signature, address_of
from railwright.runtime.buffers import read_buffer
from railwright.runtime.program import Action, Region
from railwright.runtime.signatures import arithmetic_for
from tests.runtime.test_collectives import INTEGERS, OPS, TYPES

RANKS, COUNT = 3, 2**16 + 37


@pytest.fixture(scope="module")
def engine():
    made = Engine(0, [Reach.SHARED_MEMORY] * RANKS, 60, 1, 1024, False, None)
    yield made
    made.close()


def computed(engine, action, op, source, operand, widest):
    out = operand.copy()
    task = [action, 0, source.nbytes, Region.INPUT, 0, Region.OUTPUT, 0, Region.OUTPUT, 0]
    arithmetic = arithmetic_for(read_buffer(source, "input").element, op)
    plan = Plan(np.array([task]), np.zeros((0, 3), int), Signature(0, 0, 0, 0, 0, 0), *arithmetic, widest)
    assert engine.run(plan, address_of(source), address_of(out), 0, 0)
    return out


@pytest.mark.parametrize("widest", [True, False])
@pytest.mark.parametrize("dtype", TYPES)
def test_kernels_agree_with_numpy(engine, dtype, widest):
    random = np.random.default_rng(1)
    a, b = np.frombuffer(random.bytes(2 * COUNT * np.dtype(dtype).itemsize), dtype).reshape(2, -1).copy()
    if dtype not in INTEGERS:
        special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, -np.nan], dtype)
        a[:64], b[:64] = np.array(list(itertools.product(special, special)), dtype).T
        a[64:9000], b[64:9000] = random.normal(size=(2, 9000 - 64))  # of like size, so that sums round

    with np.errstate(all="ignore"):
        for op in ("sum", "product", "min", "max"):
            got, wanted = computed(engine, Action.REDUCE, op, a, b, widest), OPS[op](a, b)
            assert ((got == wanted) | ((got != got) & (wanted != wanted))).all(), op
            assert got.tobytes() == computed(engine, Action.REDUCE, op, b, a, not widest).tobytes(), op
        got = computed(engine, Action.DIVIDE, "average", a, b, widest)
        wanted = (a - np.fmod(a, RANKS)) // RANKS if dtype in INTEGERS else a / dtype(RANKS)
        assert ((got == wanted) | ((got != got) & (wanted != wanted))).all()
