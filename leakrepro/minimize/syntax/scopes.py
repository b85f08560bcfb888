"""Tells which variable each name in a program means.

libcst's ScopeProvider does that too, but takes longer than a trial, and every candidate needs it.
"""

from __future__ import annotations

import builtins
from dataclasses import dataclass, field

import libcst as cst

from leakrepro.minimize.syntax.tree import Node, children, find

_ALWAYS_THERE = {*dir(builtins), "__file__", "__builtins__", "__class__"}
_PASSES_A_STORE_ON = (cst.Tuple, cst.List, cst.Element, cst.StarredElement)
_STORES = {
    cst.AssignTarget: "target",
    cst.AnnAssign: "target",
    cst.For: "target",
    cst.NamedExpr: "target",
    cst.AsName: "name",
    cst.MatchAs: "name",
    cst.MatchStar: "name",
    cst.MatchMapping: "rest",
}
_NAMES_NO_VARIABLE = {cst.Attribute: "attr", cst.Arg: "keyword", cst.MatchKeywordElement: "key"}


@dataclass(eq=False)
class Scope:
    node: Node
    parent: Scope | None
    variables: dict[str, Variable] = field(default_factory=dict)
    # Names declared global or nonlocal here, and whether global.
    declared: dict[str, bool] = field(default_factory=dict)


@dataclass(eq=False)
class Variable:
    name: str
    scope: Scope
    stores: list[cst.Name] = field(default_factory=list)
    loads: list[cst.Name] = field(default_factory=list)


class Scopes:
    def __init__(self, module: cst.Module) -> None:
        self.module = Scope(module, None)
        self.opened_by: dict[Node, Scope] = {module: self.module}
        self.variable_of: dict[Node, Variable] = {}
        self.scope_of: dict[Node, Scope] = {}
        self._mentions: list[tuple[cst.Name, Scope, bool]] = []
        self._visit(module, self.module)
        self._resolve()

    @property
    def undefined(self) -> set[str]:
        variables = self.module.variables.values()
        return {one.name for one in variables if not one.stores} - _ALWAYS_THERE

    def look_up(self, name: str, scope: Scope) -> Variable | None:
        """What the name would mean in this scope."""
        outer: Scope | None = scope
        while outer is not None:
            if outer.declared.get(name):
                return self.module.variables.get(name)
            is_visible = outer is scope or not isinstance(outer.node, cst.ClassDef)
            if is_visible and name in outer.variables:
                return outer.variables[name]
            outer = outer.parent
        return None

    def _visit(self, node: Node, scope: Scope, storing: bool = False) -> None:
        kind = type(node)
        if isinstance(node, cst.Name):
            self._mentions.append((node, scope, storing))
        elif isinstance(node, (cst.FunctionDef, cst.Lambda, cst.ClassDef)):
            self._visit_definition(node, scope)
        elif isinstance(node, cst.BaseComp):
            self._visit_comprehension(node, scope)
        elif isinstance(node, (cst.Import, cst.ImportFrom)):
            for alias in find(node, cst.ImportAlias):
                self._visit(bound_name(alias), scope, storing=True)
        else:
            if isinstance(node, (cst.Global, cst.Nonlocal)):
                names = (item.name.value for item in node.names)
                scope.declared.update(dict.fromkeys(names, kind is cst.Global))
            if isinstance(node, cst.AugAssign) and isinstance(node.target, cst.Name):
                self._visit(node.target, scope, storing=True)
            stored = getattr(node, _STORES[kind]) if kind in _STORES else None
            label = getattr(node, _NAMES_NO_VARIABLE[kind]) if kind in _NAMES_NO_VARIABLE else None
            goes_on = storing and kind in _PASSES_A_STORE_ON
            for child in children(node):
                # `:=` in a comprehension binds outside it.
                is_walrus = child is stored and kind is cst.NamedExpr
                if child is not label:
                    home = _outside_comprehensions(scope) if is_walrus else scope
                    self._visit(child, home, goes_on or child is stored)

    def _visit_definition(
        self, node: cst.FunctionDef | cst.Lambda | cst.ClassDef, scope: Scope
    ) -> None:
        inner = self.opened_by[node] = Scope(node, scope)
        for child in children(node):
            if isinstance(child, cst.Parameters):
                for parameter in parameters(child):
                    for part in children(parameter):
                        is_name = part is parameter.name
                        self._visit(part, inner if is_name else scope, is_name)
            elif child is node.body:
                self._visit(child, inner)
            else:
                self._visit(child, scope, child is getattr(node, "name", None))

    def _visit_comprehension(self, node: cst.BaseComp, scope: Scope) -> None:
        inner = self.opened_by[node] = Scope(node, scope)
        clause: cst.CompFor | None = node.for_in
        while clause is not None:
            self._visit(clause.iter, scope if clause is node.for_in else inner)
            self._visit(clause.target, inner, storing=True)
            for condition in clause.ifs:
                self._visit(condition, inner)
            clause = clause.inner_for_in
        for child in children(node):
            if child is not node.for_in:
                self._visit(child, inner)

    def _resolve(self) -> None:
        for name, scope, storing in self._mentions:
            if storing and name.value not in scope.declared:
                scope.variables.setdefault(name.value, Variable(name.value, scope))
        for name, scope, storing in self._mentions:
            variable = self.look_up(name.value, scope) or self.module.variables.setdefault(
                name.value, Variable(name.value, self.module)
            )
            (variable.stores if storing else variable.loads).append(name)
            self.variable_of[name] = variable
            self.scope_of[name] = scope


def parameters(node: cst.Parameters) -> list[cst.Param]:
    return [one for one in children(node) if isinstance(one, cst.Param)]


def bound_name(alias: cst.ImportAlias) -> cst.Name:
    name: Node = alias.asname.name if alias.asname else alias.name
    while isinstance(name, cst.Attribute):
        name = name.value
    return cst.ensure_type(name, cst.Name)


def _outside_comprehensions(scope: Scope) -> Scope:
    while isinstance(scope.node, cst.BaseComp) and scope.parent:
        scope = scope.parent
    return scope
