"""DDP, FSDP2, DTensor and torchrun give what they give on Gloo."""

import os
import subprocess
import sys

import pytest

from tests.helpers import EXAMPLES
from tests.runtime.test_pytorch import HIERARCHICAL, dist, on_torch, torch, values

nn = torch.nn


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(9, 33), nn.Tanh(), nn.Linear(33, 33), nn.Tanh(), nn.Linear(33, 1))


def trained(model, steps=8):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    torch.manual_seed(dist.get_rank() + 1)
    for _ in range(steps):
        inputs = torch.randn(16, 9)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
        optimizer.step()
    return model.parameters()


def results(rank):
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

    ddp, world, found = nn.parallel.DistributedDataParallel, dist.group.WORLD, {}
    found["ddp"] = list(trained(ddp(network(), bucket_cap_mb=0.001)))
    with (model := ddp(network(), find_unused_parameters=True)).join():
        found["ddp with uneven inputs"] = list(trained(model, steps=3 + rank))
    line = dist.init_device_mesh("cpu", (4,))
    grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    for name, mesh in {"fsdp": line, "hybrid fsdp": grid}.items():
        model = network()
        for module in (*model[::2], model):
            fully_shard(module, mesh=mesh)
        found[name] = [parameter.full_tensor() for parameter in trained(model)]
    spread = distribute_tensor(values(rank, 7, 5), line, [Shard(0)])
    found["dtensor"] = [
        spread.redistribute(line, [Shard(1)]).to_local(),
        (spread.T @ spread).full_tensor(),
        DTensor.from_local(values(rank, 8), line, [Partial()]).redistribute(line, [Shard(0)]).to_local(),
    ]
    found["functional"] = [
        *functional.all_reduce_coalesced([values(rank, 3), values(rank, 4)], "max", world),
        functional.all_to_all_single(values(rank, 8), None, None, world),
        functional.broadcast(values(rank, 8), 2, world),
    ]
    return {name: torch.cat([each.detach().flatten() for each in tensors]) for name, tensors in found.items()}


def test_training_ends_where_it_does_on_gloo():
    def body(rank, start):
        found = {}
        for backend in ("gloo", "railwright", HIERARCHICAL):
            start(backend)
            found[backend] = results(rank)
            dist.destroy_process_group()
        wanted = found.pop("gloo")
        untrained = nn.utils.parameters_to_vector(network().parameters())
        assert min((wanted[name] - untrained).abs().max() for name in ("ddp", "fsdp")) > 0.05
        return {
            (backend, name): (tensor - wanted[name]).abs().max().item()
            for backend, tensors in found.items()
            for name, tensor in tensors.items()
        }

    for differences in on_torch("aabb", body, preload=["torch._dynamo", "torch.distributed.fsdp"]):
        print(differences)
        assert differences == pytest.approx(dict.fromkeys(differences, 0), abs=2e-6)


def test_the_example_runs_under_torchrun():
    script = EXAMPLES / "ddp.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", script],
        env={**os.environ, "RAILWRIGHT_RAILS": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert done.returncode == 0, done.stderr
    first, *_, last = (float(line.split("on railwright: loss")[1]) for line in done.stdout.splitlines())
    assert last < first / 10
