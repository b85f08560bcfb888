"""Runs the target once in a workspace, leaving out statements whose writes are refused."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from leakrepro.analysis.results import Failure, Report
from leakrepro.experiment.job import Job, report_on
from leakrepro.experiment.project_files import Files
from leakrepro.experiment.workspace import Workspace, is_refusal
from leakrepro.minimize.oracle.trial_runner import TrialRunner
from leakrepro.minimize.original.early_stop import EarlyStop
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import Project
from leakrepro.minimize.syntax.tree import walk
from leakrepro.probe.settings import rank_log
from leakrepro.probe.trial.messages import read_lines
from leakrepro.record.folder import log_tail
from leakrepro.record.run import read_run

_MOST_LEFT_OUT = 12
_FRAME = re.compile(r'File "(.+)", line (\d+)')
# What follows from a statement that is no longer there.
_MISSES_SOMETHING = re.compile(r"\b(NameError|UnboundLocalError|FileNotFoundError)\b")


@dataclass(frozen=True)
class _Omission:
    """A statement that `pass` stands in for."""

    name: str
    line: int
    # The file's new content.
    source: bytes


@dataclass(frozen=True)
class _Attempt:
    original: Original
    project: Project
    workspace: Workspace
    run: Path


def first_run(
    runner: TrialRunner, files: Files, root: Path, out: Path, say: Callable[[str], None]
) -> tuple[Original, Project]:
    sources: dict[str, bytes] = {}
    best = attempt = _attempt(runner, files, sources, root, out)
    for _ in range(_MOST_LEFT_OUT):
        failure = attempt.original.report.failure
        if failure is None or not _may_be_the_guards(failure, attempt, is_edited=bool(sources)):
            break
        omission = next(_omissions(failure, attempt.project.home), None)
        if omission is None:
            break
        say(
            f"{omission.name}:{omission.line} failed with its writes held back "
            f"({failure.message}). Starting again without that statement; "
            "--writable DIR would allow a write."
        )
        sources[omission.name] = omission.source
        attempt = _attempt(runner, files, sources, root, runner.new_folder() / "run")
        if _tells_more(attempt.original.report, best.original.report):
            best = attempt
    original = best.original
    if best.run != out:
        shutil.rmtree(out)
        shutil.move(best.run, out)
        original = replace(original, report=report_on(out))
    runner.plan = replace(runner.plan, uses_launcher=read_run(out).needs_launcher)
    return original, best.project


def _attempt(
    runner: TrialRunner, files: Files, sources: dict[str, bytes], root: Path, run: Path
) -> _Attempt:
    plan, workspace = runner.plan, runner.new_workspace(run)
    work = workspace.copy_in(files, sources)
    script = Path(os.path.abspath(plan.source))
    script = work / script.relative_to(root) if root in script.parents else script
    shown = Path(os.path.relpath(script, work))
    target = plan.target if plan.target.module else replace(plan.target, script=shown)
    options = replace(plan.options, python=plan.interpreter.executable)
    log = str(workspace.folder / "imports.jsonl")
    started = monotonic()
    surroundings = workspace.surroundings(work, runner.environment, import_log=log)
    early = EarlyStop(runner.interrupted)
    report = runner.run(Job(target, options, surroundings), run, early, early.stop)
    project = Project.of_run(plan, script, work, dict(read_lines(log)))
    return _Attempt(Original(report, monotonic() - started), project, workspace, run)


def _may_be_the_guards(failure: Failure, attempt: _Attempt, is_edited: bool) -> bool:
    # A child says why it failed in the log, and the program may raise anything in answer.
    log = log_tail(Path(rank_log(str(attempt.run), failure.rank or 0))) or ""
    return (
        is_refusal(f"{failure.message}\n{log}")
        or attempt.workspace.names_a_redirected_file(failure.message)
        or (is_edited and bool(_MISSES_SOMETHING.match(failure.message)))
    )


def _tells_more(new: Report, old: Report) -> bool:
    """Whether the new run is the better one. It is not if the training itself was left out."""
    steps, before = (max((rank.steps or 0 for rank in one.ranks), default=0) for one in (new, old))
    return bool(new.findings) or (not old.findings and steps >= max(before, 1))


def _omissions(failure: Failure, work: Path) -> Iterator[_Omission]:
    """The statements that were running, innermost first, in the files that are copies."""
    for name, number in reversed(_FRAME.findall(failure.traceback or "")):
        path = (work / name).resolve()
        is_a_copy = work in path.parents and path.is_file()
        if is_a_copy and (source := without_line(path.read_bytes(), int(number))):
            yield _Omission(str(path.relative_to(work)), int(number), source)


def without_line(source: bytes, line: int) -> bytes | None:
    """`pass` for the statement that this line belongs to. The others keep their line numbers.

    A `with` loses only its head, since its body may be the training loop.
    """
    try:
        module = cst.parse_module(source)
    except (cst.ParserSyntaxError, SyntaxError, ValueError):
        return None
    spans = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    kinds = (cst.BaseSmallStatement, cst.With, cst.If)
    around = [
        one
        for one in walk(module)
        if isinstance(one, kinds)
        and not isinstance(one, cst.Pass)
        and spans[one].start.line <= line <= spans[one].end.line
    ]
    if not around:
        return None
    statement = around[-1]
    start, end, stand_in = spans[statement].start, spans[statement].end, "pass"
    if isinstance(statement, cst.With):
        end, stand_in = spans[statement.whitespace_before_colon].end, "if True"
    lines = re.split(r"\r\n?|\n", source.decode(module.encoding))
    edited = lines[start.line - 1][: start.column] + stand_in + lines[end.line - 1][end.column :]
    lines[start.line - 1 : end.line] = [edited] + [""] * (end.line - start.line)
    return "\n".join(lines).encode(module.encoding)
