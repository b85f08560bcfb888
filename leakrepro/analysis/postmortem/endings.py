"""Finds how a rank and its workers ended, if they did not end well."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from msgspec import UNSET

from leakrepro.analysis.postmortem import errors
from leakrepro.analysis.postmortem.diagnosis import Diagnosis
from leakrepro.analysis.postmortem.memory import kernel_killed, last_memory
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import ProcessKind
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.probe.settings import rank_log
from leakrepro.record.events import End, Exit, Gone, Raised, Stop, Teardown
from leakrepro.record.folder import log_tail
from leakrepro.record.process import Process
from leakrepro.record.run import Node, Rank

_TEARDOWN_SIGNALS = (-signal.SIGABRT, -signal.SIGSEGV)
_FATAL_SIGNALS = (*_TEARDOWN_SIGNALS, -signal.SIGKILL, -signal.SIGBUS, -signal.SIGFPE)
# A rank goes on for as long as it has batches that were fetched ahead.
_STEPS_FETCHED_AHEAD = 64
_SAME_MOMENT_SECONDS = 0.5
_OOM_COUNTER = {True: "rose", False: "level", None: "unknown"}


class Blame(IntEnum):
    """How much an ending says about the cause, most first."""

    CAUSE = 0
    STATUS_ONLY = 1
    LOST_CONTACT = 2
    # What a launcher sends to the other ranks once one has failed.
    SIGTERM = 3


@dataclass(frozen=True)
class Ending:
    """The bad end of a rank's main process or of one of its workers."""

    rank: Rank
    # On its own node's clock.
    time: float
    blame: Blame
    diagnosis: Diagnosis


@dataclass(frozen=True)
class _ExitStatus:
    """How a process ended, as far as that is known. The fields are those of `Exit`."""

    code: int | None = None
    asked: bool = False
    peak: int | None = None


def teardown_note(rank: Rank) -> Remark | None:
    """A note, if the rank aborted only while it shut down."""
    code, journal = _exit_status(rank, rank.main).code, rank.journal
    teardown = journal.last(Teardown)
    no_step_since = teardown is not None and teardown.step >= (journal.latest("step") or 0)
    had_finished = not journal.last(Raised) and (journal.last(End) is not None or no_step_since)
    if code not in _TEARDOWN_SIGNALS or not had_finished:
        return None
    return Remark("teardown", rank.number, "main", code=code)


def rank_ending(rank: Rank) -> Ending | None:
    status, exception = _exit_status(rank, rank.main), rank.journal.last(Raised)
    if exception and status.code != 0:
        return _raised(rank, exception)
    if status.code == 0 or (status.code is None and not _vanished(rank)):
        return None
    ending = _died(rank, rank.main, status)
    tail = log_tail(Path(rank_log(str(rank.node.folder), rank.number)))
    diagnosis = replace(ending.diagnosis, traceback=tail)
    # As under Hydra, which prints the exception itself and exits with 1.
    if (status.code or 0) > 0 and (printed := errors.last_exception(tail or "")):
        message = errors.without_advice(printed)
        resource = errors.exhausted_resource(printed)
        diagnosis = replace(
            diagnosis,
            kind="out-of-memory" if resource else "crash",
            resource=resource,
            message=Remark("raised/printed", message=message, death=diagnosis.message),
        )
    return replace(ending, diagnosis=diagnosis)


def worker_endings(rank: Rank) -> Iterator[tuple[Ending, bool]]:
    """Each worker that died unasked, and whether its rank stopped making steps after that."""
    exception = rank.journal.last(Raised)
    named = errors.dead_workers(exception.message) if exception else set()
    own = _exit_status(rank, rank.main)
    for worker in rank.workers:
        status = _exit_status(rank, worker)
        is_named = worker.pid in named
        if not is_named and (status.code not in _FATAL_SIGNALS or status.asked):
            continue
        ending = _died(rank, worker, status)
        killed_together = own.code == status.code == -signal.SIGKILL and (
            _last_alive(rank.main) < ending.time + _SAME_MOMENT_SECONDS
        )
        if not killed_together:
            steps_after = (rank_timeline(rank).steps or 0) - (ending.diagnosis.step or 0)
            # A decoder in a subprocess may crash now and then, and the job may expect that.
            patience = 1 if exception and status.code != -signal.SIGKILL else _STEPS_FETCHED_AHEAD
            yield ending, is_named or steps_after <= patience


def _exit_status(rank: Rank, process: Process) -> _ExitStatus:
    """What its parent, the supervisor or the sampler saw. Nothing, if it ended after a stop."""
    reaped, gone, stop = _exit_event(rank, process), process.last(Gone), rank.node.last(Stop)
    times = [event.time for event in (reaped, gone) if event and event.time is not None]
    if stop and min(times, default=0) >= stop.time:
        return _ExitStatus()
    if reaped:
        return _ExitStatus(reaped.code, reaped.asked, reaped.peak)
    return _ExitStatus(gone.code, peak=gone.peak) if gone and gone.code else _ExitStatus()


def _exit_event(rank: Rank, process: Process) -> Exit | None:
    """The process's end as its parent recorded it. The parent may be the supervisor."""
    for event in rank.node.exits:
        if event.pid == process.pid and event.time >= process.born:
            return event
    command = rank.node.last(Exit)
    if command is None or process is not rank.main:
        return None
    if command.pid is not None:
        return command if command.pid == process.pid else None
    has_other_parent = process.header.owner not in (UNSET, None)
    return None if rank.node.journal.header.uses_launcher or has_other_parent else command


def _vanished(rank: Rank) -> bool:
    """Whether it died with no exit status, as under a shell or mpirun, and without an `End`."""
    gone, stop, command = rank.main.last(Gone), rank.node.last(Stop), rank.node.last(Exit)
    time = gone.time if gone else None
    if rank.journal.last(End) or time is None or (stop and time >= stop.time):
        return False
    failed = rank.main.inside and command and command.code
    return bool(failed or kernel_killed(rank.node, rank.main))


def _raised(rank: Rank, exception: Raised) -> Ending:
    in_worker = errors.worker_error(exception.message, exception.traceback)
    message = in_worker or exception.message
    resource = errors.exhausted_resource(message)
    evidence = [_shm_advice(rank.node)] if resource == "shm" else []
    memory = last_memory(rank, rank.main) if resource == "host" and not in_worker else None
    evidence += [Remark("memory-at-failure", memory=memory)] if memory else []
    lost_contact = not resource and errors.is_lost_contact(exception.message)
    diagnosis = Diagnosis(
        kind="out-of-memory" if resource else "crash",
        rank=rank.number,
        process="worker" if in_worker else "main",
        message=Remark("raised", message=errors.without_advice(message)),
        traceback=exception.traceback,
        pid=None if in_worker else rank.main.pid,
        step=rank_timeline(rank).steps,
        resource=resource,
        memory=memory,
        evidence=evidence,
    )
    blame = Blame.LOST_CONTACT if lost_contact else Blame.CAUSE
    return Ending(rank, exception.time, blame, diagnosis)


def _died(rank: Rank, process: Process, status: _ExitStatus) -> Ending:
    code, timeline = status.code, rank_timeline(rank)
    kind: ProcessKind = "main" if process is rank.main else "worker"
    end = process.last(End)
    time = end.time if end else _last_alive(process)
    is_known = kind == "main" or not len(timeline.times)
    step = timeline.steps if is_known else timeline.step_at(time)
    message = Remark("died", who=name_process(rank, process), code=code)
    diagnosis = Diagnosis("crash", rank.number, kind, message, pid=process.pid, step=step)
    if code == -signal.SIGTERM:
        return Ending(rank, time, Blame.SIGTERM, replace(diagnosis, kind="killed"))
    if code == -signal.SIGBUS and kind == "worker":
        evidence = [Remark("shm/sigbus"), _shm_advice(rank.node)]
        diagnosis = replace(diagnosis, kind="out-of-memory", resource="shm", evidence=evidence)
    elif code in (None, -signal.SIGKILL):
        memory = last_memory(rank, process, status.peak)
        confirmed = kernel_killed(rank.node, process)
        diagnosis = replace(
            diagnosis,
            kind="out-of-memory" if confirmed else "killed",
            message=Remark("killed", death=message, step=step, memory=memory),
            resource="host" if confirmed else None,
            memory=memory,
            oom_confirmed=confirmed,
            evidence=[Remark(f"oom-counter/{_OOM_COUNTER[confirmed]}")],
        )
    is_telling = kind == "worker" or diagnosis.kind != "crash"
    return Ending(rank, time, Blame.CAUSE if is_telling else Blame.STATUS_ONLY, diagnosis)


def name_process(rank: Rank, process: Process) -> Remark:
    """The subject of a sentence about one of a rank's processes."""
    return Remark("process/main" if process is rank.main else "process/worker", pid=process.pid)


def _shm_advice(node: Node) -> Remark:
    return Remark("shm/enlarge", size=node.machine.latest("shm.total") if node.machine else None)


def _last_alive(process: Process) -> float:
    """The earliest time at which it can have died. Its peers notice within milliseconds."""
    gone = process.last(Gone)
    return gone.last_alive if gone else process.last_seen
