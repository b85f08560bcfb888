"""Labels each reference between two objects as Python would follow it: ".name" or "[*]"."""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from string import digits
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    TracebackType,
)
from typing import Any

from .introspection import attributes, class_field, class_name, is_interned, scope_name
from .walk import Heap

ANY = "[*]"
UNNAMED = ".<ref>"
_CACHED_FUNCTION = type(functools.lru_cache(len))
# What lies between an object and its attributes or variables, and has no name in a path.
_PLUMBING = (dict, tuple, CellType)
_QUEUE_LIMITS = {"queue.Queue": "maxsize", "asyncio.Queue": "_maxsize"}
# In a namespace with more numbered names than this, they are made by the program, and fold.
_MOST_NUMBERED_NAMES = 8


def labelled_children(
    heap: Heap, index: int, matters: Callable[[int], bool]
) -> Iterator[tuple[str, int]]:
    """An object's children with their labels: all its items, and each field that `matters`."""
    owner = heap.objects[index]
    is_container = not _is_namespace(heap, index) and heap.types.of(owner).container is not None
    wanted = None if is_container or type(owner) is _CACHED_FUNCTION else matters
    pending = list(filter(wanted, heap.children(index)) if wanted else heap.children(index))
    if not pending:
        return
    names, fallback = _labels(heap, index)
    own_dict = attributes(owner)

    for child in pending:
        one = heap.objects[child]
        label = names.get(id(one))
        if label is None and (one is own_dict or (not is_container and type(one) in _PLUMBING)):
            pending += filter(wanted, heap.children(child)) if wanted else heap.children(child)
        elif step := label or fallback:
            yield step, child


def label_of(heap: Heap, index: int, referent: object) -> str:
    """The step from an object to one that it refers to, which need not be its child."""
    names, fallback = _labels(heap, index)
    return names.get(id(referent)) or fallback or UNNAMED


def bound_of(heap: Heap, index: int) -> tuple[int, int] | None:
    """The length and the limit of a cache, a deque or a queue that the standard library bounds."""
    owner: Any = heap.objects[index]
    if type(owner) is _CACHED_FUNCTION:
        info = owner.cache_info()
        return (info.currsize, info.maxsize) if info.maxsize else None
    container: Any = heap.types.of(owner).container
    if container is None:
        return None
    limit = vars(deque)["maxlen"].__get__(owner) if container is deque else None
    holder = heap.parents[index]
    if holder >= 0 and type(heap.objects[holder]) is dict:
        holder = heap.parents[holder]
    if not limit and holder >= 0:
        classes = map(class_name, class_field(type(heap.objects[holder]), "__mro__") or ())
        field = next(filter(None, map(_QUEUE_LIMITS.get, classes)), None)
        limit = attributes(heap.objects[holder]).get(field)
    return (container.__len__(owner), limit) if type(limit) is int and limit > 0 else None


def _is_namespace(heap: Heap, index: int) -> bool:
    return type(heap.objects[index]) is dict and heap.roots.get(index, "<")[:1] != "<"


def _labels(heap: Heap, index: int) -> tuple[dict[int, str], str | None]:
    """The labels of an object's referents by their ids, and the label of those without one."""
    owner, links = heap.objects[index], heap.links.get(index, {})
    if _is_namespace(heap, index):
        return _names(owner, "{}") | links, None
    return _names_of(heap, owner) | links, _fallback(heap, owner)


def _fallback(heap: Heap, owner: object) -> str:
    if type(owner) is _CACHED_FUNCTION:
        return ".<cache>" + ANY
    return ANY if heap.types.of(owner).container else UNNAMED


def _names_of(heap: Heap, owner: Any) -> dict[int, str]:
    kind = type(owner)
    scope = scope_name(owner)
    if scope:
        return _names(variables_of(owner), f" -> {scope}() -> {{}}")
    names = {}
    if heap.types.of(owner).container is dict:
        entries = heap.types.sampling.entries_of if heap.types.sampling else dict.items
        items = (item for item in entries(owner) if type(item[0]) is str)
        names = _names({key: value for key, value in items if key in heap.words}, "['{}']")
    namespaces = _dicts_under(owner) if issubclass(kind, threading.local) else []
    for fields in (*namespaces, _fields(owner)):
        names.update(_names(fields, ".{}"))
        for name, value in fields.items():
            if type(name) is str and not _is_from_source(heap, name):
                names[id(value)] = ".*"
    return names


def _is_from_source(heap: Heap, name: str) -> bool:
    return name in heap.words or (name.isidentifier() and is_interned(name))


def _names(namespace: Any, form: str) -> dict[int, str]:
    # Backwards, so that of two names for one object the earlier stands.
    pairs = [pair for pair in reversed(dict.items(namespace)) if type(pair[0]) is str]
    if len(pairs) > _MOST_NUMBERED_NAMES:
        stems = Counter(name.rstrip(digits) for name, _ in pairs if name[-1:].isdigit())
        serial = {stem for stem, count in stems.items() if count > _MOST_NUMBERED_NAMES}
        if serial:
            pairs = [
                (n.rstrip(digits) + "*" if n.rstrip(digits) in serial else n, v) for n, v in pairs
            ]
    before, _, after = form.partition("{}")
    return {id(value): before + name + after for name, value in pairs}


def variables_of(owner: Any) -> dict[str, object]:
    kind = type(owner)
    if kind is MethodType:
        return {"self": owner.__self__}
    if kind is FunctionType:
        variables = dict(attributes(owner))
        code = owner.__code__
        for name, cell in zip(code.co_freevars, owner.__closure__ or ()):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                variables[name] = cell.cell_contents
        positional = code.co_varnames[: code.co_argcount]
        variables.update(zip(reversed(positional), reversed(owner.__defaults__ or ())))
        return {**variables, **(owner.__kwdefaults__ or {})}
    frame: FrameType | None = owner.gi_frame if kind is GeneratorType else owner
    return dict(frame.f_locals) if frame else {}


def _fields(owner: Any) -> dict[str, object]:
    fields = dict(attributes(owner))
    for base in class_field(type(owner), "__mro__") or ():
        for name, slot in _slots(base):
            with contextlib.suppress(AttributeError):  # an empty slot
                fields[name] = slot.__get__(owner)
    if issubclass(type(owner), BaseException):
        for name in ("args", "__traceback__", "__context__", "__cause__"):
            fields[name] = vars(BaseException)[name].__get__(owner)
    elif type(owner) is TracebackType:
        fields["tb_next"] = owner.tb_next
    return fields


_slots_by_class: dict[int, list[tuple[str, Any]]] = {}


def _slots(kind: type) -> list[tuple[str, Any]]:
    if id(kind) not in _slots_by_class:
        members = class_field(kind, "__dict__").items()
        _slots_by_class[id(kind)] = [
            (name, slot)
            for name, slot in members
            if type(slot) is MemberDescriptorType and name != "__dict__"
        ]
    return _slots_by_class[id(kind)]


def _dicts_under(local: object) -> list[dict[Any, object]]:
    """The attribute dicts of a `threading.local`, which has one for each thread."""
    outer = [one for one in gc.get_referents(local) if type(one) is dict]
    return [one for one in gc.get_referents(*outer) if type(one) is dict]
