"""Ranks on this host, for a benchmark that has no launcher. The caller is rank 0."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict

from railwright.errors import CommunicationError, InputError
from railwright.runtime.bench.options import Options
from railwright.runtime.bench.running import run
from railwright.runtime.communicator import Communicator, connect

_LAST_WORDS_S = 5.0  # for the others to write their flight records


@contextmanager
def local_group(size: int, options: Options, settings: Mapping[str, object]) -> Iterator[Communicator]:
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    others: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="railwright-") as folder:
        try:
            for rank in range(1, size):
                # In a session of their own, Ctrl-C reaches them only through the group.
                others.append(subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True))
                task = json.dumps([folder, rank, size, asdict(options), settings], default=os.fspath)
                if pipe := others[-1].stdin:
                    pipe.write(task.encode() + b"\n")
            with connect(folder, 0, size, **settings) as group:
                yield group
        finally:
            for other in others:
                if other.stdin:
                    other.stdin.close()
            for other in others:
                with suppress(subprocess.TimeoutExpired):
                    other.wait(_LAST_WORDS_S)
                other.kill()
                other.wait()


def serve() -> None:
    """The life of each rank but the first, which reports the errors for all."""
    folder, rank, size, options, settings = json.loads(sys.stdin.buffer.readline())
    has_met = threading.Event()

    def leave_with_parent() -> None:
        os.read(0, 1)
        if not has_met.is_set():  # afterwards the group itself tells of rank 0's end
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    with suppress(CommunicationError, InputError), connect(folder, rank, size, **settings) as group:
        has_met.set()
        run(group, Options(**options))
