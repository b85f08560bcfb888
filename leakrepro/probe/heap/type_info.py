"""Learns, for each class, how to size its instances and how to list their references."""

from __future__ import annotations

import functools
import gc
import importlib.util
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from types import CoroutineType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from ..user_code import installed_path
from .addresses import address_of
from .container_sampling import ContainerSampling
from .function_references import function_references
from .introspection import attributes, class_field, class_name
from .payload import Payload, Reader

_BUILTINS = (
    str,
    bytes,
    bytearray,
    int,
    float,
    tuple,
    list,
    OrderedDict,
    dict,
    set,
    frozenset,
    deque,
)
_CONTAINERS = (tuple, list, dict, set, frozenset, deque)
_HAVE_A_FRAME = (FrameType, GeneratorType, CoroutineType)
_ALIGNMENT = 16
_HAS_GC, _GC_HEADER_BYTES = 1 << 14, 16
# An instance's attribute values lie in a small array beside it.
_HEAP_TYPE, _ATTRIBUTE_BYTES = 1 << 9, 48


_OPAQUE = Reader(object, lambda _: Payload(traits=("opaque",)))


class TypeInfo(NamedTuple):
    """What the walk needs to know of one class."""

    size: int | Callable[[Any], int]
    references: Callable[[Any], Iterable[object]] | None
    reader: Reader | None
    container: type | None


class TypeInfos(dict[int, TypeInfo]):
    """Each class's TypeInfo, by the class's id, since hashing a class would call its metaclass."""

    def __init__(
        self,
        readers: Sequence[Reader],
        sizer_path: str,
        sampling: ContainerSampling | None = None,
        own_modules: Collection[str] | None = None,
    ) -> None:
        """With `own_modules`, the walk stays out of every other module's globals and classes."""
        self.sampling = sampling
        self._own_modules = own_modules
        self._readers = {id(reader.base): reader for reader in readers}
        self._flat_size = load_pympler(sizer_path)
        self._names: dict[int, str] = {}

    def of(self, owner: object) -> TypeInfo:
        return self.get(address_of(type(owner))) or self.learn(type(owner))

    def name(self, owner: object) -> str:
        key = address_of(type(owner))
        if key not in self._names:
            reader = self.of(owner).reader
            self._names[key] = (reader and reader.name) or class_name(type(owner))
        return self._names[key]

    def learn(self, kind: type) -> TypeInfo:
        ancestors = [id(base) for base in class_field(kind, "__mro__") or ()]
        flags = class_field(kind, "__flags__")
        reader = next((self._readers[key] for key in ancestors if key in self._readers), None)
        builtin = next((base for base in _BUILTINS if id(base) in ancestors), None)
        if reader is None and builtin is None and _is_opaque(kind):
            reader = _OPAQUE
        overhead = _GC_HEADER_BYTES * bool(flags & _HAS_GC)
        overhead += _ATTRIBUTE_BYTES * bool(flags & _HEAP_TYPE)
        size: int | Callable[[Any], int]
        if builtin is kind:
            size = self._builtin_sizer()
        elif builtin:
            size = _plus(builtin.__sizeof__, overhead)
        else:
            size = class_field(kind, "__basicsize__") + overhead
        container = next((base for base in _CONTAINERS if id(base) in ancestors), None)
        references = self._references_of(kind, ancestors, container)
        self[id(kind)] = TypeInfo(size, references if flags & _HAS_GC else None, reader, container)
        return self[id(kind)]

    def _references_of(
        self, kind: type, ancestors: list[int], container: type | None
    ) -> Callable[[Any], Iterable[object]]:
        if container and self.sampling:
            return self.sampling.references_of(container)
        if self._own_modules is None:
            return function_references if kind is FunctionType else gc.get_referents
        if id(ModuleType) in ancestors:
            return lambda _: ()
        if id(type) in ancestors:
            return self._references_of_own_class
        if kind is FunctionType:
            return lambda one: _without_globals(function_references(one))
        if any(kind is one for one in _HAVE_A_FRAME):
            return lambda one: _without_globals(gc.get_referents(one))
        return gc.get_referents

    def _references_of_own_class(self, kind: type) -> Iterable[object]:
        home = class_field(kind, "__module__")
        is_own = type(home) is str and home in (self._own_modules or ())
        return gc.get_referents(kind) if is_own else ()

    def _builtin_sizer(self) -> Callable[[Any], int]:
        # pympler takes microseconds an object, so it is asked once for each distinct size.
        known: dict[int, int] = {}
        flat_size, raw_size = self._flat_size, sys.getsizeof

        def size(owner: object) -> int:
            raw = raw_size(owner)
            return known.get(raw) or known.setdefault(raw, flat_size(owner, align=_ALIGNMENT))

        return size


def _is_opaque(kind: type) -> bool:
    """Whether a class is an extension module's, so that native code may hold anything for it."""
    for base in class_field(kind, "__mro__") or ():
        module = class_field(base, "__module__")
        if type(module) is str:
            filename = attributes(sys.modules.get(module)).get("__file__")
            binary = filename if type(filename) is str and filename.endswith(".so") else ""
            if module == "pybind11_builtins" or installed_path(binary):
                return True
    return False


def _plus(size: Callable[[Any], int], overhead: int) -> Callable[[Any], int]:
    return lambda owner: size(owner) + overhead


def _without_globals(references: Iterable[object]) -> Iterable[object]:
    return [one for one in references if type(one) is not dict or "__spec__" not in one]


@functools.cache
def load_pympler(path: str) -> Callable[..., int]:
    """Loads pympler's `flatsize` by path, from leakrepro's environment. The job's may lack it."""
    spec = importlib.util.spec_from_file_location("_leakrepro_asizeof", path)
    if spec is None or spec.loader is None:
        raise ImportError(path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    hidden: Any = None
    numpy = sys.modules.get("numpy")
    sys.modules["numpy"] = hidden  # which pympler would import, and only builtins are its job
    try:
        spec.loader.exec_module(module)
    finally:
        del sys.modules["numpy"]
        sys.modules.update({"numpy": numpy} if numpy else {})
    flat_size: Callable[..., int] = module.flatsize
    return flat_size
