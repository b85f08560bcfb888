"""Finds the limit that a comparison in the source sets on a container's length."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from .live_values import LiveValues
from .named_objects import NamedObject, Source
from .uses import ACCUMULATES, ADDS, REMOVES, SETS_ITEM, TRIMS, Condition, Use, target_of

# In a shorter container, any small number in the program may equal its length.
_LEAST_COUNTED = 8


class Limit(NamedTuple):
    is_guess: bool
    most: int


def limit_of(source: Source, container: NamedObject, length: int, is_dict: bool) -> Limit | None:
    """It is no guess if every function that adds to the container also keeps it to that limit."""
    uses = [use for use in source.uses_of(container) if use.place.function != "__init__"]
    adding = (ADDS, ACCUMULATES, SETS_ITEM) if is_dict else (ADDS, ACCUMULATES)
    additions = [use for use in uses if use.effect in adding]
    others = [use for use in uses if use.effect in (REMOVES, TRIMS, SETS_ITEM)]

    def guards(use: Use) -> _Guards:
        return _Guards(source.values(use.place, container), container, length)

    def limit_at(addition: Use) -> int | None:
        nearby = (use for use in others if use.place.scope is addition.place.scope)
        is_alone = sum(use.place.scope is addition.place.scope for use in additions) == 1
        keeping_up = (use for use in nearby if _keeps_up(use, addition, is_alone))
        limits = (n for use in keeping_up for n in guards(use).of_eviction(use, addition))
        return min([*guards(addition).of_addition(addition), *limits], default=None)

    limits = list(map(limit_at, additions))
    if limits and all(limits):
        return Limit(False, max(filter(None, limits)))
    # The eviction may be in another function, or hang on a condition that cannot be worked out.
    evictions = [use for use in others if not (is_dict and use.effect == SETS_ITEM)]
    plausible = [*filter(None, limits), *(n for use in evictions for n in guards(use).near(use))]
    if any(use.place.function or use.place.in_loop for use in evictions):
        plausible += (n for use in additions for n in guards(use).on_calls(use, evictions))
    return Limit(True, min(plausible)) if plausible else None


def _keeps_up(eviction: Use, addition: Use, is_only_addition: bool) -> bool:
    """Taking out one item makes up only for the addition of one item."""
    node, place = eviction.node, eviction.place
    items = [one for one in getattr(node, "targets", ()) if isinstance(one, ast.Subscript)]
    deletes_one = isinstance(node, ast.Delete) and not any(
        isinstance(one.slice, ast.Slice) for one in items
    )
    takes_one = deletes_one or eviction.method not in ("", "clear")
    repeats = place.loop_test is not None and place.loop is not addition.place.loop
    adds_one = addition.effect != ACCUMULATES and addition.method not in ("extend", "update")
    is_paired = adds_one and is_only_addition and place.loop is addition.place.loop
    return not takes_one or repeats or is_paired


def _empties(use: Use) -> bool:
    is_replaced = isinstance(use.node, ast.Assign) and not isinstance(use.node.value, ast.Subscript)
    return use.effect == REMOVES and (is_replaced or use.method == "clear")


class _Guards:
    """Reads the limits on one container out of the tests around a statement."""

    def __init__(self, values: LiveValues, container: NamedObject, length: int) -> None:
        self._values = values
        self._container = container
        self._length = length

    def of_addition(self, use: Use) -> Iterator[int]:
        """As in `if len(items) < limit: items.append(item)`."""
        for condition in self._values.open_conditions(use.place.conditions):
            yield from self._compared(condition, holds_when_full=False, once_is_enough=False)

    def of_eviction(self, use: Use, addition: Use) -> Iterator[int]:
        """As in `if len(items) > limit: items.pop(0)`, `items[-limit:]` or `slot % limit`."""
        if use.effect == SETS_ITEM:
            yield from self._wrapped_slots(use)
            return
        tests = self._tests_of(use)
        own = [one for one in tests if one not in addition.place.conditions]
        own = [one for one in own if one[0] is not addition.place.loop_test]
        conditions = list(self._values.open_conditions(own))
        if len(conditions) == 1:
            yield from self._compared(
                conditions[0], holds_when_full=True, once_is_enough=_empties(use)
            )
        elif use.limit and not conditions:
            yield from self._unreached(use.limit)

    def near(self, use: Use) -> Iterator[int]:
        """The limits that an eviction has, whether or not it is ever reached."""
        for condition in self._values.open_conditions(self._tests_of(use)):
            yield from self._compared(condition, holds_when_full=True)
        yield from self._unreached(use.limit) if use.limit else ()
        yield from self._wrapped_slots(use) if use.effect == SETS_ITEM else ()

    def on_calls(self, addition: Use, evictions: list[Use]) -> Iterator[int]:
        """As in `if len(items) >= limit: self.flush()`, where that function evicts."""
        evicting = {use.place.function for use in evictions}
        for node in ast.walk(addition.place.scope):
            if isinstance(node, (ast.If, ast.While)):
                parts = (one for statement in node.body for one in ast.walk(statement))
                names = {getattr(one, "attr", None) or getattr(one, "id", None) for one in parts}
                if names & evicting and self._values.can_hold([(node.test, True)]):
                    for condition in self._values.open_conditions([(node.test, True)]):
                        yield from self._compared(condition, holds_when_full=True)

    def _tests_of(self, use: Use) -> list[Condition]:
        loop_test = use.place.loop_test
        return [*use.place.conditions, *([(loop_test, True)] if loop_test else [])]

    def _compared(
        self, condition: Condition, holds_when_full: bool, once_is_enough: bool = True
    ) -> Iterator[int]:
        """A counter passes its limit, and meets it only once. That is enough to empty a list."""
        test, outcome = condition
        if not isinstance(test, ast.Compare) or len(test.ops) > 1:
            return
        left, right, operator = test.left, test.comparators[0], type(test.ops[0])
        first = test.left
        measures = any(
            getattr(getattr(one, "func", None), "id", "") == "len" for one in (left, right)
        )
        if operator is ast.Eq and not (once_is_enough or measures):
            return
        if operator is ast.Eq and isinstance(first, ast.BinOp) and isinstance(first.op, ast.Mod):
            left, right = first.left, first.right  # every so many additions
        sides = ((left, right, (ast.Gt, ast.GtE)), (right, left, (ast.Lt, ast.LtE)))
        for length, limit, above in sides:
            is_true_when_full = operator is ast.Eq or operator in above
            if (is_true_when_full is outcome) is holds_when_full and self._is_length(length):
                yield from self._unreached(limit)

    def _wrapped_slots(self, use: Use) -> Iterator[int]:
        """The limits in `slot % limit`, where the slot is an index or is stored to be one."""
        index = getattr(getattr(use.node, "targets", [None])[0], "slice", None)
        slot = index and target_of(index)
        stores = (one for one in ast.walk(use.place.scope) if isinstance(one, ast.Assign))
        stored = (
            one.value
            for one in stores
            if slot and (to := target_of(one.targets[0])) and slot.is_written_as(to)
        )
        for node in (index, *stored):
            is_remainder = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
            if is_remainder and isinstance(node, ast.BinOp) and self._is_length(node.left):
                yield from self._unreached(node.right)

    def _is_length(self, node: ast.expr) -> bool:
        """Whether this is the container's length, or a counter that keeps up with it."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._is_length(node.left)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "len" and node.args:
            measured = target_of(node.args[0])
            is_holder = measured is not None and measured.name == "self"
            return is_holder or bool(measured and self._container.target.is_written_as(measured))
        count = None if isinstance(node, ast.Constant) else self._values.number(node)
        is_long = self._length >= _LEAST_COUNTED
        return is_long and count is not None and abs(count - self._length) <= 1

    def _unreached(self, node: ast.expr) -> Iterator[int]:
        limit = self._values.number(node)
        # One that equals the length is a counter, or has done its work.
        if limit is not None and limit > self._length + 1:
            yield limit
