"""The table of resources that can leak, and the counters that measure host memory.

Everything that lists resources reads this table. It is in the probe because the probe may import
nothing else of leakrepro. A counter is a column of a journal's samples.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Literal, NamedTuple

MIB = 1024**2

# Host memory in use: what malloc and Python's own allocator have handed out and not got back.
HEAP_IN_USE = ("heap", "python")
# Resident memory, as the kernel counts it. It includes the allocators' free space.
RSS = ("anon", "file", "shm")
# Page counts move in large, uneven strides in a healthy process, so they must rise this far.
LEAST_PAGE_GROWTH = 4 * MIB

Resource = Literal["host", "gpu", "shm", "fds", "threads"]


class ResourceSpec(NamedTuple):
    """One row of the table. Amounts are in the row's unit."""

    name: Resource
    label: str
    # "byte", or the singular of what is counted.
    unit: str
    # Their sum is the amount in use. One that starts with "." stands for that of every device.
    counters: tuple[str, ...]
    # The least growth over a run that is a leak. Bytes must also pass --threshold for each step.
    least_growth: float = 0
    # The least growth at which the probe takes a snapshot, if not derived from --threshold.
    snapshot_growth: float | None = None
    # Counters that the kernel includes in `counters`, though they belong to another resource.
    excludes: tuple[str, ...] = ()
    # The counter of a limit that each process has to itself. Without one, the limit is the
    # machine's "NAME.total" and "NAME.free", or the device's.
    process_limit: str | None = None
    # Other resources that use up this one's limit.
    limit_shared_with: tuple[Resource, ...] = ()
    # Whether a report shows it even when it does not leak.
    always_shown: bool = False
    # The heading over a finding's suspects.
    suspects_heading: str = "Retained"
    # The folder in /proc/PID that has an entry for each one, which a reproducer can count.
    proc_folder: str | None = None

    @property
    def is_count(self) -> bool:
        return self.unit != "byte"

    def level(self, sample: Mapping[str, int]) -> int:
        """The amount in use in one sample."""
        total = -sum(sample.get(name, 0) for name in self.excludes)
        for counter in self.counters:
            if counter.startswith("."):
                total += sum(value for name, value in sample.items() if name.endswith(counter))
            else:
                total += sample.get(counter, 0)
        return total


# The order is stored: a snapshot's totals follow it. So add a new resource at the end.
_TABLE = (
    ResourceSpec(
        "host",
        "host memory",
        "byte",
        (*HEAP_IN_USE, "pinned"),
        limit_shared_with=("shm",),
        always_shown=True,
    ),
    ResourceSpec(
        "gpu",
        "GPU memory",
        "byte",
        (".allocated",),
        always_shown=True,
        suspects_heading="Retained on the GPU",
    ),
    ResourceSpec(
        "shm",
        "shared memory",
        "byte",
        ("shm",),
        least_growth=LEAST_PAGE_GROWTH,
        snapshot_growth=MIB,
        excludes=("pinned",),
    ),
    ResourceSpec(
        "fds",
        "descriptors",
        "descriptor",
        ("fds",),
        least_growth=2.5,
        snapshot_growth=1,
        process_limit="fd_limit",
        suspects_heading="Left open",
        proc_folder="fd",
    ),
    ResourceSpec(
        "threads",
        "threads",
        "thread",
        ("threads",),
        least_growth=2.5,
        snapshot_growth=1,
        suspects_heading="Left running",
        proc_folder="task",
    ),
)
RESOURCES: Mapping[str, ResourceSpec] = {row.name: row for row in _TABLE}


class MemorySignal(NamedTuple):
    """One way to see a leak of memory. Its name is stored, as a finding's `signal`."""

    name: str
    counters: tuple[str, ...]

    def columns_in(self, recorded: Iterable[str]) -> list[str]:
        """For a signal of the GPU: its recorded counters, one for each device."""
        return sorted(name for name in recorded if name.endswith(self.counters))


HEAP = MemorySignal("heap in use", HEAP_IN_USE)
PYTHON_HEAP = MemorySignal("Python's heap", ("python",))
ANONYMOUS_RSS = MemorySignal("anonymous RSS", ("anon",))
UNSHARED_PAGES = MemorySignal("unshared pages", ("private_dirty",))
SHARED_MEMORY = MemorySignal("shared memory", ("shm",))
SHARED_FILES = MemorySignal("files in /dev/shm", ("shm_files",))
PINNED_MEMORY = MemorySignal("pinned memory", ("pinned",))
SIGNALS = {
    signal.name: signal
    for signal in (
        HEAP,
        PYTHON_HEAP,
        ANONYMOUS_RSS,
        UNSHARED_PAGES,
        SHARED_MEMORY,
        SHARED_FILES,
        PINNED_MEMORY,
    )
}
# Each of these has a counter for each device.
GPU_ALLOCATED = MemorySignal("GPU allocated", (".allocated",))
GPU_RESERVED = MemorySignal("GPU reserved", (".reserved",))
GPU_DRIVER = MemorySignal("GPU driver", (".driver",))


def sees_malloc(recorded: Container[str]) -> bool:
    """Whether malloc's counter was recorded. It is missing with musl, and mimalloc preloaded."""
    return "heap" in recorded


def heap_signal(recorded: Container[str]) -> MemorySignal:
    """As much of the host memory in use as these counters measure exactly."""
    return HEAP if sees_malloc(recorded) else PYTHON_HEAP


def in_use_estimate(recorded: Container[str]) -> tuple[str, ...]:
    """The counters of host memory in use, where anonymous RSS may stand in for malloc's."""
    return HEAP_IN_USE if sees_malloc(recorded) else ANONYMOUS_RSS.counters + PYTHON_HEAP.counters
