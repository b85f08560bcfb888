"""Secrets reach neither the report of a real run nor its bundle, though they are gone by then."""

import json
from pathlib import Path

import pytest
from command_line import call
from jobs import command, run, script
from reports import contents

from leakrepro.bundle import make
from leakrepro.minimize.output.folder import kept_secrets
from leakrepro.record.reads import files_read

LEAKS = """
    import os, sys, time
    kept = {os.environ["CLOUD_SECRET"]: [], "other": []}
    for step in range(120):
        kept[os.environ["CLOUD_SECRET"]].append(bytearray(200_000))  # ftp://me:fish0@box
        time.sleep(0.003)
"""
SAYS = """
    os.environ["LATE_TOKEN"] = "".join(["fish", "5late"])
    said = " ".join([
        os.environ["CLOUD_SECRET"], os.environ["LATE_TOKEN"], sys.argv[2],
        "https://me:fish" "6@a/b",
        open("conf/deep.toml").read().split("'")[1], open("hub_token.txt").read(),
    ])
"""


@pytest.mark.parametrize(
    "ending",
    [
        "raise ValueError(said)",
        "print(said.replace(os.environ['LATE_TOKEN'], ''), flush=True); os._exit(9)",
    ],
)
def test_no_secret_is_in_a_report_or_a_bundle(ending, monkeypatch):
    script("note = 'fish1env'", "conf/z.toml")
    script("[a.b]\nsecret = 'fish3conf'", "conf/deep.toml")
    script("fish4file\n", "hub_token.txt")
    script("pw: fish7", "conf/unread.yaml")
    name = script(f"{LEAKS}{SAYS}    open('conf/z.toml').close()\n    {ending}\n")
    with monkeypatch.context() as patch:
        patch.setenv("CLOUD_SECRET", "fish1env")
        report = run(name, ["--store-pw", "fish2arg"], out="run")
    assert report.findings and "***" in report.failure.traceback
    assert "fish" not in report.to_json()

    command("report", "run", "-o", "again.html")
    assert "fish" not in Path("again.html").read_text().replace("fisheye", "")
    assert "fish" not in next(Path("run/nodes").iterdir()).read_text()

    # The source spells some out, as no real program would.
    Path(name).write_text("pass\n")
    monkeypatch.setattr(make, "_pictures", lambda run, report: {})
    make.make_bundle(Path("run"), Path("bug.zip"), verify=False)
    files = contents("bug.zip")
    assert [name for name, text in files.items() if "fish" in text] == []
    assert {"source/conf/z.toml", "source/conf/deep.toml"} < set(files)
    assert "source/conf/unread.yaml" not in files


def test_what_a_job_reads_or_imports_is_listed_and_what_it_writes_is_not(python):
    for name in ("a.yaml", "b.bin", "plugins/late.py", "in_child.json", "never.yaml"):
        script("", name)
    name = script("""
        import importlib, json, os, pathlib, subprocess, sys
        pathlib.Path("a.yaml").read_text()
        os.close(os.open(b"b.bin", os.O_RDONLY))
        open("out.json", "w").close(), open("out.json").close()
        subprocess.run([sys.executable, "-c", "open('in_child.json'); import plugins.late"])
    """)
    run(name, out="run", python=python)
    listed = {
        str(path.relative_to(Path.cwd()))
        for path in files_read(Path("run"))
        if path.is_relative_to(Path.cwd())
    }
    assert listed == {name, "a.yaml", "b.bin", "plugins/late.py", "in_child.json"}


@pytest.mark.parametrize(("keeps", "verdict"), [("kept.append(name * 300)", "leak"), ("", "clean")])
def test_a_new_file_at_each_step_is_no_leak(keeps, verdict):
    Path("rows").mkdir()
    for number in range(3000):
        Path(f"rows/{number}.json").write_text(json.dumps(number))
    name = script(f"""
        import time
        kept = []
        for step in range(3000):
            name = f"rows/{{step}}.json"
            open(name).close()
            time.sleep(0.0005)
            {keeps}
    """)
    assert run(name).verdict == verdict


@pytest.mark.parametrize("is_needed", [False, True])
def test_a_minimization_masks_a_secret_argument_or_says_that_it_cannot(is_needed, monkeypatch):
    size = "20_000 * len(sys.argv[2])" if is_needed else "200_000"
    name = script(f"""
        import sys, time
        kept = []
        for step in range(120):
            kept.append(bytearray({size} if "*" not in sys.argv[2] or {not is_needed} else 0))
            time.sleep(0.003)
    """)
    arguments = ("--out", "small", "--budget", "1s", "--", "--store-pw", "fish2arg")
    _, output, errors = call("minimize", name, *arguments)
    assert ("fish" in Path("small/repro.py").read_text()) == is_needed
    assert ("holds a secret" in output + errors) == is_needed
    assert ("fish2arg" in kept_secrets(Path("small"))) == is_needed

    monkeypatch.setattr(make, "_pictures", lambda run, report: {})
    code, _, errors = call("bundle", "small", "--no-verify")
    if is_needed:
        assert code == 2 and "seems to hold a secret" in errors
    else:
        files = contents("small.zip")
        assert [name for name, text in files.items() if "fish" in text] == []
