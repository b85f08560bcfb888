"""Readers for the standard library's handles and buffers, and for numpy."""

from __future__ import annotations

import ctypes
import io
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .introspection import attributes, class_name, scope_name
from .payload import Block, Payload, Reader, array_detail, view_traits


def standard_readers() -> Iterator[Reader]:
    """The readers for those of the modules that the program has imported."""
    yield Reader(io.FileIO, lambda file: _descriptor(io.FileIO.fileno(file)))
    yield Reader(io.BytesIO, lambda buffer: Payload(io.BytesIO.__sizeof__(buffer)))
    yield Reader(io.StringIO, lambda text: Payload(io.StringIO.tell(text)))
    yield Reader(threading.Thread, _read_thread)
    modules: Any = sys.modules
    if socket := _class(modules, "_socket", "socket"):
        yield Reader(socket, lambda owner: _descriptor(socket.fileno(owner)))
    if array := _class(modules, "array", "array"):
        yield Reader(array, lambda owner: Payload(array.__sizeof__(owner)))
    if mapping := _class(modules, "mmap", "mmap"):
        yield _mapping_reader(mapping)
    for module, name, field in (
        ("multiprocessing.connection", "Connection", "_handle"),
        ("multiprocessing.shared_memory", "SharedMemory", "_fd"),
    ):
        if holder := _class(modules, module, name):
            yield _descriptor_field_reader(holder, field)
    if ndarray := _class(modules, "numpy", "ndarray"):
        yield _numpy_reader(ndarray)


def _class(modules: Any, module: str, name: str) -> Any:
    return attributes(modules.get(module)).get(name)


def _descriptor(number: object) -> Payload:
    return Payload(descriptors=[number] if type(number) is int else [])


def _descriptor_field_reader(holder: type, field: str) -> Reader:
    return Reader(holder, lambda owner: _descriptor(attributes(owner).get(field)))


def _read_thread(thread: threading.Thread) -> Payload:
    fields = attributes(thread)
    if vars(threading)["_active"].get(fields.get("_ident")) is not thread:
        return Payload()
    target = fields.get("_target")
    runs = f"{class_name(type(thread))}.run" if target is None else scope_name(target)
    return Payload(threads=1, detail=f"running {runs or class_name(type(target))}")


def _mapping_reader(mapping: Any) -> Reader:
    with open("/proc/self/maps", "rb") as maps:
        regions = {int(line.partition(b"-")[0], 16): line.split() for line in maps}

    def read(owner: Any) -> Payload:
        address = ctypes.addressof(ctypes.c_char.from_buffer(owner))
        region = regions.get(address, [])  # neighbouring private mappings merge into one region
        name = region[5] if len(region) > 5 else b""
        if name and not name.startswith((b"/dev/shm", b"/dev/zero", b"/memfd")):
            return Payload()  # a file's pages are not the program's memory
        size = mapping.__len__(owner)
        return Payload(blocks=[Block("shm" if name else "host", address, size, not name)])

    return Reader(mapping, read)


def _numpy_reader(ndarray: Any) -> Reader:
    def field(array: object, name: str) -> Any:
        return vars(ndarray)[name].__get__(array)

    def links(array: object) -> Iterator[tuple[str, object]]:
        base = field(array, "base")
        if base is not None:
            yield ".base", base

    def items(array: object) -> Any:
        holds_objects = field(array, "dtype").kind == "O" and field(array, "base") is None
        return ndarray.view(array, ndarray).flat if holds_objects else ()

    def read(array: object) -> Payload:
        size, base = field(array, "nbytes"), field(array, "base")
        detail = array_detail(field(array, "dtype").name, field(array, "shape"), "cpu")
        if field(array, "flags").owndata:
            address = field(array, "__array_interface__")["data"][0]
            block = Block("host", address, size, not field(array, "dtype").hasobject)
            return Payload(blocks=[block], detail=detail)
        pinned = field(base, "nbytes") if issubclass(type(base), ndarray) else 0
        return Payload(detail=detail, traits=view_traits(size, pinned) if pinned else ())

    return Reader(ndarray, read, links, items=items)
