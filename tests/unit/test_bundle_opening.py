"""A bundle comes from a stranger."""

import io
import json
import stat
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from command_line import call, refusal
from jobs import ROOT
from reports import contents, leaking_folder

from leakrepro.bundle import archive
from leakrepro.bundle.manifest import RecordedLeak
from leakrepro.bundle.rerun import compare_with_bundle

RELEASED = ROOT / "tests/formats/bundle-1.zip"


def altered(extra=(), **fields):
    files = contents(RELEASED)
    manifest = json.loads(files["bundle.json"])
    for name, value in fields.items():
        (manifest if name in manifest else manifest["recipe"])[name] = value
    with zipfile.ZipFile("bug.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in [*{**files, "bundle.json": json.dumps(manifest)}.items(), *extra]:
            packed.writestr(name, text)


def refused():
    return refusal("run", "bug.zip", "--yes")


@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "..\\out.py", "{here}/out.py"])
def test_a_path_that_leads_outside_is_refused(name):
    altered([(name.format(here=Path.cwd()), "")])
    assert "may lead outside" in refused()


def test_a_link_is_refused():
    link = zipfile.ZipInfo("source")
    link.external_attr = stat.S_IFLNK << 16
    altered([(link, "..")])
    assert "has a link" in refused()


def test_a_second_repro_py_cannot_hide_behind_the_one_that_was_read():
    altered([("./repro.py", "print('another')")])
    assert "two files have one name" in refused()


def test_a_zip_that_swells_is_refused():
    altered([("zeros", bytes(20 * 1024**2))])
    assert "too large" in refused()


def test_an_oversized_zip_is_refused(monkeypatch):
    altered()
    monkeypatch.setattr(archive, "MAX_BYTES", Path("bug.zip").stat().st_size + 1)
    assert "too large" in refused()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:99] + bytes(9) + data[108:]],
)
def test_a_corrupt_zip_is_refused(damage):
    Path("bug.zip").write_bytes(damage(RELEASED.read_bytes()))
    assert "is corrupt" in refused()


def test_a_missing_or_foreign_zip_is_refused():
    assert "there is no bundle" in refused()
    zipfile.ZipFile("bug.zip", "w").close()
    assert "has no bundle.json" in refused()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"format": 2}, "upgrade leakrepro"),
        ({"recipe": None}, "has no reproducer"),
        ({"nproc": "two"}, "damaged bundle.json"),
        ({"args": [1]}, "damaged bundle.json"),
        ({"leaks": [{}]}, "damaged bundle.json"),
        ({"variables": {"LD_PRELOAD": "./x.so"}}, "damaged bundle.json"),
    ],
)
def test_a_manifest_that_cannot_be_followed_is_refused(fields, said):
    altered(**fields)
    assert said in refused()


def test_a_field_that_a_later_release_adds_is_passed_over():
    released = archive.read_zip(RELEASED)[0]
    altered(added="to the recipe", leaks=[{**vars(released.leaks[0]), "added": 1}])
    assert archive.read_zip(Path("bug.zip"))[0] == released


def test_a_replay_that_cannot_start_leaves_its_folder_free():
    altered()
    Path("again").mkdir()
    said = refusal("run", "bug.zip", "--yes", "--python", "no/python", "--out", "again")
    assert "no interpreter" in said


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_nothing_is_unpacked_or_run_without_a_yes(monkeypatch, answer):
    altered(args=["\x1b[2J"])
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    code, output, errors = call("run", "bug.zip")
    assert (code, output) == (2, "")
    assert "someone else's code: repro.py" in errors
    assert "python repro.py '\\x1b[2J'" in errors
    assert "give --yes" in errors
    assert list(Path().iterdir()) == [Path("bug.zip")]


@pytest.mark.parametrize(
    ("changes", "is_same"),
    [
        ({"rate": 1}, True),
        ({"fingerprint": "another"}, True),
        ({"fingerprint": "another", "rate": 1}, False),
        ({"fingerprint": "another", "retained": "dict"}, False),
        ({"resource": "gpu"}, False),
    ],
)
def test_a_leak_is_the_same_by_its_holder_or_else_by_its_class_and_rate(changes, is_same):
    report = leaking_folder().report()
    original = replace(RecordedLeak.of(report.findings[0]), **changes)
    manifest = replace(archive.read_zip(RELEASED)[0], leaks=[original])
    assert compare_with_bundle(manifest, report).is_same == is_same
