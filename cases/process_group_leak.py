"""Every rank makes a new process group to average a metric, and never destroys it.

Each group keeps its threads and sockets, so the job runs out of those before it runs out of memory.
This re-creates https://github.com/pytorch/pytorch/issues/40400.

    torchrun --nproc-per-node 2 process_group_leak.py [--fixed]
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
    "resource": "threads",
}
LOG_EVERY = 2


def average(value, group=None):
    group = group or dist.new_group()
    dist.all_reduce(value, group=group)
    return value.item() / group.size()


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="make one group, and use it again")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=120)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

model = nn.parallel.DistributedDataParallel(nn.Linear(32, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
metrics_group = dist.new_group() if args.fixed else None
for step in range(args.steps):
    loss = model(torch.randn(32, 32, device=device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % LOG_EVERY == 0:
        mean_loss = average(loss.detach(), metrics_group)

dist.destroy_process_group()
