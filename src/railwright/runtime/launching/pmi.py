"""The PMI-1 wire protocol, which MPICH's mpiexec and `srun --mpi=pmi2` serve on the socket in PMI_FD."""

import atexit
import os
import socket
import sys
from contextlib import suppress
from functools import cache
from itertools import count

from railwright.errors import CommunicationError, bad_input
from railwright.runtime.launching.environment import USE_A_FOLDER, somebody_absent, whole_number
from railwright.runtime.meeting import Meeting

_ANSWER_S = 30.0  # for what the launcher answers by itself
_MAX_LINE_BYTES = 1 << 16
_PART_CHARACTERS = 800  # with its command and its key, a part must fit a line of 1,024


class _Line:
    """A process has one, for good: a launcher takes its end for the end of the rank."""

    def __init__(self) -> None:
        descriptor = whole_number("PMI_FD", 0, 1 << 20)
        try:
            inherited = socket.socket(fileno=descriptor)
        except OSError:
            message = "the launcher's socket is not open in this process"
            remedy = f"Let the launcher start it, with no wrapper that closes files. Or: {USE_A_FOLDER}"
            raise bad_input(message, "PMI_FD", remedy) from None
        self._socket = inherited.dup()
        inherited.detach()  # an MPI library may want it later
        self._reader, self._pid = self._socket.makefile("rb"), os.getpid()
        self._is_in_step, self.meetings = True, count()
        self.ask("init pmi_version=1 pmi_subversion=1")
        atexit.register(self._finish)
        self.part_characters = min(_PART_CHARACTERS, int(self.ask("get_maxes")["vallen_max"]) - 2)
        self.space = self.ask("get_my_kvsname")["kvsname"]

    def ask(self, command: str, timeout_s: float = _ANSWER_S) -> dict[str, str]:
        if not self._is_in_step:
            raise CommunicationError("An earlier `connect` failed, and PMI cannot start afresh.", "closed")
        self._is_in_step = False
        try:
            self._socket.settimeout(timeout_s)
            self._socket.sendall(f"cmd={command}\n".encode())
            answer = self._reader.readline(_MAX_LINE_BYTES).decode(errors="replace")
        except OSError as error:
            if isinstance(error, TimeoutError) and command == "barrier_in":
                raise
            answer = ""
        finally:
            self._socket.settimeout(None)  # the mode is shared with every other user of the socket
        fields = dict(word.partition("=")[::2] for word in answer.split())
        if "cmd" not in fields or fields.get("rc", "0") != "0":
            message = f"The launcher answers PMI's {command.split()[0]} with {answer.strip()[:200]!r}."
            raise CommunicationError(message, "dead")
        self._is_in_step = True
        return fields

    def _finish(self) -> None:
        # An MPI library that was started later says this itself.
        mpi = sys.modules.get("mpi4py.MPI")
        if os.getpid() == self._pid and not (mpi and mpi.Is_initialized()):
            with suppress(CommunicationError):
                self.ask("finalize")
        self._reader.close()
        self._socket.close()


_line = cache(_Line)


def meet(rank: int, size: int, timeout_s: float) -> Meeting:
    def exchange(own: bytes) -> list[bytes]:
        line = _line()
        stem, length = f"kvsname={line.space} key=railwright-{next(line.meetings)}", line.part_characters
        text = own.hex() + "."  # values are short and hold no spaces, and the stop marks the last part
        for part, start in enumerate(range(0, len(text), length)):
            line.ask(f"put {stem}-{rank}-{part} value={text[start : start + length]}")
        try:
            line.ask("barrier_in", timeout_s)
        except TimeoutError:
            raise somebody_absent(rank, size, timeout_s) from None

        def card_of(other: int) -> bytes:
            parts: list[str] = []
            while not (parts and parts[-1].endswith(".")):
                parts.append(line.ask(f"get {stem}-{other}-{len(parts)}")["value"])
            return bytes.fromhex("".join(parts)[:-1])

        return [card_of(other) for other in range(size)]

    return Meeting(rank, size, exchange)
