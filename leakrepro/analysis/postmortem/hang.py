"""Reads the stacks of a job that hung, and finds the process that the others wait for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from leakrepro.analysis import frameworks
from leakrepro.analysis.postmortem.diagnosis import Diagnosis
from leakrepro.analysis.postmortem.endings import name_process
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.results import ProcessKind, Stack
from leakrepro.analysis.suspects.sites import short_path
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.probe.user_code import is_library_file
from leakrepro.record.events import Beat, Exit, Hang, Resumed, StackFrame, Stop
from leakrepro.record.process import Process
from leakrepro.record.run import Node, Rank, Run

MAX_EVIDENCE = 8


@dataclass(frozen=True, eq=False)
class _Waiter:
    """One process during a hang."""

    rank: Rank
    process: Process
    # That of its `StackDump`, or "ended".
    state: str
    frames: list[StackFrame]

    @property
    def own_frames(self) -> list[StackFrame]:
        """The frames up to the user's innermost line, or all of them if none is the user's."""
        users = [i for i, frame in enumerate(self.frames) if not is_library_file(frame[0])]
        return self.frames[: users[-1] + 1] if users else self.frames

    @property
    def waits_in(self) -> str | None:
        below = self.frames[len(self.own_frames) :] or self.frames[-3:]
        text = "\n".join(f"{name}:{function}" for name, _, function, _ in below)
        signs = frameworks.WAITING_FRAMES.items()
        return next((what for what, sign in signs if sign.search(text)), None)

    @property
    def site(self) -> str | None:
        if not self.frames:
            return None
        name, line, _, _ = self.own_frames[-1]
        return f"{short_path(name, self.rank.node.journal.header.cwd)}:{line}"

    @property
    def doing(self) -> Remark:
        if not self.frames:
            state = self.state if self.state in ("stopped", "ended") else "silent"
            return Remark(f"no-stack/{state}")
        return Remark(
            "waiting",
            waits_in=self.waits_in,
            site=self.site,
            line=self.own_frames[-1][3],
            holds_gil=self.state == "holds-gil",
        )

    @property
    def steps(self) -> int:
        """Its rank's steps at the last heartbeat."""
        beat = self.rank.journal.last(Beat)
        return beat.progress[0] if beat and beat.progress else 0


def open_hang(node: Node) -> Hang | None:
    """The hang that the node was in at its end."""
    hang, resumed, command = node.last(Hang), node.last(Resumed), node.last(Exit)
    if hang is None or (resumed and resumed.time > hang.time):
        return None
    # A long last checkpoint is followed by no step.
    ended_well = command and command.code == 0 and not node.last(Stop)
    return None if ended_well else hang


def explain_hang(run: Run, hangs: list[Hang], some_are_missing: bool) -> Diagnosis:
    waiters = list(_waiters(run, hangs))
    mains = [one for one in waiters if one.process is one.rank.main]
    some_are_missing |= len(mains) < len(run.ranks)
    straggler = _straggler(mains, some_are_missing)
    culprit = _stuck_worker(straggler, waiters) or straggler
    seconds = max(hang.seconds for hang in hangs)
    evidence = _grouped([one for one in mains if one is not culprit])[:MAX_EVIDENCE]
    stacks = [_stack(one) for one in waiters]
    if culprit is None:
        message = Remark("hang/elsewhere" if some_are_missing else "hang/mutual", seconds=seconds)
        return Diagnosis("hang", None, None, message, evidence=evidence, stacks=stacks)
    who, stack = name_process(culprit.rank, culprit.process), _stack(culprit)
    others = {one.rank.number for one in mains} - {culprit.rank.number}
    return Diagnosis(
        kind="hang",
        rank=culprit.rank.number,
        process=stack.process,
        message=Remark("hang", who=who, doing=culprit.doing, others=others, seconds=seconds),
        traceback=stack.text or None,
        pid=stack.pid,
        step=rank_timeline(culprit.rank).steps,
        evidence=evidence,
        stacks=stacks,
    )


def _waiters(run: Run, hangs: list[Hang]) -> Iterator[_Waiter]:
    stacks = {stack.journal: stack for hang in hangs for stack in hang.stacks}
    for rank in run.ranks:
        for process in (rank.main, *rank.workers):
            stack = stacks.get(process.inside.path.name) if process.inside else None
            if stack:
                yield _Waiter(rank, process, stack.state, stack.frames)
            elif process is rank.main and open_hang(rank.node):
                yield _Waiter(rank, process, "ended", [])


def _straggler(mains: list[_Waiter], some_are_missing: bool) -> _Waiter | None:
    """The rank that is furthest behind, if one stands out.

    The stack alone does not tell: on a GPU a collective returns at once, and its rank waits later.
    """
    sites = Counter(one.site for one in mains)
    tests: list[Callable[[_Waiter], float]] = [
        lambda one: one.waits_in == "collective",
        lambda one: one.waits_in != "loader",
        lambda one: one.rank.journal.latest("collectives") or 0,
        lambda one: one.steps,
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
    fetching = [
        one for one in workers if any(frameworks.FETCH_FILE in frame[0] for frame in one.frames)
    ]
    return next(iter(fetching + [one for one in workers if not one.frames]), None)


def _grouped(waiters: list[_Waiter]) -> list[Remark]:
    """One remark for all the ranks that do the same thing."""
    groups: dict[tuple[object, ...], list[_Waiter]] = {}
    for one in waiters:
        groups.setdefault((one.doing.key, *one.doing.facts.values()), []).append(one)
    return [
        Remark("other-ranks", doing=group[0].doing, ranks=[one.rank.number for one in group])
        for group in groups.values()
    ]


def _stack(waiter: _Waiter) -> Stack:
    lines = (
        f'  File "{name}", line {line}, in {function}' + (f"\n    {text}" if text else "")
        for name, line, function, text in waiter.frames
    )
    kind: ProcessKind = "main" if waiter.process is waiter.rank.main else "worker"
    text = "\n".join(lines)
    return Stack(waiter.rank.number, kind, waiter.process.pid, waiter.site, waiter.waits_in, text)
