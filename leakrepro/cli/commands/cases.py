"""`leakrepro cases`."""

from __future__ import annotations

import click


@click.command()
@click.argument("name", required=False)
def cases(name: str | None) -> None:
    """List the cases, or print the script of the one called NAME."""
    from leakrepro.suite.cases import find_case, library
    from leakrepro.units import name_ranks

    if name:
        click.echo(find_case(name).path.read_text(encoding="utf-8"), nl=False)
        return
    for case in library().values():
        where = "every rank" if case.ranks is None else name_ranks(case.ranks)
        click.echo(f"{click.style(case.name, bold=True)}  ({case.framework}, {case.fidelity})")
        click.echo(f"    {case.summary}")
        click.echo(f"    Expected: {case.kind} {case.verdict} on {where}; clean with --fixed.")
