"""Finds the statement that puts objects into their holder. Where that is unsure, it names none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .named_objects import NamedObject, Source
from .uses import ACCUMULATES, ADDS, SETS_ITEM, Use

# A file and a line.
Line = tuple[str, int]


def line_that_adds(
    source: Source, holder: NamedObject | None, traced: Collection[Line]
) -> Line | None:
    """`traced` has the user's lines that were running when the objects were made."""
    uses = source.uses_of(holder) if holder else []
    uses = [use for use in uses if use.effect in (ADDS, SETS_ITEM, ACCUMULATES)]
    own = [use for use in uses if use.place.filename in source.user_modules]
    if own:
        return _best(own, traced, holder)
    if uses:
        return _users_call(source, uses, traced) or _best(uses, traced, holder)
    # The container goes by another name where it is filled, as a function's argument does.
    additions = source.uses_in({filename for filename, _ in traced}, "")
    on_the_way = [use for use in additions if use.effect == ADDS and _covers(use, traced)]
    return _best(on_the_way, traced, None)


def line_that_accumulates(
    source: Source, one: NamedObject, traced: Collection[Line]
) -> Line | None:
    """As in `total += loss` or `state = cell(x, state)`."""
    uses = [use for use in source.uses_of(one) if use.effect == ACCUMULATES]
    return _best(uses, traced, one)


def _users_call(source: Source, additions: list[Use], traced: Collection[Line]) -> Line | None:
    """The user's call of the library's method that adds, such as one that registers a hook."""
    methods = {use.place.function for use in additions}
    inside = source.uses_in({use.place.filename for use in additions}, "")
    methods |= {
        use.place.function for use in inside if use.method in methods and use.target.name == "self"
    }
    calls = [
        use
        for method in sorted(name for name in methods if name and not name.startswith("_"))
        for use in source.uses_in(source.user_modules, method)
        # Many classes have a method of one word, such as `update`.
        if use.method == method
        and (_is_near(use, traced) or not method.isalpha() or not method.islower())
    ]
    return _best(calls, traced, None)


def _best(uses: Sequence[Use], traced: Collection[Line], holder: NamedObject | None) -> Line | None:
    preferences: list[Callable[[Use], bool]] = [
        lambda use: (
            use.place.function != "__init__" and bool(use.place.function or use.place.in_loop)
        ),
        lambda use: _covers(use, traced),
        lambda use: _is_near(use, traced),
        lambda use: holder is not None and use.place.function == holder.function,
        lambda use: use.place.in_loop,
    ]
    for is_preferred in preferences:
        uses = list(filter(is_preferred, uses)) or uses
    lines = {(use.place.filename, use.node.lineno) for use in uses}
    return lines.pop() if len(lines) == 1 else None


def _covers(use: Use, traced: Collection[Line]) -> bool:
    return _spans(use.node, use.place.filename, traced)


def _is_near(use: Use, traced: Collection[Line]) -> bool:
    """Whether it stands in a function, or a module, that was running."""
    return _spans(use.place.scope, use.place.filename, traced)


def _spans(node: object, filename: str, traced: Collection[Line]) -> bool:
    first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", float("inf"))
    return any(name == filename and first <= line <= last for name, line in traced)
