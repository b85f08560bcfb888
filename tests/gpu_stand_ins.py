"""Stand-ins at the boundaries to a GPU: `torch.cuda`, NVML and the CUDA driver."""

import ctypes
import json
import os
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pynvml

GIB = 1024**3
BLOCK = 20 * 1024**2


def uuid_of(index):
    return f"GPU-0000000{index}-aaaa-bbbb-cccc-dddddddddddd"


class Cuda:
    """Has only calls that cannot initialise CUDA, so that any other fails the test."""

    ALLOCATOR = (
        "memory_stats_as_nested_dict",
        "host_memory_stats_as_nested_dict",
        "get_allocator_backend",
    )

    def __init__(self, devices=2):
        self.initialised = False
        self.allocated = [0] * devices
        self.peak = [0] * devices
        self.pinned = 0
        self.backend = "native"
        self.recording = None
        self.blocks = []

    def allocate(self, index, size):
        self.initialised = True
        self.allocated[index] += size
        self.peak[index] = max(self.peak[index], self.allocated[index])

    def storage(self, torch, index, size, depth=1):
        """A real torch storage on a CUDA device. Nothing ever reads its made-up address."""
        self.allocate(index, size)
        address = 2**40 + len(self.blocks) * GIB
        frame = sys._getframe(depth)
        caller = {"filename": frame.f_code.co_filename, "line": frame.f_lineno, "name": "step"}
        library = {"filename": "/x/site-packages/torch/nn/linear.py", "line": 9, "name": "forward"}
        self.blocks.append((address, size, [library, caller] if self.recording else None))
        device = torch.device("cuda", index)
        return torch._C._construct_storage_from_data_pointer(address, device, size)

    def _record_memory_history(self, enabled, stacks=None):
        assert self.initialised, "this call would initialise CUDA"
        assert (enabled, stacks) in [("state", "python"), ("all", "all"), (None, None)]
        assert self.backend == "native", "no other allocator records"
        self.recording = enabled

    def _snapshot(self):
        """In the format that torch documents for torch.cuda.memory._snapshot."""
        profiler = sys.modules["torch"]._C._profiler
        profiler.symbolize_tracebacks([profiler.gather_traceback(True, False, False)])  # as it does
        segments = []
        for address, size, frames in self.blocks:
            block = {
                "size": size,
                "requested_size": size,
                "address": address,
                "frames": frames or [],
            }
            blocks = [{**block, "state": "active_allocated"}]
            segments.append({"address": address, "total_size": size, "stream": 0, "blocks": blocks})
        return {"segments": segments, "device_traces": []}

    def is_initialized(self):
        return self.initialised

    def device_count(self):
        return len(self.allocated)

    def memory_stats_as_nested_dict(self, device):
        reserved = -(-self.peak[device] // BLOCK) * BLOCK
        allocated = {"current": self.allocated[device], "peak": self.peak[device]}
        return {
            "allocated_bytes": {"all": allocated},
            "reserved_bytes": {"all": {"current": reserved}},
        }

    def host_memory_stats_as_nested_dict(self):
        return {"allocated_bytes": {"current": self.pinned}}

    def get_allocator_backend(self):
        return self.backend

    def get_device_properties(self, device):
        assert self.initialised, "this call would initialise CUDA"
        return SimpleNamespace(name="Stand-in", total_memory=16 * GIB, uuid=uuid_of(device)[4:])

    def install(self, torch):
        """torch's own `memory_stats` stays, on top of the nested form."""
        for name in ("is_initialized", "device_count", "get_device_properties", *self.ALLOCATOR):
            setattr(torch.cuda, name, getattr(self, name))
        for name in ("_record_memory_history", "_snapshot", *self.ALLOCATOR):
            setattr(torch.cuda.memory, name, getattr(self, name))

    def install_allocation(self, torch, full=()):
        """`torch.empty` of bytes then works on each device that is not `full`."""
        on_the_host = torch.empty

        def empty(*args, **options):
            kind, _, index = str(options.get("device")).partition(":")
            if kind != "cuda":
                return on_the_host(*args, **options)
            if int(index) in full:
                raise RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be...")
            return self.storage(torch, int(index), args[0], depth=2)

        torch.empty, torch.cuda.is_available = empty, lambda: True


class Driver:
    """libcuda, in the job. It tells NVML's stand-in, in the test, through the file `ledger`."""

    OUT_OF_MEMORY = 2

    def __init__(self, ledger, devices, full=()):
        self._ledger, self._full = Path(ledger), full
        self._used = [0] * devices
        self._current = None

    def install(self):
        load = ctypes.CDLL
        ctypes.CDLL = lambda name, *rest: self if name == "libcuda.so.1" else load(name, *rest)

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGetCount(self, count):
        count[0] = len(self._used)

    def cuDeviceGet(self, device, index):
        device[0] = index

    def cuDeviceGetUuid(self, raw, device):
        raw.raw = uuid.UUID(uuid_of(device.value)[4:]).bytes

    def cuDevicePrimaryCtxRetain(self, context, device):
        if device.value in self._full:
            return self.OUT_OF_MEMORY
        context[0], self._used[device.value] = device.value + 1, GIB // 2
        return 0

    def cuCtxSetCurrent(self, context):
        self._current = context.value - 1

    def cuMemAlloc_v2(self, address, size):
        self._used[self._current] += size.value
        draft = self._ledger.with_suffix(".draft")
        draft.write_text(json.dumps([os.getpid(), self._used]))
        draft.replace(self._ledger)

    def cuGetErrorName(self, code, text):
        text[0] = {self.OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY"}[code]


def install_nvml(monkeypatch, users, devices=2):
    """`users(index)` gives the (pid, bytes) pairs that the driver lists on a device."""

    def memory(index):
        used = GIB + sum(size or 0 for _, size in users(index))
        return SimpleNamespace(total=16 * GIB, used=used, free=16 * GIB - used)

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: devices,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": uuid_of,
        "nvmlDeviceGetName": lambda index: b"Stand-in",
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetComputeRunningProcesses": lambda index: [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in users(index)
        ],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
