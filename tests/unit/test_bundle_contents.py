"""What goes into a bundle, for scripted runs of programs that never ran."""

import ast
import json
import re
import zipfile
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


def bundled(folder, **options):
    make.make_bundle(folder, Path("bug.zip"), verify=False, **options)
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


def test_without_a_list_of_reads_a_project_brings_what_it_imports_and_names():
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


def test_a_minimization_brings_its_conditions_and_its_data_if_asked():
    Path("small").mkdir()
    scripted_project({"small/repro.py": "kept = []\n", "small/table.bin": "1"}).rename("small/last")
    known = ("train.py", "python", "torch", True, 2, [], ["table.bin"], ["DDP"], ["workers"])
    Minimization(*known, 367, 12, 80, True, "last").write(Path("small"))
    assert "table.bin" not in bundled(Path("small"))
    files = bundled(Path("small"), included=[Path("small/table.bin")])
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


def having_read(read, unread=(), args=()):
    folder = scripted_project({**read, **dict(unread)}, args)
    (folder / "reads").mkdir(exist_ok=True)
    lines = [json.dumps(str(Path(name).absolute())) + "\n" for name in read]
    (folder / "reads/node-program.txt").write_text("".join(lines))
    return folder


def test_only_source_and_settings_that_the_run_read_go_in():
    wanted = {
        "train.py": "import net\nif False:\n import unused\n open('conf/spare.yaml')",
        "plugins/found_by_name.py": "",
        "conf/data/mnist.yaml": "size: 28",
        "conf/model.json": '{"layers": [1, 2, 3]}',
    }
    data = {
        "corpus.txt": "To be",
        "rows.json": '[{"a": 1}]',
        "labels.json": json.dumps({"rows": [{"id": n} for n in range(30)]}),
        "datasets/meta.json": "{}",
        **{f"samples/{n}.json": "{}" for n in range(25)},
        ".env": "A=1",
        ".private/more.yaml": "a: 1",
        "credentials.json": "{}",
        "broken.yaml": "a: [",
    }
    unread = dict.fromkeys(("unused.py", "conf/spare.yaml", "conf/given.yaml"), "a: 1")
    having_read({**wanted, **data}, unread, ["--also", "conf/given.yaml"])
    code, output, _ = call("bundle", "run", "--no-verify")
    assert code == 0
    assert sources(contents("run.zip")) == set(wanted)
    assert "corpus.txt  (data)" in output


def test_data_goes_in_when_it_is_asked_for():
    folder = having_read(
        {"train.py": "x = 1", "data/a.txt": "a"}, {"data/b.txt": "", "data/.c": ""}
    )
    files = bundled(folder, included=[Path("data")])
    assert sources(files) == {"train.py", "data/a.txt", "data/b.txt"}
    assert "--include nothing is no file" in refusal("bundle", "run", "--include", "nothing")
    with open("huge.bin", "wb") as huge:
        huge.truncate(100 * 1024**2)
    assert "takes at most 64" in refusal("bundle", "run", "--include", "huge.bin")


def test_the_files_are_listed_before_the_zip_is_written():
    said = []
    folder = having_read({"train.py": "x = 1", "a.toml": "pw = 'eel'"})
    bundled(folder, announce=lambda line: said.append((line, Path("bug.zip").exists())))
    assert ("  source/a.toml  (1 lines)", False) in said
    assert ("Secrets, paths or names were replaced at source/a.toml:1", False) in said


def test_a_setting_that_is_no_secret_can_be_kept():
    folder = having_read({"train.py": "x = 1", "a.yaml": "token: beginning\npw: swordfish\n"})
    files = bundled(folder, harmless=["a.yaml:1"])
    assert files["source/a.yaml"] == 'token: beginning\npw: "***"\n'


def test_a_secret_from_a_store_that_stays_behind_is_masked_where_it_turns_up():
    read = {"train.py": "x = 1", "a.yaml": "note: swordfish", ".env": "export DB_PASS='swordfish'"}
    assert not any("swordfish" in text for text in bundled(having_read(read)).values())


def test_the_scanner_stops_a_key_that_got_past_everything_else():
    key = "sk_" + "live_" + "a1B2c3" * 4
    having_read({"train.py": "x = 1", f"{key}.yaml": "a: 1"})
    code, _, said = call("bundle", "run", "--no-verify")
    assert code == 2 and "looks like a key" in said and key not in said
    assert not Path("run.zip").exists()


@pytest.mark.parametrize("encoding", ["latin-1", "cp1251"])
def test_a_source_in_another_encoding_reads_right_in_the_issue(encoding):
    word = {"latin-1": "größe", "cp1251": "размер"}[encoding]
    folder = having_read({"train.py": ""})
    Path("train.py").write_bytes(f"# -*- coding: {encoding} -*-\nx = '{word}'\n".encode(encoding))
    pasted = re.search(r"(?s)```python\n(.*?)```", bundled(folder)["ISSUE.md"])[1]
    with zipfile.ZipFile("bug.zip") as archive:
        for source in (pasted.encode(), archive.read("repro.py")):
            assert ast.parse(source).body[-1].value.value == word
