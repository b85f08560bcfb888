"""The section on a run's environment: versions, the system, settings and the command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from leakrepro.record.events import FrameworkImported
from leakrepro.record.headers import SystemFacts
from leakrepro.record.run import Run

_CUDA_LIBRARIES = ("nvidia-cuda-runtime", "nvidia-cudnn", "nvidia-nccl")


def environment_facts(run: Run, *packages: str) -> dict[str, str]:
    """The versions of these packages, the system, and the settings."""
    launch, installed = run.node.header.launch, recorded_versions(run)
    system, builds = launch.system, launch.cuda or {}
    first = run.ranks[0].main.inside if run.ranks else None
    machines = [node.machine.header for node in run.nodes if node.machine]
    gpus = [name for machine in machines for name in machine.gpus.values()]
    cuda, driver = next(filter(None, map(builds.get, packages)), None), system.driver
    if system != SystemFacts():  # the reader of a bug report asks for these, so absence is said too
        cuda = cuda or ("not recorded" if launch.cuda is None else "none found")
        driver = driver or "none found"
    facts = {
        "Python": launch.python_version or (first and first.header.python),
        **{name: installed.get(name) for name in (*packages, *cuda_libraries(installed))},
        "CUDA": cuda,
        "GPU": ", ".join(f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)),
        "NVIDIA driver": driver,
        "libc": system.libc,
        "System": system.os,
        "Kernel": system.kernel,
        "Transparent huge pages": system.huge_pages,
        "Allocator": first and (first.header.heap_gap or "glibc's malloc"),
    }
    known = {label: value for label, value in facts.items() if value}
    return {**known, **launch.environment}


def recorded_versions(run: Run) -> dict[str, str]:
    """Each package's version. Of a watched job, only the framework's is known."""
    seen = (event for rank in run.ranks for event in rank.journal.events(FrameworkImported))
    return {**{event.name: event.version for event in seen}, **run.node.header.launch.packages}


def cuda_libraries(packages: Iterable[str]) -> list[str]:
    return [name for name in packages if name.startswith(_CUDA_LIBRARIES)]


def command_of(run: Run) -> str:
    """The target and its arguments."""
    header = run.node.header
    return shlex.join(header.launch.command or [header.target, *header.launch.args])
