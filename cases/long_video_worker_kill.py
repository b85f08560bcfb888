"""One long video is read whole, and the loader worker of rank 1 is killed as its memory spikes.

The ranks' logs blame the loader and a closed connection. This re-creates what the reporter of
https://github.com/hpcaitech/Open-Sora/issues/565 suspected. The spike stops at a safe 300 MiB, and
the worker sends itself the kernel's SIGKILL, so no counter of the kernel's confirms an OOM kill.

    torchrun --nproc-per-node 2 long_video_worker_kill.py [--fixed]
"""

import argparse
import os
import signal
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

CASE = {
    "framework": "torch",
    "fidelity": "re-creation",
    "verdict": "clean",
    "failure": {"kind": "killed", "rank": 1, "process": "worker"},
}
CLIP_FRAMES, FRAMES_THAT_FIT = 2, 400


def read_clip(length):
    frames = []
    for _ in range(CLIP_FRAMES if args.fixed else length):
        frames.append(torch.ones(512, 512, 3, dtype=torch.uint8))
        time.sleep(0.002)  # as decoding would take
        if len(frames) > FRAMES_THAT_FIT:
            os.kill(os.getpid(), signal.SIGKILL)
    return torch.stack(frames[:CLIP_FRAMES])[:, ::64, ::64].flatten() / 255


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="read only the frames that a clip uses")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

lengths = [CLIP_FRAMES] * args.steps
if dist.get_rank() == dist.get_world_size() - 1:
    lengths[args.steps * 4 // 5] = 100_000
loader = DataLoader(
    lengths, batch_size=None, collate_fn=read_clip, num_workers=1, multiprocessing_context="fork"
)
model = nn.parallel.DistributedDataParallel(nn.Linear(CLIP_FRAMES * 192, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for clip in loader:
    optimizer.zero_grad()
    model(clip.to(device)).square().mean().backward()
    optimizer.step()

dist.destroy_process_group()
