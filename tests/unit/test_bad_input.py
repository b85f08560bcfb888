import os
import sys
from pathlib import Path

import pytest
from jobs import bare_python, script

from leakrepro.cli.main import main


@pytest.fixture
def refusal(monkeypatch, capsys):
    script("print()")

    def refused(*words):
        before = sorted(Path().rglob("*"))
        monkeypatch.setattr(sys, "argv", ["leakrepro", *words])
        with pytest.raises(SystemExit) as ending:
            main()
        output, errors = capsys.readouterr()
        assert (ending.value.code, output, errors.count("\n")) == (2, "", 1)
        assert sorted(Path().rglob("*")) == before
        return errors

    return refused


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run", "give one target"),
        ("run trian.py", "no script at trian.py; did you mean train.py?"),
        ("run .", "is a folder"),
        ("run ddp-depcopy", "did you mean ddp-deepcopy?"),
        ("cases checkpoint", "did you mean checkpoint-save-loop?"),
        ("run -m no.such.module", "finds no module 'no.such.module'"),
        ("run train.py --nproc 0", "--nproc is 0"),
        ("run train.py --nproc two", "'two' is not a valid integer"),
        ("run train.py --nproc 2", "give --framework torch or oneflow"),
        ("run train.py --steps -1", "--steps is -1"),
        ("run train.py --duration soon", "'soon' is not a duration"),
        ("run train.py --threshold lots", "'lots' is not a size"),
        ("run train.py --framework jax", "give oneflow, torch, none"),
        ("run train.py --hang-timeout 0", "--hang-timeout is 0"),
        ("run train.py --memory-limit 8", "give a size like 8GiB"),
        ("run train.py --max-restarts 2", "--max-restarts 2 needs a launcher"),
        ("run train.py --nnodes 2", "--rdzv-endpoint"),
        ("watch", "give either the job's command"),
        ("watch --pid 1 -- true", "give either the job's command"),
        ("watch -- train.py", "watch -- python train.py"),
        ("watch -- torchrn train.py", "cannot run 'torchrn'"),
        ("watch --duration 5 -- true", "--duration goes with --pid"),
        ("watch --pid 99999999", "no running process has the id 99999999"),
        ("watch --pid 1 --hang-timeout 5", "which --pid cannot see"),
        ("run train.py --fixed", "--fixed is for cases"),
        ("run ddp-deepcopy --device tpu", "give auto, cpu, cuda"),
        ("run train.py --lr 3", "own arguments go after --"),
        ("run train.py --step-at 12", "give FILE:LINE"),
        ("run train.py --step-at other.py:1", "no file other.py"),
        ("run train.py --step-at train.py:9", "has no code"),
        ("run train.py --python /no/such/python", "no interpreter at /no/such/python"),
        ("run train.py --python /bin/true", "does not run as a Python interpreter"),
        ("run train.py --graph holders.txt", "ends in .dot, .svg"),
        ("run train.py --graph no/such/folder.dot", "--graph cannot write"),
        ("run train.py --out train.py/run", "give --out a writable place"),
        ("run train.py --out /proc/run", "give --out a writable place"),
    ],
)
def test_bad_input_gets_one_line_with_cause_and_mend(refusal, words, said):
    assert said in refusal(*words.split())


def test_a_syntax_error_is_placed(refusal):
    assert "broken.py:2: syntax error" in refusal("run", script("x = 1\ndef (", "broken.py"))


def test_a_missing_framework_is_named_with_its_mend(refusal):
    errors = refusal("run", "oneflow-ddp-deepcopy", "--python", sys.executable)
    assert "needs oneflow" in errors
    assert "scripts/setup-oneflow" in errors


def test_an_interpreter_that_is_too_old_is_refused(refusal):
    assert "is Python 3.8" in refusal("run", "train.py", "--python", bare_python("3.8"))


@pytest.mark.parametrize(
    ("entry", "said"),
    [("nodes", "holds a run"), ("report.json", "holds 're"), ("report.html", "holds 're")],
)
def test_a_folder_that_is_taken_is_left_alone(refusal, entry, said):
    os.mkdir("out")
    Path("out", entry).write_text("precious")
    assert said in refusal("run", "train.py", "--out", "out")
    assert Path("out", entry).read_text() == "precious"


def test_a_script_with_windows_line_ends_is_refused_by_watch(refusal):
    Path("job.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    Path("job.sh").chmod(0o755)
    assert "/bin/sh\\r" in refusal("watch", "--", "./job.sh")
