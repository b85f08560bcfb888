"""Checks values that people write by hand, in a suite or a case, against annotated types.

A key's type is `Annotated[TYPE, ..., Wanted(...)]`. msgspec checks the type and its constraints,
and `Wanted` has the words for the error, since msgspec's own would suggest no mend.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast, get_args, get_type_hints

import msgspec

from leakrepro.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Wanted:
    """What a key takes. `words` go on from "give"."""

    words: str
    # Turns other spellings, such as "2KiB", into the type, and raises for what it cannot.
    prepare: Callable[[Any], object] = lambda value: value


class BadValue(Exception):
    """The words for what would have been right."""


@functools.cache
def key_types(keys: type) -> Mapping[str, Any]:
    """The annotated type of each field of a TypedDict or a dataclass."""
    return get_type_hints(keys, include_extras=True)


def wanted_by(key_type: Any) -> Wanted:
    return cast(Wanted, get_args(key_type)[-1])


def convert(value: object, key_type: Any) -> Any:
    """The value as its key's type. Raises BadValue."""
    wanted = wanted_by(key_type)
    try:
        return msgspec.convert(wanted.prepare(value), key_type)
    except (msgspec.ValidationError, UsageError, TypeError, ValueError, OverflowError):
        raise BadValue(wanted.words) from None


def one_of(choices: Collection[T], value: T) -> T:
    """Checks for a choice from a table, which a `Literal` would have to repeat."""
    if value not in choices:
        raise ValueError(value)
    return value
