"""Runs candidates in workspaces, as forks of a server that has already imported the libraries."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import shutil
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from time import monotonic, sleep
from typing import Any, TypeVar

from leakrepro.analysis.results import Report
from leakrepro.errors import UsageError
from leakrepro.experiment.job import Job, report_on
from leakrepro.experiment.project_files import Files
from leakrepro.experiment.workspace import SHADOW, Workspace
from leakrepro.launch.frameworks import free_port
from leakrepro.launch.keeper_link import KeeperLink
from leakrepro.launch.plan import Plan
from leakrepro.launch.supervisor import Observer
from leakrepro.minimize.frameworks import LAZY_IMPORTS, STARTS_COLD
from leakrepro.minimize.oracle.trial_events import TrialEvent, read_events
from leakrepro.probe.settings import SETTINGS_VARIABLE, Settings
from leakrepro.probe.trial.messages import (
    SOCKET_FILE,
    CallOrder,
    CoverageOrder,
    Launch,
    Watch,
)
from leakrepro.record.minimization import REPRO_FILE

E = TypeVar("E", bound=TrialEvent)

_SERVE = "from _leakrepro_probe.trial.server import serve; serve()"
_TASKS = {Watch: "watch", CoverageOrder: "coverage", CallOrder: "calls"}
_INHERITED_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


class Stopped(Exception):
    """The user has asked to stop."""


class OutOfTime(Stopped):
    """The phase that is under way has met its deadline."""


@dataclass(frozen=True)
class Placement:
    """The number of ranks and the files with which a program is run."""

    nproc: int
    companions: Files = field(default_factory=dict)
    # Where among them the program lies.
    script: str = REPRO_FILE
    # The content of the companions that have been reduced.
    edited: Mapping[str, bytes] = field(default_factory=dict)

    def content_of(self, name: str) -> bytes:
        if name in self.edited:
            return self.edited[name]
        source = self.companions[name].source
        return source.read_bytes() if source.is_file() else b""

    def texts_with(self, code: str) -> dict[str, bytes]:
        return {**self.edited, self.script: code.encode()}


@dataclass(frozen=True)
class Trial:
    ending: str
    seconds: float
    notes: Path
    events: list[TrialEvent]

    @property
    def has_failed(self) -> bool:
        """Whether it crashed or passed a limit, as against ending or being stopped on purpose."""
        return self.ending not in ("finished", "decided", "enough")

    def of_kind(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]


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
        # No trial or run goes on past this time.
        self.deadline = float("inf")
        self._serial = itertools.count()
        self._libraries = LAZY_IMPORTS.get(plan.framework.name, [])
        self.environment = plan.surroundings.environment
        # Each trial narrows the server's guard to its own folder.
        workspace = self._servers_workspace = self.new_workspace(scratch)
        self._home = workspace.folder
        inherited = {k: v for k, v in plan.environment.items() if k not in _INHERITED_RANK}
        # One thread, as under torchrun: trials run side by side, and a pool would not fork.
        environment = Settings("", "").environment({"OMP_NUM_THREADS": "1", **inherited})
        del environment[SETTINGS_VARIABLE]
        orders = {**self._orders(workspace), "preload": self._shared_imports()}
        # It leaves the project's folder, whose modules would else be found and loaded for good.
        # But it starts there, since a relative PYTHONPATH is meant from there.
        serve = f"import os; os.chdir({str(self._home)!r}); {_SERVE}"
        self._server = KeeperLink(
            [plan.interpreter.executable, "-B", "-c", serve],
            workspace.surroundings(plan.surroundings.folder, environment, **orders),
            self._home / "server.log",
        )
        self._folder = os.open(self._home, os.O_PATH)

    def close(self) -> None:
        self._server.end()
        os.close(self._folder)

    def preload(self, libraries: list[str]) -> None:
        """Has the server import these libraries, so that no trial spends time on them."""
        self._libraries = libraries
        with self._connect() as server:
            server.sendall(json.dumps({"preload": self._shared_imports()}).encode() + b"\n")
            while not select.select([server], [], [], self._within_deadline(0.1))[0]:
                if self.interrupted.is_set():
                    raise Stopped

    def new_folder(self) -> Path:
        folder = self.scratch / str(next(self._serial))
        folder.mkdir()
        return folder

    def new_workspace(self, *also_writable: Path) -> Workspace:
        return Workspace(self.new_folder(), [*also_writable, *self.writable])

    def run(
        self,
        job: Job,
        out: Path,
        observer: Observer | None = None,
        stop: threading.Event | None = None,
    ) -> Report:
        """Makes a whole run, which the deadline cuts short. Raises Stopped at Ctrl-C."""
        job = job.with_options(duration=self._within_deadline(job.options.duration or float("inf")))
        folder = job.record(out, stop or self.interrupted, observer)
        if self.interrupted.is_set():
            raise Stopped
        return report_on(folder)

    def trial(
        self,
        code: str,
        placement: Placement,
        task: Watch | CoverageOrder,
        seconds: float,
        to_the_end: bool,
    ) -> AbstractContextManager[Trial]:
        """Runs one trial. Its folder lasts as long as this context."""
        launch = Launch(
            placement.script, "", placement.nproc, {}, seconds, self.memory, not to_the_end
        )
        return self._trial(launch, replace(placement, edited=placement.texts_with(code)), task)

    def unedited_trial(
        self, script: str, package: str, placement: Placement, task: CallOrder, seconds: float
    ) -> AbstractContextManager[Trial]:
        """The same for the user's own script, with its arguments."""
        launch = Launch(script, "", placement.nproc, {}, seconds, self.memory, False)
        return self._trial(
            launch._replace(args=self.plan.target.args, package=package), placement, task
        )

    @contextlib.contextmanager
    def _trial(
        self, launch: Launch, placement: Placement, task: Watch | CoverageOrder | CallOrder
    ) -> Iterator[Trial]:
        folder = self.new_folder()
        try:
            # A library may count on the cache folder that it made when the server imported it.
            shutil.copytree(self._servers_workspace.guard.shadow, folder / SHADOW, symlinks=True)
            workspace = Workspace(folder, self.writable)
            work = workspace.copy_in(placement.companions, placement.edited)
            if isinstance(task, CallOrder):
                task = task._replace(filename=str(work / task.filename))
            variables = workspace.variables(**self._orders(workspace), **{_TASKS[type(task)]: task})
            launch = launch._replace(
                script=str(work / launch.script),
                folder=str(work),
                variables=variables | self._rendezvous(placement.nproc),
                seconds=self._within_deadline(launch.seconds),
            )
            self.trials += 1
            started = monotonic()
            ending = self._ask(launch)
            if ending == "timeout":
                self._within_deadline(0)
            yield Trial(ending, monotonic() - started, folder, read_events(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _within_deadline(self, seconds: float) -> float:
        left = self.deadline - monotonic()
        if left <= 0:
            raise OutOfTime
        return min(seconds, left)

    def _shared_imports(self) -> list[str]:
        """The libraries that the server imports once. Each trial imports the rest itself."""
        if self.plan.framework.name not in STARTS_COLD:
            return self._libraries
        return [one for one in self._libraries if one.partition(".")[0] in sys.stdlib_module_names]

    def _orders(self, workspace: Workspace) -> dict[str, Any]:
        sizer = str(files("pympler") / "asizeof.py")
        return {"notes": str(workspace.folder), "preload": self._libraries, "sizer_path": sizer}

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
