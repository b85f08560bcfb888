"""Reads attributes and names of objects and classes without running any of their code."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping
from types import FrameType, FunctionType, GeneratorType, MethodType
from typing import Any

_TYPE = vars(type)
_PLAIN_MODULES = ("builtins", "__main__", "__mp_main__")


def class_field(kind: type, name: str) -> Any:
    """A field of the class itself, whatever its metaclass would answer."""
    try:
        return _TYPE[name].__get__(kind)
    except AttributeError:
        return None


def attributes(owner: object) -> Mapping[Any, object]:
    """An object's attribute dict, read without `__getattribute__`. Empty if it has none."""
    kind = type(owner)
    if not class_field(kind, "__dictoffset__") and not class_field(kind, "__flags__") & 16:
        return {}
    try:
        found = _generic_dict(ctypes.py_object(owner), None)
    except (AttributeError, SystemError):
        return {}
    return found if type(found) is dict else {}


_generic_dict = ctypes.PyDLL(None).PyObject_GenericGetDict
_generic_dict.restype = ctypes.py_object


def class_name(kind: type) -> str:
    """Such as "torch.Tensor", or "Saver" for a class of the main script."""
    module, name = class_field(kind, "__module__"), class_field(kind, "__qualname__")
    name = str(name).rpartition("<locals>.")[2]
    if type(module) is not str or module in _PLAIN_MODULES:
        return name
    # The shortest name under which the package offers it.
    parts = module.split(".")
    for length in range(1, len(parts)):
        package = ".".join(parts[:length])
        if attributes(sys.modules.get(package)).get(name) is kind:
            return f"{package}.{name}"
    return f"{module}.{name}"


def scope_name(owner: Any) -> str | None:
    """The name of the function that a closure, method, generator or frame belongs to."""
    kind = type(owner)
    if kind is MethodType and type(owner.__func__) is FunctionType:
        owner, kind = owner.__func__, FunctionType
    if kind is FunctionType or kind is GeneratorType:
        return str(owner.__qualname__).rpartition("<locals>.")[2]
    return str(owner.f_code.co_name) if kind is FrameType else None


def is_interned(name: str) -> bool:
    """Whether Python has interned a name, as it does those in source code and not those in data."""
    return len(name) < 2 or sys.intern(name[:1] + name[1:]) is name
