"""What a run was made with, as labelled facts."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from leakrepro.record.run import Run

_CUDA_LIBRARIES = ("nvidia-cuda-runtime", "nvidia-cudnn", "nvidia-nccl")
_SYSTEM = {
    "driver": "NVIDIA driver",
    "libc": "libc",
    "os": "System",
    "kernel": "Kernel",
    "huge_pages": "Transparent huge pages",
}


def environment_facts(run: Run, packages: Iterable[str] = ()) -> dict[str, str]:
    """The versions of the framework and of these packages, the system, and the settings."""
    header = run.node.header
    launch = header.get("launch") or {}
    installed, system = launch.get("packages") or {}, launch.get("system") or {}
    python = next((rank.track.header.get("python") for rank in run.ranks), None)
    machines = [node.machine.header for node in run.nodes if node.machine]
    gpus = [name for machine in machines for name in (machine.get("gpus") or {}).values()]
    cuda = cuda_libraries(installed)
    facts = {
        "Python": launch.get("python_version") or python,
        **{name: installed.get(name) for name in (header["framework"], *packages, *cuda)},
        "CUDA": (launch.get("cuda") or {}).get(header["framework"]),
        "GPU": ", ".join(f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)),
        **{label: system.get(key) for key, label in _SYSTEM.items()},
    }
    if system:  # the reader of a bug report asks for these, so their absence is said too
        facts |= {label: facts[label] or "none found" for label in ("CUDA", "NVIDIA driver")}
        gap = next((rank.track.header.get("heap_gap") for rank in run.ranks), "not seen")
        facts["Allocator"] = gap or "glibc's malloc"
    known = {label: value for label, value in facts.items() if value}
    return {**known, **(launch.get("environment") or {})}


def cuda_libraries(packages: Iterable[str]) -> list[str]:
    return [name for name in packages if name.startswith(_CUDA_LIBRARIES)]


def command_of(run: Run) -> str:
    """The target and its arguments."""
    header = run.node.header
    launch = header.get("launch") or {}
    return shlex.join(launch.get("command") or [header["target"], *launch.get("args", [])])
