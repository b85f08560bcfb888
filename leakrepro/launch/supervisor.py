"""Runs a plan into a run folder."""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from leakrepro.launch.description import describe
from leakrepro.launch.job import Job
from leakrepro.launch.plan import Plan
from leakrepro.probe.journal import Journal, new_path
from leakrepro.probe.settings import SCRATCH_FOLDER, Settings
from leakrepro.record.folder import NODE_FOLDER, launcher_log
from leakrepro.record.live import LiveRanks
from leakrepro.sampler.sampler import Sampler

POLL_SECONDS = 0.025
# For this long, the turns of a loop that may only be loading data do not count towards --steps.
SET_UP_SECONDS = 30.0
# Inherited from an outer job, these would make the launcher pass for a rank.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK")

Observer = Callable[[Path, LiveRanks], None]


def supervise(
    plan: Plan, folder: Path, interrupted: threading.Event, observer: Observer | None
) -> None:
    node = os.urandom(4).hex()
    options = plan.options
    settings = Settings(
        folder=str(folder),
        node=node,
        has_launcher=plan.uses_launcher,
        step_at=plan.step_at,
        last_step=options.steps,
        threshold=options.threshold,
        sizer_path=str(files("pympler") / "asizeof.py") if options.inspect else None,
    )
    environment = settings.environment({**os.environ, **plan.variables})
    if plan.uses_launcher:
        environment = {k: v for k, v in environment.items() if k not in _RANK_VARIABLES}

    with ExitStack() as cleanup:
        journal = _open_journal(plan, folder, node)
        cleanup.callback(journal.close)
        cleanup.callback(shutil.rmtree, folder / SCRATCH_FOLDER, ignore_errors=True)
        job = Job(plan.command, environment, launcher_log(folder))
        cleanup.callback(job.end)
        sampler = Sampler(folder, node, job.keeper_pid)
        cleanup.callback(sampler.close)

        ranks = LiveRanks(folder, options.nproc)
        started = time.monotonic()
        while True:
            code = job.wait(POLL_SECONDS)
            ranks.refresh()
            sampler.sample(ranks.pids)
            if observer:
                observer(folder, ranks)
            now = time.monotonic()
            if code is not None:
                journal.event("exit", code=code, time=now)
                return
            reason = "interrupt" if interrupted.is_set() else _limit(plan, ranks, now - started)
            if reason:
                journal.event("stop", reason=reason, time=now)
                return


def _limit(plan: Plan, ranks: LiveRanks, elapsed: float) -> str | None:
    options = plan.options
    if options.duration is not None and elapsed >= options.duration:
        return "duration"
    if ranks.may_be_setting_up() and elapsed < SET_UP_SECONDS:
        return None
    if options.steps is not None and len(ranks.tracks) == options.nproc:
        counts = [ranks.steps(rank) for rank in ranks.tracks]
        # A rank may step less often than the others, or never, as a parameter server does.
        if min(counts) >= options.steps or max(counts) >= 2 * options.steps:
            return "steps"
    return None


def _open_journal(plan: Plan, folder: Path, node: str) -> Journal:
    options = plan.options
    return Journal(
        new_path(str(folder / NODE_FOLDER), "node"),
        node=node,
        time=time.monotonic(),
        date=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        cwd=os.getcwd(),
        target=plan.target.name,
        framework=plan.framework.name,
        uses_launcher=plan.uses_launcher,
        nproc=options.nproc,
        threshold=options.threshold,
        steps=options.steps,
        step_at=options.step_at,
        inspect=options.inspect,
        variables=plan.variables,
        launch=describe(plan),
    )
