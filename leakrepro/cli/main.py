"""The entry point, and the only place that prints errors."""

from __future__ import annotations

import sys
from typing import NoReturn

import click

from leakrepro.cli.commands import all_commands
from leakrepro.errors import UsageError
from leakrepro.report.control_characters import one_line

BAD_USAGE = 2
INTERRUPTED = 130


@click.group(commands=all_commands(), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="leakrepro")
def leakrepro() -> None:
    """Find which rank of a PyTorch or OneFlow job leaks memory, and how fast."""


def main() -> NoReturn:
    try:
        code = leakrepro.main(sys.argv[1:] or ["--help"], "leakrepro", standalone_mode=False)
    except UsageError as error:
        _refuse(str(error))
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "leakrepro"
        mend = f"See `{command} --help`"
        if isinstance(error, click.NoSuchOption) and command.endswith(
            (" run", " minimize", " watch")
        ):
            mend += "; your program's own arguments go after --"
        _refuse(f"{error.format_message()} {mend}.")
    except click.Abort:
        sys.exit(INTERRUPTED)
    sys.exit(code or 0)


def _refuse(message: str) -> NoReturn:
    click.echo(f"leakrepro: {one_line(message)}", err=True)
    sys.exit(BAD_USAGE)
