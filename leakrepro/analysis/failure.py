"""Finds the rank that failed first, as against those that then lost contact with it."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.results import Failure, Note
from leakrepro.probe.settings import rank_log
from leakrepro.record.folder import launcher_log
from leakrepro.record.run import Rank, Run

_LOG_TAIL_BYTES = 4000
_TEARDOWN_SIGNALS = (-signal.SIGABRT, -signal.SIGSEGV)
# What a launcher sends to the other ranks once one has failed.
_LAUNCHER_SIGNAL = -signal.SIGTERM


@dataclass(frozen=True)
class _Ending:
    time: float
    failure: Failure
    by_sigterm: bool = False


def find_failure(run: Run) -> tuple[Failure | None, list[Note]]:
    stop, launcher_exit = run.node.last("stop"), run.node.last("exit")
    endings, notes = [], []
    for rank in run.ranks:
        code = _exit_code(run, rank)
        if code in _TEARDOWN_SIGNALS and _had_finished(rank):
            reason = f"ended with {_signal_name(code)} while shutting down, after its last step"
            notes.append(Note("teardown", reason, rank.number, "main"))
        elif ending := _ending(run, rank, code):
            endings.append(ending)

    endings = [e for e in endings if not stop or (e.time < stop["time"] and not e.by_sigterm)]
    if notes:  # the launcher answers that abort by ending the rest
        endings = [ending for ending in endings if not ending.by_sigterm]
    if endings:
        return min(endings, key=lambda ending: (ending.by_sigterm, ending.time)).failure, notes
    if launcher_exit and launcher_exit["code"] and not notes:
        tail = _tail(launcher_log(run.folder))
        message = f"the launcher {_describe(launcher_exit['code'])}"
        return Failure("crash", None, None, message, tail), notes
    return None, notes


def _exit_code(run: Run, rank: Rank) -> int | None:
    if not run.node.header["uses_launcher"]:
        own = run.node.last("exit")
    else:
        own = next((event for event in rank.node.exits if event["pid"] == rank.main.pid), None)
    stop = run.node.last("stop")
    return int(own["code"]) if own and not (stop and own["time"] >= stop["time"]) else None


def _had_finished(rank: Rank) -> bool:
    track = rank.track
    teardown = track.last("teardown")
    no_step_since = teardown is not None and teardown["step"] >= (track.latest("step") or 0)
    return not track.last("exception") and (track.last("end") is not None or no_step_since)


def _ending(run: Run, rank: Rank, code: int | None) -> _Ending | None:
    exception = rank.track.last("exception")
    if exception and code != 0:
        message, traceback = exception["message"], exception["traceback"]
        return _Ending(exception["time"], Failure("crash", rank.number, "main", message, traceback))
    if not code:
        return None
    # The earliest that it can have died: its peers' complaints come within milliseconds.
    gone = rank.main.outside.last("gone") if rank.main.outside else None
    end = rank.track.last("end")
    time = end["time"] if end else gone["last_alive"] if gone else rank.main.last_seen
    kind = "killed" if code in (-signal.SIGKILL, _LAUNCHER_SIGNAL) else "crash"
    tail = _tail(Path(rank_log(str(run.folder), rank.number)))
    failure = Failure(kind, rank.number, "main", f"it {_describe(code)}", tail)
    return _Ending(time, failure, by_sigterm=code == _LAUNCHER_SIGNAL)


def _describe(code: int) -> str:
    return f"exited with status {code}" if code > 0 else f"was ended by {_signal_name(code)}"


def _signal_name(code: int) -> str:
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"signal {-code}"


def _tail(log: Path) -> str | None:
    try:
        with log.open("rb") as text:
            text.seek(max(log.stat().st_size - _LOG_TAIL_BYTES, 0))
            return text.read().decode(errors="replace") or None
    except OSError:
        return None
