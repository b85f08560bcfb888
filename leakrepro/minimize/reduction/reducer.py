"""Owns the smallest program so far, and tries a pass's edits on it. It knows nothing of leaks."""

from __future__ import annotations

import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import libcst as cst

from leakrepro.minimize.syntax.program import Edit, Effect, Program
from leakrepro.minimize.syntax.tree import Node, Replacement, code_of

Pass = Callable[[Program], Iterable[Edit]]
# Given the program, a candidate, and what the edit between them may do.
Test = Callable[[Program, Program, Effect], bool]
# An edit in words, which outlast the nodes that it was made for.
Key = tuple[str, ...]
Group = list[tuple[Key, Edit]]
ALL = 1 << 30
_MOST_OVERTAKEN = 4


@dataclass(frozen=True)
class Step:
    program: Program
    keys: tuple[Key, ...] = ()
    effect: Effect = Effect.NONE


class Reducer:
    def __init__(
        self,
        program: Program,
        test: Test,
        slots: int = 1,
        keep_going: Callable[[], bool] = lambda: True,
    ) -> None:
        self.history = [Step(program)]
        self.slots = slots
        self._test = test
        self._keep_going = keep_going
        self._failed: set[Key] = set()
        self._vetoed: set[Key] = set()
        # Edits that passed in a group which was then taken back.
        self._doubtful: set[Key] = set()
        self._visited = {program.code}
        self._is_python = _compiles(program)

    @property
    def program(self) -> Program:
        return self.history[-1].program

    def run(self, edits: Pass, together: int = 1) -> bool:
        """Applies a pass until it offers no new edit. Says whether the program changed.

        Edits are tried `together` at a time, and a group that fails is halved.
        """
        start = self.program
        while self._keep_going():
            before, known = self.program, self._failed | self._vetoed
            keyed = _keyed(before, edits(before))
            fresh = [(key, edit) for key, edit in keyed.items() if key not in known]
            trusted = [pair for pair in fresh if pair[0] not in self._doubtful]
            groups = [trusted[at : at + together] for at in range(0, len(trusted), together)]
            self._try(deque([*groups, *([pair] for pair in fresh if pair[0] in self._doubtful)]))
            if self.program is before:
                break
        return self.program is not start

    def forget_failures(self) -> None:
        """Lets failed edits be tried again, since they may pass in a smaller program."""
        self._failed.clear()

    def take_back(self, index: int) -> None:
        """Undoes a step that passed by luck, and all after it."""
        keys = self.history[index].keys
        (self._vetoed if len(keys) == 1 else self._doubtful).update(keys)
        self._visited -= {step.program.code for step in self.history[index + 1 :]}
        del self.history[index:]

    def _try(self, groups: deque[Group]) -> None:
        running: dict[Future[bool], tuple[Group, Program, Step]] = {}
        # These passed while another edit was being accepted, and must pass again, together.
        overtaken: Group = []
        with ThreadPoolExecutor(self.slots) as pool:
            while running or ((groups or overtaken) and self._keep_going()):
                if overtaken and not groups and not running:
                    groups, overtaken = deque([overtaken]), []
                while groups and len(running) < self.slots and self._keep_going():
                    group = self._still_fitting(groups.popleft())
                    step = self._candidate(group) if group else None
                    if step:
                        trial = pool.submit(self._test, self.program, step.program, step.effect)
                        running[trial] = (group, self.program, step)
                    elif group:
                        self._reject(group, groups)
                for trial in wait(running, return_when=FIRST_COMPLETED).done:
                    group, base, step = running.pop(trial)
                    if not trial.result():
                        self._reject(group, groups)
                    elif base is self.program:
                        self.history.append(step)
                        self._visited.add(step.program.code)
                    elif len(group) > _MOST_OVERTAKEN or len(overtaken) >= _MOST_OVERTAKEN:
                        groups.appendleft(overtaken + group)
                        overtaken = []
                    else:
                        overtaken += group

    def _reject(self, group: Group, groups: deque[Group]) -> None:
        if len(group) == 1:
            self._failed.add(group[0][0])
        else:
            groups.extendleft([group[len(group) // 2 :], group[: len(group) // 2]])

    def _still_fitting(self, group: Group) -> Group:
        present = self.program.parents
        return [pair for pair in group if all(node in present for node in pair[1].replacements)]

    def _candidate(self, group: Group) -> Step | None:
        """The edited program. None if it is known to fail without a trial."""
        replacements: dict[Node, Replacement] = {}
        for _, edit in reversed(group):
            replacements.update(edit.replacements)
        imports = dict.fromkeys(name for _, edit in group for name in edit.imports)
        effect = max((edit.effect for _, edit in group), key=lambda one: one.value)
        try:
            candidate = self.program.apply(Edit(replacements, effect, tuple(imports)))
            is_new = candidate.code not in self._visited
        except cst.CSTValidationError:
            return None
        if not is_new or (self._is_python and not _compiles(candidate)):
            return None
        if not candidate.scopes.undefined <= self.program.scopes.undefined:
            return None
        if self.program.clock and not candidate.clock:
            return None
        return Step(candidate, tuple(key for key, _ in group), effect)


def _keyed(program: Program, edits: Iterable[Edit]) -> dict[Key, Edit]:
    """Gives each edit a key of its own, even where two blocks begin alike."""
    keyed, alike = {}, Counter[Key]()
    for edit in edits:
        key = _key(program, edit)
        keyed[(*key, str(alike[key]))] = edit
        alike[key] += 1
    return keyed


def _key(program: Program, edit: Edit) -> Key:
    words = []
    for node, new in edit.replacements.items():
        statement = program.statement_of(node)
        parts = [node, *(new if isinstance(new, list) else filter(None, [new]))]
        words += [_first_line(statement), *map(_first_line, parts), str(len(parts))]
        words.append(str(_place(program, node, statement)))
    return tuple(words)


def _first_line(node: Node) -> str:
    if isinstance(node, cst.Annotation):  # libcst cannot write one apart from its owner
        return code_of(node.annotation)
    if isinstance(node, cst.Match):  # it has cases in place of a body
        return f"match {code_of(node.subject)}"
    is_block = isinstance(node, cst.BaseCompoundStatement)
    header = node.with_changes(body=cst.IndentedBlock([])) if is_block else node
    return code_of(header)


def _place(program: Program, node: Node, statement: Node) -> object:
    """Tells apart equal expressions in one statement, and equal statements in several blocks."""
    if node is not statement:
        return id(node)
    owner = program.owner_of(statement)
    return _first_line(owner) if isinstance(owner, cst.BaseCompoundStatement) else ""


def _compiles(program: Program) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(program.code, "repro.py", "exec", dont_inherit=True)
    except SyntaxError:  # or it is for a newer Python than ours
        return False
    return True
