import io
import json
from dataclasses import replace

from folders import MIB, Folder
from reports import leaking_folder
from rich.console import Console

from leakrepro.report.render.text import print_report


def text_of(report):
    output = io.StringIO()
    print_report(report, Console(file=output, width=100))
    return output.getvalue()


def staircase_report():
    folder = Folder(nproc=2)
    folder.rank(0, heap=lambda step: 8 * MIB * (step // 40))
    folder.rank(1)
    folder.machine()
    return folder.report()


def test_a_leak_is_told_in_the_first_line_and_comes_with_a_forecast():
    text = text_of(staircase_report())
    assert text.startswith(
        "LEAK  rank 0 grows 205 KiB/step (8 MiB every 40 steps); "
        "rank 1 does not leak 1 KiB/step or more"
    )
    assert "host memory (16 GiB) runs out near step 51,500, after 85.3 min more" in text
    assert "Counted: 300 optimizer steps, 100 ms each" in text
    assert "GPU: not measured" in text


def test_clean_says_what_would_have_been_seen():
    folder = Folder()
    folder.rank()
    assert "would have shown one of 1 KiB/step" in text_of(folder.report()).splitlines()[0]


def test_the_programs_text_stays_text():
    folder = Folder()
    hostile = "[red]x[/red] \x1b]0;title\x07 \x1b[2J"
    folder.rank().event("exception", message=hostile, traceback=hostile, time=31.0, step=300)
    text = text_of(folder.report())
    assert text.count(r"[red]x[/red] \x1b]0;title\x07 \x1b[2J") == 2
    assert "\x1b" not in text


def test_the_json_holds_the_contracts_fields():
    report = json.loads(staircase_report().to_json())
    assert (report["schema"], report["verdict"], report["failure"]) == (1, "leak", None)
    assert report["notes"] == []
    assert report["findings"][0].keys() >= {
        *("rank", "process", "resource", "per_step", "per_second"),
        *("interval", "fingerprint", "suspects"),
    }


def test_the_suspects_of_the_leak_in_the_headline_come_first():
    report = leaking_folder().report()
    (memory,) = report.findings
    soon = replace(memory.runs_out, seconds_left=1)
    handles = replace(memory, resource="fds", per_step=1, fingerprint="other", runs_out=soon)
    text = text_of(replace(report, findings=[memory, handles]))
    assert text.startswith("LEAK  rank 0 grows 1 descriptor/step")
    assert text.index("Left open on rank 0") < text.index("Retained on rank 0")
