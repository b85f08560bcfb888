"""Starts the probe in a new Python process, as a rank, a worker or a launcher.

`leakrepro.step` finds this module by its name, whichever version of leakrepro the job has.
"""

from __future__ import annotations

import functools
import os
import sys

from .adapters.registry import ADAPTERS
from .hooking.fault_isolation import guarded
from .hooking.import_hooks import AfterImport, StandInPackage
from .identity import Identity, is_helper, read_place
from .process_probe import ProcessProbe, open_journal
from .recording.child_exits import exit_hooks
from .recording.files_read import ReadFiles
from .settings import Settings, from_environment

_probe: ProcessProbe | None = None


def step() -> None:
    """Marks the end of one step."""
    if _probe is not None:
        _probe.step()


def start() -> None:
    global _probe
    settings = from_environment()
    if settings is None:
        return
    role, identity = _identify(settings)
    if identity is None:
        AfterImport(exit_hooks(open_journal(settings, role, None).event)).install()
        return

    sys.meta_path.append(StandInPackage(step))
    _probe = ProcessProbe(settings, identity, role)
    ReadFiles(settings, _probe.shared_files.made).install()
    hooks = exit_hooks(_probe.note)
    hooks["multiprocessing.shared_memory"] = guarded("watching shared memory")(
        _probe.shared_files.watch_shm_open
    )
    for name, adapter in ADAPTERS.items():
        hooks[name] = functools.partial(guarded(f"attaching to {name}")(adapter.attach), _probe)
    AfterImport(hooks).install()
    if role == "rank":
        _probe.act_as_rank()


def _identify(settings: Settings) -> tuple[str, Identity | None]:
    """Guesses this process's role. record/roles.py settles it later, from what the process did."""
    pid, place, owner = os.getpid(), read_place(os.environ), Identity.of_owner()
    if owner and owner.pid == pid:  # it replaced itself through exec
        return "rank", owner
    if owner:
        # RANK alone does not make a rank: every process that a rank starts inherits it.
        if place is None or place == owner.inherited or is_helper(sys.argv):
            return "worker", owner.of_worker()
        return "rank", Identity(place["rank"], pid, owner.pid, place, place)
    if settings.has_launcher and "local_rank" not in (place or {}):
        return "launcher", None
    if place and (settings.has_launcher or settings.only_watches):
        return "rank", Identity(place["rank"], pid, None, place, place)
    return "rank", Identity(0, pid, inherited=place)
