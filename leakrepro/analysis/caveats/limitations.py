"""Notes on how a node's recording was cut short, or what it could not see."""

from __future__ import annotations

from collections.abc import Iterator

from leakrepro import units
from leakrepro.analysis.postmortem.memory import describe_memory, last_memory
from leakrepro.analysis.results import Note
from leakrepro.record.run import Node, Rank

_FROM_OUTSIDE = (
    "Rates are per second and by resident memory, which hides small leaks; steps, retained "
    "objects, lines and exceptions are unknown, and a cache that is still filling reads as a leak"
)
_WHY_NO_PROBE = (
    "the command replaced PYTHONPATH (write PYTHONPATH=yours:$PYTHONPATH), ran Python with -I, -E "
    "or -S, or ran it in a container"
)


def recording_notes(node: Node, ranks: list[Rank]) -> Iterator[Note]:
    header = node.journal.header
    if header.get("mode") == "attach":
        yield Note(
            "from-outside",
            f"sampled from outside. {_FROM_OUTSIDE}. Ranks that no launcher's variables name show "
            "as workers. Start the job under `leakrepro watch --` to learn all that",
        )
    elif any(rank.main.inside is None for rank in ranks):
        reason = f"the probe did not load: {_WHY_NO_PROBE}. {_FROM_OUTSIDE}"
        yield Note("from-outside", reason)
    if header.get("mode") and node.is_supervised and not (node.last("exit") or node.last("stop")):
        yield Note(
            "unfinished",
            "the record has no end: the job is still running, or leakrepro was killed before it",
        )
    if memory_stop := _memory_stop(node, ranks):
        yield memory_stop


def _memory_stop(node: Node, ranks: list[Rank]) -> Note | None:
    stop = node.last("stop")
    if not stop or "limit" not in stop:
        return None
    used, limit = units.size(stop["used"]), units.size(stop["limit"])
    if stop["reason"] == "memory-limit":
        reason = f"the job was stopped when it held {used}, above --memory-limit {limit}"
    else:
        reason = (
            f"the job was stopped when it held {used}, because the machine's memory ({limit}) was "
            "about to run out; --memory-limit off lets it go on"
        )
    for rank in ranks:
        for process in (rank.main, *rank.workers):
            if process.pid == stop["largest"] and (memory := last_memory(rank, process)):
                who = f"{'' if process is rank.main else 'a worker of '}rank {rank.number}"
                reason += f". The largest process was {who}, {describe_memory(memory)}"
    return Note("memory-limit", reason, resource="host")


def why_no_samples(node: Node) -> str:
    if node.journal.header.get("mode", "run") == "run":
        return "no samples; the launcher's log in logs/ may say why it did not start"
    return "no samples; the command ran no Python process here for long enough to be seen"
