"""Every rank makes views of large OneFlow tensors and drops them; the storage must go with them.

This is a guard. Before OneFlow 0.7.0, views kept their storage alive for a while, which raised the
peak without any growth: https://github.com/Oneflow-Inc/swin-transformer/issues/6. The twin does the
same sums without views, so the two should have the same peak.

    python -m oneflow.distributed.launch --nproc_per_node 2 oneflow_view_release.py [--fixed]
"""

import argparse

import oneflow as flow
from oneflow import nn

CASE = {
    "framework": "oneflow",
    "fidelity": "guard",
    "verdict": "clean",
    "peak_to_twin": (None, 1.15),
}

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="pool the image without views")
parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
parser.add_argument("--steps", type=int, default=200)
args = parser.parse_args()

on_gpu = args.device == "cuda" or (args.device == "auto" and flow.cuda.is_available())
device = "cuda" if on_gpu else "cpu"

model = nn.parallel.DistributedDataParallel(nn.Linear(1, 8).to(device))
optimizer = flow.optim.SGD(model.parameters(), lr=0.001)
for _ in range(args.steps):
    image = flow.ones(64, 16384, device=device)  # 4 MiB
    if args.fixed:
        pooled = image.mean(1, keepdim=True)
    else:
        windows = image.view(64, 128, 128).unsqueeze(0).squeeze(0)
        pooled = windows.reshape(64, -1).mean(1, keepdim=True)
    loss = model(pooled).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()  # operators run asynchronously; this waits for them, as logging the loss would
