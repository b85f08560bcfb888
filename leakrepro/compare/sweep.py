"""Makes the runs of a comparison: every target with every setting, several times over."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.experiment.job import Job
from leakrepro.launch.options import Options, Target
from leakrepro.probe.secrets.values import mask_arguments


def read_rank_counts(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", word) for word in words):
        raise UsageError(f"--nproc is {text!r}; give numbers of ranks, 1 or more, like 1,2,4")
    return list(dict.fromkeys(map(int, words)))


def vary_arguments(args: Sequence[str], variations: Sequence[str]) -> list[list[str]]:
    """The arguments for each combination of the values in every `NAME=A,B`."""
    varied, names = [list(args)], set()
    for variation in variations:
        name, _, listed = variation.partition("=")
        values = list(dict.fromkeys(value.strip() for value in listed.split(",")))
        if not name.strip("-") or not all(values):
            raise UsageError(f"--vary is {variation!r}; give NAME=VALUES, like batch-size=32,64")
        if name in names:
            raise UsageError(f"--vary names {name} twice; give its values in one list")
        names.add(name)
        varied = [_with_value(words, name, value) for words in varied for value in values]
    return varied


def _with_value(words: list[str], name: str, value: str) -> list[str]:
    slot = f"{{{name}}}"
    if any(slot in word for word in words):
        return [word.replace(slot, value) for word in words]
    return [*words, name if name.startswith("-") else f"--{name}", value]


def make_jobs(
    targets: Sequence[Target], pythons: Sequence[str], rank_counts: Sequence[int], base: Options
) -> list[Job]:
    """A job for each combination. All are checked now, so that bad input cannot end a sweep."""
    interpreters: list[str | None] = [*pythons] or [None]
    jobs = []
    for target, python, nproc in itertools.product(targets, interpreters, rank_counts):
        job = Job(target, replace(base, python=python, nproc=nproc))
        if job not in jobs:
            job.plan()
            jobs.append(job)
    return jobs


def run_sweep(jobs: Sequence[Job], repeat: int, out: Path, say: Callable[[str], None]) -> bool:
    """Runs each job `repeat` times, one run at a time. False if it was interrupted."""
    total = len(jobs) * repeat
    try:
        for count, (job, folder) in enumerate(_turns(jobs, repeat, out), 1):
            say(f"[{count}/{total}] {_describe(job)}")
            if job.run(folder).stopped_by == "interrupt":
                return False
    except KeyboardInterrupt:
        return False
    return True


def _turns(jobs: Sequence[Job], repeat: int, out: Path) -> Iterator[tuple[Job, Path]]:
    # Round by round, so that a machine whose load drifts treats every job alike.
    for turn in range(1, repeat + 1):
        for number, job in enumerate(jobs, 1):
            name = re.sub(r"[^\w.-]+", "-", Path(job.target.name).name.removesuffix(".py"))
            place = f"{number:0{len(str(len(jobs)))}}-{name[:80]}"
            yield job, out / place / f"run-{turn}"


def _describe(job: Job) -> str:
    words = [job.target.name, "--nproc", str(job.options.nproc)]
    words += ["--python", job.options.python] if job.options.python else []
    words += ["--", *mask_arguments(job.target.args)] if job.target.args else []
    return shlex.join(words)
