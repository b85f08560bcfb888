"""The settings that the supervisor passes to the probe, and the names of the run's folders."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from .counters import procfs
from .hooking.fault_isolation import ignoring

SETTINGS_VARIABLE = "LEAKREPRO_PROBE"
# Set by a rank so that the processes it spawns know whose workers they are.
OWNER_VARIABLE = "LEAKREPRO_PROBE_OWNER"
# Set by the keeper, whose child is the launcher, or the only rank if there is no launcher.
KEEPER_VARIABLE = "LEAKREPRO_PROBE_KEEPER"

PROBE_FOLDER = "probe"
LOG_FOLDER = "logs"
SNAPSHOT_FOLDER = "snapshots"
SCRATCH_FOLDER = "scratch"
READS_FOLDER = "reads"

# The name of a process's copy that walks its heap, and how long that copy may live.
COPY_NAME = "leakrepro-heap"
COPY_SECONDS = 120


class Settings(NamedTuple):
    """One node's settings, which reach the probe as JSON in an environment variable."""

    folder: str
    node: str
    has_launcher: bool = False
    step_at: tuple[str, int] | None = None
    last_step: int | None = None
    threshold: float = 0.0
    # pympler's asizeof.py; None switches inspection off.
    sizer_path: str | None = None
    # The command is the user's own, and its output stays where it is.
    only_watches: bool = False
    gives_stacks: bool = False
    # With --memory-limit, the supervisor keeps the bytes that are left at `room_path`.
    has_memory_limit: bool = False
    # The supervisor's `machine_id()`.
    machine: str | None = None
    # What a launcher would have set for a single rank, if the job was started without one.
    rendezvous: dict[str, str] | None = None

    def own_node(self) -> str:
        """This process's node. A launcher such as srun may have started it on another machine."""
        here = machine_id()
        return self.node if self.machine in (None, here) else f"{self.node}@{here}"

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """The inherited environment, plus what brings the probe into every Python process."""
        boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
        outer = (OWNER_VARIABLE, KEEPER_VARIABLE)
        environment = {name: value for name, value in inherited.items() if name not in outer}
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [boot, inherited.get("PYTHONPATH")])
        )
        environment[SETTINGS_VARIABLE] = json.dumps(self._asdict())
        return environment


def machine_id() -> str:
    """An id that is the same wherever process ids and the monotonic clock mean the same."""
    boot = procfs.read("/proc/sys/kernel/random/boot_id")[:8].decode()
    with ignoring(OSError):
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino:x}"
    return boot


def from_environment() -> Settings | None:
    text = os.environ.get(SETTINGS_VARIABLE)
    return Settings(**json.loads(text)) if text else None


def rank_log(folder: str, rank: int) -> str:
    return os.path.join(folder, LOG_FOLDER, f"rank-{rank}.log")


def room_path(folder: str, node: str) -> str:
    return os.path.join(folder, SCRATCH_FOLDER, f"{node}.room")
