"""Catches Ctrl-C, SIGTERM and SIGHUP, so that each ends a run with the verdict so far."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def catching_interrupts() -> Iterator[threading.Event]:
    interrupted = threading.Event()
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                previous = signal.getsignal(number)
                under_nohup = number == signal.SIGHUP and previous == signal.SIG_IGN
                if previous is not None and not under_nohup:
                    signal.signal(number, lambda *_: interrupted.set())
                    restore.callback(signal.signal, number, previous)
        yield interrupted
