"""A healthy training loop, which gives its seconds a step.

training_loop.py BATCH STEPS
training_loop.py calibrate MILLISECONDS     gives the batch size for such a step
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(batch: int, steps: int) -> float:
    inputs, labels = torch.randn(batch, 64), torch.randint(10, (batch,))
    started = perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    return (perf_counter() - started) / steps


def calibrate(seconds: float) -> int:
    batch = 64
    for _ in range(10):
        batch = max(round(batch * seconds / min(train(batch, 10) for _ in range(3))), 1)
    return batch


first, second = sys.argv[1:]
result = calibrate(float(second) / 1000) if first == "calibrate" else train(int(first), int(second))
Path("result.json").write_text(json.dumps(result))
