"""Adds up a walked heap by type, as a pympler summary does.

The sizes are the walk's: pympler's for the builtin types, and the readers' for tensors and arrays.
pympler's own `summarize` would run the job's `__sizeof__` methods, and miss a tensor's storage.
"""

from __future__ import annotations

from collections import defaultdict

from ..resources import RESOURCES
from .path_rows import LIGHTEST_ROW_BYTES
from .retained_sizes import RetainedSizes
from .walk import NO_PARENT, Heap

_OBJECTS_BETWEEN_CHECKS = 2000


def summarize_types(heap: Heap, sizes: RetainedSizes) -> dict[str, list[tuple[str, int, int]]]:
    """For each resource, rows of a type's name, its objects, and the amount that they hold."""
    counts: dict[str, int] = defaultdict(int)
    amounts: dict[str, dict[str, int]] = {name: defaultdict(int) for name in RESOURCES}
    host, objects, names = amounts["host"], sizes.objects, []
    # A retained size includes those of the children, so each is taken off its parent's type.
    for index, (one, parent) in enumerate(zip(heap.objects, heap.parents)):
        if not index % _OBJECTS_BETWEEN_CHECKS:
            heap.check()
        names.append(name := heap.types.name(one))
        counts[name] += objects[index]
        host[name] += sizes.host[index]
        if parent != NO_PARENT:
            counts[names[parent]] -= objects[index]
            host[names[parent]] -= sizes.host[index]
    for resource, retained in sizes.sparse.items():
        for index, amount in retained.items():
            amounts[resource][names[index]] += amount
            if heap.parents[index] != NO_PARENT:
                amounts[resource][names[heap.parents[index]]] -= amount
    return {
        resource: [
            (name, counts[name], amount)
            for name, amount in by_type.items()
            if amount >= (LIGHTEST_ROW_BYTES if resource == "host" else 1)
        ]
        for resource, by_type in amounts.items()
    }
