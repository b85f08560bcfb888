"""Every rank keeps one row of each batch's activations, and each row pins the whole batch.

A view shares its base's storage, so 1 KiB of features holds 256 KiB. In the public report,
https://github.com/Oneflow-Inc/swin-transformer/issues/6, views kept their storage alive only for a
while, which raised the peak. This re-creates the pinning, with views that are kept for good.

    torchrun --nproc-per-node 2 view_tensor_release.py [--fixed]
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
WIDTH = 256

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="copy each row into one tensor")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

model = nn.parallel.DistributedDataParallel(nn.Linear(32, WIDTH).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
first_rows = torch.zeros(args.steps, WIDTH, device=device) if args.fixed else {}
for step in range(args.steps):
    features = model(torch.randn(256, 32, device=device))
    optimizer.zero_grad()
    features.square().mean().backward()
    optimizer.step()
    first_rows[step] = features.detach()[0]

dist.destroy_process_group()
