"""Rank 0 gathers every rank's shard of the weights for each checkpoint, and keeps the shards.

Memory is flat between saves and takes a stair at each one. This re-creates the symptom of a public
ColossalAI report, in which LLaMA-2 70B ran out of memory after about its fifth sharded save. That
thread ends without a cause, so the mechanism here is one that fits, not the original.

    torchrun --nproc-per-node 2 sharded_checkpoint_save.py [--fixed]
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


def save_sharded(shard, folder, gathered):
    if dist.get_rank() != 0:
        dist.gather(shard)
        return
    if not (args.fixed and gathered):
        gathered.append([torch.empty_like(shard) for _ in range(dist.get_world_size())])
    dist.gather(shard, gathered[-1])
    for rank, one in enumerate(gathered[-1]):
        torch.save(one, os.path.join(folder, f"shard-{rank}.pt"))


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="gather into the same buffers again")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

shard = nn.Embedding(4096, 128, sparse=True).to(device)  # this rank's rows of a larger table
optimizer = torch.optim.SGD(shard.parameters(), lr=0.01)
gathered = []
with tempfile.TemporaryDirectory() as folder:
    for step in range(1, args.steps + 1):
        optimizer.zero_grad()
        shard(torch.randint(4096, (64,), device=device)).square().mean().backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            save_sharded(shard.weight.detach(), folder, gathered)

dist.destroy_process_group()
