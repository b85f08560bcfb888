"""Joins a script and its own modules into one program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Union

import libcst as cst

from leakrepro.minimize.syntax.program import Edit, Program, free_name, with_header
from leakrepro.minimize.syntax.scopes import Variable, bound_name
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    Statement,
    assignment,
    body_of,
    code_of,
    dotted,
    find,
    last_name,
    replaced,
    small,
    walk,
)
from leakrepro.probe.secrets.values import mask_arguments

MAIN = "__main__"
# Once joined, every module's names are this one's.
_THIS_MODULE = "sys.modules[__name__]"
_ARGUMENTS = "sys.argv[1:]"
_IMPORTS = (cst.Import, cst.ImportFrom)


@dataclass(frozen=True)
class Unit:
    """One file of the project. `package` is where its relative imports start."""

    program: Program
    package: str = ""
    # Its path from the project's top, which is what `__file__` becomes.
    path: str = ""


# A module's name, or a variable of one.
Target = Union[str, Variable]


def flatten(
    units: Mapping[str, Unit], arguments: Sequence[str], with_dynamic: bool = True
) -> Program:
    """Joins the units into one program. The one called MAIN is the script.

    Dynamic modules are those that no import statement names.
    """
    return _Joiner(units).join(arguments, with_dynamic)


def arguments_of(program: Program) -> dict[Node, str]:
    """The command line that was written into a joined program, or what is left of it."""
    for said in map(small, program.module.body):
        if isinstance(said, cst.Assign) and code_of(said.targets[0].target) == _ARGUMENTS:
            words = ((one, one.evaluated_value) for one in find(said.value, cst.SimpleString))
            return {node: word for node, word in words if isinstance(word, str)}
    return {}


def with_arguments_masked(program: Program) -> Program:
    """Masks the secrets in the program's arguments. Gives the same object if there are none."""
    words = arguments_of(program)
    pairs = zip(words, mask_arguments(list(words.values())))
    changes = {node: _text(safe) for node, safe in pairs if safe != words[node]}
    return program.apply(Edit(changes)) if changes else program


class _Joiner:
    def __init__(self, units: Mapping[str, Unit]) -> None:
        self._units = units
        self._references: dict[Variable, list[tuple[Program, Node]]] = {}
        self._changes: dict[Node, Replacement] = {}
        self._used_whole: set[str] = set()
        self._joined: set[str] = set()
        # The modules that are being joined, outermost first, and those that must wait for them.
        self._unfinished: list[str] = []
        self._put_off: list[str] = []
        self._libraries: set[str] = set()

    def join(self, arguments: Sequence[str], with_dynamic: bool) -> Program:
        for name in self._units:
            self._follow_names(name)
        named = {one for name in self._units for one in self._imported_by(name, None)}
        dynamic = [name for name in self._units if name not in named and name != MAIN]
        dynamic = dynamic if with_dynamic else []
        self._used_whole.update(dynamic)
        if self._used_whole or arguments:
            self._libraries.add("sys")
        self._choose_names()

        script = self._units[MAIN].program.module.body
        imports = (i + 1 for i, one in enumerate(script) if isinstance(small(one), _IMPORTS))
        first_work = max(imports, default=0)
        self._joined.add(MAIN)
        body = list(self._expanded(MAIN, script[:first_work]))
        for name in dynamic:
            body += self._body_of(name)
        body += self._expanded(MAIN, script[first_work:])

        header = [f"import {name}" for name in sorted(self._libraries)]
        header += [f"sys.modules[{name!r}] = {_THIS_MODULE}" for name in dynamic]
        header += [f"{_ARGUMENTS} = {list(arguments)!r}"] if arguments else []
        return Program(with_header(cst.Module(body), header).deep_clone())

    def _body_of(self, name: str) -> Iterator[Statement]:
        if name not in self._joined:
            self._joined.add(name)
            self._unfinished.append(name)
            body = self._units[name].program.module.body
            for statement in body:
                is_guard = isinstance(statement, cst.If) and _tests_for_main(statement.test)
                instead = statement.orelse if isinstance(statement, cst.If) else None
                kept = [statement] if not is_guard else body_of(instead) if instead else []
                yield from self._expanded(name, kept)
            self._unfinished.pop()
            while self._put_off and not self._unfinished:
                yield from self._body_of(self._put_off.pop(0))

    def _expanded(self, name: str, statements: Sequence[Statement]) -> Iterator[Statement]:
        for statement in statements:
            at_once = set(self._imported_by(name, statement, only_at_once=True))
            for module in self._imported_by(name, statement):
                if module in at_once or not self._needs_an_unfinished(module):
                    yield from self._body_of(module)
                else:
                    self._put_off.append(module)
            yield from replaced(cst.Module([statement]), self._changes).body

    def _needs_an_unfinished(self, name: str) -> bool:
        """Whether a module imports, in a cycle, one that is still being joined."""
        reached = [name]
        for one in reached:
            reached += {*self._imported_by(one, None, only_at_once=True)} - {*reached}
        return not set(reached).isdisjoint(self._unfinished)

    def _imported_by(
        self, name: str, within: Node | None, only_at_once: bool = False
    ) -> Iterator[str]:
        program = self._units[name].program
        for said in walk(within or program.module):
            if isinstance(said, _IMPORTS) and not (only_at_once and _is_put_off(program, said)):
                parts = self._full_name(name, said).split(".")
                steps = accumulate(parts, lambda package, part: f"{package}.{part}")
                yield from (one for one in steps if one in self._units)

    def _full_name(self, name: str, said: cst.Import | cst.ImportFrom) -> str:
        last = "*" if isinstance(said.names, cst.ImportStar) else dotted(said.names[0].name)
        if isinstance(said, cst.Import):
            return last
        package = self._units[name].package.split(".")
        base = package[: len(package) - len(said.relative) + 1] if said.relative else []
        return ".".join(filter(None, [*base, dotted(said.module), last]))

    def _link(self, name: str, store: Node, trail: frozenset[Variable]) -> Target | None:
        """What this binding means, if it is an import from the project."""
        said = small(self._units[name].program.statement_of(store))
        if not isinstance(said, _IMPORTS) or isinstance(said.names, cst.ImportStar):
            return None
        full = self._full_name(name, said)
        if isinstance(said, cst.Import):
            bound = full if said.names[0].asname else full.partition(".")[0]
            return bound if full in self._units else None
        module, _, member = full.rpartition(".")
        return self._member(module, member, trail) if module in self._units else None

    def _member(self, module: str, member: str, trail: frozenset[Variable]) -> Target | None:
        variable = self._units[module].program.scopes.module.variables.get(member)
        if variable and variable.stores and variable not in trail:
            return self._meaning(module, variable, trail)
        if f"{module}.{member}" in self._units:
            return f"{module}.{member}"
        return self._starred(module, member, trail)

    def _starred(self, module: str, member: str, trail: frozenset[Variable]) -> Target | None:
        scope = self._units[module].program.scopes.module
        here = next((one for one in trail if one.scope is scope and one.name == "*"), None)
        if here or member.startswith("__"):  # `__all__` may list a name with one underscore
            return None
        trail |= {Variable("*", scope)}
        for said in reversed(self._units[module].program.all(cst.ImportFrom)):
            source = self._full_name(module, said).removesuffix(".*")
            if isinstance(said.names, cst.ImportStar) and source in self._units:
                found = self._member(source, member, trail)
                if found:
                    return found
        return None

    def _meaning(self, module: str, variable: Variable, trail: frozenset[Variable]) -> Target:
        if not variable.stores:
            return self._starred(module, variable.name, trail) or variable
        links = {self._link(module, store, trail | {variable}) for store in variable.stores}
        return (links.pop() if len(links) == 1 else None) or variable

    def _follow_names(self, name: str) -> None:
        unit, nothing = self._units[name], frozenset[Variable]()
        program = unit.program
        for variable in dict.fromkeys(program.scopes.variable_of.values()):
            target = self._meaning(name, variable, nothing)
            if target is not variable:
                for load in variable.loads:
                    self._refer(program, load, target)
            elif variable.stores and variable.scope is program.scopes.module:
                mentions = dict.fromkeys([*variable.stores, *variable.loads])
                self._references.setdefault(variable, []).extend((program, m) for m in mentions)
            elif variable.name == "__name__" and name != MAIN:
                self._changes.update({one: _text(name) for one in variable.loads})
            elif variable.name == "__file__" and (name != MAIN or "/" in unit.path):
                # Absolute, since programs go up from it.
                self._libraries.add("os")
                path = f"os.path.abspath({unit.path!r})"
                self._changes.update({one: cst.parse_expression(path) for one in variable.loads})
            elif variable.name == "__package__" and unit.package:
                self._changes.update({one: _text(unit.package) for one in variable.loads})
        for statement in program.statements:
            if isinstance(said := small(statement), _IMPORTS):
                self._follow_import(name, statement, said)

    def _follow_import(
        self, name: str, statement: Statement, said: cst.Import | cst.ImportFrom
    ) -> None:
        program, full = self._units[name].program, self._full_name(name, said)
        if isinstance(said.names, cst.ImportStar):
            if full.removesuffix(".*") in self._units:
                self._changes[statement] = None
                return
        elif link := self._link(name, store := bound_name(said.names[0]), frozenset()):
            self._changes[statement] = None
            variable = program.variable(store)
            if variable and self._meaning(name, variable, frozenset()) is variable:
                # The name is also bound in another way, so this one stays, as an assignment.
                value = cst.Name("value")
                self._changes[statement] = assignment(store, value)
                self._changes[said] = None  # so that the new statement is looked into
                self._refer(program, value, link)
            return
        if isinstance(said, cst.ImportFrom) and said.relative and "." in full:
            absolute = cst.parse_expression(full.rpartition(".")[0])
            self._changes[said] = said.with_changes(module=absolute, relative=[])

    def _refer(self, program: Program, node: Node, target: Target) -> None:
        """Follows `package.module.name` as far as it leads through modules."""
        while isinstance(target, str):
            field = program.parents.get(node)
            member = field.attr.value if isinstance(field, cst.Attribute) else ""
            further = self._member(target, member, frozenset()) if member else None
            if field is None or further is None:
                self._used_whole.add(target)
                self._changes[node] = cst.parse_expression(_THIS_MODULE)
                return
            node, target = field, further
        self._references.setdefault(target, []).append((program, node))

    def _choose_names(self) -> None:
        programs = [unit.program for unit in self._units.values()]
        taken = {
            name
            for program in programs
            for name, variable in program.scopes.module.variables.items()
            if not variable.stores and variable.loads[0] not in self._changes
            if not any(variable.loads[0] is node for _, node in self._starred_references(name))
        }
        # `import a.b` cannot be given another name.
        fixed = {*self._libraries, *(top for one in programs for top in _dotted_imports(one))}
        fixed -= self._units.keys()
        imported = {f"import {name}": name for name in fixed}
        taken |= fixed
        # A module that is used whole is asked for its names as text, so it has first choice.
        for name in sorted(self._units, key=lambda n: (n not in self._used_whole, n != MAIN)):
            program = self._units[name].program
            for variable in filter(self._references.get, program.scopes.module.variables.values()):
                source = _library_import(program, variable)
                wanted = [variable.name, f"{name.rpartition('.')[2].strip('_')}_{variable.name}"]
                hidden = {one for one in wanted if self._is_hidden(variable, one)}
                chosen = imported.get(source) or free_name(wanted, taken | hidden)
                taken.add(chosen)
                if source:
                    imported[source] = chosen
                self._rename(variable, chosen)

    def _starred_references(self, name: str) -> Iterator[tuple[Program, Node]]:
        for variable, references in self._references.items():
            yield from references if variable.name == name else ()

    def _is_hidden(self, variable: Variable, name: str) -> bool:
        """Whether a function that refers to the variable has one of its own by this name."""
        for program, node in self._references[variable]:
            scope = program.scopes.scope_of.get(find(node, cst.Name)[0])
            found = program.scopes.look_up(name, scope) if scope else None
            if (
                found
                and found.scope is not program.scopes.module
                and not program.is_imported(found)
            ):
                return True
        return False

    def _rename(self, variable: Variable, name: str) -> None:
        for program, node in self._references[variable]:
            parent = program.parents.get(node)
            is_target = getattr(parent, "target", None) is node
            alias = next(
                (o for o in program.ancestors(node) if isinstance(o, cst.ImportAlias)), None
            )
            if dotted(node) == name:
                continue
            if alias:
                self._changes[alias] = cst.ImportAlias(
                    alias.name.deep_clone(), cst.AsName(cst.Name(name))
                )
            elif is_target and isinstance(node, cst.Attribute) and program.scope_at(node).parent:
                self._changes[node] = cst.parse_expression(f"globals()[{name!r}]")
            else:
                self._changes[node] = cst.Name(name)


def _library_import(program: Program, variable: Variable) -> str:
    """What a binding imports from a library, so that two modules can share one import."""
    users = (small(program.statement_of(load)) for load in variable.loads)
    if not program.is_imported(variable) or any(isinstance(one, cst.Del) for one in users):
        return ""
    said = small(program.statement_of(variable.stores[0]))
    is_bare = isinstance(said, cst.Import) and not said.names[0].asname
    return f"import {variable.name}" if is_bare or said is None else code_of(said)


def _dotted_imports(program: Program) -> Iterator[str]:
    for said in program.all(cst.Import):
        alias = said.names[0]
        if isinstance(alias.name, cst.Attribute) and not alias.asname:
            yield bound_name(alias).value


def _is_put_off(program: Program, said: Node) -> bool:
    return any(
        isinstance(one, cst.FunctionDef)
        or (isinstance(one, cst.If) and last_name(one.test) == "TYPE_CHECKING")
        for one in program.ancestors(said)
    )


def _tests_for_main(test: Node) -> bool:
    return code_of(test).replace("'", '"').replace(" ", "") == '__name__=="__main__"'


def _text(value: str) -> cst.SimpleString:
    return cst.SimpleString(repr(value))
