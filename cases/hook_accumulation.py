"""Every rank adds a forward hook at each step and never removes it, and each keeps an activation.

The old hooks also go on running, so the steps slow down as memory grows. This re-creates
https://github.com/fffasttime/MRFI/pull/5.

    torchrun --nproc-per-node 2 hook_accumulation.py [--fixed]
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


class Tap:
    """Catches a layer's next output."""

    def __init__(self, layer):
        self.caught = None
        self.handle = layer.register_forward_hook(self.catch)

    def catch(self, _layer, _inputs, output):
        if self.caught is None:
            self.caught = output.detach().clone()


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="remove each hook after its step")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

network = nn.Sequential(nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 1))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(args.steps):
    tap = Tap(network[1])
    optimizer.zero_grad()
    model(torch.randn(128, 32, device=device)).square().mean().backward()
    optimizer.step()
    dead_units = (tap.caught == 0).sum().item()
    if args.fixed:
        tap.handle.remove()

dist.destroy_process_group()
