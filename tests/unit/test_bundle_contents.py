"""What goes into a bundle, for scripted runs of programs that never ran."""

import json
import re
from pathlib import Path

import pytest
from command_line import call, refusal
from jobs import ROOT
from markdown_it import MarkdownIt
from reports import HOSTILE, contents, scripted_project

from leakrepro.bundle import make
from leakrepro.bundle.issue import MAX_LENGTH
from leakrepro.record.minimization import Minimization


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    """They take seconds, and the tests that start processes look at them."""
    monkeypatch.setattr(make, "_pictures", lambda run, report: {})


def bundled(folder):
    make.make_bundle(folder, Path("bug.zip"), verify=False)
    return contents("bug.zip")


def sources(files):
    return {name.removeprefix("source/") for name in files if name.startswith("source/")}


def test_a_script_becomes_repro_py_and_its_lines_are_named_as_they_now_are():
    files = bundled(scripted_project({"train.py": '"""Doc."""\nkept = 1\n'}, ["--lr", "a b"]))
    lines = files["repro.py"].splitlines()
    assert (lines[0], lines[-1]) == ('"""Doc."""', "kept = 1")
    site = json.loads(files["report.json"])["findings"][0]["suspects"][0]["sites"][0]
    assert site == f"repro.py:{len(lines)}"
    assert "\ntorchrun --nproc-per-node 2 -- repro.py --lr 'a b'\n" in files["ISSUE.md"]
    assert f"```python\n{files['repro.py']}```" in files["ISSUE.md"]
    assert "was not run again" in files["ISSUE.md"]


@pytest.mark.parametrize(
    "source",
    [
        "#!/usr/bin/env python\n# coding: utf-8\nfrom __future__ import annotations\nx = 1\n",
        "@staticmethod\ndef f(): pass",
        '"""Doc."""; x = 1\r\ny = 2\r\n',
        "\ufeffimport os\r\n",
        "",
    ],
)
def test_repro_py_and_its_copy_in_the_issue_are_python_however_the_script_begins(source):
    files = bundled(scripted_project({"train.py": source}))
    pasted = re.findall(r"(?s)```python\n(.*?)```", files["ISSUE.md"])
    assert pasted
    for text in (files["repro.py"], *pasted):
        compile(text, "repro.py", "exec")


def test_a_project_brings_what_it_imports_and_its_settings_and_nothing_else():
    wanted = {
        "train.py": "import json, yaml, absent\nfrom net import head\nopen('conf/a.json')\n"
        "open('secrets.json'), open('.env'), open('weights.pt'), open('../outside.json')",
        "net/__init__.py": "",
        "net/head.py": "from . import parts\nimport numpy as np",
        "net/parts.py": "",
        "net/registered.py": "",
        "conf/a.json": "{}",
        "conf/b.yaml": "lr: 1",
    }
    others = dict.fromkeys(("other.py", "secrets.json", ".env", "weights.pt", "conf/c.json"), "")
    others["lib/PyYAML-6.0.dist-info/RECORD"] = "yaml/__init__.py,,\n"
    packages = {"torch": "2.4.0+cu121", "numpy": "2.0", "pyyaml": "6.0", "our-private-sdk": "1"}
    launch = {"packages": packages, "search_path": ["lib"]}
    files = bundled(scripted_project({**wanted, **others}, ["--c=conf/b.yaml"], launch=launch))
    assert sources(files) == set(wanted)
    assert all(f"source/{name} (" in files["ISSUE.md"].replace("\\", "") for name in wanted)
    assert files["requirements.txt"].splitlines() == [
        "# absent is imported, but no version of it was recorded",
        "numpy==2.0",
        "pyyaml==6.0",
        "torch==2.4.0  # the cu121 build",
    ]
    assert not any("our-private-sdk" in text for text in files.values())


def test_an_issue_stays_within_githubs_limit_and_its_source_stays_in_its_fence():
    big = "from small import x\n" + "y = 'ü'\n" * 20_000
    issue = bundled(scripted_project({"train.py": big, "small.py": f"# {HOSTILE}"}))["ISSUE.md"]
    assert len(issue.encode()) < MAX_LENGTH
    assert "too long for an issue" in issue
    shown = MarkdownIt().render(issue)
    assert "&lt;img src=x&gt; ```" in shown
    assert "<h2>Suspects</h2>" in shown
    assert not any(text in shown for text in ("<img", "<script", "\x1b"))


def test_a_secret_in_the_source_stops_the_bundle_and_names_its_line():
    scripted_project({"train.py": "import hub", "hub.py": "\nAPI_KEY = 'correct-horse'\n"})
    said = refusal("bundle", "run")
    assert "hub.py:2 seems to hold a secret" in said
    assert "correct-horse" not in said
    assert not Path("run.zip").exists()
    code, output, _ = call("bundle", "run", "--no-verify", "--not-secret", "hub.py:2")
    assert code == 0
    assert "source/hub.py  (2 lines)" in output


def test_a_minimization_brings_its_companions_and_its_conditions():
    Path("small").mkdir()
    scripted_project({"small/repro.py": "kept = []\n", "small/table.bin": "1"}).rename("small/last")
    known = ("train.py", "python", "torch", True, 2, [], ["table.bin"], ["DDP"], ["workers"])
    Minimization(*known, 367, 12, 80, True, "last").write(Path("small"))
    files = bundled(Path("small"))
    assert files["repro.py"].endswith("kept = []\n")
    assert files["table.bin"] == "1"
    assert "from 367 lines to 12.\n- The leak needs DDP." in files["ISSUE.md"]


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("accelerate launch train.py --token ***", "--nproc-per-node 2 -- repro.py --token '***'"),
        ("python -u -m train", "\npython repro.py\n"),
        ("bash job.sh", "This bundle has no reproducer"),
    ],
)
def test_a_watched_command_gives_its_script_if_it_names_one(command, told):
    launch = {"script": None, "command": command.split()}
    assert told in bundled(scripted_project({"train.py": "x = 1"}, launch=launch))["ISSUE.md"]


def test_a_released_run_folder_is_bundled_without_its_lost_script():
    files = bundled(ROOT / "tests/formats/run-1")
    assert "repro.py" not in files
    assert "kept[*]" in files["ISSUE.md"] and "leakrepro run" not in files["ISSUE.md"]


def test_the_wheels_that_oneflow_was_pointed_to_are_pinned_and_put_on_the_path():
    packages = {"oneflow": "0.9.0", "numpy": "1.23.5", "nvidia-cudnn-cu11": "8.5"}
    variables = {"LD_LIBRARY_PATH": "/our/own:/env/site-packages/nvidia/cudnn/lib"}
    header = {"framework": "oneflow", "variables": variables, "launch": {"packages": packages}}
    files = bundled(scripted_project({"train.py": "x = 1"}, **header))
    assert set(files["requirements.txt"].split()) == {f"{k}=={v}" for k, v in packages.items()}
    assert 'export LD_LIBRARY_PATH="$site/nvidia/cudnn/lib' in files["ISSUE.md"]
    assert not any("/our/own" in text for text in files.values())


def test_no_setting_or_package_gives_away_its_user():
    launch = {
        "identity": {"home": "/nfs/jdoe", "user": "jdoe", "host": "gpu-17"},
        "environment": {"MALLOC_CONF": "prof:true,prof_prefix:/nfs/jdoe/heap"},
        "packages": {"torch": "2.4.0+jdoe.1", "jdoe": "1.0", "jdoe-tools": "2.0"},
    }
    files = bundled(scripted_project({"train.py": "import jdoe, jdoe_tools"}, launch=launch))
    assert [name for name, text in files.items() if "jdoe" in text] == []
    assert "MALLOC_CONF=prof:true,prof_prefix:HOME/heap torchrun" in files["ISSUE.md"]
