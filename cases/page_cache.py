"""Every rank writes features to files and reads them back; only the page cache grows.

A dashboard that counts the cache as used memory shows a steady climb, but the kernel drops those
pages when memory is short. This re-creates the curve that was first argued over in
https://github.com/hpcaitech/Open-Sora/issues/480. It writes 1 MiB a step on each rank.

    torchrun --nproc-per-node 2 page_cache.py [--fixed]
"""

import argparse
import os
import tempfile

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "clean",
    "notes": ["page-cache"],
}

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="delete each file once it is read")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--folder", default="/var/tmp", help="on a disk; /tmp is often in memory")
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

model = nn.parallel.DistributedDataParallel(nn.Linear(1024, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
with tempfile.TemporaryDirectory(dir=args.folder) as folder:
    for step in range(args.steps):
        path = os.path.join(folder, f"features-{step}.bin")
        np.ones((256, 1024), np.float32).tofile(path)
        features = torch.from_numpy(np.fromfile(path, np.float32)).view(256, 1024)
        optimizer.zero_grad()
        model(features.to(device)).square().mean().backward()
        optimizer.step()
        if args.fixed:
            os.remove(path)

dist.destroy_process_group()
