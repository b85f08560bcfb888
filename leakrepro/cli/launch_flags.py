"""The flags that say how a job is started and stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from leakrepro.launch.options import Options

_Command = TypeVar("_Command", bound=Callable[..., Any])

_MEASURING_FLAGS = (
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
    click.option(
        "--hang-timeout", metavar="TIME", help="With no step for this long, say who waits for whom."
    ),
    click.option(
        "--memory-limit", metavar="SIZE|off", help="Stop the job when it holds this much on a node."
    ),
)
_STARTING_FLAGS = (
    click.option(
        "--nproc",
        "--nproc-per-node",
        "--nproc_per_node",
        "nproc",
        default=1,
        show_default=True,
        help="Number of ranks on this node.",
    ),
    click.option("--python", metavar="PATH", help="The job's interpreter. It needs no leakrepro."),
    click.option("--framework", metavar="torch|oneflow|none", help="[default: from the imports]"),
    click.option("--steps", type=int, metavar="N", help="Stop the job after N steps."),
    click.option("--duration", metavar="TIME", help="Stop the job after this long, such as 10m."),
)
# The fields of `Nodes`: each one's type, what it takes, and its help.
_NODE_FIELDS = {
    "nnodes": (str, "N|MIN:MAX", "Number of nodes."),
    "node_rank": (int, "N", "This node's number."),
    "rdzv_endpoint": (str, "HOST:PORT", "Where the nodes meet."),
    "rdzv_backend": (str, "NAME", "As for torchrun."),
    "rdzv_id": (str, "ID", "As for torchrun."),
    "rdzv_conf": (str, "KEY=VALUE,...", "As for torchrun."),
    "master_addr": (str, "HOST", "As for torchrun."),
    "master_port": (int, "PORT", "As for torchrun."),
    "local_addr": (str, "HOST", "As for torchrun."),
    "max_restarts": (int, "N", "As for torchrun."),
    "monitor_interval": (float, "SECONDS", "As for torchrun."),
}


def _node_flags() -> Iterator[Callable[[Any], Any]]:
    for name, (kind, metavar, text) in _NODE_FIELDS.items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        yield click.option(*spellings, name, type=kind, metavar=metavar, help=text)


def launch_flags(command: _Command, nodes: bool = True) -> _Command:
    """Add the flags to a command, which hands their values to `read_flags`."""
    return _add([*_STARTING_FLAGS, *_MEASURING_FLAGS, *(_node_flags() if nodes else ())], command)


def measuring_flags(command: _Command) -> _Command:
    """Add the flags that also serve a command which does not start the job itself."""
    return _add(_MEASURING_FLAGS, command)


def _add(flags: Sequence[Callable[[Any], Any]], command: _Command) -> _Command:
    for flag in reversed(flags):
        command = flag(command)
    return command


def read_flags(
    *,
    threshold: str,
    no_inspect: bool,
    duration: str | None = None,
    hang_timeout: str | None = None,
    memory_limit: str | None = None,
    **rest: Any,
) -> Options:
    from leakrepro.launch.nodes import Nodes
    from leakrepro.launch.options import Options
    from leakrepro.units import parse_duration, parse_size

    nodes = {name: rest.pop(name, None) for name in _NODE_FIELDS}
    is_off = memory_limit == "off"
    return Options(
        duration=None if duration is None else parse_duration(duration),
        threshold=parse_size(threshold),
        inspect=not no_inspect,
        hang_timeout=None if hang_timeout is None else parse_duration(hang_timeout),
        memory_limit=None if memory_limit is None or is_off else parse_size(memory_limit),
        guards_machine=not is_off,
        nodes=Nodes(**{name: value for name, value in nodes.items() if value is not None}),
        **rest,
    )
