import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from command_line import call, refusal
from folders import Folder
from jobs import ROOT
from markdown_it import MarkdownIt
from reports import HOSTILE, leaking_folder, scripted_project
from rich.console import Console

from leakrepro.analysis.results import Failure, Stack
from leakrepro.record.run import read_run
from leakrepro.report.charts import export
from leakrepro.report.render.html_page import html_report
from leakrepro.report.render.markdown import markdown_report
from leakrepro.report.render.text import print_report
from leakrepro.report.write import write_reports

OLD_RUN = ROOT / "tests/formats/run-1"
OLD_BUNDLE = ROOT / "tests/formats/bundle-1.zip"


@pytest.mark.parametrize(
    ("form", "start"),
    [
        ("text", "LEAK  rank 0"),
        ("json", "{"),
        ("markdown", "# Leak: rank 0"),
        ("html", "<!doctype"),
    ],
)
def test_a_released_folder_is_told_in_each_format_and_left_as_it_is(form, start):
    before = {path: path.stat().st_mtime_ns for path in OLD_RUN.rglob("*")}
    code, output, errors = call("report", OLD_RUN, "--format", form)
    assert (code, errors) == (1, "")
    assert output.startswith(start)
    assert "kept[*]" in output
    assert {path: path.stat().st_mtime_ns for path in OLD_RUN.rglob("*")} == before


def test_the_ending_of_the_output_picks_the_format():
    folder = Folder()
    folder.rank()
    assert call("report", "run", "-o", "out.json") == (0, "", "")
    assert json.loads(Path("out.json").read_text())["verdict"] == "clean"
    assert call("report", "run", "-o", "-")[1].startswith("CLEAN")


def test_a_run_that_was_cut_short_in_a_record_keeps_its_verdict_and_gets_a_note():
    journal = Path(leaking_folder().journal.path)
    journal.write_bytes(journal.read_bytes()[:-20])
    code, output, _ = call("report", "run")
    assert code == 1
    assert "1 torn or damaged records were left out" in output


@pytest.mark.parametrize(("masked", "offered"), [(False, True), (True, False)])
def test_minimize_is_offered_where_the_command_can_be_run_again(masked, offered):
    scripted_project({"train.py": ""}, launch={"source": "train.py", "args_masked": masked})
    assert call("report", "run")[1].endswith("  Next: leakrepro minimize run\n") == offered


def test_the_programs_text_stays_text_in_markdown():
    folder = leaking_folder(HOSTILE, target=HOSTILE)
    folder.journal.event("exception", message=HOSTILE, traceback=HOSTILE, time=23.0, step=220)
    code, output, _ = call("report", "run", "--format", "markdown")
    shown = MarkdownIt("gfm-like", {"linkify": False}).render(output)
    assert code == 3
    assert "\x1b" not in output
    assert not any(tag in shown for tag in ("<script", "<img", "<em>"))
    assert shown.count("&lt;img src=x&gt; ``` [red] *a* |") == output.count("img src=x") >= 5
    assert "@<!---->octo" in shown


@pytest.mark.parametrize(
    ("header", "said"),
    [
        (None, "holds no run"),
        ('{"kind":"header","format":99}', "upgrade leakrepro"),
        ('{"kind":"header","format":1,"time":0}', "damaged records"),
        ("\x00\xff not json", "holds no run"),
    ],
)
@pytest.mark.parametrize("command", ["report", "bundle"])
def test_a_folder_that_is_no_run_of_ours_is_refused(command, header, said):
    Path("odd/nodes").mkdir(parents=True)
    if header:
        Path("odd/nodes/node.jsonl").write_text(header + "\n")
    assert said in refusal(command, "odd")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["report", "nowhere"], "does not exist"),
        (["report", OLD_RUN / "report.json"], "is a file"),
        (["report", OLD_RUN, "-o", "no/such/page.html"], "-o cannot write"),
        (["report", OLD_BUNDLE], "unzip it"),
        (["report", OLD_RUN, "-o", "memory.png"], "report writes no .png"),
        (["report", OLD_RUN, "--format", "pdf"], "'pdf' is not one of"),
        (["bundle", OLD_RUN, "-o", "bug.tar"], "ends in .zip"),
        (["bundle", OLD_RUN, "-o", "no/such/bug.zip"], "-o cannot write"),
    ],
)
def test_a_slip_gets_one_line(words, said):
    assert said in refusal(*words)


def test_an_unzipped_bundle_points_to_its_samples():
    shutil.unpack_archive(OLD_BUNDLE, "bug")
    assert "its run is bug/samples" in refusal("report", "bug")


def test_a_fault_in_drawing_costs_neither_the_verdict_nor_report_json(monkeypatch):
    monkeypatch.setattr(export, "_library", lambda: export._convert("sys.exit(9)"))
    folder = leaking_folder()
    write_reports(read_run(folder.path), folder.report())
    assert json.loads(Path("run/report.json").read_text())["verdict"] == "leak"
    assert "could not be drawn (DrawingError" in Path("run/report.html").read_text()


def test_every_format_gives_a_failures_evidence_and_the_peak():
    folder = leaking_folder()
    folder.outside(peak_rss=lambda step: 3 * 1024**3)
    stacks = [Stack(rank, "main", 100 + rank, None, None, f"frames of {rank}") for rank in (0, 1)]
    hang = Failure(
        "hang", 0, "main", "it stands", "frames of 0", evidence=["1 waits"], stacks=stacks
    )
    report, run = replace(folder.report(), failure=hang), read_run(folder.path)
    print_report(report, Console(file=(terminal := io.StringIO())))
    documents = [markdown_report(run, report), html_report(run, report)]
    for text in (terminal.getvalue(), *documents):
        assert all(part in text for part in ("1 waits", "Peak: 3 GiB on rank 0"))
        assert text.count("frames of 0") == 1
    assert all("frames of 1" in text for text in documents)
    assert documents[0].startswith("# Hang; until then, leak: rank 0")
