"""Loader workers decode video with PyAV, and leave each container open.

An open container's buffers stay until Python's collector frees it. This is the real bug, one of the
causes named in https://github.com/hpcaitech/Open-Sora/pull/526. With PyAV 18 each worker's memory
is a sawtooth some 50 MiB tall, whose teeth now and then reach higher. The twin's is flat.

torchrun --nproc-per-node 2 pyav_dataloader.py [--fixed]
"""

import argparse
import io
import os

import av
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

CASE = {
    "framework": "torch",
    "fidelity": "real bug",
    "verdict": "undecided",
    "requires": ["av"],
}


def make_video():
    video = io.BytesIO()
    with av.open(video, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=24, width=640, height=360)
        for shade in range(4):
            pixels = torch.full((360, 640, 3), 60 * shade, dtype=torch.uint8).numpy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return video.getvalue()


def read_clip(video):
    container = av.open(io.BytesIO(video))
    frames = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    if args.fixed:
        container.close()
    return torch.stack([torch.from_numpy(frame[::90, ::160]) for frame in frames]).flatten() / 255


parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="close each container")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

device = torch.device("cpu")
if args.device == "cuda" or (args.device == "auto" and torch.cuda.is_available()):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1))
dist.init_process_group("gloo")  # unlike NCCL, it lets two ranks share one GPU

videos = [make_video()] * args.steps
loader = DataLoader(
    videos, batch_size=None, collate_fn=read_clip, num_workers=1, multiprocessing_context="fork"
)
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for clip in loader:
    optimizer.zero_grad()
    model(clip.to(device)).square().mean().backward()
    optimizer.step()

dist.destroy_process_group()
