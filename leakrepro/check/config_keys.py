"""The keys of a suite's tables, and how each one's value is read."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from leakrepro.analysis.results import ProcessKind, Resource
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.units import parse_duration, parse_size

Reader = Callable[[Any], Any]


class _Wanted(Exception):
    """The words for what would have been right."""


def _text(example: str) -> Reader:
    def read(value: Any) -> str:
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise _Wanted(f'text in quotes, such as "{example}"')
        return text

    return read


def _whole(least: int) -> Reader:
    def read(value: Any) -> int:
        if type(value) is not int or value < least:
            raise _Wanted(f"a whole number without quotes, {least} or more")
        return value

    return read


def _choice(*choices: str) -> Reader:
    def read(value: Any) -> Any:
        word = value.lower() if isinstance(value, str) else value  # people write "OneFlow"
        if word not in choices:
            raise _Wanted(" or ".join(f'"{choice}"' for choice in choices))
        return word

    return read


def _quantity(parse: Callable[[str], float], wanted: str, *, may_be_zero: bool = False) -> Reader:
    def read(value: Any) -> float:
        try:
            amount = float(value) if type(value) in (int, float) else parse(str(value))
        except (UsageError, OverflowError):
            raise _Wanted(wanted) from None
        if not (0 < amount < math.inf or (may_be_zero and amount == 0)):
            raise _Wanted(wanted)
        return amount

    return read


def _list_of(item: Reader, wanted: str, *, may_be_empty: bool = True) -> Reader:
    """One item stands for a list of one."""

    def read(value: Any) -> list[Any]:
        try:
            items = list(map(item, value if isinstance(value, (list, tuple)) else [value]))
        except _Wanted:
            raise _Wanted(wanted) from None
        if not (items or may_be_empty):
            raise _Wanted(wanted)
        return items

    return read


def _arguments(value: Any) -> list[str]:
    wanted = 'a list such as ["--lr", "0.1"]'
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise _Wanted(wanted) from None
    if not isinstance(words, (list, tuple)) or not all(
        (type(word) in (int, float) or isinstance(word, (str, os.PathLike)))
        and "\0" not in str(word)
        for word in words
    ):
        raise _Wanted(wanted)
    return [str(word) for word in words]


def _matching(pattern: str) -> Reader:
    def read(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise _Wanted
        return value

    return read


def _tables(value: Any) -> Any:
    if not isinstance(value, dict) or not all(isinstance(one, dict) for one in value.values()):
        raise _Wanted("each target a table of its own, such as [targets.train]")
    return value


_SIZE = _quantity(parse_size, 'a size such as "512MiB", "1.5 GB" or "64k"')
_SLOPE = _quantity(
    lambda text: parse_size(re.sub(r"(/|\sper\s)\s*step\s*$", "", text)),
    'bytes a step, such as "2KiB"',
    may_be_zero=True,
)
_TIME = _quantity(parse_duration, 'a time such as "90s", "10m" or "1h30m"')
_FINGERPRINTS = _list_of(
    _matching("[0-9a-f]{12}"), 'fingerprints as a failure prints them, such as ["3f9c0a1b27de"]'
)

# At the top of a suite, these are the defaults of its targets.
SHARED_KEYS: dict[str, Reader] = {
    "nproc": _whole(1),
    "python": _text(".venv/bin/python"),
    "framework": _choice(*FRAMEWORKS),
    "steps": _whole(1),
    "duration": _TIME,
    "timeout": _TIME,
    "hang_timeout": _TIME,
    "memory_limit": _SIZE,
    "threshold": _SLOPE,
    "max_slope": _SLOPE,
    "max_peak": _SIZE,
    "max_gpu_peak": _SIZE,
    "requires": _list_of(_matching(r"\w+(\.\w+)*"), 'modules, such as ["av"]'),
}
SUITE_KEYS: dict[str, Reader] = {
    **SHARED_KEYS,
    "accept": _FINGERPRINTS,
    "cases": _list_of(_text(""), 'names or paths of cases, such as ["ddp-deepcopy", "cases/"]'),
    "targets": _tables,
}
TARGET_KEYS: dict[str, Reader] = {
    "script": _text("train.py"),
    "module": _text("project.train"),
    "args": _arguments,
    "longer": _arguments,
    "step_at": _text("train.py:42"),
    **SHARED_KEYS,
    "expect": _choice("clean", "leak"),
    "ranks": _list_of(_whole(0), "a list such as [0]", may_be_empty=False),
    "process": _choice(*get_args(ProcessKind)),
    "resources": _list_of(
        _choice(*get_args(Resource)),
        "a list of any of " + ", ".join(f'"{name}"' for name in get_args(Resource)),
        may_be_empty=False,
    ),
    "accept": _FINGERPRINTS,
}
# Words that people reach for, and that are not spelt like the key that they mean.
_SYNONYMS = {
    "arguments": "args",
    "command": "script",
    "fingerprints": "accept",
    "ignore": "accept",
    "interpreter": "python",
    "nproc_per_node": "nproc",
    "path": "script",
    "peak": "max_peak",
    "peak_budget": "max_peak",
    "slope": "max_slope",
    "slope_budget": "max_slope",
    "target": "script",
    "verdict": "expect",
    "world_size": "nproc",
}


def read_table(table: Mapping[str, Any], keys: Mapping[str, Reader], place: str) -> dict[str, Any]:
    """`place` is what comes before a key's name in a message, such as `leakrepro.toml: `."""
    values = {}
    for key, value in table.items():
        if key not in keys:
            raise UsageError(f"{place}{key} is an unknown key; {_mend(key, keys)}")
        try:
            values[key] = keys[key](value)
        except _Wanted as wanted:
            shown = str(value).lower() if isinstance(value, bool) else f"{value!r:.80}"
            raise UsageError(f"{place}{key} is {shown}; give {wanted}") from None
    return values


def _mend(key: str, keys: Mapping[str, Reader]) -> str:
    if key in TARGET_KEYS:
        return "it belongs in a target's table, such as [targets.train]"
    if key in SUITE_KEYS:
        return "it belongs above the first target's table"
    meanings = {word: name for word, name in _SYNONYMS.items() if name in keys}
    meanings |= {name: name for name in keys}
    nearest = get_close_matches(key.lower().replace("-", "_"), meanings, n=1)
    return f"did you mean {meanings[nearest[0]]}?" if nearest else f"the keys are {', '.join(keys)}"
