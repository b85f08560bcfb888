"""Adds up what each object retains: its branch of the walk's tree, with shared storage once."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..resources import RESOURCES
from .walk import NO_PARENT, Heap

# Every object takes host memory. Few hold any other resource, so those are kept by index.
_SPARSE = [name for name in RESOURCES if name != "host"]
_SPARSE_BYTES = [name for name in _SPARSE if not RESOURCES[name].is_count]


class RetainedSizes:
    """For each object's index, the objects and the amount of each resource in its branch."""

    def __init__(self, heap: Heap, open_descriptors: Mapping[int, str]) -> None:
        self.host = heap.bytes
        self.objects = array("q", [1]) * len(heap.objects)
        self.sparse: dict[str, dict[int, int]] = {name: defaultdict(int) for name in _SPARSE}
        self.addresses: set[int] = set()
        self.unowned_descriptors = dict(open_descriptors)
        for index in heap.payloads:
            self._charge(heap, index)
        estimated = [index for index, scale in enumerate(heap.scales) if scale > 1]
        for index in estimated:
            self._multiply(index, heap.scales[index])
        self.holds_estimates = _with_ancestors(estimated, heap.parents)

        host, objects, parents = self.host, self.objects, heap.parents
        for index in range(len(parents) - 1, -1, -1):
            parent = parents[index]
            if parent != NO_PARENT:
                host[parent] += host[index]
                objects[parent] += objects[index]
        for sparse in self.sparse.values():
            _add_upwards(sparse, parents)
        self.holds_sparse = {index for totals in self.sparse.values() for index in totals}

    def totals(self, heap: Heap) -> dict[str, int]:
        totals = {"host": sum(self.host[index] for index in heap.roots)}
        for name, weights in self.sparse.items():
            totals[name] = sum(weights.get(index, 0) for index in heap.roots)
        return totals

    def bytes_of(self, index: int) -> int:
        return self.host[index] + sum(self.sparse[name].get(index, 0) for name in _SPARSE_BYTES)

    def _multiply(self, index: int, scale: float) -> None:
        self.host[index] = round(self.host[index] * scale)
        self.objects[index] = round(scale)
        for totals in self.sparse.values():
            if index in totals:
                totals[index] = round(totals[index] * scale)

    def _charge(self, heap: Heap, index: int) -> None:
        payload = heap.payloads[index]
        self.host[index] += payload.native_bytes
        for resource, address, size, _ in payload.blocks:
            if address not in self.addresses:
                self.addresses.add(address)
                totals = self.host if resource == "host" else self.sparse[resource]
                totals[index] += size
        for number in payload.descriptors:
            if self.unowned_descriptors.pop(number, None):
                self.sparse["fds"][index] += 1
        # However light, these get a row: what they hold cannot be seen, but their number can.
        is_users = index < heap.in_libraries.start
        may_hold = payload.is_always_listed or ("opaque" in payload.traits and is_users)
        if payload.threads or may_hold:
            self.sparse["threads"][index] += payload.threads


def _with_ancestors(indices: Iterable[int], parents: Sequence[int]) -> set[int]:
    found = set()
    for index in indices:
        while index != NO_PARENT and index not in found:
            found.add(index)
            index = parents[index]
    return found


def _add_upwards(totals: dict[int, int], parents: Sequence[int]) -> None:
    # A child always comes after its parent.
    for index in sorted(_with_ancestors(totals, parents), reverse=True):
        if parents[index] != NO_PARENT:
            totals[parents[index]] += totals[index]
