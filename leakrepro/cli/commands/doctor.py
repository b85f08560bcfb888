"""`leakrepro doctor`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError


@click.command()
@click.option("--python", metavar="PATH", help="The job's interpreter.  [default: this one]")
@click.option("--out", metavar="DIR", help="Keep the test runs' folders there.")
@click.option("--json", "as_json", is_flag=True, help="Print the checks alone, as JSON.")
def doctor(python: str | None, out: str | None, as_json: bool) -> int:
    """Say what can be measured here, and prove it with planted leaks.

    Exits with 0 if every signal that this machine has was read back, 1 if one was not, and 2 for
    bad input. What the machine lacks is listed with its mend, and does not change the exit code.
    """
    import shutil

    from leakrepro.doctor import text
    from leakrepro.doctor.examine import Examination
    from leakrepro.doctor.results import exit_code

    if out == "":
        raise UsageError("--out is empty; give the path of a new folder")
    examination = Examination(python, None if out is None else Path(out))
    stdout = Forgiving.around(sys.stdout)
    width = shutil.get_terminal_size((0, 0)).columns

    def say(line: str) -> None:
        if not as_json:
            print(line, file=stdout, flush=True)

    say(text.heading(examination.interpreter))
    checks = examination.run(lambda check: say(text.rows(check, width)))
    say(text.summary(checks))
    if as_json:
        print(text.as_json(examination.interpreter, checks), file=stdout, flush=True)
    return exit_code(checks)
