"""ISSUE.md: the bug report, ready to paste."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from importlib.util import decode_source

from leakrepro.analysis.results import Report
from leakrepro.bundle.reproducer import Reproducer
from leakrepro.bundle.sources import is_binary
from leakrepro.minimize.output.header import needs_lines
from leakrepro.probe.secrets.text import MASK
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.report.control_characters import one_line
from leakrepro.report.render import markdown
from leakrepro.report.render.markdown import bullets, escaped, fenced
from leakrepro.report.sections import headlines

# GitHub refuses a longer one.
MAX_LENGTH = 65_536
_SECTION_BYTES = 6_000
_TITLE_LENGTH = 200
_MAX_LISTED = 60
_CODING = re.compile(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+")
_ATTACHED = (
    "The attached zip holds the samples, their charts in `report.html`, `report.json` and "
    "`environment.json`."
)
_REPLAY = (
    " It also holds the reproducer and its `requirements.txt`. With leakrepro installed, "
    "`leakrepro run FILE.zip` runs it, and says whether your machine shows the same."
)


@dataclass(frozen=True)
class Issue:
    report: Report
    reproducer: Reproducer | None
    minimization: Minimization | None
    # What came of running the reproducer.
    check: str
    environment: dict[str, str]
    # NVIDIA's, that must be on the library path.
    wheels: list[str]
    # What a check held against the run, beyond its leaks and its failure.
    complaints: list[str]

    def text(self) -> str:
        report = self.report
        word = f"{'until it failed, ' if report.failure else ''}{report.verdict}".capitalize()
        verdict = f"**{word}:** {escaped(headlines.headline(report))}."
        before = [
            [f"# {escaped(self._title()[:_TITLE_LENGTH])}"],
            ["## To reproduce", *self._steps()],
            ["## Expected", *self._expected()],
            ["## Measured", verdict, *self._signals(), *markdown.measured_blocks(report)],
            markdown.leak_blocks(report),
            markdown.stack_blocks(report),
        ]
        after = [markdown.environment_blocks(self.environment), markdown.note_blocks(report)]
        top, end = ([b for part in parts for b in _fitted(part)] for parts in (before, after))
        end.append(_ATTACHED + (_REPLAY if self.reproducer else ""))
        room = MAX_LENGTH - _size([*top, *end]) - 1000
        return "\n\n".join([*top, *_fitted(self._source(), room), *end]) + "\n"

    def _title(self) -> str:
        report = self.report
        if report.findings:
            title = f"Memory leak: {headlines.leak_statement(report)}"
            return title + "".join(f", keeping {s.type}" for s in report.findings[0].suspects[:1])
        if report.failure:
            return f"{report.failure.kind.capitalize()}: {headlines.failure_line(report.failure)}"
        if self.complaints:
            return self.complaints[0][:1].upper() + self.complaints[0][1:]
        return f"{report.verdict.capitalize()}: {headlines.headline(report)}"

    def _expected(self) -> list[str]:
        ends = " The job runs to its end." if self.report.failure else ""
        blocks = [f"After warm-up, the memory of every rank and worker stays level.{ends}"]
        if self.complaints:
            blocks += [
                "`leakrepro check` expected more, and failed this run:",
                bullets(self.complaints),
            ]
        return blocks

    def _signals(self) -> list[str]:
        signals = dict.fromkeys(f.signal for f in self.report.findings if f.resource == "host")
        if not signals:
            return []
        return [f"What was measured is {' and '.join(signals)}. Page cache is no part of that."]

    def _steps(self) -> list[str]:
        if self.reproducer is None:
            return [escaped(self.check)]
        recipe, files = self.reproducer.recipe, self.reproducer.files.items()
        remarks = [f"{REPRO_FILE} prints each rank's memory, and its growth since the imports."]
        if self.minimization and self.minimization.has_meter:
            remarks = [f"{REPRO_FILE} prints its memory as it goes."]
        if recipe.steps or recipe.duration:
            until = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.duration:.0f} s"
            remarks.append(f"The original was stopped after {until}; stop this one with Ctrl-C.")
        # A minimization has its arguments in its source.
        source = self.reproducer.files[REPRO_FILE] if self.minimization else b""
        if any(MASK in word for word in recipe.args) or f'"{MASK}"'.encode() in source:
            remarks.append(f"A secret in the arguments was replaced by {MASK}.")
        if any(MASK.encode() in text for name, text in files if not name.endswith(".py")):
            remarks.append(f"A secret in its settings was replaced by {MASK}.")
        if left_out := len(self.reproducer.left_out):
            remarks.append(
                f"Files that it uses, such as data, and that are not here: {left_out:,}."
            )
        if small := self.minimization:
            remarks.append(f"It was cut down from {small.original_lines:,} lines to {small.lines}.")
            remarks += needs_lines(small)
        if recipe.uses_launcher and len(self.report.ranks) > recipe.nproc:
            remarks.append(f"The original had {len(self.report.ranks)} ranks, on several nodes.")
        if newer := self.reproducer.newer:
            remarks.append(f"Edited since the measured run: {', '.join(newer[:5])}.")
        return [
            "On Linux, in the unzipped folder, with the packages of `requirements.txt`:",
            fenced(self._library_path() + recipe.command(), "sh"),
            f"**{escaped(self.check)}**",
            bullets(remarks),
        ]

    def _library_path(self) -> str:
        if not self.wheels:
            return ""
        folders = ":".join(f"$site/nvidia/{wheel}/lib" for wheel in self.wheels)
        return (
            """site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')\n"""
            f'export LD_LIBRARY_PATH="{folders}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        )

    def _source(self) -> list[str]:
        if self.reproducer is None:
            return []
        files = self.reproducer.files
        blocks = ["## Reproducer"]
        if len(files) > 1:
            listed = [f"{name} ({len(text.splitlines()):,} lines)" for name, text in files.items()]
            blocks.append(bullets(listed[:_MAX_LISTED] + ["and more"] * (len(files) > _MAX_LISTED)))
        for name, content in files.items():
            text = _as_pasted(name, content)
            if text is None:
                continue
            code = fenced(text, "python" if name.endswith(".py") else "")
            if len(files) > 1:
                summary = f"<summary>{html.escape(one_line(name))}</summary>"
                code = f"<details>{summary}\n\n{code}\n\n</details>"
            blocks.append(code)
        return blocks


def _as_pasted(name: str, content: bytes) -> str | None:
    if is_binary(content):
        return None
    if not name.endswith(".py"):
        return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    try:
        # Whoever pastes it saves it as UTF-8.
        return _CODING.sub(r"\1utf-8", decode_source(content), count=1)
    except (SyntaxError, UnicodeError):
        return None


def _size(blocks: list[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def _fitted(blocks: list[str], room: int = _SECTION_BYTES) -> list[str]:
    """Fits the text to GitHub's limit by whole blocks, since a cut in one could open a fence."""
    kept: list[str] = []
    for block in blocks:
        if _size([*kept, block]) <= room:
            kept.append(block)
    if len(kept) < len(blocks):
        kept.append("*Some of this is too long for an issue. The zip has all of it.*")
    return kept
