"""PMIx, which Open MPI's mpirun and `srun --mpi=pmix` serve. The declarations follow pmix_common.h."""

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from ctypes import POINTER, byref, c_char, c_char_p, c_size_t, c_uint16, c_uint32
from functools import cache
from itertools import count
from typing import Any, TypeVar

from railwright.errors import CommunicationError, bad_input
from railwright.runtime.launching.environment import USE_A_FOLDER, somebody_absent
from railwright.runtime.meeting import Meeting, absent

T = TypeVar("T")

_BOOL, _STRING, _GLOBAL, _WHOLE_JOB = 1, 3, 3, 2**32 - 2
_ANSWER_S, _NAMING_S = 30.0, 2.0
_NONE, _ONE = c_size_t(0), c_size_t(1)


class _Process(ctypes.Structure):
    _fields_ = (("namespace", c_char * 256), ("rank", c_uint32))


class _Data(ctypes.Union):
    _fields_ = (("flag", ctypes.c_bool), ("string", c_char_p), ("uint32", c_uint32), ("room", c_char * 24))


class _Value(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


def _flag(key: bytes) -> Any:
    return byref(_Info(key, 0, _Value(_BOOL, _Data(flag=True))))


def _within(timeout_s: float, call: Callable[[], T]) -> T | None:
    """The library's calls block, deaf to Ctrl-C, and not every server honours its own timeout."""
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(call()), name="railwright-pmix", daemon=True)
    thread.start()
    thread.join(timeout_s)
    return results[0] if results else None


class _Client:
    """A process has one, for good: a launcher takes its end for the end of the rank."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libpmix.so.2")
        except OSError:
            remedy = f"Put its folder in LD_LIBRARY_PATH. Or: {USE_A_FOLDER}"
            raise bad_input(
                "the launcher speaks PMIx, but libpmix.so.2 is not found", remedy=remedy
            ) from None
        self._library.PMIx_Error_string.restype = c_char_p
        self._own, self._pid, self._meetings, self._is_in_step = _Process(), os.getpid(), count(), True
        self._check(
            "Init", _within(_ANSWER_S, lambda: self._library.PMIx_Init(byref(self._own), None, _NONE))
        )
        atexit.register(self._finish)
        self.rank: int = self._own.rank
        if (size := self._get(_WHOLE_JOB, b"pmix.job.size")) is None:
            raise CommunicationError("The launcher's PMIx server does not know the job's size.", "dead")
        self.size = int(size)

    def exchange(self, own: bytes, timeout_s: float) -> list[bytes]:
        if not self._is_in_step:
            raise CommunicationError("An earlier `connect` failed, and PMIx cannot start afresh.", "closed")
        library, key = self._library, f"railwright.{next(self._meetings)}".encode()
        self._check("Put", library.PMIx_Put(_GLOBAL, key, byref(_Value(_STRING, _Data(string=own)))))
        self._check("Commit", _within(_ANSWER_S, library.PMIx_Commit))
        self._is_in_step = False
        if _within(timeout_s, lambda: library.PMIx_Fence(None, _NONE, _flag(b"pmix.collect"), _ONE)) != 0:
            missing = _within(_NAMING_S, lambda: self._missing_neighbours(key))
            raise absent(missing, timeout_s) if missing else somebody_absent(self.rank, self.size, timeout_s)
        cards = _within(timeout_s + _ANSWER_S, lambda: [self._get(rank, key) for rank in range(self.size)])
        if cards is None or None in cards:
            raise somebody_absent(self.rank, self.size, timeout_s)
        self._is_in_step = True
        return cards

    def _missing_neighbours(self, key: bytes) -> list[int]:
        """Before a fence ends, the server knows only what the ranks of its own host have put."""
        neighbours = map(int, (self._get(_WHOLE_JOB, b"pmix.lpeers") or b"").replace(b",", b" ").split())
        return [rank for rank in neighbours if self._get(rank, key, is_immediate=True) is None]

    def _get(self, rank: int, key: bytes, *, is_immediate: bool = False) -> Any:
        """A string or a 32-bit number, or None."""
        found, process = POINTER(_Value)(), _Process(self._own.namespace, rank)
        how = (_flag(b"pmix.immediate"), _ONE) if is_immediate else (None, _NONE)
        if self._library.PMIx_Get(byref(process), key, *how, byref(found)) != 0 or not found:
            return None
        value, free = found.contents, ctypes.CDLL(None).free
        result = value.data.string if value.type == _STRING else value.data.uint32
        if value.type == _STRING:
            free(ctypes.c_void_p.from_buffer(value.data))
        free(found)
        return result

    def _check(self, call: str, status: int | None) -> None:
        if status != 0:
            reason = "no answer" if status is None else self._library.PMIx_Error_string(status).decode()
            message = f"PMIx_{call} has failed ({reason}), so the launcher is of no use. {USE_A_FOLDER}"
            raise CommunicationError(message, "dead")

    def _finish(self) -> None:
        # With a fence still open this would pull the library from under the thread that waits in it.
        if os.getpid() == self._pid and self._is_in_step:
            _within(_ANSWER_S, lambda: self._library.PMIx_Finalize(None, _NONE))


_client = cache(_Client)


def meet(timeout_s: float) -> Meeting:
    client = _client()
    return Meeting(client.rank, client.size, lambda own: client.exchange(own, timeout_s))
