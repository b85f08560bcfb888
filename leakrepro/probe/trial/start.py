"""Sets up one process of a trial, whether it was forked from the server or started anew."""

from __future__ import annotations

import builtins
import sys

from ..write_guard import confinement
from .call_recorder import CallRecorder
from .coverage import CoverageRecorder
from .import_log import ImportLog
from .measurement import TurnWatcher
from .messages import RAN, SEEN, TURN, Orders, read_orders
from .preload import warm_up


def start() -> None:
    """Guards this new process's writes, and logs its imports if the orders ask for that."""
    orders = read_orders()
    overlay = confinement.confine(orders.guard)
    if orders.import_log:
        sys.meta_path.insert(0, ImportLog(orders.import_log, overlay))
    if "--multiprocessing-fork" in sys.argv and orders.notes:  # a spawned worker or trainer
        install_hooks(orders)


def install_hooks(orders: Orders) -> None:
    """Defines the builtins that the minimizer's calls in a candidate use."""
    older = warm_up(orders.preload or [], orders.sizer_path)
    if orders.coverage:
        coverage = CoverageRecorder(orders, orders.coverage)
        vars(builtins).update({TURN: coverage.turn, RAN: coverage.ran, SEEN: coverage.seen})
    elif orders.calls:
        CallRecorder(orders, orders.calls).start()
    elif orders.watch:
        vars(builtins)[TURN] = TurnWatcher(orders, orders.watch, older).turn
