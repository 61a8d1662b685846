"""One rank of benchmarks/runtime_speed.py. It imports only the library that it times."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

LEAST_CALLS, SECONDS_PER_SIZE = 7, 0.3


def pytorch(backend, rank, size, folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    return torch.from_numpy, dist.all_reduce


def railwright(rank, size, folder):
    import railwright

    return np.asarray, railwright.connect(folder, rank, size).all_reduce


def open_mpi():
    from mpi4py import MPI

    return np.asarray, lambda array: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, array)


def median_us(wrap, all_reduce, size_bytes, ranks):
    """Calls follow each other without a barrier, as in nccl-tests."""

    def timed(calls):
        times = []
        for _ in range(calls):
            began = time.perf_counter()
            all_reduce(buffer)
            times.append(time.perf_counter() - began)
        return float(np.median(times))

    buffer = wrap(values := np.ones(size_bytes // 4, np.float32))
    all_reduce(buffer)
    assert (values == ranks).all()
    values[:] = 0
    all_reduce(wrap(total_s := np.full(16, timed(3), np.float32)))
    return timed(max(LEAST_CALLS, int(SECONDS_PER_SIZE * ranks / total_s[0]))) * 1e6


def main():
    library, folder, *sizes = sys.argv[1:]
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])
    size = int(os.environ["WORLD_SIZE"])
    wrap, all_reduce = {
        "gloo": lambda: pytorch("gloo", rank, size, folder),
        "backend": lambda: pytorch("railwright", rank, size, folder),
        "railwright": lambda: railwright(rank, size, folder),
        "mpi": open_mpi,
    }[library]()
    times_us = [median_us(wrap, all_reduce, int(size_bytes), size) for size_bytes in sizes]
    Path(folder, f"rank{rank}.json").write_text(json.dumps(times_us))
    if library == "gloo":  # which may abort on the way out
        while len(list(Path(folder).glob("rank*.json"))) < size:
            time.sleep(0.05)
        os._exit(0)


if __name__ == "__main__":
    main()
