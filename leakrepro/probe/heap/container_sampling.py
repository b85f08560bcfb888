"""Reads only the two ends of a long container, and estimates the rest from its first items.

Reading an object writes to its reference count, which costs the copy that object's page.
"""

from __future__ import annotations

import gc
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any

from .introspection import attributes

# The last items are the newest, and stand for themselves alone.
ITEMS_AT_EACH_END = 128


class ContainerSampling:
    """Chooses the items to read during one walk, and remembers what each stands for."""

    def __init__(self) -> None:
        # The ids of namespaces, which are read in full however long they are.
        self.exempt: set[int] = set()
        # For each sampled container, by id: how many items each of its first ones stands for.
        self.factors: dict[int, dict[int, float]] = {}

    def references_of(self, base: Any) -> Callable[[Any], Iterable[object]]:
        """A replacement for gc.get_referents, for the instances of a builtin container."""

        def references(owner: Any) -> Iterable[object]:
            length = base.__len__(owner)
            if length <= 2 * ITEMS_AT_EACH_END or id(owner) in self.exempt:
                return gc.get_referents(owner)
            fields = attributes(owner)
            return [*self._choose(owner, length, *_ends(base, owner)), *([fields] * bool(fields))]

        return references

    def items_of(self, owner: object, items: Sequence[object]) -> Iterable[object]:
        if len(items) <= 2 * ITEMS_AT_EACH_END:
            return items
        first, last = items[:ITEMS_AT_EACH_END], items[-ITEMS_AT_EACH_END:]
        return self._choose(owner, len(items), list(zip(first)), list(zip(last)))

    def entries_of(self, mapping: Any) -> Iterable[Any]:
        """Those of a dict's keys and values that were read."""
        return chain(*_ends(dict, mapping)) if id(mapping) in self.factors else dict.items(mapping)

    def scales(self, objects: Sequence[object], parents: Sequence[int]) -> array[float]:
        """How many objects each one of a walk stands for."""
        scales = array("d", [1.0]) * len(objects)
        for index, parent in enumerate(parents):
            if parent >= 0:
                factors = self.factors.get(id(objects[parent]), {})
                scales[index] = scales[parent] * factors.get(id(objects[index]), 1.0)
        return scales

    def _choose(self, owner: object, length: int, first: list[Any], last: list[Any]) -> list[Any]:
        # The very first entry is charged for whatever all of them share, so it is not multiplied.
        factor = (length - len(last) - 1) / (len(first) - 1)
        factors = dict.fromkeys(map(id, chain(*first[1:])), factor)
        self.factors[id(owner)] = {**factors, **dict.fromkeys(map(id, first[0]), 1.0)}
        return list(chain(*first, *last))


def _ends(base: Any, owner: Any) -> tuple[list[Any], list[Any]]:
    """A container's first and last entries, each as a tuple of one item, or of a key and value."""
    forwards: Iterable[Any]
    backwards: Iterable[Any]
    if base is dict:
        forwards, backwards = dict.items(owner), reversed(dict.items(owner))
    elif base is tuple:
        forwards = zip(tuple.__iter__(owner))
        backwards = zip(tuple.__getitem__(owner, slice(None, -ITEMS_AT_EACH_END - 1, -1)))
    else:  # a set has no newest items
        forwards = zip(base.__iter__(owner))
        backwards = zip(base.__reversed__(owner) if hasattr(base, "__reversed__") else ())
    first, last = (list(islice(one, ITEMS_AT_EACH_END)) for one in (forwards, backwards))
    return first, last[::-1]
