"""How a rank and its workers ended, if they did not end well."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

from leakrepro.analysis.postmortem import errors
from leakrepro.analysis.postmortem.memory import (
    describe_memory,
    kernel_killed,
    kernel_sentence,
    last_memory,
    shm_sentence,
)
from leakrepro.analysis.results import Failure, Note, ProcessKind
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.probe.settings import rank_log
from leakrepro.record.folder import log_tail
from leakrepro.record.journal_reader import Event
from leakrepro.record.run import Process, Rank

_TEARDOWN_SIGNALS = (-signal.SIGABRT, -signal.SIGSEGV)
_FATAL_SIGNALS = (*_TEARDOWN_SIGNALS, -signal.SIGKILL, -signal.SIGBUS, -signal.SIGFPE)
# A rank goes on for as long as it has batches that were fetched ahead.
_STEPS_FETCHED_AHEAD = 64
_SAME_MOMENT_SECONDS = 0.5


class Blame(IntEnum):
    """How much an ending says about the cause, most first."""

    CAUSE = 0
    STATUS_ONLY = 1
    COMPLAINT = 2
    # What a launcher sends to the other ranks once one has failed.
    SIGTERM = 3


@dataclass(frozen=True)
class Ending:
    rank: Rank
    # On its own node's clock.
    time: float
    blame: Blame
    failure: Failure


def teardown_note(rank: Rank) -> Note | None:
    code, track = _status(rank, rank.main).get("code"), rank.track
    teardown = track.last("teardown")
    no_step_since = teardown is not None and teardown["step"] >= (track.latest("step") or 0)
    had_finished = not track.last("exception") and (track.last("end") is not None or no_step_since)
    if code not in _TEARDOWN_SIGNALS or not had_finished:
        return None
    reason = f"ended with {_signal_name(code)} while shutting down, after its last step"
    return Note("teardown", reason, rank.number, "main")


def rank_ending(rank: Rank) -> Ending | None:
    status, exception = _status(rank, rank.main), rank.track.last("exception")
    code = status.get("code")
    if exception and code != 0:
        return _raised(rank, exception)
    if code == 0 or (code is None and not _vanished(rank)):
        return None
    ending = _died(rank, rank.main, status)
    tail = log_tail(Path(rank_log(str(rank.node.folder), rank.number)))
    return replace(ending, failure=replace(ending.failure, traceback=tail))


def worker_endings(rank: Rank) -> Iterator[tuple[Ending, bool]]:
    """Each worker that died unasked, and whether its rank got no further for it."""
    exception = rank.track.last("exception")
    named = errors.named_workers(exception["message"]) if exception else set()
    own = _status(rank, rank.main)
    for worker in rank.workers:
        status = _status(rank, worker)
        code = status.get("code")
        is_named = worker.pid in named
        if not is_named and (code not in _FATAL_SIGNALS or status.get("asked")):
            continue
        ending = _died(rank, worker, status)
        killed_together = own.get("code") == code == -signal.SIGKILL and (
            _last_alive(rank.main) < ending.time + _SAME_MOMENT_SECONDS
        )
        if not killed_together:
            steps_after = (rank_timeline(rank).steps or 0) - (ending.failure.step or 0)
            # A decoder in a subprocess may crash now and then, and the job may expect that.
            patience = 1 if exception and code != -signal.SIGKILL else _STEPS_FETCHED_AHEAD
            yield ending, is_named or steps_after <= patience


def _status(rank: Rank, process: Process) -> Event:
    """From its parent, its supervisor or its remains; empty if it ended only after a stop."""
    node = rank.node
    own, stop, gone = node.last("exit"), node.last("stop"), process.last("gone")
    known: list[Event] = [
        e for e in node.exits if e["pid"] == process.pid and e["time"] >= process.born
    ]
    if own and process is rank.main:
        is_only_child = not node.journal.header["uses_launcher"] and not process.header.get("owner")
        known += [own] if own.get("pid", process.pid * is_only_child) == process.pid else []
    known += [gone] if gone and gone.get("code") else []
    died = min((e["time"] for e in (*known[:1], gone or {}) if "time" in e), default=0)
    return known[0] if known and not (stop and died >= stop["time"]) else {}


def _vanished(rank: Rank) -> bool:
    """Under a shell or mpirun, no exit status is learned. But Python's own end leaves a trace."""
    time, stop = (rank.main.last("gone") or {}).get("time"), rank.node.last("stop")
    if rank.track.last("end") or time is None or (stop and time >= stop["time"]):
        return False
    failed = rank.main.inside and (rank.node.last("exit") or {}).get("code")
    return bool(failed or kernel_killed(rank.node, rank.main))


def _raised(rank: Rank, exception: Event) -> Ending:
    message, traceback = exception["message"], exception["traceback"]
    in_worker = errors.workers_own_words(message, traceback)
    resource = errors.exhausted_resource(in_worker or message)
    evidence = [shm_sentence(rank.node)] if resource == "shm" else []
    memory = last_memory(rank, rank.main) if resource == "host" and not in_worker else None
    evidence += [f"It failed {describe_memory(memory)}."] if memory else []
    is_complaint = not resource and errors.is_complaint(message)
    failure = Failure(
        kind="out-of-memory" if resource else "crash",
        rank=rank.number,
        process="worker" if in_worker else "main",
        message=errors.without_advice(in_worker or message),
        traceback=traceback,
        pid=None if in_worker else rank.main.pid,
        step=rank_timeline(rank).steps,
        resource=resource,
        memory=memory,
        evidence=evidence,
    )
    blame = Blame.COMPLAINT if is_complaint else Blame.CAUSE
    return Ending(rank, exception["time"], blame, failure)


def _died(rank: Rank, process: Process, status: Event) -> Ending:
    code, timeline = status.get("code"), rank_timeline(rank)
    kind: ProcessKind = "main" if process is rank.main else "worker"
    end = process.last("end")
    time = end["time"] if end else _last_alive(process)
    is_known = kind == "main" or not len(timeline.times)
    step = timeline.steps if is_known else timeline.step_at(time)
    who = "it" if kind == "main" else f"its worker (pid {process.pid})"
    message = f"{who} {'vanished without a Python error' if code is None else describe_code(code)}"
    failure = Failure("crash", rank.number, kind, message, pid=process.pid, step=step)
    if code == -signal.SIGTERM:
        return Ending(rank, time, Blame.SIGTERM, replace(failure, kind="killed"))
    if code == -signal.SIGBUS and kind == "worker":
        evidence = [
            "A loader worker gets SIGBUS when /dev/shm is full, or else when a file that it has "
            "mapped is cut short.",
            shm_sentence(rank.node),
        ]
        failure = replace(failure, kind="out-of-memory", resource="shm", evidence=evidence)
    elif code in (None, -signal.SIGKILL):
        memory, confirmed = (
            last_memory(rank, process, status.get("peak")),
            kernel_killed(rank.node, process),
        )
        when = "" if step is None else f" near step {step:,}"
        failure = replace(
            failure,
            kind="out-of-memory" if confirmed else "killed",
            message=message + when + (f", {describe_memory(memory)}" if memory else ""),
            resource="host" if confirmed else None,
            memory=memory,
            oom_confirmed=confirmed,
            evidence=[kernel_sentence(confirmed)],
        )
    is_telling = kind == "worker" or failure.kind != "crash"
    return Ending(rank, time, Blame.CAUSE if is_telling else Blame.STATUS_ONLY, failure)


def _last_alive(process: Process) -> float:
    """The earliest that it can have died: its peers' complaints come within milliseconds."""
    gone = process.last("gone")
    return float(gone["last_alive"]) if gone else process.last_seen


def describe_code(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"was ended by {_signal_name(code)}"


def _signal_name(code: int) -> str:
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"signal {-code}"
