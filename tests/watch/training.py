"""One rank of a real DDP job with the hook: `training.py FOLDER RANK SIZE BACKEND`.

It follows the word in FOLDER/order.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

WIDTH = 64


@contextmanager
def job(folder, sockets, backend="gloo"):
    """The processes of a job called `train`, with a rank for each socket."""
    with ExitStack() as stack:
        ranks = []
        for rank, socket in enumerate(sockets):
            env = os.environ | {"RAILWRIGHT_JOB_SOCKET": str(socket), "GLOO_SOCKET_IFNAME": "lo"}
            command = [sys.executable, __file__, str(folder), str(rank), str(len(sockets)), backend]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env)))
            stack.callback(ranks[-1].kill)
        yield ranks


def main(folder, rank, size, backend):
    import torch
    import torch.distributed as dist

    import railwright.watch.jobs.hook

    torch.set_num_threads(1)
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH))
    watch, order = railwright.watch.jobs.hook.watch_job("train"), folder / "order"
    while True:
        with watch.span("data"):
            time.sleep(0.03)
            while rank == 1 and order.exists() and order.read_text() == "wander":
                time.sleep(0.05)
            if rank == 1 and order.exists() and order.read_text() == "dawdle":
                time.sleep(0.15)
        model(torch.ones(4, WIDTH)).sum().backward()
        watch.step()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
