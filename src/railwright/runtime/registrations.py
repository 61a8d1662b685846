"""Which buffers may stay registered with an RDMA device between calls.

A registration outlives the memory that it was made for, and would then send stale pages without any error.
So only memory whose end can be seen is cached: that of a NumPy array, which cannot be resized while it is
watched. A tensor's storage can be freed at any time, as FSDP does.
"""

import weakref

import numpy as np

from railwright._transport import Engine
from railwright.runtime.buffers import Array


class Registrations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watched: set[int] = set()

    def is_lasting(self, array: Array) -> bool:
        while isinstance(array, np.ndarray) and array.base is not None:
            array = array.base
        if not isinstance(array, np.ndarray) or not array.flags.owndata:
            return False
        if id(array) not in self._watched:
            self._watched.add(id(array))
            weakref.finalize(array, self._forget, id(array), array.ctypes.data, array.nbytes)
        return True

    def _forget(self, identity: int, address: int, size_bytes: int) -> None:
        self._watched.discard(identity)
        self._engine.forget(address, size_bytes)
