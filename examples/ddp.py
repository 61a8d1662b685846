"""Data-parallel training on CPUs. It never imports railwright: PyTorch finds the backend by its name.

torchrun --standalone --nproc-per-node 2 examples/ddp.py [BACKEND]
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group(sys.argv[1] if len(sys.argv) > 1 else "railwright")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(51):
    inputs = torch.randn(32, 16)
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 25 == 0:
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step} on {dist.get_backend()}: loss {total / dist.get_world_size():.4f}")

dist.destroy_process_group()
