"""The figures of a run that budgets, baselines and the history are made of, and their files."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from leakrepro import units
from leakrepro.analysis.results import RankSummary, Report
from leakrepro.analysis.trends.trend import Shape
from leakrepro.errors import UsageError
from leakrepro.record.folder import write_atomically

FORMAT = 1
_LASTING = (Shape.STEADY.value, Shape.PERIODIC.value, Shape.SMALL.value)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Figure:
    rank: int
    process: str
    resource: str
    value: float
    # Of a slope: half its 95% interval, and whether it is growth that goes on.
    margin: float = 0.0
    lasts: bool = False

    @property
    def where(self) -> tuple[int, str, str]:
        return self.rank, self.process, self.resource

    @property
    def owner(self) -> str:
        return f"rank {self.rank}" + (" workers" if self.process == "worker" else "")

    def amount(self, value: float) -> str:
        return units.amount(value, self.resource)


@dataclass(frozen=True)
class Figures:
    # None if no steps were seen; slopes are then by the second.
    steps: int | None
    slopes: list[Figure]
    peaks: list[Figure]
    versions: dict[str, str]

    @property
    def unit(self) -> str:
        return "step" if self.steps else "s"

    def peak(self, resource: str) -> Figure | None:
        return _largest([figure for figure in self.peaks if figure.resource == resource])

    def slope(self) -> Figure | None:
        """The steepest that is in bytes."""
        return _largest([one for one in self.slopes if one.resource not in ("fds", "threads")])


def measure(report: Report, launch: Mapping[str, Any]) -> Figures:
    """`launch` is the run folder's description of the job."""
    steps = max((rank.steps or 0 for rank in report.ranks), default=0) or None
    ranks = [rank for rank in report.ranks if bool(rank.steps) == bool(steps)]
    slopes = sorted((one for rank in ranks for one in _slopes(rank)), key=lambda one: one.value)
    return Figures(
        steps,
        # Of a rank's several GPUs, the steepest stays.
        sorted({one.where: one for one in slopes}.values(), key=lambda one: one.where),
        [peak for rank in report.ranks for peak in _peaks(rank)],
        {"python": launch["python_version"], **launch["packages"]},
    )


def _slopes(rank: RankSummary) -> Iterator[Figure]:
    for row in rank.series:
        margin = (row.interval[1] - row.interval[0]) / 2
        yield Figure(rank.rank, row.process, row.resource, row.slope, margin, row.shape in _LASTING)


def _peaks(rank: RankSummary) -> Iterator[Figure]:
    for process, resource, peak in (
        ("main", "host", rank.peak_rss),
        ("worker", "host", rank.worker_peak_rss),
        ("main", "gpu", rank.gpu_peak),
    ):
        if peak:
            yield Figure(rank.rank, process, resource, peak)


def _largest(figures: list[Figure]) -> Figure | None:
    return max(figures, key=lambda figure: figure.value, default=None)


def figures_from(record: Any) -> Figures:
    """The reverse of `asdict`."""
    return Figures(
        None if record["steps"] is None else int(record["steps"]),
        [_figure_from(one) for one in record["slopes"]],
        [_figure_from(one) for one in record["peaks"]],
        {name: str(version) for name, version in record["versions"].items()},
    )


def _figure_from(record: Any) -> Figure:
    value, margin = float(record["value"]), float(record["margin"])
    if not math.isfinite(value + margin):
        raise ValueError(value)
    where = int(record["rank"]), str(record["process"]), str(record["resource"])
    return Figure(*where, value, margin, bool(record["lasts"]))


def save(path: Path, kind: str, **content: object) -> None:
    write_atomically(path, json.dumps({"kind": kind, "format": FORMAT, **content}, indent=1) + "\n")


def load(path: Path, kind: str, read: Callable[[Any], _T], mend: str) -> _T:
    """Whatever `read` trips over in the file becomes one line, which ends in `mend`."""
    try:
        record = json.loads(path.read_bytes())
        if record["kind"] != kind:
            raise ValueError(record["kind"])
        if record["format"] > FORMAT:
            raise UsageError(
                f"{path} is a {kind} of format {record['format']}, and this leakrepro reads "
                f"up to {FORMAT}; upgrade leakrepro"
            )
        return read(record)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); {mend}") from None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise UsageError(f"{path} is damaged, or is no {kind} of leakrepro's; {mend}") from None
