"""Records a job that is the user's own: a command of theirs, or a process that already runs."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from leakrepro.errors import UsageError
from leakrepro.launch.keeper import GRACE_SECONDS
from leakrepro.launch.monitor import POLL_SECONDS, Monitor, refusing_a_full_disk
from leakrepro.launch.options import Options
from leakrepro.launch.run_header import watch_header
from leakrepro.launch.watched_command import WatchedCommand
from leakrepro.probe.counters import procfs
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.probe.inspection import clone
from leakrepro.probe.settings import COPY_SECONDS
from leakrepro.record.events import Exit, Stop
from leakrepro.sampler.process_tree import ProcessTree, is_copy

# A job that ends this soon after it was told to has been interrupted, and has not failed.
_SECONDS_TO_OBEY = 300.0
# The job may get a terminal's or a scheduler's signal, and raise, before this process gets it.
_HEAD_START_SECONDS = 0.5


def watch_command(
    command: Sequence[str],
    options: Options,
    step_at: tuple[str, int] | None,
    folder: Path,
    watched: WatchedCommand,
    observer: Callable[[Monitor], None],
    say: Callable[[str], None],
) -> int:
    """Runs and records a command. Gives its exit status, which is negative for a signal."""
    try:
        header = watch_header(command, options, is_running=False)
        monitor = Monitor(folder, options, header, arguments=command)
    except OSError as error:
        say(f"cannot write to {folder} ({error.strerror}); the job runs unrecorded")
        watched.start(command, os.environ)
        return _wait_for(watched)
    try:
        settings = monitor.settings(step_at)._replace(only_watches=True)
        watched.start(command, settings.environment(os.environ))
        try:
            _follow_command(monitor, watched, observer)
        except Exception as error:  # such as a full disk
            say(f"recording failed ({type(error).__name__}: {error}); the job goes on")
        return _wait_for(watched)
    finally:
        with contextlib.suppress(OSError):
            monitor.close()


def _wait_for(watched: WatchedCommand) -> int:
    while (code := watched.poll()) is None:
        time.sleep(POLL_SECONDS)
    return code


def _follow_command(
    monitor: Monitor, watched: WatchedCommand, observer: Callable[[Monitor], None]
) -> None:
    monitor.begin(watched.pid)
    stop = None
    while (code := watched.poll()) is None:
        monitor.sample()
        stop = stop or _stop_for_memory(monitor, watched.pid)
        observer(monitor)
        time.sleep(POLL_SECONDS)
    monitor.sample()
    now, told_at = time.monotonic(), watched.interrupted_at
    if not stop and told_at is not None and now - told_at < _SECONDS_TO_OBEY:
        monitor.write(Stop(told_at - _HEAD_START_SECONDS, "interrupt"))
    monitor.write(Exit(now, code, watched.pid))
    monitor.stop_sampling()
    _wait_for_snapshots(monitor, COPY_SECONDS if told_at is None else GRACE_SECONDS)


def describe_process(pid: int) -> list[str]:
    """A process's command line. Raises UsageError if it cannot be watched."""
    with contextlib.suppress(psutil.Error, ValueError, OverflowError):
        if pid > 0 and psutil.pid_exists(pid) and procfs.status(pid):
            process = psutil.Process(pid)
            return process.cmdline() or [process.name()]
    raise UsageError(f"no running process has the id {pid}; give that of your job's launcher")


def watch_process(
    pid: int,
    options: Options,
    folder: Path,
    interrupted: threading.Event,
    observer: Callable[[Monitor], None],
) -> None:
    header = watch_header(describe_process(pid), options, is_running=True)
    with (
        refusing_a_full_disk(folder),
        contextlib.closing(Monitor(folder, options, header, Machine(pid=pid))) as monitor,
    ):
        monitor.begin()
        while True:
            is_running = procfs.is_running(pid)
            monitor.sample(unprobed={pid: 0})
            now = time.monotonic()
            if not is_running:
                return monitor.write(Exit(now, None))
            if _stop_for_memory(monitor, pid):
                return None
            is_over = options.duration is not None and now - monitor.started >= options.duration
            if is_over or interrupted.wait(POLL_SECONDS):
                reason = "duration" if is_over else "interrupt"
                return monitor.write(Stop(now, reason))
            observer(monitor)


def _stop_for_memory(monitor: Monitor, root: int) -> Stop | None:
    """Ends the job at the user's --memory-limit. Nothing else ever ends a watched job."""
    stop = monitor.check()
    if stop:
        monitor.write(stop)
        tree = ProcessTree()
        pids = tree.below([root, *monitor.pids])
        _end([pid for pid in pids if not is_copy(tree.stats[pid]) and pid != os.getpid()])
    return stop


def _end(pids: list[int]) -> None:
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(pid))
            processes[-1].terminate()
    _wait_while(lambda: any(map(procfs.is_running, pids)), GRACE_SECONDS)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _wait_for_snapshots(monitor: Monitor, seconds: float) -> None:
    copies = monitor.ranks.copies()
    _wait_while(lambda: any(map(clone.is_running, copies)), seconds)


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
