"""Makes programs that call the leaking function from a plain loop, with recorded arguments."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.oracle.private_values import is_private
from leakrepro.minimize.oracle.trial_events import CallSeen
from leakrepro.minimize.oracle.trial_runner import Placement, TrialRunner
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import Project
from leakrepro.minimize.passes.slicing import outside
from leakrepro.minimize.syntax.program import Edit, Program, free_name
from leakrepro.minimize.syntax.tree import (
    Node,
    Replacement,
    code_of,
    dotted,
    find,
    replaced,
)
from leakrepro.probe.secrets.values import in_arguments
from leakrepro.probe.trial.messages import CallOrder
from leakrepro.probe.trial.value_writer import OBJECT

_LEAST_TURNS = 100
# Tracing slows the program's start.
_PATIENCE = 3
_SPARE_SECONDS = 10.0


def carved_programs(
    runner: TrialRunner, project: Project, original: Original, whole: Placement
) -> Iterator[Program]:
    """One for each function on the way to the keeping line, the innermost first.

    Only a function that a library calls is worth it, such as a callback. The passes can take the
    user's own callers apart, and keep what those do besides.
    """
    place = project.place_of_site(original.keeping_site)
    if place is None:
        return
    calls: dict[str, list[CallSeen]] = {}
    seconds = _PATIENCE * original.seconds + _SPARE_SECONDS
    with runner.unedited_trial(
        project.shown(project.script), project.package, whole, CallOrder(*place), seconds
    ) as trial:
        seen = trial.of_kind(CallSeen)
        for one in seen:
            if one.pid == seen[-1].pid and one.is_from_library:
                calls.setdefault(one.function, []).append(one)
    secrets = list(in_arguments(runner.plan.target.args))
    for first, *later in calls.values():
        for earlier in [[], first.earlier] if first.earlier else [[]]:
            driver = _Driver(project.read_script(original.suspect), str(runner.scratch), secrets)
            try:
                main = driver.calling(first, later, earlier, max(original.steps, _LEAST_TURNS))
            except cst.ParserSyntaxError:  # a keyword or a module's name that code cannot spell
                continue
            yield project.joined_to(main, original.suspect)


class _Driver:
    """Puts a loop in the place of all that a script does, and keeps what the loop refers to."""

    def __init__(self, script: Program, scratch: str, secrets: list[str]) -> None:
        self._secrets = secrets
        self._script = script
        self._scratch = scratch
        self._taken = set(script.scopes.module.variables)
        self._step = free_name(["step", "turn"], self._taken)
        self._names: dict[str, str] = {}

    def calling(
        self, first: CallSeen, later: list[CallSeen], earlier: list[str], turns: int
    ) -> Program:
        lines = [f"import {module}" for module in first.imports]
        self._taken |= {module.partition(".")[0] for module in first.imports}
        for number, (name, code) in enumerate(first.objects):
            chosen = self._names[OBJECT.format(number)] = free_name([name], self._taken)
            lines.append(f"{chosen} = {self._finished(code)}")
        lines += map(self._finished, earlier)
        call = self._finished(first.call, later[0].call if later else first.call)
        lines.append(f"for {self._step} in range({turns}):\n    {call}")
        added = Program.parse("\n".join(lines) + "\n").module.body
        program = Program(cst.Module([*self._script.module.body, *added]))
        roots = [one for one in program.statements if program.is_inside(one, added)]
        return program.apply(Edit(dict.fromkeys(outside(program, roots))))

    def _finished(self, code: str, later_code: str | None = None) -> str:
        """With names for its objects, no private text, and the step for what counts up."""
        expression = cst.parse_expression(code)
        change: dict[Node, Replacement] = {
            one: cst.Name(self._names[one.value])
            for one in find(expression, cst.Name)
            if one.value in self._names
        }
        labelled = [*find(expression, cst.Arg), *find(expression, cst.DictElement)]
        for text in find(expression, cst.SimpleString):
            around = (one for one in labelled if text in find(one, cst.SimpleString))
            labels = [getattr(one, "keyword", None) or getattr(one, "key", text) for one in around]
            is_known = any(secret in text.value for secret in self._secrets)
            if is_known or any(
                is_private(one, text.value, self._scratch) for one in (text, *labels)
            ):
                change[text] = cst.SimpleString('""')
        numbers, later = (
            find(one, cst.Integer) for one in (expression, cst.parse_expression(later_code or code))
        )
        shapes = {
            one
            for call in find(expression, cst.Call)
            for one in find(call, cst.Integer)
            if dotted(call.func).endswith((".randn", ".zeros", ".ones"))
        }
        for before, after in zip(numbers, later) if len(numbers) == len(later) else ():
            if after.evaluated_value == before.evaluated_value + 1 and before not in shapes:
                change[before] = cst.Name(self._step)
        return code_of(replaced(expression, change))
