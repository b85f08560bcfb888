"""Rank 0 stages a copy of the weights for each checkpoint, and keeps it after the save.

Memory is flat between saves and takes a stair at each one. This re-creates the symptom of a public
ColossalAI report, in which LLaMA-2 70B ran out of memory after about its fifth sharded save. That
thread ends without a cause, so the mechanism here is one that fits, not the original.

    torchrun --nproc-per-node 2 checkpoint_save_loop.py [--fixed]
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "leak",
    "ranks": [0],
    "kind": "periodic",
}
SAVE_EVERY = 40


class Saver:
    def __init__(self, folder, release):
        self.path = os.path.join(folder, "last.pt")
        self.release = release
        self.staged = {}

    def save(self, model, step):
        self.staged[step] = {name: value.clone() for name, value in model.state_dict().items()}
        torch.save(self.staged[step], self.path)
        if self.release:
            del self.staged[step]


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="drop the staged copy once it is saved")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

network = nn.Sequential(nn.Embedding(16384, 128).requires_grad_(False), nn.Linear(128, 8))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.SGD(network[1].parameters(), lr=0.01)
with tempfile.TemporaryDirectory() as folder:
    saver = Saver(folder, release=args.fixed)
    for step in range(1, args.steps + 1):
        tokens = torch.randint(16384, (64,), device=device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), tokens % 8).backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % SAVE_EVERY == 0:
            saver.save(network, step)

dist.destroy_process_group()
