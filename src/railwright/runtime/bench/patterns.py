"""Inputs whose reduction is exact in every type and in any order, and what must come of them."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from railwright.runtime.bench.options import TYPES

PERIOD = 4093  # a prime, so that a misplaced segment does not look right
_LARGEST_EXACT = {"int8": 127, "uint8": 127, "bfloat16": 256, "half": 2048}
_FACTORS = 4  # of at most 3 each, which fits every type
_FOLDS = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}


def storage_of(datatype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if datatype == "bfloat16" else TYPES[datatype])


def as_argument(array: Any, datatype: str) -> Any:
    """The same memory, in the form that tells the runtime its type."""
    if datatype != "bfloat16":
        return array
    torch = import_module("torch")
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


@dataclass(frozen=True)
class Pattern:
    """A buffer repeats one period of values."""

    datatype: str
    op: str
    ranks: int
    seed: int

    def of_rank(self, rank: int) -> Any:
        return self._stored(self._values(rank))

    @cached_property
    def reduced(self) -> Any:
        total = self._values(0)
        for rank in range(1, self.ranks):
            total = _FOLDS.get(self.op, np.add)(total, self._values(rank))
        return self._stored(total / self.ranks if self.op == "avg" else total)

    def _values(self, rank: int) -> Any:
        draw = np.random.default_rng([self.seed, rank]).integers
        largest = _LARGEST_EXACT.get(self.datatype, 1 << 24)
        turn = (
            np.arange(PERIOD) + rank
        ) % self.ranks  # where only a few ranks can take part, they take turns
        if self.op == "prod":
            return np.where(turn < _FACTORS, draw(1, 4, PERIOD), 1)
        if self.op in ("sum", "avg"):
            terms = min(self.ranks, largest // 4)
            return np.where(turn < terms, draw(1, largest // terms + 1, PERIOD), 0)
        return draw(1, largest + 1, PERIOD)

    def _stored(self, values: Any) -> Any:
        if self.datatype != "bfloat16":
            return values.astype(storage_of(self.datatype))
        bits = values.astype(np.float32).view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)  # to the nearest, ties to even


def fill(array: Any, period: Any) -> None:
    whole = len(array) - len(array) % PERIOD
    array[:whole].reshape(-1, PERIOD)[:] = period
    array[whole:] = period[: len(array) - whole]


def count_wrong(array: Any, period: Any, offset: int = 0) -> int:
    """`offset` is where in the repeating values the array begins."""
    expected, wrong = np.tile(np.roll(period, -offset), 64), 0
    for start in range(0, len(array), len(expected)):
        part = array[start : start + len(expected)]
        wrong += int(np.count_nonzero(part != expected[: len(part)]))
    return wrong
