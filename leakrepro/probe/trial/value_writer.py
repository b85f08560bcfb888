"""Writes a call's arguments as code: literals, made-up tensors, and objects as they were made."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Collection, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .coverage import LITERAL, STAND_IN, describe

_DEEPEST = 5
_MOST_ITEMS = 32
_UNKNOWN = "None"
# Stands in the code for the object of this number, until the minimizer has chosen its name.
OBJECT = "__object_{}__"


class Arguments(NamedTuple):
    code: CodeType
    values: list[Any]
    # One for each value; empty where it must be given by position.
    keywords: list[str]


def arguments_of(frame: FrameType) -> Arguments:
    """Of a frame that has just been entered."""
    declared = inspect.getargvalues(frame)
    code, variables = frame.f_code, declared.locals
    names = [name for name in declared.args if name in variables]
    extra = variables.get(declared.varargs or "", ())
    by_position = code.co_argcount if extra else code.co_posonlyargcount
    pairs = [("", variables[name]) for name in names[:by_position]]
    pairs += [("", value) for value in extra]
    pairs += [(name, variables[name]) for name in names[by_position:]]
    pairs += variables.get(declared.keywords or "", {}).items()
    return Arguments(code, [value for _, value in pairs], [name for name, _ in pairs])


class ValueWriter:
    """What cannot be written becomes None. Whether that will do is for a trial to say."""

    def __init__(
        self, made: Mapping[int, tuple[object, Arguments]], attributes: Collection[str]
    ) -> None:
        """`attributes` are the names that the called code may look up on its arguments."""
        self._made = made
        self._attributes = sorted(attributes)
        self._written: dict[int, str] = {}
        self.imports: set[str] = set()
        # What is made once, before the loop: a name for each, and its code.
        self.objects: list[tuple[str, str]] = []

    def call(self, frame: FrameType, arguments: Arguments) -> str | None:
        name = frame.f_code.co_name
        if arguments.values and _is_method(arguments.values[0], name):
            is_known = self.value(arguments.values[0], 0) != _UNKNOWN
            return self.method_call(name, arguments) if is_known else None
        function = self._public_name(frame.f_globals.get(name))
        return function and f"{function}({self._listed(arguments, 0, 0)})"

    def method_call(self, name: str, arguments: Arguments) -> str:
        return f"{self.value(arguments.values[0], 0)}.{name}({self._listed(arguments, 1, 0)})"

    def value(self, value: Any, depth: int) -> str:
        kind, code = describe(value) or ("", "")
        if kind in (LITERAL, STAND_IN):
            self.imports.update(re.findall(r"(?<![\w.'\"])([a-z]+)\.\w+\(", code))
            return code
        if depth > _DEEPEST or isinstance(value, (str, bytes, ModuleType)):
            return _UNKNOWN
        if id(value) not in self._written:
            self._written[id(value)] = _UNKNOWN  # stands if it leads back to itself
            self._written[id(value)] = self._composed(value, depth + 1)
        return self._written[id(value)]

    def _composed(self, value: Any, depth: int) -> str:
        if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
            items = "".join(f"{self.value(one, depth)}, " for one in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        if name := self._public_name(value):
            return name
        if id(value) in self._made and (maker := self._public_name(type(value))):
            given = _without_defaults(type(value), self._made[id(value)][1])
            code = f"{maker}({self._listed(given, 1, depth)})"
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(value).__name__).lower()
            self.objects.append((name, code))
            return OBJECT.format(len(self.objects) - 1)
        if isinstance(value, Mapping) and len(value) <= _MOST_ITEMS:
            pairs = (f"{self.value(k, depth)}: {self.value(value[k], depth)}" for k in value)
            return f"{{{', '.join(pairs)}}}"
        return self._look_alike(value, depth)

    def _look_alike(self, value: Any, depth: int) -> str:
        """An object with those of a library object's attributes that the code may ask for."""
        fields = []
        for name in self._attributes:
            try:
                field = getattr(value, name)
            except Exception:  # a property may raise anything
                continue
            if not inspect.isroutine(field):
                fields.append(f"{name}={self.value(field, depth)}")
        if not fields:
            return _UNKNOWN
        self.imports.add("types")
        return f"types.SimpleNamespace({', '.join(fields)})"

    def _listed(self, arguments: Arguments, first: int, depth: int) -> str:
        written = (
            (k, self.value(v, depth))
            for k, v in list(zip(arguments.keywords, arguments.values))[first:]
        )
        return ", ".join(f"{keyword}={code}" if keyword else code for keyword, code in written)

    def _public_name(self, value: object) -> str | None:
        """A global of the script's, or the shortest dotted name of a class or a function."""
        script = vars(sys.modules["__main__"])
        for name, one in script.items():
            if one is value and value is not None and not name.startswith("__"):
                return name
        if not isinstance(value, (type, FunctionType)):
            return None
        parts, name = str(value.__module__).split("."), value.__name__
        for module in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
            if getattr(sys.modules.get(module), name, None) is value:
                self.imports.add(module)
                return f"{module}.{name}"
        return None


def _without_defaults(kind: type, arguments: Arguments) -> Arguments:
    parameters = inspect.signature(inspect.getattr_static(kind, "__init__")).parameters
    pairs = [
        (keyword, value)
        for keyword, value in zip(arguments.keywords, arguments.values)
        if keyword not in parameters or parameters[keyword].default is not value
    ]
    return Arguments(arguments.code, [one for _, one in pairs], [keyword for keyword, _ in pairs])


def _is_method(receiver: object, name: str) -> bool:
    return isinstance(inspect.getattr_static(type(receiver), name, None), FunctionType)
