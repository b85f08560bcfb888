"""Stores each target's figures as a baseline, and finds where a later run is worse."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from leakrepro.check.slopes_and_peaks import Figure, Figures
from leakrepro.experiment.rates import BETWEEN_RUNS
from leakrepro.record.formats import FileFormat

# Smaller rises happen from run to run anyway.
LEAST_SLOPE_BYTES = 512
PEAK_NOISE, LEAST_PEAK_BYTES = 0.05, 16 * 1024**2


@dataclass(frozen=True)
class _Baseline:
    targets: dict[str, Figures]


_FILE = FileFormat("baseline", _Baseline, version=1, stores_kind=True, indent=1)


def read_baseline(path: Path, may_be_new: bool = False) -> dict[str, Figures]:
    """Each target's figures, by its name."""
    if not may_be_new:
        mend = "restore it, or remove it" if os.path.isfile(path) else "check the path"
        return _FILE.read(path, f"{mend}; --update-baseline writes a new one").targets
    if not os.path.exists(path):
        return {}
    return _FILE.read(path, "restore it, or give a path that is not in use").targets


def update_baseline(path: Path, measured: Mapping[str, Figures]) -> None:
    """Writes the measured targets' figures. The other targets keep those that they had."""
    targets = {**read_baseline(path, may_be_new=True), **measured}
    _FILE.write(path, _Baseline({name: targets[name] for name in sorted(targets)}))


def regressions(now: Figures, then: Figures) -> Iterator[str]:
    """A line for each slope or peak that is worse `now` than it was `then`."""
    if now.unit != then.unit:
        yield f"its slopes are per {then.unit}, and these per {now.unit}; update it"
        return
    slopes = {one.where: one for one in then.slopes}
    known = {one.rank for one in then.slopes}
    for one in now.slopes:
        # A counted resource has a figure only while it leaks.
        before = slopes.get(one.where) or replace(one, value=0.0, margin=0.0)
        if one.rank in known and one.lasts and _is_steeper(one, before):
            yield (
                f"{one.owner} {one.resource} slope is "
                f"{one.amount(one.value)}/{now.unit}, up from {one.amount(before.value)}/{now.unit}"
            )

    peaks = {one.where: one.value for one in then.peaks}
    extra_steps = max((now.steps or 0) - (then.steps or 0), 0)
    for one in now.peaks:
        if one.where not in peaks:
            continue
        leak = slopes.get(one.where)
        rate = leak.value if leak and leak.lasts else 0
        # A known leak that runs for longer peaks higher, and is no worse for that.
        usual = peaks[one.where] + rate * extra_steps
        # The holes between leaked blocks cost RSS too: in some runs nothing, in others as much.
        holes = rate * (now.steps or 0) if one.resource == "host" else 0
        if one.value > usual + holes + max(PEAK_NOISE * usual, LEAST_PEAK_BYTES):
            yield (
                f"{one.owner} {one.resource} peak is "
                f"{one.amount(one.value)}, up from {one.amount(peaks[one.where])}"
            )


def _is_steeper(now: Figure, then: Figure) -> bool:
    least = 0 if now.is_count else LEAST_SLOPE_BYTES
    return BETWEEN_RUNS.is_faster(now.value, max(then.value, 0), least, now.margin + then.margin)


def version_changes(now: Figures, then: Figures) -> list[str]:
    old, new = then.versions, now.versions
    changes = [
        f"{name} {old[name]} -> {new[name]}"
        for name in sorted(old.keys() & new.keys())
        if old[name] != new[name]
    ]
    changes += [f"{name} {new[name]} added" for name in sorted(new.keys() - old.keys())]
    changes += [f"{name} {old[name]} removed" for name in sorted(old.keys() - new.keys())]
    return changes
