"""Groups a walk's objects into rows: one for all the objects of one class on the same path."""

from __future__ import annotations

import gc
from array import array
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ..resources import RESOURCES
from .edge_labels import ANY, bound_of, labelled_children
from .introspection import class_field, scope_name
from .packages import package_of_module
from .retained_sizes import RetainedSizes
from .walk import GARBAGE, NATIVE, Heap

# A branch lighter than this has no row of its own; its weight is in its parent's.
LIGHTEST_ROW_BYTES = 2048
# Libraries have thousands of small branches that never change.
LIGHTEST_LIBRARY_ROW_BYTES = 16 * 1024
# Objects this light are not looked into.
_TRIVIAL_BYTES = 256
MAX_DEPTH = 40
_MOST_FOLLOWED = 200
_MEMBERS_BETWEEN_CHECKS = 500
TOTALS = ("count", "objects", *RESOURCES)

# A path from a root: each step, such as ".cache" or "[*]", and the class that it reaches.
Steps = tuple[tuple[str, str], ...]


class HeapRow:
    """The objects at the end of one path. Its totals, as in TOTALS, include all that they hold."""

    def __init__(self, chain: Steps, parent: HeapRow | None = None) -> None:
        self.parent = parent
        self.chain = chain
        self.members = array("i")
        self.totals: list[int] = []

    @property
    def key(self) -> str:
        return "\n".join(f"{step}\t{kind}" for step, kind in self.chain)


def fold(heap: Heap, sizes: RetainedSizes) -> Iterator[HeapRow]:
    """The rows that are heavy enough to name, each parent before its children."""
    pending = list(_root_rows(heap, sizes))
    while pending:
        heap.check()
        row = pending.pop()
        total = sum(map(sizes.host.__getitem__, row.members))
        holds_sparse = not sizes.holds_sparse.isdisjoint(row.members)
        if total < _lightest(heap, row.members[0]) and not holds_sparse:
            continue
        objects = sum(map(sizes.objects.__getitem__, row.members))
        sparse = [
            sum(totals.get(index, 0) for index in row.members) if holds_sparse else 0
            for totals in sizes.sparse.values()
        ]
        if len(row.chain) < MAX_DEPTH and (
            holds_sparse or total > _TRIVIAL_BYTES * len(row.members)
        ):
            pending += _child_rows(heap, sizes, row)
        count = sum(map(heap.scales.__getitem__, row.members)) if heap.scales else len(row.members)
        row.totals = [round(count), objects, total, *sparse]
        yield row


def describe(heap: Heap, sizes: RetainedSizes, row: HeapRow) -> dict[str, Any]:
    """A row's optional fields, such as a shape or a bound. They are too costly for every row."""
    readable = [index for index in row.members[-256:] if index in heap.payloads]
    payloads = [heap.payloads[index] for index in sorted(readable, key=sizes.bytes_of)[-8:]]
    facts: dict[str, Any] = {}
    if payloads:
        facts["detail"] = payloads[-1].detail
        facts["traits"] = sorted({trait for payload in payloads for trait in payload.traits})
    if not sizes.holds_estimates.isdisjoint(row.members):
        facts["estimated"] = True
    bounds = list(takewhile(bool, (bound_of(heap, index) for index in row.members)))
    if len(bounds) == len(row.members):
        facts["bound"] = [*(sum(part) for part in zip(*filter(None, bounds))), 0]
    if row.members[0] in heap.in_libraries and (package := package_of_module(row.chain[0][0])):
        facts["package"] = package
    is_held_natively = row.chain[0][0] == NATIVE and len(row.chain) == 1
    if is_held_natively and (package := _extension_below(heap, row.members[len(row.members) // 2])):
        facts["package"] = package
        facts["traits"] = [*facts.get("traits", ()), "hidden-cycle"]
    if row.chain[0][0] == GARBAGE and len(row.chain) == 1:
        facts["cycle"] = _cycle_classes(heap, row.members[-1])
    return facts


def claimed_by_other_rows(heap: Heap, row: HeapRow) -> list[object]:
    """The objects that belong in this row too, but were reached first by a shorter path.

    A container's newest item is often still in a local variable, and it is the one that was traced.
    """
    wanted, found = type(heap.objects[row.members[0]]), []
    holder, depth = row.parent, 1
    while holder is not None:
        for index in holder.members[-1:]:
            if heap.types.of(heap.objects[index]).container:
                own = {id(heap.objects[child]) for child in heap.children(index)}
                level = [one for one in heap.references(heap.objects[index]) if id(one) not in own]
                for _ in range(2 * depth):  # a step of a path may pass through an attribute dict
                    level = [
                        one for one in level[:_MOST_FOLLOWED] if id(one) not in heap.boundaries
                    ]
                    found += [one for one in level if type(one) is wanted]
                    level = [inner for one in level for inner in heap.references(one)]
        holder, depth = holder.parent, depth + 1
    return found


def _lightest(heap: Heap, index: int) -> int:
    return LIGHTEST_LIBRARY_ROW_BYTES if index in heap.in_libraries else LIGHTEST_ROW_BYTES


def _root_rows(heap: Heap, sizes: RetainedSizes) -> Iterator[HeapRow]:
    rows: dict[tuple[str, str], HeapRow] = {}
    for index, prefix in heap.roots.items():
        is_object = prefix in (NATIVE, GARBAGE)
        is_light = sizes.host[index] < LIGHTEST_ROW_BYTES and index not in sizes.holds_sparse
        if is_light and not is_object:
            continue
        step = root_step(heap, index)
        if step not in rows:
            rows[step] = HeapRow((step,))
        rows[step].members.append(index)
    return iter(rows.values())


def _child_rows(heap: Heap, sizes: RetainedSizes, row: HeapRow) -> Iterator[HeapRow]:
    rows: dict[tuple[str, str], HeapRow] = {}
    # Fields so light that all the members' together would not make a row are not worth naming.
    lightest = _lightest(heap, row.members[0]) / len(row.members)
    host, sparse = sizes.host, sizes.holds_sparse

    def matters(index: int) -> bool:
        return host[index] >= lightest or index in sparse

    # The list grows where a step leads round to this same row, as in a linked list.
    for number, index in enumerate(row.members):
        if not number % _MEMBERS_BETWEEN_CHECKS:
            heap.check()
        for label, child in labelled_children(heap, index, matters):
            step = (label, class_of(heap, child))
            if step == row.chain[-1] and label != ANY:
                row.members.append(child)
                lightest = 0
            elif step in rows:
                rows[step].members.append(child)
            elif row.chain.count(step) < 3:
                rows[step] = HeapRow((*row.chain, step), row)
                rows[step].members.append(child)
    return iter(rows.values())


def root_step(heap: Heap, index: int) -> tuple[str, str]:
    """The first step of a path. A namespace has no class; a natively held or dead object has."""
    prefix = heap.roots[index]
    return prefix, class_of(heap, index) if prefix in (NATIVE, GARBAGE) else ""


def class_of(heap: Heap, index: int) -> str:
    """An object's class as a path shows it, with the name of a function, frame or generator."""
    one = heap.objects[index]
    scope = scope_name(one)
    return f"{heap.types.name(one)} {scope}" if scope else heap.types.name(one)


def _extension_below(heap: Heap, root: int) -> str | None:
    """The package of a native object that the root leads to, and that may be what holds it."""
    pending = list(heap.children(root))
    for index in pending:
        if index in heap.payloads and "opaque" in heap.payloads[index].traits:
            return package_of_module(class_field(type(heap.objects[index]), "__module__"))
        if len(pending) < _MOST_FOLLOWED:
            pending += heap.children(index)
    return None


def _cycle_classes(heap: Heap, root: int) -> list[str]:
    """The classes on the way from a piece of garbage round to itself."""
    pending = [root]
    for index in pending:
        if any(one is heap.objects[root] for one in gc.get_referents(heap.objects[index])):
            names = []
            while index != root:
                names.append(class_of(heap, index))
                index = heap.parents[index]
            return list(dict.fromkeys([class_of(heap, root), *reversed(names)]))
        if len(pending) < 10_000:
            pending += heap.children(index)
    return [class_of(heap, root)]
