"""Works out what this process is to the run, and starts the probe in it."""

from __future__ import annotations

import atexit
import functools
import os
import sys

from .adapters import ADAPTERS
from .endings import record_exit_statuses
from .imports import AfterImport, StandInPackage
from .process import ProcessProbe, open_journal
from .safety import guarded
from .settings import OWNER_VARIABLE, Settings, from_environment, rank_log

_probe: ProcessProbe | None = None


def step() -> None:
    """Mark the end of one step."""
    if _probe is not None:
        _probe.step()


def start() -> None:
    global _probe
    settings = from_environment()
    if settings is None:
        return
    role, rank = _identify(settings)
    if rank is None:
        record_exit_statuses(open_journal(settings, role, None))
        return
    if role == "rank":
        os.environ[OWNER_VARIABLE] = f"{rank}:{os.getpid()}"
        _send_output_to(rank_log(settings.folder, rank))

    sys.meta_path.append(StandInPackage(step))
    _probe = ProcessProbe(settings, rank, role)
    AfterImport(
        {
            name: functools.partial(guarded(f"attaching to {name}")(attach), _probe)
            for name, attach in ADAPTERS.items()
        }
    ).install()
    if _probe.steps:
        _probe.steps.watcher.start()
        atexit.register(_probe.steps.stop_watching_loops)


def _identify(settings: Settings) -> tuple[str, int | None]:
    # RANK alone does not make a rank: every process that a rank starts inherits it.
    owner = os.environ.get(OWNER_VARIABLE)
    if owner:
        rank, pid = map(int, owner.split(":"))
        return ("rank" if pid == os.getpid() else "worker"), rank
    if not settings.has_launcher:
        return "rank", 0
    if "RANK" in os.environ and int(os.environ["RANK"]) >= 0:
        return "rank", int(os.environ["RANK"])
    return "launcher", None


def _send_output_to(path: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
