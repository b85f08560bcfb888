"""Trains for 500 steps, keeps exactly BYTES of objects in each, and gives its RSS by step.

small_leak.py BYTES
"""

import json
import resource
import sys
from array import array
from pathlib import Path

import torch
from torch import nn

STEPS = 500
OBJECT_BYTES = 64

torch.set_num_threads(1)
each = int(sys.argv[1]) // OBJECT_BYTES
kept = [b""] * (each * STEPS)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.AdamW(model.parameters())
resident = array("q", [1] * STEPS)
for step in range(STEPS):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.randn(256, 64)), torch.randint(10, (256,))).backward()
    optimizer.step()
    for slot in range(each * step, each * (step + 1)):
        kept[slot] = bytes(OBJECT_BYTES - sys.getsizeof(b""))
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        resident[step] = int(statm.read().split()[1]) * resource.getpagesize()
Path("result.json").write_text(json.dumps(list(resident)))
