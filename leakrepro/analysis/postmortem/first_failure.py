"""Finds the process that failed first, as against those that then lost contact with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from leakrepro.analysis.caveats.missing_ranks import find_gaps
from leakrepro.analysis.postmortem import errors
from leakrepro.analysis.postmortem.diagnosis import Diagnosis
from leakrepro.analysis.postmortem.endings import (
    Blame,
    Ending,
    rank_ending,
    teardown_note,
    worker_endings,
)
from leakrepro.analysis.postmortem.hang import explain_hang, open_hang
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.trends.timeline import rank_timeline
from leakrepro.record.events import Exit, Hang, Raised, Stop
from leakrepro.record.folder import launcher_log, log_tail
from leakrepro.record.roles import is_trainer
from leakrepro.record.run import Node, Rank, Run

# A rank may close its connections in a `finally` block, well before its own exception is seen.
_LOST_CONTACT_LEAD_SECONDS = 3.0
_LEAST_STALL_SECONDS = 2.0
_STALL_IN_STEPS = 10


def find_failure(run: Run) -> tuple[Diagnosis | None, list[Remark]]:
    """The job's failure, if it had one, and notes on the mishaps that it survived."""
    first, notes = _first_ending(run.ranks)
    notes += [*_restart_notes(run), *_stall_notes(run)]
    hangs = list(filter(None, map(open_hang, run.nodes)))
    some_are_missing = bool(find_gaps(run).remote_ranks)
    hang = explain_hang(run, hangs, some_are_missing) if hangs else None
    if first and first.blame < Blame.LOST_CONTACT:
        return _with_hang(first.diagnosis, hang) if hang else first.diagnosis, notes
    if hang:
        return hang, notes
    # Stopping one node breaks the others' connections.
    if any(node.last(Stop) for node in run.nodes) and (
        first is None or not first.rank.node.last(Stop)
    ):
        return None, notes
    if first:
        return _with_doubt(first, some_are_missing), notes
    if any(note.kind == "teardown" for note in notes):
        return None, notes
    return next(filter(None, map(_launcher_failure, run.nodes)), None), notes


def _first_ending(ranks: list[Rank]) -> tuple[Ending | None, list[Remark]]:
    notes = list(filter(None, map(teardown_note, ranks)))
    aborted = {note.rank for note in notes}
    endings = [e for rank in ranks if rank.number not in aborted and (e := rank_ending(rank))]
    # The launcher answers an abort in teardown by ending the rest.
    endings = [
        e for e in endings if _may_be_cause(e) and not (aborted and e.blame is Blame.SIGTERM)
    ]
    has_failed = bool(endings)
    for rank in ranks:
        survived = []
        for ending, is_fatal in worker_endings(rank):
            if is_fatal and (has_failed or _has_stalled(rank)) and _may_be_cause(ending):
                endings.append(ending)
            else:
                survived.append(ending.diagnosis.message)
        if survived:
            variant, others = "several" if survived[1:] else "one", len(survived) - 1
            notes.append(
                Remark(f"worker-died/{variant}", rank.number, death=survived[0], others=others)
            )

    # Times compare only within a node. Between nodes, the kind of ending and the step must do.
    firsts: dict[Node, Ending] = {}
    for ending in sorted(endings, key=_order_within_node):
        firsts.setdefault(ending.rank.node, ending)
    return min(firsts.values(), key=lambda e: (e.blame, e.diagnosis.step or 0), default=None), notes


def _may_be_cause(ending: Ending) -> bool:
    """Whether it came before any stop or hang. What happens after one follows from it."""
    cuts = [cut for cut in (ending.rank.node.last(Stop), open_hang(ending.rank.node)) if cut]
    return all(ending.time < cut.time and ending.blame is not Blame.SIGTERM for cut in cuts)


def _order_within_node(ending: Ending) -> tuple[bool, float]:
    lead = _LOST_CONTACT_LEAD_SECONDS if ending.blame is Blame.LOST_CONTACT else 0.0
    return ending.blame is Blame.SIGTERM, ending.time + lead


def _has_stalled(rank: Rank) -> bool:
    """Whether it was waiting when the job was stopped, or when its record ends."""
    timeline, stop = rank_timeline(rank), rank.node.last(Stop)
    if open_hang(rank.node):
        return True
    if (rank.node.last(Exit) and not stop) or not timeline.has_steps or len(timeline.times) < 2:
        return False
    quiet = (stop.time if stop else rank.main.last_seen) - timeline.times[-1]
    return bool(quiet > max(_LEAST_STALL_SECONDS, _STALL_IN_STEPS * timeline.seconds_each(0)))


def _with_hang(cause: Diagnosis, hang: Diagnosis) -> Diagnosis:
    then_hung = Remark("then-hung", culprit=hang.rank, message=hang.message)
    return replace(cause.with_evidence(then_hung), stacks=hang.stacks)


def _with_doubt(ending: Ending, some_are_missing: bool) -> Diagnosis:
    if some_are_missing:
        return ending.diagnosis.with_evidence(Remark("cause-elsewhere/missing-node"))
    if ending.blame is Blame.LOST_CONTACT:
        return ending.diagnosis.with_evidence(Remark("cause-elsewhere/lost-contact"))
    return ending.diagnosis


def _launcher_failure(node: Node) -> Diagnosis | None:
    """The failure of the launcher, or of the watched command, when no rank shows one."""
    command, header = node.last(Exit), node.journal.header
    if not (command and command.code):
        return None
    if header.is_watched:
        who = Remark("process/command")
        raised = [event.traceback for one in node.others if (event := one.last(Raised))]
        output = raised[-1] if raised else None
    else:
        who = Remark("process/launcher")
        logs = (launcher_log(node.folder, name) for name in (header.node, None))
        output = next(filter(None, map(log_tail, logs)), None)
    message = Remark("died", who=who, code=command.code)
    if printed := errors.last_exception(output or ""):
        message = Remark("raised/printed", message=printed, death=message)
    return Diagnosis("crash", None, None, message, output)


def _restart_notes(run: Run) -> Iterator[Remark]:
    replaced = [[life for life in rank.earlier if is_trainer(life.main)] for rank in run.ranks]
    restarts = max(map(len, replaced), default=0)
    for attempt in range(restarts):
        lives = [lives[attempt] for lives in replaced if attempt < len(lives)]
        first, _ = _first_ending(lives)
        ranks = [life.number for life in lives]
        note = Remark("restart", ranks=ranks, number=attempt + 1, restarts=restarts)
        if first and first.blame is not Blame.SIGTERM:
            culprit, message = first.rank.number, first.diagnosis.message
            note = Remark("restart/after-failure", restart=note, culprit=culprit, message=message)
        yield note


def _stall_notes(run: Run) -> Iterator[Remark]:
    """A note on the hangs that the job recovered from."""
    hangs = [(node, hang) for node in run.nodes if (hang := node.last(Hang))]
    if stalls := max((hang.count - bool(open_hang(node)) for node, hang in hangs), default=0):
        yield Remark("stall/once" if stalls == 1 else "stall/often", stalls=stalls)
