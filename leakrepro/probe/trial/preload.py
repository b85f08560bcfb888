"""Loads the libraries before the candidate, so that its own objects can be told from theirs."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import NamedTuple

from ..heap.addresses import AddressSet
from ..heap.introspection import attributes
from ..heap.roots import Root, RootScope
from ..heap.type_info import load_pympler

# A library's global is followed this far, to the container in it that grows.
_LIBRARY_DEPTH = 6
_SHARED_BY_ALL = (type, ModuleType, FunctionType)


class Preloaded(NamedTuple):
    """The objects and modules that the process had before the candidate began."""

    objects: AddressSet
    modules: set[str]

    def scope(self, library_root: tuple[str, str] | None) -> RootScope:
        newer = [name for name in list(sys.modules) if name not in self.modules]
        roots = []
        if library_root and (found := _look_up(*library_root)) is not None:
            prefix, name = library_root
            roots.append(Root(prefix, {name: found}))
            self.objects.difference_update(_within_reach(found))
        return RootScope(self.objects, ["__main__", *newer], roots)


_older = Preloaded(AddressSet(), set())
# If one of them were freed, an object of the candidate's could get its id.
_kept_alive: list[object] = []


def warm_up(modules: Iterable[str], sizer_path: str) -> Preloaded:
    """Imports these modules, and freezes every object so far out of later snapshots."""
    wanted = [name for name in modules if name not in sys.modules]
    if wanted or not _older.modules:
        gc.disable()
        for name in wanted:
            # The candidate meets the same error, if it still imports that module.
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(name)
        load_pympler(sizer_path)
        _kept_alive.append(newer := gc.get_objects())
        _older.objects.update(map(id, newer))
        _older.modules.update(sys.modules.keys() - {"__main__"})
        gc.freeze()
        gc.enable()
    return _older


def _look_up(prefix: str, name: str) -> object:
    """The value of a name in the module, or the class of a module, that `prefix` names."""
    home, _, last = prefix.rstrip(".").rpartition(".")
    module = sys.modules.get(prefix.rstrip("."))
    if module is not None:
        return attributes(module).get(name)
    return getattr(attributes(sys.modules.get(home)).get(last), name, None)


def _within_reach(root: object) -> set[int]:
    reached, level = {id(root)}, [root]
    for _ in range(_LIBRARY_DEPTH):
        found = {id(one): one for one in gc.get_referents(*level) if id(one) not in reached}
        level = [one for one in found.values() if not issubclass(type(one), _SHARED_BY_ALL)]
        reached.update(map(id, level))
    return reached
