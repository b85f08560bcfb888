"""One version of the reproducer, and the edits that lead from it to the next."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import chain, count

import libcst as cst

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.scopes import Scope, Scopes, Variable
from leakrepro.minimize.syntax.tidy import tidy
from leakrepro.minimize.syntax.tree import (
    N,
    Node,
    Replacement,
    Statement,
    children,
    dotted,
    replaced,
    small,
    walk,
)
from leakrepro.probe.trial.messages import TURN

STATEMENTS = (cst.SimpleStatementLine, cst.BaseCompoundStatement)


class Effect(Enum):
    """What an edit may do to the leak's rate, beyond lowering it."""

    NONE = 0
    # It makes a block run at every turn.
    QUICKENS = 1
    # Its only gain is a smaller number, for which a leak that is hard to see is too high a price.
    RESIZES = 2


@dataclass(frozen=True, eq=False)
class Edit:
    replacements: Mapping[Node, Replacement]
    effect: Effect = Effect.NONE
    imports: tuple[str, ...] = ()


class Program:
    def __init__(self, module: cst.Module) -> None:
        self.module = module

    @classmethod
    def parse(cls, code: str) -> Program:
        return cls(tidy(cst.parse_module(code)))

    @cached_property
    def code(self) -> str:
        return self.module.code

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.module)

    @cached_property
    def parents(self) -> dict[Node, Node]:
        return {child: node for node in walk(self.module) for child in children(node)}

    @cached_property
    def statements(self) -> list[Statement]:
        return [node for node in walk(self.module) if isinstance(node, STATEMENTS)]

    @cached_property
    def clock(self) -> Statement | None:
        """The call that tells a trial of each turn of the main loop."""
        return next(filter(is_clock, self.statements), None)

    @cached_property
    def protected(self) -> set[Node]:
        """The statements that no pass may delete: the clock, the origin and those around them."""
        vital = [one for one in self.marked(marks.ORIGIN) + [self.clock] if one]  # noqa: RUF005
        return {around for one in vital for around in (one, *self.ancestors(one))}

    def marked(self, mark: str) -> list[Statement]:
        return [one for one in self.statements if mark in marks.marks_of(one)]

    def all(self, kind: type[N]) -> list[N]:
        return [node for node in self.parents if isinstance(node, kind)]

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_inside(self, node: Node, others: Iterable[Node] | set[Node]) -> bool:
        return not {node, *self.ancestors(node)}.isdisjoint(others)

    def statement_of(self, node: Node) -> Statement:
        return next(one for one in (node, *self.ancestors(node)) if isinstance(one, STATEMENTS))

    def owner_of(self, statement: Node) -> Node:
        """The module, compound statement or clause in whose body it stands."""
        parent = self.parents[statement]
        return self.parents.get(parent, parent)

    def scope_at(self, statement: Node) -> Scope:
        opened_by = self.scopes.opened_by
        return next(opened_by[one] for one in self.ancestors(statement) if one in opened_by)

    def variable(self, node: Node | None) -> Variable | None:
        return self.scopes.variable_of.get(node) if node else None

    def variables_in(self, node: Node) -> set[Variable]:
        return set(filter(None, map(self.variable, walk(node))))

    def is_imported(self, variable: Variable) -> bool:
        """Whether a name is imported or built in, and so means the same everywhere."""
        said = (small(self.statement_of(store)) for store in variable.stores)
        return all(isinstance(one, (cst.Import, cst.ImportFrom)) for one in said)

    def means_the_same(self, expression: Node, scope: Scope) -> bool:
        """Whether its names would reach the same variables from this other scope."""
        return all(
            self.scopes.look_up(variable.name, scope) is variable
            for variable in self.variables_in(expression)
            if not self.is_inside(variable.scope.node, [expression])
        )

    def apply(self, edit: Edit) -> Program:
        way = {one for node in edit.replacements for one in (node, *self.ancestors(node))}
        module = replaced(self.module, edit.replacements, way)
        if not edit.imports:
            return Program(module)
        return Program(with_header(module, [f"import {name}" for name in edit.imports]))


def is_clock(statement: Node) -> bool:
    said = small(statement)
    call = said.value if isinstance(said, cst.Expr) else None
    return isinstance(call, cst.Call) and dotted(call.func) == TURN


def with_header(module: cst.Module, lines: list[str]) -> cst.Module:
    """The module with these statements at its top, after any `__future__` imports."""

    def is_future(statement: Node) -> bool:
        said = small(statement)
        return isinstance(said, cst.ImportFrom) and dotted(said.module) == "__future__"

    futures = [one for one in module.body if is_future(one)]
    rest = [one for one in module.body if not is_future(one)]
    return cst.Module([*futures, *map(cst.parse_statement, lines), *rest])


def free_name(wanted: Iterable[str], taken: set[str]) -> str:
    """Picks the first of these names that is not taken, and adds it to the taken ones."""
    names = list(wanted)
    numbered = (f"{names[0]}_{number}" for number in count(2))
    name = next(n for n in chain(names, numbered) if n not in taken and not keyword.iskeyword(n))
    taken.add(name)
    return name
