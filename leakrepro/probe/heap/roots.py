"""Finds the roots of a walk: running frames, modules and classes. The user's come first."""

from __future__ import annotations

import contextlib
import gc
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from threading import get_ident, main_thread
from types import FrameType, GeneratorType, ModuleType
from typing import Any, NamedTuple, cast

from ..user_code import PROBE_HOME, UserCode
from .addresses import AddressSet
from .introspection import attributes, class_field, class_name, scope_name

_MOST_LOOP_GENERATORS = 4
_WORD = re.compile(r"[^\W\d]\w*")
_MAIN_MODULES = ("__main__", "__mp_main__")


class Root(NamedTuple):
    """A namespace, and the text that comes before one of its names in a path."""

    prefix: str
    names: object


class RootScope(NamedTuple):
    """Narrows a walk to what a program has added to a process whose libraries were loaded first."""

    # The ids of the objects that were there before. The walk uses this set up.
    older: AddressSet
    modules: Collection[str]
    libraries: Sequence[Root]


class Roots:
    """The roots of one walk, split into the user's, the libraries' and the probe's own."""

    def __init__(self, scope: RootScope | None = None, with_libraries: bool = True) -> None:
        self.older = scope.older if scope else AddressSet()
        self.users: list[Root] = []
        self.libraries: list[Root] = list(scope.libraries) if scope else []
        # Every word of the user's source: a key that is among them is not their data.
        self.words: set[str] = set()
        # The globals of each of the user's files.
        self.user_modules: dict[str, Mapping[Any, object]] = {}
        self.probes: list[Root] = []
        # Objects that a path never passes through, since they are roots.
        self.boundaries: list[object] = []
        self._user_code = UserCode()
        self._taken: set[int] = set()
        self._add_frames()
        # Without the libraries: merely to list their namespaces writes to half of the heap's pages.
        self.own_modules = None if with_libraries else self._find_own_modules()
        self._add_modules(self.own_modules or (scope.modules if scope else sys.modules))
        if not with_libraries:
            self.libraries = []

    def of_generators(self, unreached: list[GeneratorType[Any, Any, Any]]) -> Iterator[Root]:
        """The variables of the generators that `for` loops are running, as further roots.

        A loop keeps its generator where gc cannot see it. Many generators of one function are a
        leak, and no roots.
        """
        users = [one for one in unreached if self._user_code.includes(one.gi_code.co_filename)]
        counts = Counter(id(one.gi_code) for one in users)
        # gc's order changes, and a path must be the same in every snapshot.
        delegates = {id(one.gi_yieldfrom) for one in users}
        users.sort(key=lambda g: (id(g) in delegates, g.gi_code.co_name, g.gi_code.co_filename))
        for one in users:
            if counts[id(one.gi_code)] <= _MOST_LOOP_GENERATORS and one.gi_frame:
                yield Root(f"{scope_name(one)}() -> ", dict(one.gi_frame.f_locals))

    def probe_state(self, tracked: list[object]) -> list[object]:
        """The instances of the probe's own classes."""
        classes = {
            id(kind)
            for root in self.probes
            for kind in cast("dict[str, Any]", root.names).values()
            if issubclass(type(kind), type) and _is_the_probes(class_field(kind, "__module__"))
        }
        return [one for one in tracked if id(type(one)) in classes]

    def _find_own_modules(self) -> set[str]:
        def file_of(name: str) -> object:
            return attributes(sys.modules.get(name)).get("__file__")

        names = [name for name in sys.modules if type(name) is str]
        packages = {name: file_of(name) for name in names if "." not in name}
        includes = self._user_code.includes
        libraries = {n for n, file in packages.items() if type(file) is str and not includes(file)}
        files = {name: file_of(name) for name in names if name.partition(".")[0] not in libraries}
        own = {name for name, file in files.items() if type(file) is str and includes(file)}
        return own | {"__main__"}

    def _add_frames(self) -> None:
        ours = get_ident()
        # A snapshot by time is taken from the probe's own thread.
        if next(reversed(list(_outwards(sys._getframe())))).f_code.co_filename.startswith(
            PROBE_HOME
        ):
            ours = main_thread().ident or ours
        stacks = sorted(sys._current_frames().items(), key=lambda item: item[0] != ours)
        for thread, top in stacks:
            for frame in reversed(list(_outwards(top))):
                self.boundaries.append(frame)
                code = frame.f_code
                if frame.f_locals is frame.f_globals or code.co_filename.startswith(PROBE_HOME):
                    continue
                # Other threads are somewhere else each time, which would make paths unsteady.
                first = thread == ours and self._user_code.includes(code.co_filename)
                self.boundaries.append(frame.f_locals)
                root = Root(f"{code.co_name}() -> ", dict(frame.f_locals))
                (self.users if first else self.libraries).append(root)

    def _add_modules(self, wanted: Collection[str]) -> None:
        loaded = ((name, sys.modules.get(name)) for name in wanted)
        modules = [(name, one) for name, one in loaded if issubclass(type(one), ModuleType)]
        for name, module in sorted(modules, key=lambda item: (item[0].count("."), item[0])):
            names = attributes(module)
            if id(names) in self._taken:
                continue
            self._taken.add(id(names))
            self.boundaries += [module, names]
            if _is_the_probes(name):
                self.probes.append(Root("", names))
                continue
            filename = names.get("__file__")
            is_users = type(filename) is str and self._user_code.includes(filename)
            if is_users:
                self._add_words(str(filename))
                self.user_modules[os.path.abspath(str(filename))] = names
            roots = self.users if is_users else self.libraries
            roots.append(Root("" if name in _MAIN_MODULES else f"{name}.", names))
            classes: list[Any] = [v for v in names.values() if issubclass(type(v), type)]
            for kind in classes:
                home = class_field(kind, "__module__")
                if type(home) is str and home == name and id(kind) not in self._taken:
                    self._add_class(kind, roots)

    def _add_words(self, filename: str) -> None:
        if filename.endswith(".py"):
            with contextlib.suppress(OSError), open(filename, "rb") as source:
                self.words.update(_WORD.findall(source.read().decode(errors="replace")))

    def _add_class(self, kind: type, roots: list[Root]) -> None:
        self._taken.add(id(kind))
        for names in gc.get_referents(class_field(kind, "__dict__")):  # none, if it was never used
            self.boundaries += [kind, names]
            roots.append(Root(f"{class_name(kind)}.", names))


def _is_the_probes(module: object) -> bool:
    return type(module) is str and module.startswith("_leakrepro")


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
