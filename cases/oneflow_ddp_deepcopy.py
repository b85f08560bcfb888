"""Rank 0 deep-copies a OneFlow DDP model for a checkpoint, and no copy is ever freed.

OneFlow's DDP changes the module in place, and `Module.__setstate__` applies it again to every copy.
Each copy gets gradient hooks, held in C++, that close over the copy. This is the real bug, in
OneFlow 0.9.0: https://github.com/Oneflow-Inc/one-yolov5/issues/101

    python -m oneflow.distributed.launch --nproc_per_node 2 oneflow_ddp_deepcopy.py [--fixed]
"""

import argparse
import copy

import oneflow as flow
from oneflow import nn

CASE = {
    "framework": "oneflow",
    "fidelity": "real bug",
    "verdict": "leak",
    "ranks": [0],
    "kind": "steady",
}

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="copy the weights, not the module")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

on_gpu = args.device == "cuda" or (args.device == "auto" and flow.cuda.is_available())
device = "cuda" if on_gpu else "cpu"

network = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)).to(device)
model = nn.parallel.DistributedDataParallel(network)
optimizer = flow.optim.SGD(model.parameters(), lr=0.01)
for _ in range(args.steps):
    loss = model(flow.randn(32, 8, device=device)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()  # operators run asynchronously; this waits for them, as logging the loss would
    if flow.env.get_rank() == 0:
        checkpoint = copy.deepcopy(model.state_dict() if args.fixed else model)
        del checkpoint
