"""A healthy training loop, which gives its CPU seconds a step.

training_loop.py calibrate MILLISECONDS     gives the batch size for such a step
training_loop.py BATCH STEPS                starts when its rival in the folder beside it does

The two rivals share one core, so that whatever slows the machine slows them alike.
"""

import json
import os
import sys
from pathlib import Path
from time import process_time, sleep

import torch
from torch import nn

torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(batch: int, steps: int) -> float:
    inputs, labels = torch.randn(batch, 64), torch.randint(10, (batch,))
    started = process_time()
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    return (process_time() - started) / steps


def calibrate(seconds: float) -> int:
    batch = 64
    for _ in range(10):
        batch = max(round(batch * seconds / min(train(batch, 10) for _ in range(3))), 1)
    return batch


def race(batch: int, steps: int) -> float:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    Path("ready").touch()
    while len(list(Path("..").glob("*/ready"))) < 2:
        sleep(0.01)
    return train(batch, steps)


first, second = sys.argv[1:]
result = calibrate(float(second) / 1000) if first == "calibrate" else race(int(first), int(second))
Path("result.json").write_text(json.dumps(result))
