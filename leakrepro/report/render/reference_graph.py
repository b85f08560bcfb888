"""Draws what holds the top suspect, with objgraph.

The job's objects are gone by now, so objgraph is given stand-ins that are linked in the same way.
"""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
from pathlib import Path

from leakrepro import units
from leakrepro.analysis.results import Finding, Report
from leakrepro.errors import UsageError
from leakrepro.report.control_characters import one_line

_DOT = (".dot", ".gv")
_IMAGES = (".svg", ".png", ".pdf")


def check_graph_path(path: Path, run_folder: Path | None) -> None:
    """Before the run, so that a slip does not cost one."""
    if path.suffix not in (*_DOT, *_IMAGES):
        raise UsageError(f"--graph is {path}; give a name that ends in .dot, .svg, .png or .pdf")
    in_run_folder = run_folder is not None and path.parent.absolute() == run_folder.absolute()
    if path.is_dir() or not (in_run_folder or os.access(path.parent, os.W_OK | os.X_OK)):
        raise UsageError(f"--graph cannot write {path}; give a file in a writable folder")


def draw_graph(report: Report, path: Path) -> str:
    """Returns a line that says what was written."""
    finding = next((f for f in report.findings if any(s.chain for s in f.suspects)), None)
    if finding is None:
        return "No graph was drawn: no suspect has a holder."
    source = _dot(finding)
    program = shutil.which("dot")
    if path.suffix in _IMAGES and program:
        command = [program, f"-T{path.suffix[1:]}"]
        drawn = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
        if not drawn.returncode:
            path.write_bytes(drawn.stdout)
            return f"Graph: {path}"
    written = path if path.suffix in _DOT else path.with_name(path.name + ".dot")
    written.write_text(source, encoding="utf-8")
    return f"Graph: {written}" + ("" if written == path else " (an image needs Graphviz's dot)")


class _StandIn(dict[str, object]):
    caption = ""


def _dot(finding: Finding) -> str:
    import objgraph

    held = [suspect for suspect in finding.suspects if suspect.chain]
    top = held[0]
    nodes: dict[tuple[tuple[str, str], ...], _StandIn] = {}

    def add(chain: list[tuple[str, str]]) -> _StandIn:
        holder = None
        for length, (step, kind) in enumerate(chain, start=1):
            node = nodes.setdefault(tuple(chain[:length]), _StandIn())
            if not node.caption:
                name = step.strip(" .->") or "__main__"
                node.caption = "\n".join(map(one_line, filter(None, [name, kind])))
                if holder is not None:
                    holder[f"_{len(holder)}"] = node
            holder = node
        return node

    # Suspects that hang from the same root are drawn around the top one.
    for suspect in (one for one in held if one.chain[0][0] == top.chain[0][0]):
        end = add(suspect.chain)
        ends = {kind: suspect.chain[: at + 1] for at, (_, kind) in enumerate(suspect.chain)}
        for *way, (_, kind) in suspect.other_chains:
            holder = add(way)
            holder[f"_{len(holder)}"] = add(ends.get(kind, suspect.chain))
        size = units.amount(suspect.per_step or 0, finding.resource)
        facts = [suspect.detail, f"{size} a step", *suspect.sites[:1]]
        end.caption += "".join(f"\n{one_line(f)}" for f in facts if f)

    output = io.StringIO()
    objgraph.show_refs(
        [node for chain, node in nodes.items() if len(chain) == 1],
        max_depth=4 * max(map(len, nodes)),  # deeper than needed, which keeps its shading light
        filter=lambda one: isinstance(one, _StandIn),
        highlight=lambda one: one is nodes[tuple(top.chain)],
        extra_node_attrs=lambda one: {"label": one.caption},
        output=output,
    )
    # objgraph names each node and edge after the stand-in itself, which says nothing.
    source = re.sub(r'label="_StandIn\\n\d+ items", ', "", output.getvalue())
    return re.sub(r' \[label="_\d+",weight=2\]', "", source)
