"""Every rank saves with `torch.distributed.checkpoint`, in turn with `save` and `async_save`.

This is a guard. In a torch 2.10 nightly, `async_save` kept the copy that it had staged for each
save: https://github.com/pytorch/pytorch/issues/170163. If that comes back, this loop takes a stair
of 4 MiB at every other save.

    torchrun --nproc-per-node 2 dcp_save_loop.py [--fixed]
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

CASE = {"framework": "torch", "fidelity": "guard", "verdict": "clean"}
SAVE_EVERY = 50

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="use the synchronous save alone")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=800)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

network = nn.Sequential(nn.Embedding(8192, 128).requires_grad_(False), nn.Linear(128, 8))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.SGD(network[1].parameters(), lr=0.01)
with tempfile.TemporaryDirectory() as own_folder:
    folders = [own_folder]
    dist.broadcast_object_list(folders)  # all ranks write into rank 0's
    for step in range(1, args.steps + 1):
        tokens = torch.randint(8192, (64,), device=device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), tokens % 8).backward()
        optimizer.step()
        if step % (2 * SAVE_EVERY) == 0 and not args.fixed:
            dcp.async_save(network.state_dict(), checkpoint_id=folders[0]).result()
        elif step % SAVE_EVERY == 0:
            dcp.save(network.state_dict(), checkpoint_id=folders[0])

dist.destroy_process_group()
