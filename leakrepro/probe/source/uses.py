"""Finds the statements that change a named container, with the conditions under which each runs."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# What a statement does. An item that is set is added to a dict, and replaces one in a list.
ADDS, SETS_ITEM, REMOVES, TRIMS, ACCUMULATES, CALLS = range(6)
_ADDING = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "add",
    "setdefault",
    "update",
    "heappush",
    "insort",
}
_REMOVING = {"pop", "popleft", "popitem", "remove", "discard", "clear", "heappop"}
# Their first argument is the container.
_FUNCTIONS = {"heappush", "heappop", "insort"}
_ITEM_GETTERS = {"setdefault", "get"}
_FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)
_MANGLING = re.compile(r"^_[^\W_]\w*?(?=__\w)")

# A test, and the outcome that it must have.
Condition = tuple[ast.expr, bool]


class Target(NamedTuple):
    """A variable or an attribute, and the keys below it. None stands for any key."""

    name: str
    keys: tuple[object, ...]
    # What the attribute is read from. None for a variable.
    receiver: ast.expr | None = None

    def is_written_as(self, other: Target) -> bool:
        alike = (a is None or b is None or a == b for a, b in zip(self.keys, other.keys))
        same_name = unmangled(self.name) == other.name or self.name == other.name
        return same_name and len(self.keys) == len(other.keys) and all(alike)


class Place(NamedTuple):
    """Where a statement stands."""

    filename: str
    # Its function, or else the module.
    scope: ast.AST
    class_name: str = ""
    conditions: tuple[Condition, ...] = ()
    # The test of the innermost `while` around it.
    loop_test: ast.expr | None = None
    # The innermost loop around it.
    loop: ast.stmt | None = None

    @property
    def in_loop(self) -> bool:
        return self.loop is not None

    @property
    def function(self) -> str:
        return str(getattr(self.scope, "name", ""))


class Use(NamedTuple):
    """One statement's effect on one target."""

    effect: int
    target: Target
    node: ast.stmt | ast.expr
    place: Place
    # For TRIMS, how many are kept.
    limit: ast.expr | None = None
    # For a call, the method's name.
    method: str = ""


def unmangled(name: str) -> str:
    return _MANGLING.sub("", name)


def uses_in(module: ast.Module, filename: str) -> list[Use]:
    return list(_in_block(module.body, Place(filename, module)))


def target_of(node: ast.expr) -> Target | None:
    keys: list[object] = []
    while not isinstance(node, (ast.Name, ast.Attribute)):
        if isinstance(node, ast.Subscript):
            key, node = node.slice, node.value
        elif isinstance(node, ast.Call) and _method_of(node) in _ITEM_GETTERS and node.args:
            key, node = node.args[0], getattr(node.func, "value", node.func)
        else:
            return None
        keys.insert(0, key.value if isinstance(key, ast.Constant) else None)
    if isinstance(node, ast.Name):
        return Target(node.id, tuple(keys))
    return Target(node.attr, tuple(keys), node.value)


def _in_block(block: Sequence[ast.stmt], place: Place) -> Iterator[Use]:
    for statement in block:
        yield from _in_statement(statement, place)
        if isinstance(statement, ast.If):
            last = statement.body[-1]
            # Leaving a loop ends the job's work, and is no bound on what that work keeps.
            if isinstance(last, ast.Continue if place.in_loop else ast.Return):
                place = _given(place, statement.test, False)


def _in_statement(node: ast.stmt, place: Place) -> Iterator[Use]:
    if isinstance(node, _FUNCTION_NODES):
        yield from _in_block(node.body, Place(place.filename, node, place.class_name))
    elif isinstance(node, ast.ClassDef):
        yield from _in_block(node.body, place._replace(class_name=node.name))
    elif isinstance(node, ast.If):
        yield from _in_block(node.body, _given(place, node.test, True))
        yield from _in_block(node.orelse, _given(place, node.test, False))
    else:
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            place = place._replace(loop=node, loop_test=getattr(node, "test", None))
        yield from _stores(node, place)
        for _, field in ast.iter_fields(node):
            yield from _in_field(field if isinstance(field, list) else [field], place)


def _in_field(parts: list[object], place: Place) -> Iterator[Use]:
    yield from _in_block([one for one in parts if isinstance(one, ast.stmt)], place)
    for part in parts:
        if isinstance(part, (ast.expr, ast.withitem)):
            calls = (one for one in ast.walk(part) if isinstance(one, ast.Call))
            yield from filter(None, (_call(one, place) for one in calls))
        elif isinstance(part, ast.AST) and not isinstance(part, ast.stmt):  # a handler, or a case
            yield from _in_block(getattr(part, "body", []), place)


def _given(place: Place, test: ast.expr, outcome: bool) -> Place:
    return place._replace(conditions=(*place.conditions, (test, outcome)))


def _method_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _call(call: ast.Call, place: Place) -> Use | None:
    method = _method_of(call)
    subject = (
        call.args[0] if method in _FUNCTIONS and call.args else getattr(call.func, "value", None)
    )
    target = (subject and target_of(subject)) or Target("", ())
    effect = ADDS if method in _ADDING else REMOVES if method in _REMOVING else CALLS
    return Use(effect, target, call, place, method=method)


def _stores(node: ast.stmt, place: Place) -> Iterator[Use]:
    if isinstance(node, ast.AugAssign) and (target := target_of(node.target)):
        yield Use(ACCUMULATES, target, node, place)
    elif isinstance(node, ast.Delete):
        for item in (one for one in node.targets if isinstance(one, ast.Subscript)):
            if target := target_of(item.value):
                limit = _negated(item.slice.upper) if isinstance(item.slice, ast.Slice) else None
                yield Use(TRIMS if limit else REMOVES, target, node, place, limit)
    elif isinstance(node, ast.Assign):
        for whole in node.targets:
            for part in getattr(whole, "elts", [whole]):
                yield from _assignment(part, node, place)


def _assignment(left: ast.expr, node: ast.Assign, place: Place) -> Iterator[Use]:
    if isinstance(left, ast.Subscript) and isinstance(left.slice, ast.Slice):
        left = left.value
    elif isinstance(left, ast.Subscript) and (container := target_of(left.value)):
        yield Use(SETS_ITEM, container, node, place)
    target, value = target_of(left), node.value
    if target is None:
        return
    parts = (one for one in ast.walk(value) if isinstance(one, ast.expr))
    if not any(other and target.is_written_as(other) for other in map(target_of, parts)):
        yield Use(REMOVES, target, node, place)
    elif isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Slice):
        limit = _negated(value.slice.lower) if value.slice.lower else value.slice.upper
        yield Use(TRIMS if limit else REMOVES, target, node, place, limit)
    else:
        yield Use(ACCUMULATES, target, node, place)


def _negated(node: ast.expr | None) -> ast.expr | None:
    is_negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    return getattr(node, "operand", None) if is_negative else None
