"""Reads the stacks of a job that hung, and finds the process that the others wait for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from leakrepro import units
from leakrepro.analysis.results import Failure, ProcessKind, Stack
from leakrepro.analysis.suspects.sites import short_path
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.record.journal_reader import Event
from leakrepro.record.run import Node, Process, Rank, Run

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3\.\d+t?/|^<")
# Library frames below the user's line that tell what it waits in, most telling first.
_WAITS = {
    "loader": re.compile(r"/utils/data/dataloader\.py:_(try_)?get_data"),
    "collective": re.compile(
        r"/torch/distributed/|/nn/parallel/(distributed|ddp)\.py|/oneflow/comm/"
        r"|/autograd/\w+\.py:(_engine_run_)?backward"
    ),
}
_FETCHING = "/utils/data/_utils/fetch.py"
_STATES = {
    "stopped": "is suspended, as by SIGSTOP or a debugger",
    "silent": "gives no stack, as when it is stuck in the kernel or a driver",
    "ended": "had already ended",
}
MAX_EVIDENCE = 8


@dataclass(frozen=True, eq=False)
class _Waiter:
    rank: Rank
    process: Process
    state: str
    frames: list[tuple[str, int, str, str]]

    @property
    def own_frames(self) -> list[tuple[str, int, str, str]]:
        """Up to the user's innermost line, or all of them if none is the user's."""
        users = [i for i, frame in enumerate(self.frames) if not _LIBRARY.search(frame[0])]
        return self.frames[: users[-1] + 1] if users else self.frames

    @property
    def waits_in(self) -> str | None:
        below = self.frames[len(self.own_frames) :] or self.frames[-3:]
        text = "\n".join(f"{name}:{function}" for name, _, function, _ in below)
        return next((what for what, sign in _WAITS.items() if sign.search(text)), None)

    @property
    def site(self) -> str | None:
        if not self.frames:
            return None
        name, line, _, _ = self.own_frames[-1]
        return f"{short_path(name, self.rank.node.journal.header['cwd'])}:{line}"

    @property
    def doing(self) -> str:
        if not self.frames:
            return _STATES.get(self.state, _STATES["silent"])
        verb = {"collective": "waits in a collective", "loader": "waits for its loader"}
        text = self.own_frames[-1][3]
        gil = ", in native code that holds the GIL" if self.state == "holds-gil" else ""
        line = f"at {self.site}" + (f" ({text})" if text else "")
        return f"{verb.get(self.waits_in or '', 'stands still')} {line}{gil}"


def open_hang(node: Node) -> Event | None:
    """The hang that the node was in at its end."""
    hang, resumed = node.last("hang"), node.last("resumed")
    if hang is None or (resumed and resumed["time"] > hang["time"]):
        return None
    # A long last checkpoint is followed by no step.
    ended_well = (node.last("exit") or {}).get("code") == 0 and not node.last("stop")
    return None if ended_well else hang


def explain_hang(run: Run, hangs: list[Event], some_are_missing: bool) -> Failure:
    waiters = list(_waiters(run, hangs))
    mains = [one for one in waiters if one.process is one.rank.main]
    some_are_missing |= len(mains) < len(run.ranks)
    straggler = _straggler(mains, some_are_missing)
    culprit = _stuck_worker(straggler, waiters) or straggler
    stalled = f"no step for {units.duration(max(hang['seconds'] for hang in hangs))}"
    evidence = list(_grouped([one for one in mains if one is not culprit]))[:MAX_EVIDENCE]
    stacks = [_stack(one) for one in waiters]
    if culprit is None:
        whom = "a rank on another node" if some_are_missing else "each other, or on one thing"
        message = f"{stalled}, and no rank stands out: they wait on {whom}"
        return Failure("hang", None, None, message, evidence=evidence, stacks=stacks)
    is_main = culprit.process is culprit.rank.main
    who = "it" if is_main else f"its worker (pid {culprit.process.pid})"
    others = {one.rank.number for one in mains} - {culprit.rank.number}
    waiting = (
        f"; {units.name_ranks(others)} wait{'s' * (len(others) == 1)} for it" if others else ""
    )
    stack = _stack(culprit)
    return Failure(
        kind="hang",
        rank=culprit.rank.number,
        process=stack.process,
        message=f"{who} {culprit.doing}{waiting}; {stalled}",
        traceback=stack.text or None,
        pid=stack.pid,
        step=rank_timeline(culprit.rank).steps,
        evidence=evidence,
        stacks=stacks,
    )


def _waiters(run: Run, hangs: list[Event]) -> Iterator[_Waiter]:
    stacks = {stack["journal"]: stack for hang in hangs for stack in hang["stacks"]}
    for rank in run.ranks:
        for process in (rank.main, *rank.workers):
            stack = stacks.get(process.inside.path.name) if process.inside else None
            if stack:
                yield _Waiter(rank, process, stack["state"], list(map(tuple, stack["frames"])))
            elif process is rank.main and open_hang(rank.node):
                yield _Waiter(rank, process, "ended", [])


def _straggler(mains: list[_Waiter], some_are_missing: bool) -> _Waiter | None:
    """With NCCL a collective returns at once, and its rank waits at any later line."""
    sites = Counter(one.site for one in mains)
    tests: list[Callable[[_Waiter], float]] = [
        lambda one: one.waits_in == "collective",
        lambda one: one.waits_in != "loader",
        lambda one: one.rank.track.latest("collectives") or 0,
        lambda one: (one.rank.track.last("beat") or {"progress": [0]})["progress"][0],
        lambda one: bool(one.frames),
        lambda one: sites[one.site],
    ]
    left = mains
    for test in tests:
        least = min(map(test, left), default=0)
        left = [one for one in left if test(one) == least]
    if not left or (some_are_missing and left[0].waits_in == "collective"):
        return None
    stands_out = len(left) < len(mains) or len(mains) == 1 or left[0].waits_in == "loader"
    return left[0] if stands_out else None


def _stuck_worker(straggler: _Waiter | None, waiters: list[_Waiter]) -> _Waiter | None:
    if straggler is None or straggler.waits_in != "loader":
        return None
    workers = [one for one in waiters if one.process in straggler.rank.workers]
    fetching = [one for one in workers if any(_FETCHING in frame[0] for frame in one.frames)]
    return next(iter(fetching + [one for one in workers if not one.frames]), None)


def _grouped(waiters: list[_Waiter]) -> Iterator[str]:
    by_doing: dict[str, list[int]] = {}
    for one in waiters:
        by_doing.setdefault(one.doing, []).append(one.rank.number)
    for doing, (first, *rest) in by_doing.items():
        yield f"Rank {first} {doing}" + (f"; likewise {units.name_ranks(rest)}." if rest else ".")


def _stack(waiter: _Waiter) -> Stack:
    lines = (
        f'  File "{name}", line {line}, in {function}' + (f"\n    {text}" if text else "")
        for name, line, function, text in waiter.frames
    )
    kind: ProcessKind = "main" if waiter.process is waiter.rank.main else "worker"
    text = "\n".join(lines)
    return Stack(waiter.rank.number, kind, waiter.process.pid, waiter.site, waiter.waits_in, text)
