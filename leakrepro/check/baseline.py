"""The figures of a good night, and what counts as worse than them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from leakrepro.check.figures import Figure, Figures, figures_from, load, save

KIND = "baseline"
# What varies from run to run, beyond a slope's own interval: a share, and at least this much.
SLOPE_NOISE, LEAST_SLOPE_BYTES = 0.1, 512
PEAK_NOISE, LEAST_PEAK_BYTES = 0.05, 16 * 1024**2


def read_baseline(path: Path, may_be_new: bool = False) -> dict[str, Figures]:
    if may_be_new and not os.path.exists(path):
        return {}
    return load(
        path,
        KIND,
        lambda record: {name: figures_from(one) for name, one in record["targets"].items()},
        "give a path that is not in use" if may_be_new else "--update-baseline writes a new one",
    )


def update_baseline(path: Path, measured: Mapping[str, Figures]) -> None:
    """Targets that were not measured keep the figures that they had."""
    targets = {**read_baseline(path, may_be_new=True), **measured}
    save(path, KIND, targets={name: asdict(targets[name]) for name in sorted(targets)})


def regressions(now: Figures, then: Figures) -> Iterator[str]:
    if now.unit != then.unit:
        yield f"its slopes are per {then.unit}, and these per {now.unit}; update it"
        return
    slopes = {one.where: one for one in then.slopes}
    known = {one.rank for one in then.slopes}
    for one in now.slopes:
        # Descriptors and threads have a figure only while they leak.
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
    least = 0 if now.resource in ("fds", "threads") else LEAST_SLOPE_BYTES
    usual = max(then.value, 0)
    return now.value - now.margin > usual + then.margin + max(SLOPE_NOISE * usual, least)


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
