"""Where candidates are run: a scratch folder, and the warm process that forks each trial."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from leakrepro.errors import UsageError
from leakrepro.experiment.project_files import Files, working_copy
from leakrepro.experiment.write_guard import SHADOW, guard_for, kernel_limit, variables_for
from leakrepro.launch.frameworks import free_port
from leakrepro.launch.keeper_link import KeeperLink
from leakrepro.launch.plan import Plan
from leakrepro.minimize.frameworks import LAZY_IMPORTS, STARTS_COLD
from leakrepro.probe.settings import SETTINGS_VARIABLE, Settings
from leakrepro.probe.trial.orders import (
    EVENTS_FILE,
    SOCKET_FILE,
    CoverageOrder,
    Guard,
    Launch,
    Orders,
    Watch,
    read_lines,
)
from leakrepro.record.minimization import REPRO_FILE

_SERVE = "from _leakrepro_probe.trial.server import serve; serve()"
_INHERITED_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


class Stopped(Exception):
    """The user has asked to stop."""


@dataclass(frozen=True)
class Placement:
    """What a program is run with, besides its own text."""

    nproc: int
    companions: Files = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    ending: str
    seconds: float
    notes: Path
    events: list[dict[str, Any]]

    def of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["kind"] == kind]


class TrialRunner:
    def __init__(
        self, plan: Plan, scratch: Path, writable: list[str], interrupted: threading.Event
    ) -> None:
        self.plan = plan
        self.scratch = scratch
        self.writable = writable
        self.interrupted = interrupted
        self.trials = 0
        # The most that a trial's processes may hold together.
        self.memory = float("inf")
        self._serial = itertools.count()
        self._libraries = LAZY_IMPORTS.get(plan.framework.name, [])
        self._home = self.new_folder()
        # Each trial narrows this to its own folder.
        guard = self._servers_guard = self.guard(self._home, scratch)
        orders = self._orders(self._home, guard)._replace(preload=self._shared_imports())
        inherited = {k: v for k, v in os.environ.items() if k not in _INHERITED_RANK}
        environment = Settings("", "").environment(
            # One thread, as under torchrun: trials run side by side, and a pool would not fork.
            {"OMP_NUM_THREADS": "1", **inherited, **plan.variables, **variables_for(orders)}
        )
        del environment[SETTINGS_VARIABLE]
        # Not from the project's folder, whose modules would then be found and loaded for good.
        serve = f"import os; os.chdir({str(self._home)!r}); {_SERVE}"
        command = [plan.interpreter.executable, "-B", "-c", serve]
        self._server = KeeperLink(
            command, environment, self._home / "server.log", kernel_limit(guard)
        )
        self._folder = os.open(self._home, os.O_PATH)

    def close(self) -> None:
        self._server.end()
        os.close(self._folder)

    def preload(self, libraries: list[str]) -> None:
        """Those that the target imports only when it needs them are worth loading too."""
        self._libraries = libraries
        with self._connect() as server:
            server.sendall(json.dumps({"preload": self._shared_imports()}).encode() + b"\n")
            server.recv(1)

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._serial))
        folder.mkdir()
        return folder

    def guard(self, folder: Path, *also_writable: Path) -> Guard:
        return guard_for(folder, [*also_writable, *self.writable])

    @contextlib.contextmanager
    def trial(
        self,
        code: str,
        setting: Placement,
        task: Watch | CoverageOrder,
        seconds: float,
        to_the_end: bool,
    ) -> Iterator[Trial]:
        """The trial's folder lasts as long as this context."""
        folder = self.new_folder()
        try:
            # A library may count on the cache folder that it made when the server imported it.
            shutil.copytree(self._servers_guard.shadow, folder / SHADOW, symlinks=True)
            guard = self.guard(folder)
            work = working_copy(folder, setting.companions, guard)
            (work / REPRO_FILE).unlink(missing_ok=True)
            (work / REPRO_FILE).write_text(code, encoding="utf-8")
            orders = self._orders(folder, guard)
            if isinstance(task, Watch):
                orders = orders._replace(watch=task)
            else:
                orders = orders._replace(census=task)
            variables = {**variables_for(orders), **self._rendezvous(setting.nproc)}
            script, stops = str(work / REPRO_FILE), not to_the_end
            launch = Launch(
                script, str(work), setting.nproc, variables, seconds, self.memory, stops
            )
            self.trials += 1
            started = monotonic()
            ending = self._ask(launch)
            events = read_lines(str(folder / EVENTS_FILE))
            yield Trial(ending, monotonic() - started, folder, events)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _shared_imports(self) -> list[str]:
        """What the server loads once. The rest each trial loads for itself."""
        if self.plan.framework.name not in STARTS_COLD:
            return self._libraries
        return [one for one in self._libraries if one.partition(".")[0] in sys.stdlib_module_names]

    def _orders(self, folder: Path, guard: Guard) -> Orders:
        return Orders(
            guard=guard,
            notes=str(folder),
            preload=self._libraries,
            sizer_path=str(files("pympler") / "asizeof.py"),
        )

    def _rendezvous(self, nproc: int) -> dict[str, str]:
        if not self.plan.uses_launcher:
            return {}
        sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(nproc))
        return {**sizes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def _ask(self, launch: Launch) -> str:
        with self._connect() as leader:
            leader.sendall(json.dumps({"launch": launch}).encode() + b"\n")
            leader.settimeout(0.1)
            while not self.interrupted.is_set():
                with contextlib.suppress(TimeoutError):
                    return str(json.loads(leader.recv(256) or '"lost"'))
            leader.shutdown(socket.SHUT_WR)
            leader.settimeout(5)
            with contextlib.suppress(OSError):
                leader.recv(256)  # its processes are gone before its folder is
        raise Stopped

    def _connect(self) -> socket.socket:
        while self._server.wait(0) is None:
            client = socket.socket(socket.AF_UNIX)
            if client.connect_ex(f"/proc/self/fd/{self._folder}/{SOCKET_FILE}") == 0:
                return client
            client.close()
            sleep(0.02)
        said = (self._home / "server.log").read_text(errors="replace").strip().splitlines()
        raise UsageError(
            f"the process that runs the trials ended ({said[-1] if said else 'it was killed'}); "
            "go on with --resume"
        )
