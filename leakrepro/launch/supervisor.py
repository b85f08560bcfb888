"""Starts a planned job, and records it until it ends or must be stopped."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from leakrepro.launch.frameworks import asks_for_launcher, lone_rank_variables
from leakrepro.launch.keeper_link import KeeperLink
from leakrepro.launch.monitor import POLL_SECONDS, Monitor, Observer, refusing_a_full_disk
from leakrepro.launch.plan import Plan, make_plan
from leakrepro.launch.run_header import run_header
from leakrepro.probe.settings import rank_log
from leakrepro.record.events import Exit, Stop
from leakrepro.record.folder import launcher_log, log_tail, prepare_second_start
from leakrepro.record.live import LiveRanks
from leakrepro.record.process import is_training

__all__ = ["Observer", "supervise"]

# For this long, the turns of a loop that may only be loading data do not count towards --steps.
SET_UP_SECONDS = 30.0
# Ending this node's ranks breaks the others', so their supervisors get time to see the same cause.
_SECONDS_FOR_OTHER_NODES = 5.0
# Inherited from an outer job, these would make the launcher pass for a rank.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK")
# The end of a traceback: the last frame with its source line, and the message.
_LINES_OF_AN_ERROR = 5


def supervise(
    plan: Plan, folder: Path, interrupted: threading.Event, observer: Observer | None
) -> None:
    failed_in_set_up = _start_and_follow(plan, folder, interrupted, observer)
    if failed_in_set_up and plan.may_need_launcher and asks_for_launcher(_last_words(folder)):
        prepare_second_start(folder)
        options = replace(plan.options, uses_launcher=True)
        launched = make_plan(plan.target, options, plan.surroundings)
        _start_and_follow(launched, folder, interrupted, observer, is_second_start=True)


def _last_words(folder: Path) -> str:
    tail = log_tail(Path(rank_log(str(folder), 0))) or ""
    return "\n".join(tail.splitlines()[-_LINES_OF_AN_ERROR:])


def _start_and_follow(
    plan: Plan,
    folder: Path,
    interrupted: threading.Event,
    observer: Observer | None,
    is_second_start: bool = False,
) -> bool:
    """Runs the job once. Says whether it failed before it began to train."""
    nodes = plan.options.nodes
    with refusing_a_full_disk(folder), ExitStack() as cleanup:
        header = run_header(plan, is_second_start)
        monitor = Monitor(folder, plan.options, header, arguments=plan.target.args)
        cleanup.callback(monitor.close)
        settings = monitor.settings(plan.step_at)._replace(
            has_launcher=plan.uses_launcher,
            rendezvous=lone_rank_variables() if plan.may_need_launcher else None,
        )
        environment = settings.environment(plan.environment)
        if plan.uses_launcher:
            environment = {k: v for k, v in environment.items() if k not in _RANK_VARIABLES}
        log = launcher_log(folder, monitor.node if nodes.are_several else None)
        job = KeeperLink(plan.command, replace(plan.surroundings, environment=environment), log)
        cleanup.callback(job.end)
        monitor.begin(keeper=job.keeper_pid)

        while True:
            code = job.wait(POLL_SECONDS)
            monitor.sample()
            if observer:
                observer(folder, monitor.ranks)
            now = time.monotonic()
            if code is not None:
                monitor.write(Exit(now, code))
                return code > 0 and not any(map(is_training, monitor.ranks.journals.values()))
            stop = monitor.check()
            reason = _reason_to_stop(plan, monitor, interrupted)
            if event := stop or (Stop(now, reason) if reason else None):
                monitor.write(event)
                if nodes.are_several and not stop:
                    interrupted.wait(_SECONDS_FOR_OTHER_NODES)
                return False


def _reason_to_stop(plan: Plan, monitor: Monitor, interrupted: threading.Event) -> str | None:
    if interrupted.is_set():
        return "interrupt"
    if monitor.is_hanging:
        return "hang"
    return _limit(plan, monitor.ranks, time.monotonic() - monitor.started)


def _limit(plan: Plan, ranks: LiveRanks, elapsed: float) -> str | None:
    options = plan.options
    if options.duration is not None and elapsed >= options.duration:
        return "duration"
    if ranks.may_be_setting_up() and elapsed < SET_UP_SECONDS:
        return None
    if options.steps is not None and len(ranks.journals) >= options.nproc:
        counts = [ranks.steps(rank) for rank in ranks.journals]
        # A rank may step less often than the others, or never, as a parameter server does.
        if min(counts) >= options.steps or max(counts) >= 2 * options.steps:
            return "steps"
    return None
