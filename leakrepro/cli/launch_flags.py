"""The flags that say how a job is started and stopped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from leakrepro.launch.options import Options

_Command = TypeVar("_Command", bound=Callable[..., Any])

_FLAGS = (
    click.option("--nproc", default=1, show_default=True, help="Number of ranks."),
    click.option("--python", metavar="PATH", help="The job's interpreter. It needs no leakrepro."),
    click.option("--framework", metavar="torch|oneflow|none", help="[default: from the imports]"),
    click.option("--steps", type=int, metavar="N", help="Stop the job after N steps."),
    click.option("--duration", metavar="TIME", help="Stop the job after this long, such as 10m."),
    click.option("--step-at", metavar="FILE:LINE", help="Count a step whenever this line runs."),
    click.option(
        "--threshold",
        metavar="SIZE",
        default="1KiB",
        show_default=True,
        help="Least leak, per step.",
    ),
    click.option(
        "--no-inspect", is_flag=True, help="Only count: do not look for what is retained."
    ),
)


def launch_flags(command: _Command) -> _Command:
    """Add the flags to a command, which hands their values to `read_flags`."""
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def read_flags(*, duration: str | None, threshold: str, no_inspect: bool, **rest: Any) -> Options:
    from leakrepro.launch.options import Options
    from leakrepro.units import parse_duration, parse_size

    return Options(
        duration=None if duration is None else parse_duration(duration),
        threshold=parse_size(threshold),
        inspect=not no_inspect,
        **rest,
    )
