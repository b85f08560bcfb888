"""Turns Vega-Lite definitions into an offline page or a PNG.

A chart is a single or layered view with a `height`. It names no width, background or text colour:
the page fits it to the window and to light or dark, and the PNG stacks the same definitions.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakrepro.record.folder import write_atomically
from leakrepro.report.control_characters import inert

if TYPE_CHECKING:
    import jinja2

Chart = dict[str, Any]

# Each can be told from the others, and from a light or a dark background.
COLOURS = ("#2f81f7", "#d9930d", "#1fa37a", "#a371f7", "#db61a2", "#2aa9c4", "#8a9a1b", "#b0764a")
RED, GREY = "#e5484d", "#8b949e"
_PNG_WIDTH = 720
_LONGEST_SECONDS = 120
_SCRIPT = "sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"
_PNG = "sys.stdout.buffer.write(vl_convert.vegalite_to_png(sys.stdin.read(), scale=2))"


class DrawingError(Exception):
    """The chart library failed; the message says how."""


def chart_page(title: str, charts: Sequence[Chart], paragraphs: Sequence[str] = ()) -> str:
    """One file that needs no network: a heading, some sentences, and the charts below them."""
    return render("charts.html", title=title, charts=charts, paragraphs=paragraphs)


def chart_png(charts: Sequence[Chart]) -> bytes:
    stacked = {
        "vconcat": [{**chart, "width": _PNG_WIDTH} for chart in charts],
        "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}},
        "padding": 16,
        "config": {**_theme("#1f2328", "#59636e", "#e6e9ed"), "background": "white"},
    }
    return _convert(_PNG, json.dumps(stacked, allow_nan=False))


def render(template: str, **values: object) -> str:
    themes = {
        "light": _theme("#1f2328", "#59636e", "#e6e9ed"),
        "dark": _theme("#e6edf3", "#9198a1", "#2a313c"),
    }
    return _templates().get_template(template).render(themes=themes, library=_library, **values)


def _theme(ink: str, faint: str, grid: str) -> dict[str, Any]:
    labels = {"labelColor": faint, "titleColor": faint, "labelFontSize": 11, "titleFontSize": 11}
    lines = {"gridColor": grid, "domainColor": grid, "tickColor": grid}
    return {
        "background": "transparent",
        "font": "system-ui, Liberation Sans, Arial, sans-serif",
        "view": {"stroke": None},
        "axis": {**labels, **lines, "titleFontWeight": "normal", "tickCount": 5},
        "legend": {**labels, "orient": "bottom", "title": None, "labelLimit": 240, "offset": 8},
        "title": {"color": ink, "subtitleColor": faint, "anchor": "start", "offset": 10},
        "text": {"color": faint},
        "range": {"category": list(COLOURS)},
    }


@functools.cache
def _templates() -> jinja2.Environment:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leakrepro.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: inert(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return templates


@functools.cache
def _library() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Building it takes seconds, so it is kept."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = Path(home, "leakrepro", f"vega-{version('vl-convert-python')}.js")
    with contextlib.suppress(OSError, ValueError):
        if script := kept.read_text(encoding="utf-8"):
            return script
    script = _convert(_SCRIPT).decode()
    with contextlib.suppress(OSError):
        if kept.is_absolute():
            kept.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(kept, script)
    return script


def _convert(statement: str, text: str = "") -> bytes:
    """In a process of its own: vl-convert's V8 aborts under `ulimit -v`, and starts threads."""
    try:
        done = subprocess.run(
            [sys.executable, "-c", f"import sys, vl_convert; {statement}"],
            input=text.encode(),
            capture_output=True,
            cwd="/",  # the user's folder may shadow a module
            timeout=_LONGEST_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DrawingError(f"vl-convert did not run ({type(error).__name__})") from None
    if done.returncode:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if line.strip()]
        cause = next((line for line in reversed(lines) if "rror" in line), done.returncode)
        raise DrawingError(f"vl-convert failed ({cause})")
    return done.stdout
