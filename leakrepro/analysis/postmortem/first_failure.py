"""Finds the process that failed first, as against those that then lost contact with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from leakrepro import units
from leakrepro.analysis.caveats.missing_ranks import find_gaps
from leakrepro.analysis.postmortem.endings import (
    Blame,
    Ending,
    describe_code,
    rank_ending,
    teardown_note,
    worker_endings,
)
from leakrepro.analysis.postmortem.hang import explain_hang, open_hang
from leakrepro.analysis.results import Failure, Note
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.record.folder import launcher_log, log_tail
from leakrepro.record.roles import is_trainer
from leakrepro.record.run import Node, Rank, Run

# A rank may close its connections in a `finally` block, well before its own exception is seen.
_COMPLAINTS_LEAD_SECONDS = 3.0
_LEAST_STALL_SECONDS = 2.0
_STALL_IN_STEPS = 10


def find_failure(run: Run) -> tuple[Failure | None, list[Note]]:
    first, notes = _first_ending(run.ranks)
    notes += [*_restart_notes(run), *_stall_notes(run)]
    hangs = list(filter(None, map(open_hang, run.nodes)))
    some_are_missing = bool(find_gaps(run).remote_ranks)
    hang = explain_hang(run, hangs, some_are_missing) if hangs else None
    if first and first.blame < Blame.COMPLAINT:
        return _with_hang(first.failure, hang) if hang else first.failure, notes
    if hang:
        return hang, notes
    # Stopping one node breaks the others' connections.
    if any(node.last("stop") for node in run.nodes) and (
        first is None or not first.rank.node.last("stop")
    ):
        return None, notes
    if first:
        return _with_doubt(first, some_are_missing), notes
    if any(note.kind == "teardown" for note in notes):
        return None, notes
    return next(filter(None, map(_launcher_failure, run.nodes)), None), notes


def _first_ending(ranks: list[Rank]) -> tuple[Ending | None, list[Note]]:
    notes = list(filter(None, map(teardown_note, ranks)))
    aborted = {note.rank for note in notes}
    endings = [e for rank in ranks if rank.number not in aborted and (e := rank_ending(rank))]
    # The launcher answers an abort in teardown by ending the rest.
    endings = [e for e in endings if _counts(e) and not (aborted and e.blame is Blame.SIGTERM)]
    has_failed = bool(endings)
    for rank in ranks:
        survived = []
        for ending, is_fatal in worker_endings(rank):
            if is_fatal and (has_failed or _has_stalled(rank)) and _counts(ending):
                endings.append(ending)
            else:
                survived.append(ending.failure.message)
        if survived:
            more = f" (and {len(survived) - 1} more)" if len(survived) > 1 else ""
            reason = f"{survived[0]}{more}, and the rank went on"
            notes.append(Note("worker-died", reason, rank.number))

    # Times compare only within a node. Between nodes, the kind of ending and the step must do.
    firsts: dict[Node, Ending] = {}
    for ending in sorted(endings, key=_order_within_node):
        firsts.setdefault(ending.rank.node, ending)
    return min(firsts.values(), key=lambda e: (e.blame, e.failure.step or 0), default=None), notes


def _counts(ending: Ending) -> bool:
    """What happens after a stop or a hang follows from it."""
    cuts = list(filter(None, (ending.rank.node.last("stop"), open_hang(ending.rank.node))))
    return all(ending.time < cut["time"] and ending.blame is not Blame.SIGTERM for cut in cuts)


def _order_within_node(ending: Ending) -> tuple[bool, float]:
    lead = _COMPLAINTS_LEAD_SECONDS if ending.blame is Blame.COMPLAINT else 0.0
    return ending.blame is Blame.SIGTERM, ending.time + lead


def _has_stalled(rank: Rank) -> bool:
    """It was waiting when the job was stopped, or when its record ends."""
    timeline, stop = rank_timeline(rank), rank.node.last("stop")
    if open_hang(rank.node):
        return True
    if (rank.node.last("exit") and not stop) or not timeline.has_steps or len(timeline.times) < 2:
        return False
    quiet = (stop["time"] if stop else rank.main.last_seen) - timeline.times[-1]
    return bool(quiet > max(_LEAST_STALL_SECONDS, _STALL_IN_STEPS * timeline.seconds_each(0)))


def _with_hang(cause: Failure, hang: Failure) -> Failure:
    where = hang.message if hang.rank is None else f"rank {hang.rank}: {hang.message}"
    evidence = [*cause.evidence, f"The job then hung ({where})."]
    return replace(cause, evidence=evidence, stacks=hang.stacks)


def _with_doubt(ending: Ending, some_are_missing: bool) -> Failure:
    if some_are_missing:
        doubt = "The cause may lie on a node whose folder is missing."
    elif ending.blame is Blame.COMPLAINT:
        doubt = "It lost contact with another rank. If one stalled, --hang-timeout will say which."
    else:
        return ending.failure
    return replace(ending.failure, evidence=[*ending.failure.evidence, doubt])


def _launcher_failure(node: Node) -> Failure | None:
    code = (node.last("exit") or {}).get("code")
    if not code:
        return None
    header = node.journal.header
    if header.get("mode", "run") == "run":
        logs = (launcher_log(node.folder, name) for name in (header["node"], None))
        tail = next(filter(None, map(log_tail, logs)), None)
        return Failure("crash", None, None, f"the launcher {describe_code(code)}", tail)
    raised = [event["traceback"] for one in node.others if (event := one.last("exception"))]
    message = f"the command {describe_code(code)}"
    return Failure("crash", None, None, message, raised[-1] if raised else None)


def _restart_notes(run: Run) -> Iterator[Note]:
    replaced = [[life for life in rank.earlier if is_trainer(life.main)] for rank in run.ranks]
    restarts = max(map(len, replaced), default=0)
    for attempt in range(restarts):
        lives = [lives[attempt] for lives in replaced if attempt < len(lives)]
        first, _ = _first_ending(lives)
        who = units.name_ranks(life.number for life in lives)
        reason = f"{who} started again (restart {attempt + 1} of {restarts}), with a new series"
        if first and first.blame is not Blame.SIGTERM:
            reason += f"; before that, rank {first.rank.number} failed: {first.failure.message}"
        yield Note("restart", reason)


def _stall_notes(run: Run) -> Iterator[Note]:
    stalls = max(
        (node.last("hang") or {"count": 0})["count"] - bool(open_hang(node)) for node in run.nodes
    )
    if stalls:
        times = "once" if stalls == 1 else f"{stalls} times"
        yield Note("stall", f"steps stopped for longer than --hang-timeout {times}, and it went on")
