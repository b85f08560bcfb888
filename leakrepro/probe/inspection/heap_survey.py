"""Walks the heap to one of four depths, and sizes what it finds."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import compress
from operator import not_

from ..heap.addresses import address_of
from ..heap.container_sampling import ContainerSampling
from ..heap.path_rows import HeapRow, fold
from ..heap.payload import Reader
from ..heap.retained_sizes import RetainedSizes
from ..heap.roots import Roots, RootScope
from ..heap.standard_readers import standard_readers
from ..heap.type_info import TypeInfos
from ..heap.walk import MAX_WALK_SECONDS, Heap
from .page_dropping import drop_data_pages
from .totals_handoff import Totals

# What the program's modules and frames hold, with long containers sampled or in full. Then the
# libraries too, with sampling; or else every object, garbage and what native code holds included.
SAMPLE, OWN, LIBRARIES, WHOLE = "sample", "own", "libraries", "whole"


class Tracked:
    """The objects that gc tracked before the snapshot made any of its own.

    Listing them writes to every page of the heap, so it is put off until a walk needs them.
    """

    def __init__(self, scope: RootScope | None) -> None:
        # In a scope, the older objects are frozen already, and are to stay out of the list.
        self._in_scope = gc.get_objects() if scope else None
        if self._in_scope is None:
            gc.freeze()
        self.count = gc.get_freeze_count() if self._in_scope is None else len(self._in_scope)

    def listed(self) -> list[object]:
        if self._in_scope is not None:
            return self._in_scope
        ours = set(map(address_of, newer := gc.get_objects()))
        ours.update((id(ours), id(newer)))
        gc.unfreeze()
        everything = gc.get_objects()
        return list(
            compress(everything, map(not_, map(ours.__contains__, map(address_of, everything))))
        )


class Surveyor:
    """Makes the walks of one snapshot, which share their readers and their list of objects."""

    def __init__(
        self,
        readers: Sequence[Callable[[], Iterable[Reader]]],
        sizer_path: str,
        scope: RootScope | None,
        descriptors: dict[int, str],
    ) -> None:
        self.tracked = Tracked(scope)
        self._sources = (standard_readers, *readers)
        self._sizer_path = sizer_path
        self._scope = scope
        self._descriptors = descriptors

    def survey(self, depth: str, max_objects: int, check: Callable[[], None]) -> Survey:
        tracked = self.tracked.listed() if depth == WHOLE else []
        check()
        roots = Roots(self._scope, with_libraries=depth in (LIBRARIES, WHOLE))
        types = TypeInfos(
            [reader for source in self._sources for reader in source()],
            self._sizer_path,
            ContainerSampling() if depth in (SAMPLE, LIBRARIES) else None,
            roots.own_modules,
        )
        heap = Heap(types, max_objects, MAX_WALK_SECONDS, check)
        heap.walk(tracked, roots)
        drop_data_pages(heap)
        return Survey(depth, heap, RetainedSizes(heap, self._descriptors))


class Survey:
    """The result of one walk: the objects, their sizes, and the rows that group them."""

    def __init__(self, depth: str, heap: Heap, sizes: RetainedSizes) -> None:
        self.heap = heap
        self.sizes = sizes
        # It compares with the surveys of any of these depths, the deepest first.
        self.depths = [OWN, SAMPLE] if depth == SAMPLE and not heap.is_sampled else [depth]

    @cached_property
    def rows(self) -> dict[str, HeapRow]:
        """The rows, by key. They are made late, since naming attributes gives instances a dict.

        A later walk would count those dicts.
        """
        return {row.key: row for row in fold(self.heap, self.sizes)}

    @property
    def totals(self) -> Totals:
        return {key: row.totals for key, row in self.rows.items()}
