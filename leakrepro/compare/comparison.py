"""A comparison as plain data: a row for each setting, and how it differs from another."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from leakrepro.compare.measurements import Measured, RunVariant
from leakrepro.experiment.rates import Spread
from leakrepro.launch.frameworks import PLAIN

FORMAT = 1


@dataclass
class RowFigure(Spread):
    """One quantity over a row's repeats. The field names are those of compare.json."""

    # Of the medians, from the row that it is set against.
    difference: float | None = None
    # None if there are too few repeats to tell.
    noise: bool | None = None


@dataclass
class ComparisonRow:
    """The repeats of one setting, and their figures."""

    number: int
    # What sets it apart from the other rows, other than its ranks.
    label: list[str]
    variant: RunVariant
    nproc: int
    runs: list[Measured]
    figures: dict[str, RowFigure] = field(default_factory=dict)
    against: int | None = None
    scaling_efficiency: float | None = None
    # Whether it differs from 1 by no more than the repeats do.
    scaling_noise: bool | None = None

    @property
    def outcomes(self) -> dict[str, int]:
        return dict(Counter(run.outcome for run in self.runs).most_common())

    @property
    def is_whole(self) -> bool:
        return any(run.is_whole for run in self.runs)

    @property
    def counted_runs(self) -> list[Measured]:
        """The runs that give the figures: the whole ones, or all if none is whole."""
        return [run for run in self.runs if run.is_whole] or self.runs


def make_rows(groups: dict[tuple[Path, RunVariant, int], list[Measured]]) -> list[ComparisonRow]:
    """A row for each group, set against the first with its ranks, or its like with the fewest."""
    keys = list(groups)
    rows = [
        ComparisonRow(number, _label(key, keys), key[1], key[2], runs)
        for number, (key, runs) in enumerate(groups.items(), 1)
    ]
    for row in rows:
        counted = row.counted_runs
        for name in dict.fromkeys(name for run in counted for name in run.figures):
            values = [run.figures[name] for run in counted if name in run.figures]
            row.figures[name] = RowFigure(
                statistics.median(values), min(values), max(values), len(values)
            )
    whole = [row for row in rows if row.is_whole]
    for row in whole:
        same_ranks = next(other for other in whole if other.nproc == row.nproc)
        alike = [other for other in whole if other.variant == row.variant]
        fewest_ranks = min(alike, key=lambda other: other.nproc)
        if len({other.nproc for other in alike}) == len(alike) > 1:
            _scale_from(row, fewest_ranks)
        others = (other for other in (same_ranks, fewest_ranks) if other is not row)
        if other := next(others, None):
            _set_against(row, other)
    return rows


def _label(
    key: tuple[Path, RunVariant, int], keys: list[tuple[Path, RunVariant, int]]
) -> list[str]:
    folder, variant, _ = key
    variants = {other for _, other, _ in keys}
    label = [variant.target]
    if len({other.framework for other in variants}) > 1:
        is_plain = variant.framework == PLAIN.name
        label.append("no framework" if is_plain else variant.framework)
    # The interpreter and the variables are left out where they only follow the framework.
    kin = [other for other in variants if other.framework == variant.framework]
    if len({other.python for other in kin}) > 1:
        label.append(variant.python)
    label += [one for one in variant.variables if any(one not in other.variables for other in kin)]
    if len({other.args for other in variants}) > 1:
        label.append(variant.args)
    if sum(other[1:] == key[1:] for other in keys) > 1:
        label.append(f"in {folder}")
    return [part for part in label if part]


def _scale_from(row: ComparisonRow, base: ComparisonRow) -> None:
    mine, theirs = (one.figures.get("step_seconds") for one in (row, base))
    if mine and theirs:
        row.scaling_efficiency = theirs.median / mine.median
        row.scaling_noise = row is not base and mine.is_within_noise_of(theirs)


def _set_against(row: ComparisonRow, other: ComparisonRow) -> None:
    row.against = other.number
    for name, mine in row.figures.items():
        if theirs := other.figures.get(name):
            mine.difference = mine.median - theirs.median
            mine.noise = mine.is_within_noise_of(theirs)


def to_json(rows: list[ComparisonRow]) -> str:
    listed = [
        {
            "row": row.number,
            **asdict(row.variant),
            "nproc": row.nproc,
            "outcomes": row.outcomes,
            "against": row.against,
            "scaling_efficiency": row.scaling_efficiency,
            "scaling_noise": row.scaling_noise,
            "figures": {name: asdict(figure) for name, figure in row.figures.items()},
            "runs": [
                {"folder": str(run.folder), "outcome": run.outcome, "figures": run.figures}
                for run in row.runs
            ],
        }
        for row in rows
    ]
    return json.dumps({"format": FORMAT, "rows": listed}, indent=2, allow_nan=False)
