"""Reads a script's `CASE = {...}` without running it, and says what is wrong with a bad one."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import MISSING, dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeGuard, get_args

from msgspec import Meta

from leakrepro.analysis.results import ProcessKind
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.probe.resources import RESOURCES
from leakrepro.user_values import BadValue, Wanted, convert, key_types, one_of, wanted_by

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
_ASSIGNMENT = re.compile(rb"^(\xef\xbb\xbf)?CASE\s*(:.*)?=\s*(\{|dict\()", re.MULTILINE)


def _choice(*choices: str | None) -> Wanted:
    return Wanted("one of " + ", ".join(map(repr, choices)), lambda value: one_of(choices, value))


def _in_order(bounds: Any) -> Any:
    if None not in bounds and list(bounds) != sorted(bounds):
        raise ValueError(bounds)
    return bounds


_Rank = Annotated[int, Meta(ge=0)]
_Word = Annotated[str, Meta(min_length=1)]
_Ratio = Annotated[float, Meta(gt=0)]
_Process = Annotated[str, _choice(*get_args(ProcessKind))]


@dataclass(frozen=True)
class _FailureKeys:
    kind: Annotated[str, _choice("crash", "killed", "out-of-memory", "hang")]
    rank: Annotated[_Rank, Wanted("a rank's number")] = 0
    process: _Process = "main"


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What a case says of itself. The fields are the keys of `CASE` (docs/cases.md)."""

    framework: Annotated[str, _choice(*FRAMEWORKS)]
    # A guard is the trigger of a bug that is now fixed.
    fidelity: Annotated[str, _choice("real bug", "re-creation", "guard")]
    verdict: Annotated[str, _choice("leak", "clean", "undecided")]
    ranks: Annotated[
        Annotated[list[_Rank], Meta(min_length=1)] | None,
        Wanted("a list such as [0], or None for every rank"),
    ] = None
    kind: Annotated[str | None, _choice(*_KINDS, None)] = None
    process: _Process = "main"
    resource: Annotated[str, _choice(*RESOURCES)] = "host"
    nproc: Annotated[int, Meta(ge=1), Wanted("the number of ranks, 1 or more")] = 2
    # Modules that it imports, other than its framework.
    requires: Annotated[list[_Word], Wanted("a list of modules, such as ['av']")] = field(
        default_factory=list
    )
    # The failure that it ends in. Only the keys that are given must match.
    failure: Annotated[
        dict[str, Any] | None, Wanted("a dict such as {'kind': 'killed', 'rank': 0}")
    ] = None
    # Kinds of note that its report has.
    notes: Annotated[list[_Word], Wanted("a list such as ['page-cache']")] = field(
        default_factory=list
    )
    # Bounds of its peak, as multiples of its twin's. None is no bound.
    peak_to_twin: Annotated[
        tuple[_Ratio | None, _Ratio | None],
        Wanted("(lowest, highest), such as (1.5, None)", _in_order),
    ] = (None, None)


def read_declaration(path: Path) -> tuple[str, dict[str, Any]] | None:
    """The script's docstring, and the checked fields of its `Declaration`. None if it has none."""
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
    values = _read_keys(declared, Declaration, place)
    failure = values.get("failure")
    if failure is not None:
        _read_keys(failure, _FailureKeys, f"{place}['failure']")
    has_launcher = FRAMEWORKS[values["framework"]].has_launcher
    nproc = values.setdefault("nproc", 2 if has_launcher else 1)
    if nproc > 1 and not has_launcher:
        raise UsageError(f"{place} has no framework to start ranks with; leave out 'nproc'")
    last = max([*(values.get("ranks") or []), (failure or {}).get("rank", 0)])
    if last >= nproc:
        raise UsageError(
            f"{place} names rank {last}, but 'nproc' is {nproc} and ranks count from 0; "
            "mend one of them"
        )
    return values


def _read_keys(declared: dict[str, Any], keys: type, place: str) -> dict[str, Any]:
    types, values = key_types(keys), {}
    for key, value in declared.items():
        if key not in types:
            nearest = get_close_matches(str(key), types, n=1)
            mend = f"did you mean {nearest[0]!r}?" if nearest else f"it takes {', '.join(types)}"
            raise UsageError(f"{place} has the unknown key {key!r}; {mend}")
        try:
            values[key] = convert(value, types[key])
        except BadValue as wanted:
            raise UsageError(f"{place}[{key!r}] is {value!r}; give {wanted}") from None
    for one in fields(keys):
        if one.name not in values and one.default is MISSING and one.default_factory is MISSING:
            raise UsageError(f"{place} lacks {one.name!r}; give {wanted_by(types[one.name]).words}")
    return values
