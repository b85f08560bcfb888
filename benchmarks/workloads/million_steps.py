"""Takes a million optimizer steps, and gives its growth a step by counters of its own."""

import ctypes
import json
import resource
import sys
from pathlib import Path

import torch

STEPS = 1_000_000
LARGEST_SMALL_OBJECT = 512


class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


libc = ctypes.CDLL(None)
libc.mallinfo2.restype = MallocInfo


def in_use() -> dict[str, int]:
    fields = libc.mallinfo2().fields
    mapped, allocated = fields[4], fields[7]
    _, resident, shared = map(int, Path("/proc/self/statm").read_text().split()[:3])
    return {
        "heap": mapped + allocated + LARGEST_SMALL_OBJECT * sys.getallocatedblocks(),
        "anonymous RSS": (resident - shared) * resource.getpagesize(),
    }


optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
optimizer.step()
before = in_use()
for _ in range(STEPS):
    optimizer.step()
growth = {name: (size - before[name]) / STEPS for name, size in in_use().items()}
Path("result.json").write_text(json.dumps(growth))
