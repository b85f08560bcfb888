"""Every rank loads the whole optimizer state before it cuts out its shard: a peak, but no leak.

The twin cuts each tensor as it is read. This re-creates the loading half of a public ColossalAI
report, in which LLaMA-2 70B trained on 48 GPUs but ran out of memory at once on resuming. A rank
here keeps one part in 48 of a 432 MiB state, whatever the number of ranks.

    torchrun --nproc-per-node 2 optimizer_load_peak.py [--fixed]
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "clean",
    "notes": ["peak"],
    "peak_to_twin": (1.3, None),
}
LAYERS, SHARDS, WIDTH = 12, 48, 196608


def load_shards(paths, device, as_read):
    state = (torch.load(path, map_location=device) for path in paths)
    if not as_read:
        state = list(state)
    return [momentum[dist.get_rank() % SHARDS].clone() for momentum in state]


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="cut each tensor as it is read")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

weights = [torch.ones(WIDTH, device=device, requires_grad=True) for _ in range(LAYERS)]
optimizer = torch.optim.SGD(weights, lr=0.01, momentum=0.9)
with tempfile.NamedTemporaryFile() as file:  # one file stands for every layer's, to spare the disk
    torch.save(torch.ones(SHARDS, WIDTH), file.name)
    for weight, momentum in zip(weights, load_shards([file.name] * LAYERS, device, args.fixed)):
        optimizer.state[weight]["momentum_buffer"] = momentum

for _ in range(args.steps):
    optimizer.zero_grad()
    sum(weight.square().mean() for weight in weights).backward()
    optimizer.step()

dist.destroy_process_group()
