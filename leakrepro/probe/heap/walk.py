"""Walks the heap breadth first, and builds the tree of shortest paths to every object."""

from __future__ import annotations

import gc
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import process_time
from types import GeneratorType
from typing import Any

from .addresses import BLOCK_SHIFT, SLOT_MASK, SLOT_SHIFT, AddressSet, address_of
from .payload import Payload
from .roots import Roots
from .type_info import TypeInfos

MAX_OBJECTS = 10_000_000
MAX_WALK_SECONDS = 20.0
_SECONDS_FOR_PAYLOADS = 5.0
NO_PARENT = -1
NATIVE, GARBAGE = "<native>", "<unreachable>"
_OBJECTS_BETWEEN_CHECKS = 2000
_PAYLOADS_BETWEEN_CHECKS = 200


class Heap:
    """The tree that a walk builds. An object is known by its index in `objects`.

    The children of one parent have consecutive indices, and come after it.
    """

    def __init__(
        self,
        types: TypeInfos,
        max_objects: int,
        max_seconds: float,
        check: Callable[[], object] = int,
    ) -> None:
        """`check` is called every few milliseconds, and may end the work by raising."""
        self.types = types
        self.check = check
        self.objects: list[object] = []
        self.parents = array("i")
        self.first_child = array("i")
        self.end_child = array("i")
        self.bytes = array("q")
        # How many objects each one stands for, if long containers were sampled.
        self.scales: Sequence[float] = ()
        self.roots: dict[int, str] = {}
        self.links: dict[int, dict[int, str]] = {}
        self.payloads: dict[int, Payload] = {}
        self.words: set[str] = set()
        self.user_modules: Mapping[str, Mapping[Any, object]] = {}
        self.boundaries: set[int] = set()
        self.in_libraries = range(0)
        self.is_partial = False
        self._to_read: list[int] = []
        self._seen = AddressSet()
        self._max_objects = max_objects
        self._deadline = process_time() + max_seconds

    def walk(self, tracked: list[object], roots: Roots) -> None:
        """Builds the tree. `tracked` is gc's list from before the snapshot, and gets changed."""
        self.words, self.user_modules = roots.words, roots.user_modules
        self.boundaries = set(map(address_of, roots.boundaries))
        self._seen = roots.older
        self._seen.update(self.boundaries)
        # The libraries reach these through the probe's hooks, and must not be charged for them.
        probes_own = roots.probe_state(tracked)
        self._seen.update(map(address_of, probes_own))
        self._spread(roots.users)
        generators = [one for one in tracked if type(one) is GeneratorType]
        self._spread(
            roots.of_generators([one for one in generators if address_of(one) not in self._seen])
        )
        del generators  # a reference of ours would make them look held from outside
        first_of_libraries = len(self.objects)
        self._spread(roots.libraries)
        self.in_libraries = range(first_of_libraries, len(self.objects))
        if tracked and not self.is_partial:
            seen = self._seen
            self._pass_over([*probes_own, *(root.names for root in roots.probes)])
            tracked[:] = [one for one in tracked if address_of(one) not in seen]
            held = _held_from_outside(tracked)
            # gc may stop tracking a tuple or a dict at any time, and its path must not change then.
            self._spread((NATIVE, one) for one in held if type(one) not in (tuple, dict))
            self._spread((NATIVE, one) for one in held if address_of(one) not in seen)
            for one in _in_cycles(
                [one for one in tracked if address_of(one) not in seen], self.types
            ):
                if address_of(one) not in seen:
                    self._spread([(GARBAGE, one)])
        # Most bytes are in payloads, so even a walk that ran out of time gets to read some.
        self._deadline = max(self._deadline, process_time() + _SECONDS_FOR_PAYLOADS)
        self._read_payloads()
        if self.types.sampling and self.types.sampling.factors:
            self.scales = self.types.sampling.scales(self.objects, self.parents)

    @property
    def is_sampled(self) -> bool:
        return bool(self.scales)

    @property
    def estimated_objects(self) -> float:
        return float("inf") if self.is_partial else sum(self.scales) or len(self.objects)

    def references(self, one: object) -> Iterable[object]:
        """An object's referents as gc gives them, but of a sampled container only its ends."""
        kind = self.types.of(one)
        return kind.references(one) if kind.container and kind.references else gc.get_referents(one)

    def has_seen(self, one: object) -> bool:
        return address_of(one) in self._seen

    def children(self, index: int) -> range:
        return range(self.first_child[index], self.end_child[index])

    def _pass_over(self, level: list[object]) -> None:
        """Marks what only the probe holds as seen, so that it is not counted as the program's."""
        while level:
            reached = {address_of(one): one for one in gc.get_referents(*level)}
            level = [one for key, one in reached.items() if key not in self._seen]
            self._seen.update(reached)

    def _spread(self, roots: Iterable[tuple[str, object]]) -> None:
        objects, parents, seen = self.objects, self.parents, self._seen
        index = len(objects)
        for prefix, root in roots:
            self.roots[len(objects)] = prefix
            seen.update([address_of(root)])
            if self.types.sampling:
                self.types.sampling.exempt.add(address_of(root))
            objects.append(root)
            parents.append(NO_PARENT)

        while index < len(objects):
            self.check()
            if len(objects) > self._max_objects or process_time() > self._deadline:
                self.is_partial = True
            index = self._visit(index, objects[index : index + _OBJECTS_BETWEEN_CHECKS])

    def _visit(self, index: int, batch: list[object]) -> int:
        """Sizes a batch of objects and queues their children. Returns the next index to visit.

        This loop is most of a snapshot's time, hence the local names.
        """
        seen, types, go_on = self._seen.blocks, self.types, not self.is_partial
        keep, adopt = self.objects.append, self.parents.append
        weigh, begin = self.bytes.append, self.first_child.append
        count = len(self.objects)
        enough = count + _OBJECTS_BETWEEN_CHECKS
        learn: Any = types.learn
        batch_kinds: Iterable[Any] = map(types.get, map(address_of, map(type, batch)))
        for one, kind in zip(batch, batch_kinds):
            size, references, reader, _ = kind or learn(type(one))
            weigh(size if type(size) is int else size(one))
            begin(count)
            if (references or reader) and go_on:
                for child in self._references(index) if reader else references(one):
                    address = address_of(child)
                    block, slot = seen[address >> BLOCK_SHIFT], address >> SLOT_SHIFT & SLOT_MASK
                    if not block[slot]:
                        block[slot] = 1
                        keep(child)
                        adopt(index)
                        count += 1
            index += 1
            if count > enough:
                break
        self.end_child += self.first_child[len(self.end_child) + 1 :]
        self.end_child.append(count)
        return index

    def _references(self, index: int) -> list[object]:
        one = self.objects[index]
        reader = self.types.of(one).reader
        self._to_read.append(index)
        try:
            links = list(reader.links(one)) if reader else []
            items = reader.items(one) if reader and reader.items else ()
            chosen = self.types.sampling.items_of(one, items) if self.types.sampling else items
            links += (("[*]", item) for item in chosen)
        except Exception:  # an odd tensor, say; the rest of the heap is still worth having
            links = []
        if links:
            self.links[index] = {address_of(child): label for label, child in links}
        return [*(child for _, child in links), *gc.get_referents(one)]

    def _read_payloads(self) -> None:
        def order(index: int) -> tuple[bool, int]:
            """The program's objects are charged before those that only native code holds."""
            reader = self.types.of(self.objects[index]).reader
            own = reader.order(self.objects[index]) if reader and reader.order else -1
            return index >= self.in_libraries.stop, own

        for number, index in enumerate(sorted(self._to_read, key=order)):
            if not number % _PAYLOADS_BETWEEN_CHECKS:
                self.check()
                if process_time() > self._deadline:
                    self.is_partial = True
                    return
            reader = self.types.of(self.objects[index]).reader
            try:
                self.payloads[index] = reader.read(self.objects[index]) if reader else Payload()
            except Exception:  # such as a closed file, or a tensor without storage
                continue


def _held_from_outside(unreached: list[object]) -> list[object]:
    """The objects that native code holds: they have more references than gc can account for."""
    unreached.append(object())  # held as the others are, and by nothing else
    explained = Counter(map(address_of, gc.get_referents(*unreached)))
    counts = list(map(sys.getrefcount, unreached))
    ours = counts.pop()
    unreached.pop()
    return [
        one for one, count in zip(unreached, counts) if count - ours > explained[address_of(one)]
    ]


def _in_cycles(garbage: list[object], types: TypeInfos) -> list[object]:
    """The garbage that is part of a cycle, or leads to one. Instances of classes come first."""
    referrers: dict[int, list[int]] = {address_of(one): [] for one in garbage}
    ways_on = dict.fromkeys(referrers, 0)
    for one in garbage:
        for key in map(address_of, gc.get_referents(one)):
            if key in referrers:
                referrers[key].append(address_of(one))
                ways_on[address_of(one)] += 1
    dead_ends = [key for key, ways in ways_on.items() if not ways]
    for key in dead_ends:
        for referrer in referrers[key]:
            ways_on[referrer] -= 1
            if not ways_on[referrer]:
                dead_ends.append(referrer)

    def rank(one: object) -> tuple[bool, bool, str]:
        name = types.name(one)
        return name.rpartition(".")[2].islower(), types.of(one).container is not None, name

    return sorted((one for one in garbage if ways_on[address_of(one)]), key=rank)
