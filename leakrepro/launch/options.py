"""What the user asks of a run, checked before anything starts."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.launch.nodes import ONE_NODE, Nodes


@dataclass(frozen=True)
class Target:
    """A script or a module, with its arguments."""

    name: str
    script: Path | None = None
    module: str = ""
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class Surroundings:
    """Where a job starts. By default, where this process is."""

    # Relative paths in the target and the options start here.
    folder: Path = field(default_factory=Path.cwd)
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    # If given, Landlock refuses the job's writes anywhere else.
    writable: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Options:
    nproc: int = 1
    python: str | None = None
    framework: str | None = None
    steps: int | None = None
    duration: float | None = None
    step_at: str | None = None
    threshold: float = 1024
    inspect: bool = True
    hang_timeout: float | None = None
    memory_limit: float | None = None
    # Whether to stop the job just before the machine runs out of memory.
    guards_machine: bool = True
    nodes: Nodes = ONE_NODE
    # Whether a single rank is started by its framework's launcher. None: only if it needs one.
    uses_launcher: bool | None = None

    def __post_init__(self) -> None:
        if self.nproc < 1:
            raise UsageError(f"--nproc is {self.nproc}; give the number of ranks, 1 or more")
        if self.steps is not None and self.steps < 1:
            raise UsageError(f"--steps is {self.steps}; give 1 or more, or leave it out")
        if self.duration is not None and not self.duration > 0:
            raise UsageError(f"--duration is {self.duration:g}; give a time above zero, like 10m")
        if self.hang_timeout is not None and not self.hang_timeout >= 1:
            raise UsageError(
                f"--hang-timeout is {self.hang_timeout:g}; give a second or more, and well above "
                "the longest step or checkpoint"
            )
        if self.memory_limit is not None and not 1024**2 <= self.memory_limit < math.inf:
            raise UsageError(
                f"--memory-limit is {self.memory_limit:g} bytes; give a size like 8GiB"
            )
        if not 0 <= self.threshold < math.inf:
            raise UsageError(f"--threshold is {self.threshold:g}; give bytes a step, like 1KiB")
        if self.framework is not None and self.framework not in FRAMEWORKS:
            raise UsageError(f"--framework is {self.framework!r}; give {', '.join(FRAMEWORKS)}")
