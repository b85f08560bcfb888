"""The words for why a job failed, and for what bounds a suspect."""

from __future__ import annotations

import signal
from typing import Any

from leakrepro import units
from leakrepro.analysis.postmortem.diagnosis import Diagnosis
from leakrepro.analysis.results import Failure, LastMemory
from leakrepro.report.words.sentences import Sentences, say

_WAITS = {"collective": "waits in a collective", "loader": "waits for its loader"}


def describe_failure(diagnosis: Diagnosis) -> Failure:
    """Puts a diagnosis into words. Its other fields are copied."""
    fields: dict[str, Any] = vars(diagnosis) | {
        "message": say(diagnosis.message, SENTENCES),
        "evidence": [say(remark, SENTENCES) for remark in diagnosis.evidence],
    }
    return Failure(**fields)


def describe_memory(memory: LastMemory) -> str:
    last, before = units.size(memory.rss), units.size(memory.before)
    return {
        "spike": f"in a spike from {before} to {last}",
        "slow": f"after slow growth from {before} to {last}",
        "level": f"with its memory level at {last}",
    }[memory.growth]


def _signal_name(code: int) -> str:
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"signal {-code}"


def _teardown(code: int) -> str:
    return f"ended with {_signal_name(code)} while shutting down, after its last step"


def _died(who: str, code: int | None) -> str:
    if code is None:
        return f"{who} vanished without a Python error"
    if code < 0:
        return f"{who} was ended by {_signal_name(code)}"
    return f"{who} exited with status {code}"


def _killed(death: str, step: int | None, memory: LastMemory | None) -> str:
    when = "" if step is None else f" near step {step:,}"
    return death + when + (f", {describe_memory(memory)}" if memory else "")


def _enlarge_shm(size: float | None) -> str:
    known = f" ({units.size(size)} here)" if size else ""
    return (
        f"Enlarge /dev/shm{known} with Docker's --shm-size or a Kubernetes emptyDir in memory, "
        "or use fewer loader workers."
    )


def _hang(who: str, doing: str, others: set[int], seconds: float) -> str:
    verb = "waits" if len(others) == 1 else "wait"
    waiting = f"; {units.name_ranks(others)} {verb} for it" if others else ""
    return f"{who} {doing}{waiting}; no step for {units.duration(seconds)}"


def _waiting(waits_in: str | None, site: str, line: str, holds_gil: bool) -> str:
    verb = _WAITS[waits_in] if waits_in else "stands still"
    source = f" ({line})" if line else ""
    gil = ", in native code that holds the GIL" if holds_gil else ""
    return f"{verb} at {site}{source}{gil}"


def _other_ranks(doing: str, ranks: list[int]) -> str:
    first, *rest = ranks
    return f"Rank {first} {doing}" + (f"; likewise {units.name_ranks(rest)}." if rest else ".")


def _then_hung(culprit: int | None, message: str) -> str:
    where = message if culprit is None else f"rank {culprit}: {message}"
    return f"The job then hung ({where})."


_NO_CULPRIT = "no step for {seconds:duration}, and no rank stands out: they wait on "

SENTENCES: Sentences = {
    # A failure's message, and its parts.
    "raised": "{message}",
    "raised/printed": "{message} (then {death})",
    "died": _died,
    "killed": _killed,
    "hang": _hang,
    "hang/mutual": _NO_CULPRIT + "each other, or on one thing",
    "hang/elsewhere": _NO_CULPRIT + "a rank on another node",
    "process/main": "it",
    "process/worker": "its worker (pid {pid})",
    "process/launcher": "the launcher",
    "process/command": "the command",
    "waiting": _waiting,
    "no-stack/stopped": "is suspended, as by SIGSTOP or a debugger",
    "no-stack/silent": "gives no stack, as when it is stuck in the kernel or a driver",
    "no-stack/ended": "had already ended",
    # Its evidence.
    "memory-at-failure": lambda memory: f"It failed {describe_memory(memory)}.",
    "oom-counter/rose": "The kernel's OOM counter rose at that moment, which confirms it.",
    "oom-counter/level": (
        "The kernel's OOM counter did not rise, so the signal came from elsewhere: a scheduler's "
        "or a daemon's memory limit, a person, or the program itself."
    ),
    "oom-counter/unknown": (
        "The kernel's OOM counter was not measured; `dmesg` may say whether it was the cause."
    ),
    "shm/sigbus": (
        "A loader worker gets SIGBUS when /dev/shm is full, or else when a file that it has "
        "mapped is cut short."
    ),
    "shm/enlarge": _enlarge_shm,
    "other-ranks": _other_ranks,
    "then-hung": _then_hung,
    "cause-elsewhere/missing-node": "The cause may lie on a node whose folder is missing.",
    "cause-elsewhere/lost-contact": (
        "It lost contact with another rank. If one stalled, --hang-timeout will say which."
    ),
    # Notes on what the job survived.
    "teardown": _teardown,
    "worker-died/one": "{death}, and the rank went on",
    "worker-died/several": "{death} (and {others} more), and the rank went on",
    "restart": "{ranks:ranks} started again (restart {number} of {restarts}), with a new series",
    "restart/after-failure": "{restart}; before that, rank {culprit} failed: {message}",
    "stall/once": "steps stopped for longer than --hang-timeout once, and it went on",
    "stall/often": "steps stopped for longer than --hang-timeout {stalls} times, and it went on",
    # Notes on suspects that will stop growing.
    "bounded/known": (
        "rises {rate:amount} a {unit}, but {bound}, so it will stop near {ceiling:amount}"
    ),
    "bounded/guessed": (
        "rises {rate:amount} a {unit}, but {bound}, so it may stop near {ceiling:amount}"
    ),
    "bound/container": "{path} holds {entries:,} of at most {most:,} entries",
    "bound/garbage": "it is garbage that awaits Python's next full collection",
}
