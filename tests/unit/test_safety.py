import signal
from functools import partial

import pytest

from leakrepro.probe.hooking.fault_isolation import guarded


def test_a_fault_in_the_probe_is_said_once_and_raises_nothing(capfd):
    broken = guarded("dividing")(lambda: 1 / 0)
    assert [broken(), broken()] == [None, None]
    assert capfd.readouterr().err.count("dividing failed (ZeroDivisionError") == 1


def time_out(*_):
    raise TimeoutError


class Watchdog:
    def __call__(self, *_):
        raise TimeoutError


@pytest.mark.parametrize("handler", [time_out, partial(time_out), Watchdog(), Watchdog().__call__])
def test_an_error_from_the_programs_signal_handler_is_not_swallowed(handler):
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            guarded("waiting")(lambda: signal.raise_signal(signal.SIGUSR1))()
    finally:
        signal.signal(signal.SIGUSR1, previous)
