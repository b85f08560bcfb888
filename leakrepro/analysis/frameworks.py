"""What the analysis knows of torch and OneFlow. The rest of it names no framework."""

from __future__ import annotations

import re

from leakrepro.probe.resources import Resource
from leakrepro.record.events import DeviceUsed
from leakrepro.record.run import Run

# torch's flight recorder keeps its last 2,000 collectives, and grows until it has that many.
FLIGHT_RECORDS = "flight_records"
# One entry, with a Python stack of 150 frames.
FLIGHT_RECORD_BYTES = 4096

# torch's GPU allocator reserves 2 or 20 MiB at a time, so less than this is no fragmentation.
LEAST_RESERVED_GROWTH = 64 * 1024**2

# A module keeps these attributes in dicts, and its hooks in dicts whose names end so.
MODULE_FIELD = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
HOOK_TABLE_SUFFIX = "_hooks"

# The messages of exceptions.
OUT_OF_MEMORY: dict[Resource, str] = {
    "shm": r"unable to (write to file|allocate shared memory\(shm\) for file) </",
    "host": r"DefaultCPUAllocator: (can't allocate|not enough) memory",
    "gpu": (
        r"\bOutOfMemoryError\b|(CUDA|HIP)( error:| failure 2)? '?out of memory"
        r"|cudaErrorMemoryAllocation|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    ),
}
GPU_ERROR_BEFORE_ADVICE = re.compile(r".*out of memory\. Tried to allocate .*? is free\.")
LOST_PEER = re.compile(
    r"Dist(Backend|Network|Store)Error|NCCL (error|communicator)|ncclRemoteError|/gloo/"
    r"|Watchdog caught"
)
DEAD_WORKERS = re.compile(r"DataLoader worker \(pid(?:\(s\))? ([\d, ]+)\)")
RAISED_IN_WORKER = re.compile(r"Caught \w+ in DataLoader worker process")
# In a traceback: what precedes the worker's part, and what torch puts before each line.
WORKER_TRACEBACK = "Original Traceback"
RANK_PREFIX = re.compile(r"^\[rank\d+\]: ")

# The frames, as "file:function", that show what a process waits in. The most telling come first.
WAITING_FRAMES = {
    "loader": re.compile(r"/utils/data/dataloader\.py:_(try_)?get_data"),
    "collective": re.compile(
        r"/torch/distributed/|/nn/parallel/(distributed|ddp)\.py|/oneflow/comm/"
        r"|/autograd/\w+\.py:(_engine_run_)?backward"
    ),
}
# A loader's worker is in this file while it fetches a batch.
FETCH_FILE = "/utils/data/_utils/fetch.py"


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
