import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import call, refusal
from folders import KIB, Folder, really_leaking
from jobs import ROOT, script

from leakrepro.case_library.cases import library, read_case
from leakrepro.case_library.targets import resolve_target
from leakrepro.record.minimization import Minimization

GOOD = {"framework": "torch", "fidelity": "guard", "verdict": "clean"}


def declare(name="cases/my_case.py", **changes):
    fields = {key: value for key, value in {**GOOD, **changes}.items() if value is not ...}
    return script(f'"""It shows something."""\nCASE = {fields!r}\n', name)


@pytest.mark.parametrize("case", library().values(), ids=list(library()))
def test_a_library_case_is_short_and_says_what_it_is(case):
    text = case.path.read_text()
    header = ast.get_docstring(ast.parse(text))
    words = {"real bug": "real bug", "re-creation": "re-creates", "guard": "guard"}
    assert words[case.fidelity] in " ".join(header.split())
    assert "https://github.com/" in header or "ColossalAI report" in " ".join(header.split())
    assert all(f'"{flag}"' in text for flag in ("--fixed", "--device", "--steps"))
    assert len(text.splitlines()) <= 70
    assert f"| `{case.name}` |" in (ROOT / "docs" / "cases.md").read_text()


def test_cases_lists_the_library_and_prints_one():
    listing = call("cases").stdout
    assert all(name in listing for name in library())
    assert "copy-on-access leak in the workers of every rank" in listing
    assert call("cases", "ddp-deepcopy").stdout == library()["ddp-deepcopy"].path.read_text()


def test_a_file_dropped_into_ones_own_folder_is_a_case():
    path = declare()
    script("print('a helper')", "cases/helper.py")
    own = call("cases").stdout.partition("Your own")[2]
    assert ("my-case  (torch, guard)" in own, "helper" in own) == (True, False)
    assert call("cases", "my-case").stdout == Path(path).read_text()
    assert resolve_target("my-case", None, [], False, None).script == Path(path)


def test_a_case_in_any_folder_is_listed_and_has_a_twin():
    path = declare("leaks/other.py")
    assert call("cases", "leaks").stdout.startswith("other  (torch, guard)")
    target = resolve_target(path, None, ["-v"], True, "cpu")
    assert (target.script, target.args) == (Path(path), ("--device", "cpu", "--fixed", "-v"))


def test_a_bad_declaration_stops_no_other_case():
    declare(verdict="leaky")
    assert resolve_target("ddp-deepcopy", None, [], True, None).args == ("--fixed",)


@pytest.mark.parametrize(
    "source", ["x = 1", "CASE = 'upper'", "def (", "'''\nCASE = {\n'''", "def f():\n  CASE = {}"]
)
def test_an_ordinary_script_declares_no_case(source):
    assert read_case(Path(script(source))) is None


def test_a_declaration_may_have_a_bom_an_annotation_and_crlf():
    Path("a.py").write_bytes(f"\ufeffCASE: dict = {GOOD | {'framework': 'none'}}\r\n".encode())
    case = read_case(Path("a.py"))
    assert (case.framework, case.nproc, case.ranks) == ("none", 1, None)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"rank": [0]}, "unknown key 'rank'; did you mean 'ranks'?"),
        ({"verdict": ...}, "lacks 'verdict'; give one of 'leak', 'clean'"),
        ({"framework": "jax"}, "['framework'] is 'jax'"),
        ({"ranks": 0}, "['ranks'] is 0; give a list"),
        ({"ranks": [2]}, "names rank 2, but 'nproc' is 2"),
        ({"nproc": True}, "['nproc'] is True"),
        ({"framework": "none", "nproc": 2}, "no framework to start ranks with"),
        ({"requires": "av"}, "['requires'] is 'av'"),
        ({"failure": {"kind": "oom"}}, "['failure']['kind'] is 'oom'"),
        ({"peak_to_twin": (2, 1)}, "['peak_to_twin'] is (2, 1)"),
    ],
)
def test_a_bad_declaration_gets_one_line_with_its_place(changes, said):
    declare(**changes)
    errors = refusal("run", "my-case")
    assert "cases/my_case.py:2: CASE" in errors
    assert said in errors


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("CASE = {'nproc': count()}", "a.py:1: CASE is read, not run"),
        ("CASE = dict(verdict='leak')", "a.py:1: CASE is read, not run"),
        ("CASE = {}\ndef (", "a.py:2: syntax error"),
        ("x = 1", "a.py has no `CASE = {...}`"),
    ],
)
def test_a_file_whose_declaration_cannot_be_read_is_refused(source, said):
    assert said in refusal("cases", script(source, "a.py"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("new", "give the new case one name"),
        ("new ../up", "cannot name a case"),
        ("new random", "would hide the module random"),
        ("new page-cache", "the library already has"),
        ("new my-case", "cases/my_case.py is already there"),
        ("new other --dir cases/my_case.py", "cannot write"),
        ("new other --from nowhere", "minimize.json is missing"),
        ("my-case --from somewhere", "to start a case"),
        (".", "holds no case"),
    ],
)
def test_bad_input_to_cases_is_refused(words, said):
    declare()
    assert said in refusal("cases", *words.split())


def minimized(source, leak=100 * KIB, **changes):
    run = Folder(nproc=2)
    run.rank(0)
    run.rank(1, **really_leaking(leak))
    run.report()
    script(source, "repro.py")
    fields = {
        "target": "train.py",
        "python": sys.executable,
        "framework": "torch",
        "nproc": 2,
        "uses_launcher": True,
        "args": [],
        "companions": [],
        "needs": [],
        "does_without": [],
        "original_lines": 90,
        "lines": 9,
        "trials": 50,
        "finished": True,
        "verified_by": "run",
    }
    Minimization(**fields | changes).write(Path())
    return "."


def test_a_case_from_a_reproducer_declares_what_was_measured():
    assert call("cases", "new", "found", "--from", minimized(f"CASE = {GOOD}\nx = 1")).code == 0
    case = read_case(Path("cases/found.py"))
    assert (case.verdict, case.nproc, case.ranks, case.kind) == ("leak", 2, [1], "steady")


def test_it_runs_with_the_reproducers_arguments_and_files_and_has_no_twin_yet():
    source = """
        '''A docstring.'''
        from __future__ import annotations
        import json, sys, parts.one
        print(json.dumps([sys.argv[1:], parts.one.VALUE, open("config.txt").read()]))
    """
    companions = [script("VALUE = 7", "parts/one.py"), script("wide", "config.txt")]
    folder = minimized(source, args=["--name", "it's $5"], companions=companions)
    assert call("cases", "new", "found", "--from", folder, "--dir", "mine").code == 0
    Path("config.txt").unlink()

    def start(*flags):
        command = [sys.executable, "mine/found.py", "--device", "cpu", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    assert json.loads(start("-v").stdout) == [["--name", "it's $5", "-v"], 7, "wide"]
    twin = start("--fixed")
    assert (twin.returncode, twin.stdout, "No twin yet" in twin.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"verified_by": None}, "has no run in which repro.py leaked"),
        ({"leak": 0}, "has no run in which repro.py leaked"),
        ({"companions": ["gone.py"]}, "lacks gone.py"),
        ({"companions": ["model.py"]}, "needs its own cases/model.py"),
    ],
)
def test_a_reproducer_that_cannot_become_a_case_is_refused(changes, said):
    script("theirs = 1", "model.py")
    script("mine = 1", "cases/model.py")
    assert said in refusal("cases", "new", "found", "--from", minimized("x = 1", **changes))
