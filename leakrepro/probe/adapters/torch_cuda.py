"""Reads torch's CUDA allocators: their counters, and their record of the line behind each block."""

from __future__ import annotations

import _thread
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..hooking.fault_isolation import guarded
from ..hooking.patches import Patches
from ..inspection.traced_allocations import TracedAllocations
from ..inspection.tracing_windows import Window

if TYPE_CHECKING:
    from ..process_probe import ProcessProbe

_ACTIVE_STATES = ("active_allocated", "active_pending_free", "active_awaiting_free")
_SAMPLES_BETWEEN_DEVICE_SCANS = 16


def device_counters(cuda: Any, index: int) -> dict[str, int]:
    # Not memory_stats() or memory_allocated(): each call leaves a cycle of 19 KiB in the job.
    statistics = cuda.memory_stats_as_nested_dict(index)
    allocated, reserved = (statistics[f"{one}_bytes"]["all"] for one in ("allocated", "reserved"))
    return {
        "allocated": allocated["current"],
        "reserved": reserved["current"],
        "peak": allocated["peak"],
    }


@guarded("reading the allocator of pinned memory")
def pinned_counter(cuda: Any) -> dict[str, int]:
    """The bytes of pinned memory, in use or cached. Empty before torch 2.7.

    The first versions that counted them call them "reserved".
    """
    statistics: dict[str, Any] = getattr(cuda, "host_memory_stats_as_nested_dict", dict)()
    owned = statistics.get("reserved_bytes") or statistics.get("allocated_bytes")
    return {"pinned": owned["current"]} if owned else {}


class CudaGauge:
    """Reads each GPU's counters, using only calls that cannot initialise CUDA."""

    def __init__(self, probe: ProcessProbe, torch: Any) -> None:
        self._probe = probe
        self._torch = torch
        self._in_use: list[int] = []
        self._samples = 0

    @guarded("reading the CUDA allocator")
    def read(self) -> dict[str, int]:
        cuda = self._torch.cuda
        if not cuda.is_initialized():
            return {}
        self._samples += 1
        scan = not self._in_use or self._samples % _SAMPLES_BETWEEN_DEVICE_SCANS == 0
        values = pinned_counter(cuda) or {}
        for index in range(cuda.device_count()) if scan else self._in_use:
            counters = device_counters(cuda, index)
            if index not in self._in_use:
                if not any(counters.values()):
                    continue
                self._in_use.append(index)
                self._describe(index)
            values.update({f"cuda{index}.{name}": size for name, size in counters.items()})
        return values

    @guarded("naming a CUDA device")
    def _describe(self, index: int) -> None:
        properties = self._torch.cuda.get_device_properties(index)
        uuid = getattr(properties, "uuid", None)
        self._probe.note(
            "device",
            index=index,
            # NVML writes the same UUID with this prefix.
            uuid="GPU-" + str(uuid).removeprefix("GPU-") if uuid else None,
            name=properties.name,
            total=properties.total_memory,
        )


class CudaWindow(Window):
    """Records the line behind each GPU block, with the allocator's memory history.

    Where it cannot record, a tensor's line is that of its Python object.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._is_recording = False
        self._segments: list[Any] = []
        self._patches = Patches()

    @guarded("recording the CUDA allocator's stacks")
    def open(self) -> None:
        cuda = self._torch.cuda
        if not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
            return
        # The program's own history may be long and hold C++ frames, which are slow to read.
        if getattr(self._torch._C, "_cuda_isHistoryEnabled", bool)():
            return
        record = cuda.memory._record_memory_history
        # Only "state": a history of events has no bound, and would itself leak.
        record(enabled="state", stacks="python")
        self._is_recording = True

        @functools.wraps(record)
        def hand_over(*args: Any, **kwargs: Any) -> Any:
            self.close()
            return record(*args, **kwargs)

        self._patches.replace(cuda.memory, "_record_memory_history", hand_over)

    @guarded("reading the CUDA allocator's stacks")
    def before_copy(self) -> None:
        if not self._is_recording:
            return
        # To name frames, torch asks itself for `_inductor`, which would import 800 modules.
        if lazy := vars(self._torch).get("__getattr__"):
            self._patches.replace(self._torch, "__getattr__", _for_other_threads(lazy))
        try:
            self._segments = self._torch.cuda.memory._snapshot()["segments"]
        finally:
            self._patches.undo()

    def read(self, traced: TracedAllocations, check: Callable[[], None]) -> None:
        # Dropped, or the walk would find them growing with the leak.
        segments, self._segments = self._segments, []
        for segment in segments:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] in _ACTIVE_STATES and block.get("frames"):
                    stack = tuple((frame["filename"], frame["line"]) for frame in block["frames"])
                    traced.gpu_blocks[block.get("address", address)] = stack
                address += block["size"]

    def close(self) -> None:
        self._patches.undo()
        self._segments, was_recording, self._is_recording = [], self._is_recording, False
        if was_recording and self._torch.cuda.is_initialized():  # false in a forked child
            self._torch.cuda.memory._record_memory_history(enabled=None)


def _for_other_threads(look_up: Callable[[str], Any]) -> Callable[[str], Any]:
    ours = _thread.get_ident()

    def look_up_unless_ours(name: str) -> Any:
        if _thread.get_ident() == ours:
            raise AttributeError(name)
        return look_up(name)

    return look_up_unless_ours
