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


def environment_facts(run: Run, *packages: str) -> dict[str, str]:
    """The versions of these packages, the system, and the settings."""
    launch = run.node.header.get("launch") or {}
    installed, system = recorded_versions(run), launch.get("system") or {}
    builds = launch.get("cuda") or {}
    python = next((rank.journal.header.get("python") for rank in run.ranks), None)
    machines = [node.machine.header for node in run.nodes if node.machine]
    gpus = [name for machine in machines for name in (machine.get("gpus") or {}).values()]
    cuda = cuda_libraries(installed)
    facts = {
        "Python": launch.get("python_version") or python,
        **{name: installed.get(name) for name in (*packages, *cuda)},
        "CUDA": next(filter(None, map(builds.get, packages)), None),
        "GPU": ", ".join(f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)),
        **{label: system.get(key) for key, label in _SYSTEM.items()},
    }
    if system:  # the reader of a bug report asks for these, so their absence is said too
        facts["NVIDIA driver"] = facts["NVIDIA driver"] or "none found"
        facts["CUDA"] = facts["CUDA"] or ("none found" if "cuda" in launch else "not recorded")
    for header in (rank.journal.header for rank in run.ranks[:1]):
        if "heap_gap" in header:
            facts["Allocator"] = header["heap_gap"] or "glibc's malloc"
    known = {label: value for label, value in facts.items() if value}
    return {**known, **(launch.get("environment") or {})}


def recorded_versions(run: Run) -> dict[str, str]:
    """Of a watched job, only the framework's is known."""
    seen = (event for rank in run.ranks for event in rank.journal.events("framework"))
    installed = (run.node.header.get("launch") or {}).get("packages") or {}
    return {**{event["name"]: event["version"] for event in seen}, **installed}


def cuda_libraries(packages: Iterable[str]) -> list[str]:
    return [name for name in packages if name.startswith(_CUDA_LIBRARIES)]


def command_of(run: Run) -> str:
    """The target and its arguments."""
    header = run.node.header
    launch = header.get("launch") or {}
    return shlex.join(launch.get("command") or [header["target"], *launch.get("args", [])])
