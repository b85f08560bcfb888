import signal

import pytest
from folders import MIB, Folder, note_kinds, really_leaking

END = 30.5


@pytest.fixture
def folder():
    return Folder(nproc=2)


def raises(journal, message, time):
    journal.event("exception", message=message, traceback="Traceback", time=time, step=300)


def exits(folder, *codes):
    for rank, code in enumerate(codes):
        folder.launcher.event("exit", pid=100 + rank, code=code, time=END + 5)
    folder.node.event("exit", code=int(any(codes)), time=END + 6)


def test_the_first_exception_is_the_failure_and_findings_are_kept(folder):
    raises(folder.rank(0), "RuntimeError: connection closed", END + 1)
    raises(folder.rank(1, **really_leaking(MIB)), "ValueError: bad batch", END)
    exits(folder, 1, 1)
    report = folder.report()
    assert (report.failure.rank, report.failure.message) == (1, "ValueError: bad batch")
    assert (report.verdict, report.exit_code) == ("leak", 3)


def test_a_killed_rank_comes_before_the_one_that_complains(folder):
    raises(folder.rank(0), "RuntimeError: connection reset", END)
    folder.rank(1)
    exits(folder, 1, -signal.SIGKILL)
    failure = folder.report().failure
    assert (failure.kind, failure.rank) == ("killed", 1)


def test_the_rank_that_the_launcher_ended_is_not_blamed(folder):
    folder.rank(0)
    folder.rank(1).event("end", time=END + 2, step=300)
    exits(folder, -signal.SIGTERM, 7)
    failure = folder.report().failure
    assert (failure.rank, failure.message) == (1, "it exited with status 7")


@pytest.mark.parametrize("last_words", ["end", "teardown"])
def test_an_abort_in_teardown_is_a_note(folder, last_words):
    folder.rank(0).event(last_words, time=END, step=300)
    folder.rank(1)
    exits(folder, -signal.SIGABRT, -signal.SIGTERM)
    report = folder.report()
    assert (report.failure, report.exit_code, note_kinds(report)) == (None, 0, {"teardown"})


def test_an_abort_after_more_steps_is_a_crash(folder):
    folder.rank(0).event("teardown", time=10.0, step=100)
    folder.rank(1)
    exits(folder, -signal.SIGABRT, -signal.SIGTERM)
    assert folder.report().failure.message == "it was ended by SIGABRT"


def test_what_happens_after_a_stop_is_no_failure(folder):
    raises(folder.rank(0), "RuntimeError: connection closed", END + 1)
    folder.rank(1)
    folder.node.event("stop", reason="steps", time=END)
    folder.launcher.event("exit", pid=101, code=-signal.SIGKILL, time=END + 5)
    report = folder.report()
    assert (report.failure, report.stopped_by) == (None, "steps")


def test_a_launcher_that_fails_alone_gives_its_log(folder):
    (folder.path / "logs" / "launcher.log").write_text("ImportError: libcudnn.so.8")
    folder.node.event("exit", code=1, time=1.0)
    failure = folder.report().failure
    assert (failure.rank, failure.traceback) == (None, "ImportError: libcudnn.so.8")
