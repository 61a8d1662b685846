import railwright as rw

GPT = {"layers": 16, "hidden": 4096, "heads": 32, "vocab": 51200}
EVEN = {"layer_forward": "10ms", "head_forward": 0, "optimizer": 0}
"""A profile under which every stage with as many layers takes as long."""


def built(nodes=16, node="dgx-h100", *, fabric=None, job=None, **sections):
    """Paths are shared ideally unless a test says otherwise, so that no result hangs on a hash."""
    keys = {"nodes": nodes, "node": node, "fabric": {"load_balancing": "adaptive"} | (fabric or {})}
    return rw.build_fabric(
        rw.load_cluster(keys | {"job": {"model": GPT, "seq_len": 2048} | (job or {})} | sections)
    )


def train(size=16, node="dgx-h100", *, fabric=None, faults=None, seed=0, **job):
    return rw.simulate_training(built(size, node, fabric=fabric, job=job, faults=faults), seed=seed)


def sent(results, kind):
    """Bytes per step, by collective."""
    totals = {}
    for row in results.communication:
        if row.kind == kind:
            totals[row.collective] = totals.get(row.collective, 0) + row.total_bytes
    return totals
