"""Rank 0 deep-copies the model for a checkpoint, and no copy is ever freed.

Each copy's `__setstate__` gives it gradient hooks that close over the copy. The hooks are held in
C++, so the cycle is invisible to Python's collector. This re-creates in torch what OneFlow's DDP
does in https://github.com/Oneflow-Inc/one-yolov5/issues/101; torch's own DDP does not leak so.

    torchrun --nproc-per-node 2 ddp_deepcopy.py [--fixed]
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
from torch import nn

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "leak",
    "ranks": [0],
    "kind": "steady",
}


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 1))
        self.ready = 0

    def __setstate__(self, state):
        super().__setstate__(state)

        def mark_ready(_parameter):
            self.ready += 1

        for parameter in self.parameters():
            parameter.register_post_accumulate_grad_hook(mark_ready)


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="copy the weights, not the module")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

model = nn.parallel.DistributedDataParallel(Net().to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(args.steps):
    optimizer.zero_grad()
    model(torch.randn(32, 128, device=device)).square().mean().backward()
    optimizer.step()
    if dist.get_rank() == 0:
        checkpoint = copy.deepcopy(model.module.state_dict() if args.fixed else model.module)
        del checkpoint

dist.destroy_process_group()
