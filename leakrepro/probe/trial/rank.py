"""Turns a fork of the fork server into a rank that runs a script, as a launcher's child would."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import threading
import traceback
from types import ModuleType
from typing import Any, NoReturn

from .messages import Launch, read_orders
from .start import install_hooks


def run_rank(launch: Launch, rank: int) -> NoReturn:
    code = 1
    try:
        _become_rank(launch, rank)
        code = _run(launch.script, launch.package)
    finally:
        os._exit(code)  # the script's globals stay alive: gloo's destructor can deadlock


def _become_rank(launch: Launch, rank: int) -> None:
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(launch.folder)
    if "WORLD_SIZE" in launch.variables:
        os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    null = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(null, number)
    os.close(null)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    tempfile: Any = sys.modules.get("tempfile")
    if tempfile:
        tempfile.tempdir = None  # it has remembered the server's
    sys.argv = [launch.script, *launch.args]
    sys.path[0] = launch.folder if launch.package else os.path.dirname(launch.script)
    importlib.invalidate_caches()


def _run(script: str, package: str) -> int:
    orders = read_orders()
    install_hooks(orders)
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__, main.__package__ = script, package or None
    try:
        with open(script, "rb") as source:
            code = compile(source.read(), script, "exec", dont_inherit=True)
        exec(code, vars(main))
        vars(threading)["_shutdown"]()
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return 0
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == script]
        message = traceback.format_exception_only(type(error), error)[-1].strip()
        orders.report("error", message=message[:500], lines=lines[::-1])
        return 1
    return 0
