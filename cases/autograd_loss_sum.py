"""Every rank sums its losses as tensors, and the sum keeps every step's autograd graph.

`backward()` frees a graph's saved tensors but not its nodes. Those live in C++, so no count of
tensors or Python objects grows. This re-creates https://github.com/ray-project/ray/pull/40940.

    torchrun --nproc-per-node 2 autograd_loss_sum.py [--fixed]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "leak",
    "ranks": None,
    "kind": "steady",
}

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="add the loss as a number")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

blocks = [nn.Sequential(nn.Linear(32, 32), nn.GELU()) for _ in range(8)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*blocks).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
total_loss = 0.0
for _ in range(args.steps):
    loss = model(torch.randn(16, 32, device=device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total_loss += loss.item() if args.fixed else loss

dist.destroy_process_group()
