"""Describes what an object holds that gc cannot see, such as an array's data or a descriptor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Block(NamedTuple):
    """Storage that several objects may share. It is counted once, by its address."""

    resource: str
    address: int
    size: int
    # The address is that of numbers or text, which no walk reads.
    is_plain_data: bool = False


class Payload(NamedTuple):
    """What one object holds outside Python's heap."""

    native_bytes: int = 0
    blocks: Sequence[Block] = ()
    descriptors: Sequence[int] = ()
    threads: int = 0
    # Shapes and names, never values.
    detail: str | None = None
    # Evidence of a mechanism, such as "view".
    traits: Sequence[str] = ()
    # It gets a row however light it is, since it holds memory or threads that cannot be seen.
    is_always_listed: bool = False


def _no_links(_owner: Any) -> Iterable[tuple[str, object]]:
    return ()


class Reader(NamedTuple):
    """The functions that read the instances of one class, and of its subclasses."""

    base: type
    read: Callable[[Any], Payload]
    # References that gc does not list, each with the Python that follows it.
    links: Callable[[Any], Iterable[tuple[str, object]]] = _no_links
    # Of two objects that share storage, the one with the lower order is charged for it.
    order: Callable[[Any], int] | None = None
    name: str | None = None
    # The objects that it holds as a container does, where gc does not list them.
    items: Callable[[Any], Sequence[object]] | None = None


def array_detail(dtype: str, shape: Iterable[int], device: str) -> str:
    return f"{dtype.rpartition('.')[2]} [{', '.join(map(str, shape))}] on {device}"


def view_traits(visible_bytes: int, stored_bytes: int) -> tuple[str, ...]:
    return ("view",) if 2 * visible_bytes <= stored_bytes else ()
