"""Runs callbacks when the program imports a module. The probe never imports a framework itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def ask_later_finders(
    finder: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """Finds a module with the finders after this one. The earlier ones have already been asked."""
    later = sys.meta_path[[id(one) for one in sys.meta_path].index(id(finder)) + 1 :]
    specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
    return next(filter(None, specs), None)


class AfterImport:
    """A finder that calls back once a named module has been imported."""

    def __init__(self, callbacks: dict[str, Callable[[ModuleType], None]]) -> None:
        self._callbacks = callbacks

    def install(self) -> None:
        for name in [name for name in self._callbacks if name in sys.modules]:
            self._callbacks.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        spec = ask_later_finders(self, name, path, target)
        if spec is None or not hasattr(spec.loader, "__dict__") or spec.loader is None:
            return spec
        loader = spec.loader
        execute = loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if module.__name__ in self._callbacks:
                self._callbacks.pop(module.__name__)(module)

        loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec


class StandInPackage:
    """The last finder asked: supplies `leakrepro.step` where leakrepro is not installed."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "leakrepro" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["step"] = self._step
