"""Totals traced allocations by source line: for each row, and for memory that no object owns."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..heap.packages import package_of_file
from ..heap.path_rows import HeapRow, claimed_by_other_rows
from ..heap.walk import Heap
from .traced_allocations import Stack, TracedAllocations

MAX_SITES = 8
_MEMBERS_TRACED = 64


class AllocationSites:
    """Matches a walk's objects with the traced allocations."""

    def __init__(self, heap: Heap, traced: TracedAllocations, descriptors: dict[int, str]) -> None:
        self._heap = heap
        self._traced = traced
        self._descriptors = descriptors

    def of_row(self, row: HeapRow, grew: bool) -> dict[str, Any]:
        # The members that the window saw are the newest, which may lie at either end.
        members = {*row.members[:_MEMBERS_TRACED], *row.members[-_MEMBERS_TRACED:]}
        payloads = [self._heap.payloads[i] for i in members if i in self._heap.payloads]
        blocks = (block for payload in payloads for block in payload.blocks[:1024])
        objects = (self._heap.objects[index] for index in members)
        handles = (self._descriptors.get(n) for payload in payloads for n in payload.descriptors)
        facts = {
            "block_sites": self.tally((self._traced.of_block(*b[:2]), b.size) for b in blocks),
            "sites": self.tally((self._traced.of_object(one), 1) for one in objects),
            "handles": sorted(set(filter(None, handles))),
        }
        if self._traced.has_objects and not facts["sites"] and grew:
            strays = claimed_by_other_rows(self._heap, row)
            facts["sites"] = self.tally((self._traced.of_object(one), 1) for one in strays)
        return {name: fact for name, fact in facts.items() if fact}

    def unclaimed(self, claimed: set[int]) -> list[dict[str, Any]]:
        """The lines behind the live blocks that belong to no object or array."""
        blocks = self._traced.blocks
        objects = blocks.keys() & map(id, self._heap.objects) if blocks else set()
        unclaimed = {
            address: (stack, size)
            for address, (size, stack) in blocks.items()
            if address not in claimed and address not in objects
        }
        sites = self.tally(unclaimed.values(), most=None)
        early = self.tally((unclaimed[a] for a in self._traced.lasting & unclaimed.keys()), None)
        share = self._traced.lasting_share
        lasting = {_line_of(site): round(site["weight"] / share) for site in early}
        sites = [{**site, "lasting": lasting.get(_line_of(site), 0)} for site in sites]
        by_lasting = sorted(sites, key=lambda site: -site["lasting"])
        return [one for one in sites if one in sites[:MAX_SITES] or one in by_lasting[:MAX_SITES]]

    def tally(
        self, weighed: Iterable[tuple[Stack | None, int]], most: int | None = MAX_SITES
    ) -> list[dict[str, Any]]:
        """Adds up stacks and their weights by source line, the heaviest first."""
        by_stack: dict[Stack, list[int]] = defaultdict(list)
        for stack, weight in weighed:
            if stack:
                by_stack[stack].append(weight)
        by_line: dict[Stack, list[tuple[int, int, Stack, Stack]]] = defaultdict(list)
        for stack, weights in by_stack.items():
            users, library = self._traced.site(stack)
            if users or library:
                by_line[users[:1] or library].append((sum(weights), len(weights), users, library))
        sites: list[dict[str, Any]] = []
        for variants in by_line.values():
            _, _, users, library = max(variants)
            sites.append(
                {
                    "weight": sum(variant[0] for variant in variants),
                    "count": sum(variant[1] for variant in variants),
                    "users": [[*frame, linecache.getline(*frame).strip()[:200]] for frame in users],
                    "library": library[0] if library else None,
                    "package": package_of_file(library[0][0]) if library else None,
                }
            )
        return sorted(sites, key=lambda site: -site["weight"])[:most]


def _line_of(site: dict[str, Any]) -> str:
    return str(site["users"][:1] or site["library"])
