"""What the analysis knows of torch and OneFlow. The rest of it names no framework."""

from __future__ import annotations

import re

from leakrepro.record.events import DeviceUsed
from leakrepro.record.run import Run

# torch's flight recorder keeps its last 2,000 collectives, and grows until it has that many.
FLIGHT_RECORDS = "flight_records"
# One entry, with a Python stack of 150 frames.
FLIGHT_RECORD_BYTES = 4096

# torch's GPU allocator reserves 2 or 20 MiB at a time, so less than this is no fragmentation.
LEAST_RESERVED_GROWTH = 64 * 1024**2


def turned_flight_recorder_off(run: Run) -> bool:
    """Whether leakrepro did that for a job that has one."""
    is_off = run.node.header.variables.get("TORCH_FR_BUFFER_SIZE") == "0"
    return is_off and "torch" in run.frameworks


def allocator_of(device: DeviceUsed) -> str:
    """The prefix of the counters of torch's allocator on this GPU, as in "cuda0.allocated"."""
    return f"cuda{device.index}"


def device_name(allocator: str) -> str:
    """torch's name for a GPU, such as "cuda:0". It stands in where the UUID is unknown."""
    return re.sub("^cuda", "cuda:", allocator)
