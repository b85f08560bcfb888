"""Sizes, durations and lists of ranks, as people type and read them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from leakrepro.errors import UsageError
from leakrepro.probe.resources import RESOURCES

_PREFIXES = "kmgt"
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> float:
    """Bytes. `kB` and `MB` are decimal; `KiB`, `MiB` and a bare `k` or `M` are binary."""
    found = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(i?))?(b?)", text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} is not a size; write it like 512, 64k, 1.5GB or 2MiB")
    number, prefix, binary, suffix = found.groups()
    base = 1000 if suffix and not binary else 1024
    return float(float(number) * base ** (_PREFIXES.index(prefix) + 1 if prefix else 0))


def parse_duration(text: str) -> float:
    """Seconds."""
    part = _NUMBER + r"\s*(ms|min|[smhd]|$)\s*"
    lowered = text.strip().lower()
    if not re.fullmatch(f"(?:{part})+", lowered):
        raise UsageError(f"{text!r} is not a duration; write it like 90, 45s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit or "s"] for number, unit in re.findall(part, lowered))


def number(value: float) -> str:
    """About three significant digits."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def size_unit(value: float) -> tuple[str, int]:
    """The unit in which `size` writes this many bytes, and the bytes in one of that unit."""
    for power, unit in enumerate(("B", "KiB", "MiB", "GiB")):
        if abs(value) < 999.5 * 1024**power:
            return unit, 1024**power
    return "TiB", 1024**4


def size(value: float) -> str:
    unit, scale = size_unit(value)
    return f"{round(value) if scale == 1 else number(value / scale)} {unit}"


def amount(value: float, resource: str) -> str:
    """A quantity of a resource, with its unit."""
    row = RESOURCES[resource]
    if not row.is_count:
        return size(value)
    figure = number(value)
    return f"{figure} {row.unit}{'' if figure == '1' else 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{number(round(seconds / length, 1))} {unit}"
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def round_figure(value: float, digits: int = 3) -> int:
    return int(float(f"{value:.{digits}g}"))


def name_ranks(ranks: Iterable[int], noun: str = "rank") -> str:
    """Such as "rank 3" or "ranks 0-5, 7"."""
    numbers = sorted(set(ranks))
    parts: list[str] = []
    for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    return (f"{noun} " if len(numbers) == 1 else f"{noun}s ") + ", ".join(parts)
