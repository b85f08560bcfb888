"""Works out simple expressions from a snapshot's objects, without running any of their code."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..heap.introspection import attributes, class_field
from .uses import Condition, Place, unmangled

UNKNOWN: Any = object()
_PLAIN = (int, float, bool, str, type(None))
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Gt: operator.gt,
}


class LiveValues:
    """The values of expressions at one place in the source."""

    def __init__(self, place: Place, namespaces: Sequence[Mapping[Any, object]]) -> None:
        self._place = place
        self._namespaces = namespaces

    def of(self, node: ast.expr) -> Any:
        """The value, or UNKNOWN."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._variable(node.id)
        if isinstance(node, ast.Attribute):
            return _attribute(self.of(node.value), node.attr)
        if isinstance(node, ast.Subscript):
            table, key = self.of(node.value), self.of(node.slice)
            is_plain = issubclass(type(table), dict) and type(key) is str
            return dict.get(table, key, UNKNOWN) if is_plain else UNKNOWN
        if isinstance(node, ast.BinOp):
            return self._apply(node.op, node.left, node.right)
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            return self._apply(node.ops[0], node.left, node.comparators[0])
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "int" and node.args:
            return self.of(node.args[0])
        return UNKNOWN

    def number(self, node: ast.expr) -> int | None:
        value = self.of(node)
        is_number = type(value) in (int, float) and abs(value) < float("inf")
        return int(value) if is_number else None

    def truth(self, test: ast.expr) -> bool | None:
        """The outcome of a test of settings. None if it is unknown, or may change with the step."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            inner = self.truth(test.operand)
            return inner if inner is None else not inner
        if isinstance(test, ast.BoolOp):
            decisive, parts = isinstance(test.op, ast.Or), list(map(self.truth, test.values))
            return decisive if decisive in parts else None if None in parts else not decisive
        if isinstance(test, ast.Compare) and not self._compares_a_setting(test):
            return None
        value = self.of(test)
        return bool(value) if type(value) in _PLAIN else None

    def can_hold(self, conditions: Iterable[Condition]) -> bool:
        return all(self.truth(test) in (None, outcome) for test, outcome in conditions)

    def open_conditions(self, conditions: Iterable[Condition]) -> Iterator[Condition]:
        """The simplest tests that must all hold, without those that the settings decide."""
        for test, outcome in conditions:
            if self.truth(test) is outcome:
                continue
            if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                yield from self.open_conditions([(test.operand, not outcome)])
                continue
            parts = [one for one in getattr(test, "values", []) if self.truth(one) is None]
            if isinstance(test, ast.BoolOp) and (
                isinstance(test.op, ast.And) is outcome or not parts[1:]
            ):
                yield from self.open_conditions((part, outcome) for part in parts)
            else:
                yield test, outcome

    def _compares_a_setting(self, test: ast.Compare) -> bool:
        """As in `limit is None`, `mode == "train"` or `limit > 0`."""
        other = self.of(test.comparators[0])
        is_zero = type(other) is int and other == 0 and isinstance(test.ops[0], ast.Gt)
        return other is None or type(other) is str or is_zero

    def _variable(self, name: str) -> Any:
        for names in self._namespaces:
            if name in names:
                return names[name]
        # A local that only stands for an attribute, as in `limit = self.limit`.
        stores = [
            one.value
            for one in ast.walk(self._place.scope)
            if isinstance(one, ast.Assign) and getattr(one.targets[0], "id", "") == name
        ]
        is_alias = (
            len(stores) == 1 and getattr(getattr(stores[0], "value", None), "id", "") == "self"
        )
        return self.of(stores[0]) if is_alias and name != "self" else UNKNOWN

    def _apply(self, operation: ast.AST, left: ast.expr, right: ast.expr) -> Any:
        values = self.of(left), self.of(right)
        if type(operation) not in _OPERATORS or not all(type(one) in _PLAIN for one in values):
            return UNKNOWN
        if isinstance(operation, ast.operator) and str in map(type, values):
            return UNKNOWN
        try:
            return _OPERATORS[type(operation)](*values)
        except (TypeError, ArithmeticError):
            return UNKNOWN


def _attribute(owner: object, name: str) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    classes = (class_field(kind, "__dict__") for kind in class_field(type(owner), "__mro__") or ())
    for fields in (attributes(owner), *classes):
        stored = name
        if name.startswith("__"):
            stored = next((n for n in fields if type(n) is str and unmangled(n) == name), name)
        if stored in fields:
            return fields[stored]
    return UNKNOWN
