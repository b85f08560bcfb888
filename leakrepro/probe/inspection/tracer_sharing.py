"""Shares tracemalloc and memray with a program that may use them itself. The program goes first."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from ..hooking.patches import Patches

# Preloaded ones trust a stack that they first saw from inside a trace function.
OLDEST_MEMRAY = (1, 19, 1)
_ERRORS_ONLY, _WARNINGS_TOO = 40, 30
_MODULE = importlib.import_module("_tracemalloc")
# The functions as they were before any was wrapped.
tracemalloc: Any = SimpleNamespace(**vars(_MODULE))


class SharedTracemalloc:
    """Ends the probe's tracing whenever the program calls tracemalloc, under whatever name."""

    def __init__(self) -> None:
        # Set while the probe is the one that traces.
        self.stop_ours: Callable[[], None] | None = None
        self._patches = Patches()

    def install(self) -> None:
        functions = {name: one for name, one in vars(tracemalloc).items() if callable(one)}
        for name in [name for name in functions if not name.startswith("__")]:
            wrapped = (
                self._is_tracing if name == "is_tracing" else self._after_ours(functions[name])
            )
            for module in (_MODULE, sys.modules.get("tracemalloc")):
                if getattr(module, name, None) is functions[name]:
                    self._patches.replace(module, name, wrapped)

    def uninstall(self) -> None:
        self._patches.undo()

    def _is_tracing(self) -> bool:
        return self.stop_ours is None and bool(tracemalloc.is_tracing())

    def _after_ours(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if stop := self.stop_ours:
                stop()
            return function(*args)

        return call


class SharedMemray:
    """Lends memray to the probe until the program imports it, since only one tracker can run.

    To see that import, the probe keeps the module out of sys.modules, and is its finder.
    """

    def __init__(self) -> None:
        # Set while the probe's tracker runs.
        self.stop_ours: Callable[[], None] | None = None
        self._module: Any = None
        self._spec: ModuleSpec | None = None

    def borrow(self) -> tuple[Any, str | None]:
        """Returns the memray module, or else the reason why it cannot be used."""
        if "memray" in sys.modules:
            return None, "the job uses memray itself"
        if sys.getprofile() is not None:
            return None, "another profiler is running"
        if self._module is None:
            try:
                memray = importlib.import_module("memray")
            except ImportError:
                return None, "memray is not installed in the job's environment"
            memray.set_log_level(_ERRORS_ONLY)  # else it warns on the job's stderr
            self._module, self._spec = sys.modules.pop("memray"), memray.__spec__
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if tuple(map(int, re.findall(r"\d+", self._module.__version__))) < OLDEST_MEMRAY:
            return None, "the job's memray is older than " + ".".join(map(str, OLDEST_MEMRAY))
        return self._module, None

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Puts memray in sys.modules during a call, so that its own import is not the program's."""
        sys.modules["memray"] = self._module
        try:
            yield
        finally:
            del sys.modules["memray"]

    def uninstall(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "memray" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._module

    def exec_module(self, module: Any) -> None:
        if stop := self.stop_ours:
            stop()
        module.__spec__ = self._spec
        module.set_log_level(_WARNINGS_TOO)


shared_tracemalloc = SharedTracemalloc()
shared_memray = SharedMemray()
