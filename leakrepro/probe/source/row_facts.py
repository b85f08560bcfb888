"""Adds to a snapshot's rows what only the source can tell: a container's limit, and its filler."""

from __future__ import annotations

import linecache
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..heap.path_rows import HeapRow
from ..heap.walk import Heap
from .bounds import limit_of
from .keeping_line import Line, line_that_accumulates, line_that_adds
from .named_objects import Source, named

# Of a row with more containers than this, the rest are taken to have the same limit.
_MOST_CONTAINERS = 16


class RowFacts:
    """Reads the source only for the rows at which growth begins, and for their containers."""

    def __init__(self, heap: Heap, multiplied: Collection[HeapRow]) -> None:
        self._heap = heap
        self._source = Source(heap)
        self._multiplied = set(multiplied)
        self._containers = {row.parent for row in multiplied}

    def of_row(self, row: HeapRow, facts: Mapping[str, Any]) -> dict[str, Any]:
        above = row.parent
        while above is not None and above not in self._multiplied:
            above = above.parent
        if above is not None:
            return {}
        if row in self._multiplied:
            return self._of_items(row, facts)
        if row in self._containers:
            return {} if "bound" in facts else self._of_container(row)
        return self._of_swelling(row, facts)

    def _of_container(self, row: HeapRow) -> dict[str, Any]:
        """The `bound` of containers whose items multiply."""
        heap, lengths, limits = self._heap, 0, []
        members = row.members[-_MOST_CONTAINERS:]
        for index in members:
            kind: Any = heap.types.of(heap.objects[index]).container
            container = named(heap, index, row.chain)
            if kind is None or container is None:
                return {}
            length = kind.__len__(heap.objects[index])
            limit = limit_of(self._source, container, length, kind is dict)
            if limit is None:
                return {}
            lengths += length
            limits.append(limit)
        scale = len(row.members) / len(members)
        most, guesses = sum(one.most for one in limits), sum(one.is_guess for one in limits)
        return {"bound": [round(scale * lengths), round(scale * most), guesses]}

    def _of_items(self, row: HeapRow, facts: Mapping[str, Any]) -> dict[str, Any]:
        """The `kept_at` of objects that multiply."""
        parent = row.parent
        if parent is None or not row.chain[-1][0].endswith("]"):
            return {}
        holder = named(self._heap, parent.members[-1], parent.chain)
        return _kept_at(line_that_adds(self._source, holder, set(_traced_lines(facts))))

    def _of_swelling(self, row: HeapRow, facts: Mapping[str, Any]) -> dict[str, Any]:
        """The `kept_at` of an array, a text or a graph that grows in place of its former self."""
        heap, traced = self._heap, set(_traced_lines(facts))
        index = row.members[-1]
        if index not in heap.payloads and type(heap.objects[index]) not in (str, bytes, bytearray):
            return {}
        # A graph hangs on the variable's tensor.
        for one in filter(None, (row, row.parent)):
            variable = named(heap, one.members[-1], one.chain)
            if variable and variable.target.keys:  # an item of a state's tuple, or of a dict
                whole = variable._replace(target=variable.target._replace(keys=()))
                if line := line_that_accumulates(self._source, whole, traced):
                    return _kept_at(line)
            if variable and (line := line_that_accumulates(self._source, variable, traced)):
                return _kept_at(line)
        return {}


def _traced_lines(facts: Mapping[str, Any]) -> Iterator[Line]:
    for site in (*facts.get("sites", ()), *facts.get("block_sites", ())):
        yield from ((filename, line) for filename, line, _ in site["users"])


def _kept_at(line: Line | None) -> dict[str, Any]:
    return {"kept_at": [*line, linecache.getline(*line).strip()[:200]]} if line else {}
