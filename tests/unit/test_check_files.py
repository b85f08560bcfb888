import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from checks import CLEAN, LEAK, Checker, job
from folders import GIB, KIB, MIB
from jobs import ROOT
from reports import contents

from leakrepro import UsageError
from leakrepro.bundle import make
from leakrepro.check import history, suite_runner
from leakrepro.check.baseline import read_baseline, update_baseline

BASELINE = ("--baseline", "nights/baseline.json")
UPDATE = (*BASELINE, "--update-baseline")
SAMPLES = ROOT / "tests" / "formats"
HOSTILE = '[targets."a|<b>\\u001b"]\nscript = "train.py"'


@pytest.fixture
def check(monkeypatch):
    checker = Checker(monkeypatch)
    checker.suite()
    return checker


@pytest.mark.parametrize(
    ("then", "alike", "worse", "message"),
    [
        (LEAK, job(68 * KIB), job(80 * KIB, torch="2.14.0"), "slope is 80 KiB/step, up from 64"),
        (
            LEAK,
            job(64 * KIB, peak=230 * MIB),
            job(64 * KIB, peak=GIB, torch="2.14.0"),
            "peak is 1 GiB",
        ),
        (CLEAN, job(300), job(900, torch="2.14.0"), "slope is 900 B/step, up from 0 B/step"),
        (CLEAN, job(0, peak=210 * MIB), job(0, peak=240 * MIB, torch="2.14.0"), "peak is 240 MiB"),
        (
            LEAK,
            job(64 * KIB, steps=900, peak=238 * MIB),
            job(64 * KIB, peak=238 * MIB, torch="2.14.0"),
            "peak is 238 MiB, up from 200 MiB",
        ),
    ],
)
def test_worse_than_the_baseline_beyond_noise_fails_and_lists_what_changed(
    check, then, alike, worse, message
):
    check.suite(f"expect = '{'leak' if then is LEAK else 'clean'}'")
    assert check([then], *UPDATE)[0] == 0
    assert check([alike], *BASELINE)[0] == 0
    code, output = check([worse, worse], *BASELINE)
    assert code == 1 and f"worse than baseline: rank 0 host {message}" in output
    assert "versions changed since the baseline: torch 2.13.0 -> 2.14.0\n" in output
    assert check([worse], *UPDATE)[0] == check([worse], *BASELINE)[0] == 0


def test_an_update_keeps_the_figures_of_what_failed_or_did_not_run(check):
    check.suite(*(f'[targets.{name}]\nscript = "train.py"' for name in "ab"))
    check([CLEAN] * 3, *UPDATE)
    assert check([job(0, peak=MIB), LEAK, LEAK], "train", "a", *UPDATE)[0] == 1
    figures = read_baseline(Path(BASELINE[1]))
    peaks = {name: one.peak("host").value / MIB for name, one in figures.items()}
    assert peaks == {"train": 1, "a": 200, "b": 200} and figures["a"].slope().value == 0


def test_a_write_that_fails_leaves_the_old_baseline_and_the_other_files(check, monkeypatch):
    check([CLEAN], *UPDATE)
    before, rename = Path(BASELINE[1]).read_bytes(), Path.replace

    def fill_the_disk(draft, path):
        if "baseline" in path.name:
            raise OSError(28, "No space left on device")
        rename(draft, path)

    monkeypatch.setattr(Path, "replace", fill_the_disk)
    code, output = check([job(0, peak=MIB)], *UPDATE, "--junit", "out.xml")
    assert code == 2 and "cannot write nights/baseline.json (No space left" in output
    assert Path(BASELINE[1]).read_bytes() == before and Path("out.xml").exists()


@pytest.mark.parametrize("update", [[], ["--update-baseline"]])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"kind": "baseline", "format": 2}', "format 2"),
        ('{"kind": "baseline", "format": 1, "targets": {"a": 1}}', "damaged"),
        ("my notes", "no baseline"),
    ],
)
def test_a_file_that_is_no_baseline_is_refused_and_kept(check, content, message, update):
    Path("base.json").write_text(content)
    code, output = check([], "--baseline", "base.json", *update)
    assert code == 2 and message in output and Path("base.json").read_text() == content


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"steps": 300,', '"steps": 300', "line 7: Expecting ','"),
        ("209715200", '"high"', "targets.train.peaks[0].value: Expected `float`"),
        ("209715200", "NaN", "targets.train.peaks[0]: its value and margin must be finite"),
        ('"slopes"', '"slope"', "targets.train: Object missing required field `slopes`"),
        ('"2.13.0"', "null", "targets.train.versions.torch: Expected `str`"),
        ('"baseline"', '"history"', "its kind is 'history'"),
    ],
)
def test_a_broken_baseline_is_refused_with_its_line_or_field_and_the_mend(old, new, said):
    stored = (SAMPLES / "baseline-1.json").read_text()
    Path("base.json").write_text(stored.replace(old, new))
    with pytest.raises(UsageError, match=r"^base.json is damaged.*; restore it") as error:
        read_baseline(Path("base.json"))
    assert said in str(error.value)


def test_of_several_targets_in_a_baseline_the_broken_one_is_named():
    stored = json.loads((SAMPLES / "baseline-1.json").read_text())
    good = stored["targets"]["train"]
    stored["targets"] |= {"eval": {**good, "steps": []}, "export": good}
    Path("base.json").write_text(json.dumps(stored))
    with pytest.raises(UsageError, match=r"\(targets.eval.steps: "):
        read_baseline(Path("base.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_reads_the_same_from_windows_and_with_a_later_field(encoding):
    stored = (SAMPLES / "baseline-1.json").read_text().replace('"rank"', '"later": NaN, "rank"')
    Path("base.json").write_text(stored, encoding, newline="\r\n")
    assert read_baseline(Path("base.json")) == read_baseline(SAMPLES / "baseline-1.json")


def test_a_baseline_is_written_as_it_was_released():
    update_baseline(Path("base.json"), read_baseline(SAMPLES / "baseline-1.json"))
    released = json.loads((SAMPLES / "baseline-1.json").read_text())
    assert json.loads(Path("base.json").read_text()) == released


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--baseline", "none.json"], "--update-baseline writes a new one"),
        (["--update-baseline"], "give --baseline FILE"),
        (["--junit", "train.py/out.xml"], "give --junit a writable place"),
        (["--history", "train.py"], "is a file"),
        (["--timeout", "soon"], "--timeout is 'soon'; give a time"),
        (["--accept", "1"], "--accept is ['1']; give fingerprints"),
        (["--python", "no/python"], "no interpreter at no/python"),
        (["--nproc", "2"], "--nproc is for a plain script"),
        ([""], "empty"),
        (["--history", ""], "empty"),
        (["--junit", "train.py"], "exists and is not XML"),
        (["--baseline", "pipe", "--update-baseline"], "not a regular file"),
        (["train.py", "--", "--lr", "1"], "as `args` in leakrepro.toml"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_runs(check, words, message):
    os.mkfifo("pipe")
    code, output = check([], *words)
    assert code == 2 and message in output and output.count("\n") == 1


def test_a_baseline_behind_a_link_is_replaced_and_the_link_stays(check):
    (link := Path("link.json")).symlink_to("real.json")
    check([CLEAN], "--baseline", link, "--update-baseline")
    assert link.is_symlink() and "train" in link.read_text()


def test_junit_is_well_formed_whatever_the_program_says(check):
    check.suite(HOSTILE, "[targets.c]", 'script = "train.py"', "requires = ['no_such']")
    check([CLEAN, *[job(0, crash=True)] * 2], "--junit", "out/junit.xml")
    (suite,) = ElementTree.parse("out/junit.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [(case.get("name"), case[0].tag) for case in suite] == [
        ("train", "system-out"),
        ("a|<b>\\x1b", "failure"),
        ("c", "skipped"),
    ]
    assert suite[1][0].get("message").startswith("crash: rank 0: ValueError: <b>")


def test_the_step_summary_is_added_to_with_failures_first_and_text_as_text(check, monkeypatch):
    check.suite(HOSTILE)
    Path("summary.md").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    check([CLEAN, LEAK, LEAK])
    lines = Path("summary.md").read_text().splitlines()
    assert lines[0] == "earlier" and lines[1].startswith("## leakrepro check: 1 failed, 1 passed")
    assert lines[5].startswith(r"| a\|&lt;b&gt;\\x1b | FAILED | leak, slope 64 KiB/step")
    assert any(line.startswith("new leak: rank 0 grows") for line in lines)


def test_history_keeps_each_check_and_draws_it_past_a_damaged_or_newer_file(check):
    check([CLEAN], "--history", "nights")
    (first,) = Path("nights").glob("*.json")
    first.write_text(json.dumps({**json.loads(first.read_text()), "date": "2020-01-01T03:00:00"}))
    Path("nights/check-0.json").write_text("{")
    Path("nights/check-1.json").write_text('{"kind": "history", "format": 2}')
    _, output = check([job(64 * KIB, torch="2.14.0")] * 2, "--history", "nights")
    assert "check-0.json is damaged" in output and "check-1.json is a history of format 2" in output
    assert output.endswith("History: nights/history.html\n")

    slopes, peaks = history.history_charts(history.read_history(Path("nights"))[0])
    assert (slopes["title"], peaks["title"]) == ("train: steepest slope", "train: peak")
    assert [(round(r["value"]), r["outcome"], r["changed"]) for r in slopes["data"]["values"]] == [
        (0, "passed", ""),
        (64, "failed", "torch 2.13.0 -> 2.14.0"),
    ]
    assert "2020-01-01T03:00:00" in Path("nights", history.PAGE_FILE).read_text()


def test_the_bundle_of_a_run_without_a_leak_says_why_it_failed(check, monkeypatch):
    monkeypatch.setattr(suite_runner, "make_bundle", make.make_bundle)
    monkeypatch.setattr(make, "_pictures", lambda run, report: {})
    check.suite("max_peak = '100MiB'")
    check([CLEAN, CLEAN])
    (bundle,) = Path("leakrepro-runs").rglob("*.zip")
    title = "# Over budget: rank 0 host peak is 200 MiB, and max_peak is 100 MiB\n"
    assert contents(bundle)["ISSUE.md"].startswith(title)


def test_a_failure_that_cannot_be_bundled_says_why_and_still_counts(check, monkeypatch):
    def refuse(*_args, **_options):
        raise UsageError("train.py:3 holds a secret")

    monkeypatch.setattr(suite_runner, "make_bundle", refuse)
    code, output = check([LEAK, LEAK])
    assert code == 1 and "no bundle: train.py:3 holds a secret" in output


def test_a_baseline_and_a_history_of_format_1_still_open(check):
    shutil.copy(SAMPLES / "baseline-1.json", "base.json")
    code, output = check([job(0, peak=900 * MIB)] * 2, "--baseline", "base.json")
    assert code == 1 and "peak is 900 MiB, up from 200 MiB" in output
    (point,), gaps = history.read_history(SAMPLES / "history-1")
    assert (point.target, point.figures.peak("host").value, gaps) == ("train", 200 * MIB, [])
