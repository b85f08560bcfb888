"""Finds what else refers to a row's objects, besides the shortest path that the row is named by.

The objects are freed only once every holder lets go. objgraph's own search for referrers cannot
serve: it collects garbage, which runs the job's finalizers, and it calls the job's `repr`.
"""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator, Sequence

from .addresses import address_of
from .edge_labels import label_of, labelled_children
from .path_rows import MAX_DEPTH, HeapRow, Steps, class_of, root_step
from .walk import NO_PARENT, Heap

_PRIVATE_STEP = re.compile(r"\.(?:<ref>|_\w+\b(?!\['))")
_LEAST_MEMBERS = 4
_MOST_REFERRERS = 8
_OBJECTS_BETWEEN_CHECKS = 2000


def other_holders(heap: Heap, rows: Sequence[HeapRow]) -> Iterator[tuple[HeapRow, list[Steps]]]:
    """Each row whose members the program also reaches by other paths, with those paths."""
    # Two members from the middle: a variable often holds the first, the newest or any single one.
    chosen = [
        (row, [row.members[len(row.members) // part] for part in (4, 2)])
        for row in rows
        if len(row.members) >= _LEAST_MEMBERS and row.members[0] < heap.in_libraries.start
    ]
    referrers = _referrers(heap, [member for _, members in chosen for member in members])
    for row, members in chosen:
        first, second = ({_path(heap, by, one) for by in referrers[one]} for one in members)
        if paths := sorted(first & second - {(), row.chain}):
            yield row, paths


def public_ways(heap: Heap, rows: Sequence[HeapRow]) -> Iterator[tuple[Steps, Steps]]:
    """For rows behind a private name: the start of their chain, and a public way to its end."""
    holders: dict[int, Steps] = {}
    for row in rows:
        holder = row.parent if row.members[0] < heap.in_libraries.start else None
        while holder is not None and _is_private(holder.chain):
            if len(holder.members) == 1:
                holders[holder.members[0]] = holder.chain
            holder = holder.parent
    for holder_index, referrers in _referrers(heap, list(holders)).items():
        ways = filter(None, (_path(heap, by, holder_index) for by in referrers))
        if public := [way for way in ways if not _is_private(way)]:
            yield holders[holder_index], min(public, key=len)


def _is_private(chain: Steps) -> bool:
    """A private table with named keys is not: that is how a model keeps its public attributes."""
    steps = "".join(step for step, _ in chain)
    return _PRIVATE_STEP.search(steps) is not None


def _referrers(heap: Heap, targets: list[int]) -> dict[int, list[int]]:
    """For each target, the program's own objects that refer to it, other than its parent."""
    by_address = {address_of(heap.objects[index]): index for index in targets}
    found: dict[int, list[int]] = {index: [] for index in targets}
    for index in range(heap.in_libraries.start if targets else 0):
        if not index % _OBJECTS_BETWEEN_CHECKS:
            heap.check()
        for address in by_address.keys() & _referents(heap, index):
            target = by_address[address]
            if index != heap.parents[target] and len(found[target]) < _MOST_REFERRERS:
                found[target].append(index)
    return found


def _referents(heap: Heap, index: int) -> Iterator[int]:
    yield from heap.links.get(index, ())
    owner = heap.objects[index]
    references = heap.types.of(owner).references
    for child in references(owner) if references else ():
        yield address_of(child)
        # Naming an instance's attributes has given it a dict, which the walk did not see.
        if type(child) is dict and not heap.has_seen(child):
            yield from map(address_of, gc.get_referents(child))


def _path(heap: Heap, referrer: int, target: int) -> Steps:
    """The steps to a target by way of one referrer. Empty if they are too many."""
    heap.check()
    way = [referrer]
    while heap.parents[way[-1]] != NO_PARENT:
        way.append(heap.parents[way[-1]])
        if len(way) > MAX_DEPTH:
            return ()
    index = way[-1]
    steps = [root_step(heap, index)]
    while onward := [
        one for one in labelled_children(heap, index, way.__contains__) if one[1] in way
    ]:
        label, index = onward[0]
        steps.append((label, class_of(heap, index)))
    return (*steps, (label_of(heap, index, heap.objects[target]), class_of(heap, target)))
