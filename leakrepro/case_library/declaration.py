"""Reads a script's `CASE = {...}` without running it, and says what is wrong with a bad one."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeGuard, get_args

from leakrepro.analysis.results import ProcessKind, Resource
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS

_FIDELITIES = ("real bug", "re-creation", "guard")
_KINDS = (
    "steady",
    "periodic",
    "garbage",
    "fragmentation",
    "outside-malloc",
    "outside-allocator",
    "copy-on-access",
    "workers-pile-up",
)
_FAILURES = ("crash", "killed", "out-of-memory", "hang")
_REQUIRED = ("framework", "fidelity", "verdict")
_ASSIGNMENT = re.compile(rb"^(\xef\xbb\xbf)?CASE\s*(:.*)?=\s*(\{|dict\()", re.MULTILINE)

# A test of a value, and the words for what passes it.
_Rule = tuple[Callable[[Any], bool], str]


def _one_of(*choices: str | None) -> _Rule:
    return (lambda value: value in choices), "one of " + ", ".join(map(repr, choices))


def _is_rank(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_list(value: Any, of: Callable[[Any], bool]) -> bool:
    return isinstance(value, (list, tuple)) and all(map(of, value))


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _are_bounds(value: Any) -> bool:
    if not _is_list(value, lambda end: end is None or (type(end) in (int, float) and end > 0)):
        return False
    return len(value) == 2 and (None in value or value[0] <= value[1])


_FAILURE_RULES: dict[str, _Rule] = {
    "kind": _one_of(*_FAILURES),
    "rank": (_is_rank, "a rank's number"),
    "process": _one_of(*get_args(ProcessKind)),
}
_RULES: dict[str, _Rule] = {
    "framework": _one_of(*FRAMEWORKS),
    "fidelity": _one_of(*_FIDELITIES),
    "verdict": _one_of("leak", "clean"),
    "ranks": (
        lambda value: value is None or (bool(value) and _is_list(value, _is_rank)),
        "a list such as [0], or None for every rank",
    ),
    "kind": _one_of(*_KINDS, None),
    "process": _one_of(*get_args(ProcessKind)),
    "resource": _one_of(*get_args(Resource)),
    "nproc": (lambda value: _is_rank(value) and value > 0, "the number of ranks, 1 or more"),
    "requires": (lambda value: _is_list(value, _is_word), "a list of modules, such as ['av']"),
    "failure": (
        lambda value: value is None or isinstance(value, dict),
        "a dict such as {'kind': 'killed', 'rank': 0}",
    ),
    "notes": (lambda value: _is_list(value, _is_word), "a list such as ['page-cache']"),
    "peak_to_twin": (_are_bounds, "(lowest, highest), such as (1.5, None)"),
}


def read_declaration(path: Path) -> tuple[str, dict[str, Any]] | None:
    """The script's docstring and its checked declaration. None if it declares no case."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); check the path") from None
    # First by its text: any other script may have syntax that is newer than this Python's.
    if not _ASSIGNMENT.search(source):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        line, why = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise UsageError(f"{path}:{line}: syntax error ({why}); mend that line") from None
    value = next((node.value for node in reversed(tree.body) if is_declaration(node)), None)
    if value is None:
        return None
    place = f"{path}:{value.lineno}: CASE"
    try:
        declared = ast.literal_eval(value)
    except (ValueError, TypeError):
        declared = None
    if not isinstance(declared, dict):
        raise UsageError(f"{place} is read, not run; write it as {{...}} with plain values only")
    return ast.get_docstring(tree) or "", _checked(declared, place)


def is_declaration(node: ast.stmt) -> TypeGuard[ast.Assign | ast.AnnAssign]:
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]) == "CASE"
    return isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == "CASE"


def _checked(declared: dict[str, Any], place: str) -> dict[str, Any]:
    _check_keys(declared, _RULES, _REQUIRED, place)
    failure = declared.get("failure")
    if failure is not None:
        _check_keys(failure, _FAILURE_RULES, ["kind"], f"{place}['failure']")
    has_launcher = FRAMEWORKS[declared["framework"]].has_launcher
    fields = {"ranks": None, "nproc": 2 if has_launcher else 1, **declared}
    if fields["nproc"] > 1 and not has_launcher:
        raise UsageError(f"{place} has no framework to start ranks with; leave out 'nproc'")
    last = max([*(fields["ranks"] or []), (failure or {}).get("rank", 0)])
    if last >= fields["nproc"]:
        raise UsageError(
            f"{place} names rank {last}, but 'nproc' is {fields['nproc']} and ranks count from 0; "
            "mend one of them"
        )
    # A list and a tuple are both accepted, wherever either is.
    for key, value in fields.items():
        if isinstance(value, (list, tuple)):
            fields[key] = tuple(value) if key == "peak_to_twin" else list(value)
    return fields


def _check_keys(
    declared: dict[str, Any], rules: dict[str, _Rule], required: Collection[str], place: str
) -> None:
    for key, value in declared.items():
        if key not in rules:
            nearest = get_close_matches(str(key), rules, n=1)
            mend = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(rules)}"
            raise UsageError(f"{place} has the unknown key {key!r}; {mend}")
        passes, wanted = rules[key]
        if not passes(value):
            raise UsageError(f"{place}[{key!r}] is {value!r}; give {wanted}")
    for key in required:
        if key not in declared:
            raise UsageError(f"{place} lacks {key!r}; give {rules[key][1]}")
