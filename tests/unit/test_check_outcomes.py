import re
import sys

import pytest
from checks import CLEAN, LEAK, SHORT, Checker, job
from folders import KIB, MIB, per_step
from jobs import script

KNOWN = ("nproc = 2", 'expect = "leak"', "ranks = [0]")


@pytest.fixture
def check(monkeypatch):
    return Checker(monkeypatch)


def case(**fields):
    declared = {"framework": "none", "fidelity": "guard", "verdict": "clean", **fields}
    return script(f"CASE = {declared}\nFLAG = '--steps'", "my_case.py")


@pytest.mark.parametrize(
    ("keys", "good", "bad", "problem"),
    [
        ((), CLEAN, LEAK, "new leak: rank 0 grows 64 KiB/step"),
        ((), CLEAN, job(0, crash=True), "crash: rank 0: ValueError"),
        ((), CLEAN, job(0, stop="duration"), "timeout: still running after 30 min, at step 300"),
        (
            KNOWN,
            job(9 * KIB, 0),
            job(0, 9 * KIB),
            "wrong rank: expected on rank 0 alone, but rank 1",
        ),
        (KNOWN, job(9 * KIB, 0), job(9 * KIB, 9 * KIB), "wrong rank"),
        (KNOWN, job(9 * KIB, 0), job(0, 0), "known leak vanished: no host leak in rank 0"),
        (KNOWN[:2], job(9 * KIB, 9 * KIB), job(9 * KIB, 0), "vanished: no host leak in rank 1"),
        (KNOWN, job(9 * KIB, 0), job(9 * KIB, 0, fds=per_step(1)), "new leak: .* 1 descriptor"),
        (["max_peak = '256MiB'"], CLEAN, job(0, peak=300 * MIB), "over budget: rank 0 host peak"),
        (["max_slope = 100"], job(50), job(500), "slope is 500 B/step, and max_slope is 100 B"),
    ],
)
def test_a_surprise_fails_only_if_it_comes_again(check, keys, good, bad, problem):
    check.suite(*keys)
    assert check([good])[0] == 0
    code, output = check([bad, good])
    assert code == 0 and re.search(f"in run 1, .*{problem}", output)
    code, output = check([bad, bad])
    assert code == 1 and re.search(f"FAIL  train .*\n.*{problem}", output)


def test_an_inconclusive_run_is_repeated_at_greater_length(check):
    check.suite("steps = 100", "args = ['-v']", "longer = ['--epochs', '9']", "timeout = 60")
    assert check([SHORT, CLEAN])[0] == 0
    assert [(t.args, o.steps, o.duration) for t, o in check.runs] == [
        (("-v",), 100, 60),
        (("-v", "--epochs", "9"), 300, 180),
    ]


def test_it_fails_if_it_stays_inconclusive_and_says_how_to_lengthen_it(check):
    check.suite()
    code, output = check([SHORT, SHORT])
    assert code == 1 and "inconclusive: rank 0: only 10" in output and "`longer`" in output


def test_a_leak_that_only_the_longer_run_shows_is_confirmed_at_that_length(check):
    assert check([CLEAN, SHORT, LEAK, LEAK], case())[0] == 1
    assert [target.args[2:] for target, _ in check.runs] == [
        ("--fixed",),
        (),
        *[("--steps", "200")] * 2,
    ]


def test_a_known_leak_has_not_vanished_from_a_run_too_short_to_show_it(check):
    check.suite('expect = "leak"')
    code, output = check([SHORT, SHORT])
    assert code == 1 and "vanished" not in output


def test_a_target_that_is_meant_to_be_stopped_has_not_timed_out(check):
    check.suite("duration = '2h'")
    assert check([job(0, stop="duration")])[0] == 0
    assert [(o.duration, o.hang_timeout) for _, o in check.runs] == [(7200, 3600)]


def test_a_budget_that_could_not_be_measured_is_not_kept(check):
    check.suite("max_gpu_peak = '1GiB'")
    code, output = check([CLEAN, CLEAN])
    assert code == 1 and "not measured: max_gpu_peak" in output


def test_a_leak_is_accepted_by_its_fingerprint_and_no_other_with_it(check):
    check.suite()
    fingerprint = re.search(r"fingerprint (\w+)", check([LEAK, LEAK])[1])[1]
    code, output = check([LEAK], "--accept", fingerprint)
    assert code == 0 and "accepted: rank 0 grows" in output
    assert check([CLEAN], "--accept", fingerprint)[0] == 0

    check.suite(f"accept = ['{fingerprint}']")
    assert check([LEAK])[0] == 0
    assert check([job(64 * KIB, fds=per_step(1))] * 2)[0] == 1
    code, output = check([CLEAN, CLEAN])
    assert code == 1 and f"known leak vanished: fingerprint {fingerprint}" in output


@pytest.mark.parametrize(
    ("declared", "good", "bad", "problem"),
    [
        ({"peak_to_twin": (1.5, None)}, job(0, peak=400 * MIB), CLEAN, "1.00 times its twin's"),
        ({"peak_to_twin": (None, 1.2)}, CLEAN, job(0, peak=400 * MIB), "expected at most 1.2"),
        ({"failure": {"kind": "crash", "rank": 0}}, job(0, crash=True), CLEAN, "missing failure"),
        ({"failure": {"kind": "killed"}}, None, job(0, crash=True), "wrong failure: crash"),
        ({"notes": ["small"]}, job(500), CLEAN, "missing note: small"),
        ({"verdict": "leak", "kind": "periodic"}, None, LEAK, "it is steady, not periodic"),
        ({"verdict": "leak", "process": "worker"}, None, LEAK, "no host leak in the workers"),
        ({"verdict": "leak", "resource": "fds"}, job(9 * KIB, fds=per_step(1)), LEAK, "no fds"),
    ],
)
def test_a_case_is_held_to_all_that_it_declares(check, declared, good, bad, problem):
    path = case(**declared)
    if good:
        assert check([CLEAN, good], path)[0] == 0
    code, output = check([CLEAN, bad, bad], path)
    assert code == 1 and problem in output and "1 failed, 1 passed" in output


def test_a_twin_that_leaks_fails(check):
    code, output = check([LEAK] * 3, case(verdict="leak"))
    assert code == 1 and "FAIL  my-case --fixed" in output and "PASS  my-case  " in output


def test_a_missing_requirement_is_skipped_with_the_reason_unless_strict(check):
    check.suite("[targets.video]", 'script = "train.py"', "requires = ['json', 'no_such.codec']")
    code, output = check([CLEAN])
    assert code == 0 and re.search(r"SKIP  video\n +it needs no_such, which", output)
    code, output = check([CLEAN], "--strict")
    assert code == 1 and "missing requirement: it needs no_such" in output


def test_a_target_is_skipped_where_its_interpreter_lacks_its_framework(check):
    keys = ('script = "train.py"', "framework = 'oneflow'", f"python = '{sys.executable}'")
    check.suite("[targets.flow]", *keys)
    code, output = check([CLEAN])
    assert code == 0 and re.search(r"SKIP  flow\n +it needs oneflow, which", output)


def test_a_check_that_ran_nothing_fails(check):
    code, output = check([], case(requires=["no_such"]))
    assert code == 1 and "nothing ran" in output


def test_an_interrupt_ends_the_check_and_still_leaves_its_junit(check, tmp_path):
    code, _ = check([job(0, stop="interrupt")], case(), "--junit", "out.xml")
    assert code == 130 and 'type="interrupted"' in (tmp_path / "out.xml").read_text()


def test_an_undecided_case_passes_while_its_growth_is_open_and_fails_if_it_leaks(check):
    late = job(0, python=lambda step: MIB * max(step - 260, 0))
    assert check([CLEAN, late], case(verdict="undecided"))[0] == 0
    assert check([CLEAN, LEAK, LEAK], case(verdict="undecided"))[0] == 1
