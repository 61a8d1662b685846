"""A program for the guest: the Python communicator on two processes. With "files" it lists what it needs."""

import codecs
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np

from railwright.runtime.communicator import connect

ITEMS = 2**18 + 3
_threads = set()


def registered_buffers():
    """As the kernel counts them, for this process. The rings are larger than any."""
    # What it calls "pid" is the thread that registered.
    _threads.update(int(task.name) for task in Path("/proc/self/task").iterdir())
    listed = subprocess.run(["/bin/rdma", "-j", "resource", "show", "mr"], capture_output=True, check=True)
    return sum(each["pid"] in _threads and each["mrlen"] == 4 * ITEMS for each in json.loads(listed.stdout))


def all_reduce(comm, seed):
    values = np.arange(ITEMS, dtype=np.int32) + seed
    total = comm.all_reduce(values * (comm.rank + 1))
    assert (total == 3 * values).all()
    return total


def over_rdma(comm):
    comm.barrier()
    while not all(path.is_up for path in comm.paths()):
        time.sleep(0.05)
    kept = all_reduce(comm, 1)
    assert registered_buffers() == 2, "the array stays registered with both devices"
    if (child := os.fork()) == 0:
        del kept
        os._exit(0)
    os.waitpid(child, 0)
    assert registered_buffers() == 2, "what a child frees is not its parent's"
    del kept
    assert registered_buffers() == 0, "an array is forgotten when it is freed"
    kept = all_reduce(comm, 2)
    frozen = np.frombuffer(bytes([comm.rank]) * 4 * ITEMS, np.uint8)
    assert (comm.start.send_recv(frozen, np.empty_like(frozen)).wait() == 1 - comm.rank).all()
    by_rdma = [path.sent_bytes for path in comm.paths() if path.transport == "rdma"]
    assert len(by_rdma) == 4
    assert sum(by_rdma) == 3 * 4 * ITEMS
    comm.barrier()
    comm.close()
    assert registered_buffers() == 0, "closing the group unpins everything"
    del kept
    print(f"passed {comm}", flush=True)


def on_two_ranks(body, transport):
    folder = tempfile.mkdtemp()
    child = os.fork()
    try:
        settings = {"transport": transport, "rails": "127.0.0.1", "timeout_s": 60, "path_timeout_s": 60}
        with connect(folder, int(child == 0), 2, **settings) as comm:
            body(comm)
    except BaseException:
        traceback.print_exc()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    shutil.rmtree(folder)


def loaded_files():
    codecs.lookup("ascii")  # the guest has no locales
    found = {
        getattr(module, name, None) for module in sys.modules.values() for name in ("__file__", "__cached__")
    }
    for folder in map(Path, sys.path):
        found |= {*folder.glob("*.pth"), *folder.glob("railwright-*/METADATA")}
    found |= {sys.executable, Path(sys.prefix, "pyvenv.cfg")}
    return sorted(str(path) for path in found if path and Path(path).is_file())


if sys.argv[1:] == ["files"]:
    on_two_ranks(lambda comm: all_reduce(comm, 0), "tcp")
    print("\n".join(loaded_files()))
else:
    on_two_ranks(over_rdma, "rdma")
