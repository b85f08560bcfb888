"""The keys of a suite's tables, each with its type and the spellings that it accepts."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypedDict, get_args

from msgspec import Meta

from leakrepro.analysis.results import ProcessKind
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.probe.resources import RESOURCES
from leakrepro.units import parse_duration, parse_size
from leakrepro.user_values import BadValue, Wanted, convert, key_types, one_of


def _quoted(choices: Any, separator: str) -> str:
    return separator.join(f'"{choice}"' for choice in choices)


def _text(example: str) -> Wanted:
    return Wanted(f'text in quotes, such as "{example}"', os.fspath)


def _choice(*choices: str) -> Wanted:
    return Wanted(_quoted(choices, " or "), lambda word: one_of(choices, str.lower(word)))


def _quantity(words: str, parse: Any) -> Wanted:
    return Wanted(words, lambda value: value if type(value) in (int, float) else parse(str(value)))


def _parse_slope(text: str) -> float:
    return parse_size(re.sub(r"(/|\sper\s)\s*step\s*$", "", text))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, (list, tuple)) else [value]


def _resources(value: Any) -> list[str]:
    return [one_of(RESOURCES, str.lower(name)) for name in _as_list(value)]


def _arguments(value: Any) -> Any:
    words = shlex.split(value) if isinstance(value, str) else value
    if not isinstance(words, (list, tuple)):
        return words
    return [str(w) if type(w) in (int, float) or isinstance(w, os.PathLike) else w for w in words]


_Text = Annotated[str, Meta(pattern=r"^\s*[^\s\0][^\0]*\Z")]
_Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
_Count = Annotated[int, Meta(ge=1), Wanted("a whole number without quotes, 1 or more")]
_Size = Annotated[_Positive, _quantity('a size such as "512MiB", "1.5 GB" or "64k"', parse_size)]
_Time = Annotated[_Positive, _quantity('a time such as "90s", "10m" or "1h30m"', parse_duration)]
_Slope = Annotated[
    float,
    Meta(ge=0, le=sys.float_info.max),
    _quantity('bytes a step, such as "2KiB"', _parse_slope),
]
_Arguments = Annotated[
    list[Annotated[str, Meta(pattern=r"^[^\0]*\Z")]],
    Wanted('a list such as ["--lr", "0.1"]', _arguments),
]
_Fingerprints = Annotated[
    list[Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]],
    Wanted('fingerprints as a failure prints them, such as ["3f9c0a1b27de"]', _as_list),
]
_Module = Annotated[str, Meta(pattern=r"^\w+(\.\w+)*\Z")]


class SharedKeys(TypedDict, total=False):
    """The keys of a target that may also stand at the top of the suite, as defaults."""

    nproc: _Count
    python: Annotated[_Text, _text(".venv/bin/python")]
    framework: Annotated[str, _choice(*FRAMEWORKS)]
    steps: _Count
    duration: _Time
    timeout: _Time
    hang_timeout: _Time
    memory_limit: _Size
    threshold: _Slope
    max_slope: _Slope
    max_peak: _Size
    max_gpu_peak: _Size
    requires: Annotated[list[_Module], Wanted('modules, such as ["av"]', _as_list)]


class SuiteKeys(SharedKeys, total=False):
    """The keys at the top of a suite."""

    accept: _Fingerprints
    cases: Annotated[
        list[_Text],
        Wanted('names or paths of cases, such as ["ddp-deepcopy", "cases/"]', _as_list),
    ]
    targets: Annotated[
        dict[str, dict[str, Any]], Wanted("each target a table of its own, such as [targets.train]")
    ]


class _ProgramKeys(TypedDict, total=False):
    script: Annotated[_Text, _text("train.py")]
    module: Annotated[_Text, _text("project.train")]
    args: _Arguments
    longer: _Arguments
    step_at: Annotated[_Text, _text("train.py:42")]


class TargetKeys(_ProgramKeys, SharedKeys, total=False):
    """The keys of one target's table."""

    expect: Annotated[str, _choice("clean", "leak")]
    ranks: Annotated[
        list[Annotated[int, Meta(ge=0)]], Meta(min_length=1), Wanted("a list such as [0]", _as_list)
    ]
    process: Annotated[str, _choice(*get_args(ProcessKind))]
    resources: Annotated[
        list[str],
        Meta(min_length=1),
        Wanted(f"a list of any of {_quoted(RESOURCES, ', ')}", _resources),
    ]
    accept: _Fingerprints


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


def read_table(table: Mapping[str, Any], keys: type, place: str) -> dict[str, Any]:
    """Checks and converts a table's values. `keys` is one of the classes above.

    `place` is what comes before a key's name in a message, such as `leakrepro.toml: `.
    """
    types, values = key_types(keys), {}
    for key, value in table.items():
        if key not in types:
            raise UsageError(f"{place}{key} is an unknown key; {_mend(key, types)}")
        try:
            values[key] = convert(value, types[key])
        except BadValue as wanted:
            shown = str(value).lower() if isinstance(value, bool) else f"{value!r:.80}"
            raise UsageError(f"{place}{key} is {shown}; give {wanted}") from None
    return values


def _mend(key: str, keys: Mapping[str, object]) -> str:
    if key in key_types(TargetKeys):
        return "it belongs in a target's table, such as [targets.train]"
    if key in key_types(SuiteKeys):
        return "it belongs above the first target's table"
    meanings = {word: name for word, name in _SYNONYMS.items() if name in keys}
    meanings |= {name: name for name in keys}
    nearest = get_close_matches(key.lower().replace("-", "_"), meanings, n=1)
    return f"did you mean {meanings[nearest[0]]}?" if nearest else f"the keys are {', '.join(keys)}"
