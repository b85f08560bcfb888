import json
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import COMMAND, PATIENCE_SECONDS, command, script, wait_until

KEEPER = """
    import sys, time
    size, kept = int(sys.argv[2]), []
    for step in range(int(sys.argv[1])):
        kept.append(b"x" * size)
        time.sleep(0.002)
"""


def test_a_sweep_over_an_argument_gives_the_tables_and_the_chart():
    flags = ["--vary", "size=0,100000", "--repeat", "2", "--no-inspect", "--chart", "out/a.png"]
    done = command("compare", script(KEEPER), *flags, "--out", "out", "--", "100", "{size}")
    assert done.returncode == 0, done.stderr
    flat, leaking = rows = json.loads(Path("out/compare.json").read_text())["rows"]
    assert (flat["outcomes"], leaking["outcomes"]) == ({"clean": 2}, {"leak": 2})
    slope = leaking["figures"]["slope"]
    assert (slope["difference"], slope["noise"]) == (pytest.approx(100_000, rel=0.05), False)
    assert "leak 2/2" in done.stdout
    assert "| leak 2/2 |" in Path("out/compare.md").read_text()
    assert "2. train.py 100 100000, 1 rank" in Path("out/compare.html").read_text()
    assert Path("out/a.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(command("compare", "out", "--json").stdout)["rows"] == rows


def test_an_interrupt_ends_the_sweep_with_the_table_so_far():
    words = ["compare", script(KEEPER), "--vary", "steps=60,100000,70", "--json", "--out", "out"]
    with subprocess.Popen(
        [*COMMAND, *words, "--", "{steps}", "0"],
        stdout=subprocess.PIPE,
        # A test runner in the background hands on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as sweep:
        wait_until(lambda: any(Path("out").glob("2-*/*/probe/*.jsonl")))
        sweep.send_signal(signal.SIGINT)
        rows = json.loads(sweep.communicate(timeout=PATIENCE_SECONDS)[0])["rows"]
    assert [row["outcomes"] for row in rows] == [{"clean": 1}, {"interrupted": 1}]
    assert sweep.returncode == 130


@pytest.mark.oneflow
def test_one_command_sets_torch_against_oneflow_at_one_and_two_ranks():
    cases = ["ddp-deepcopy", "oneflow-ddp-deepcopy"]
    flags = ["--nproc", "1,2", "--device", "cpu", "--no-inspect", "--json"]
    done = command("compare", *cases, *flags, "--", "--steps", "60")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    settings = [(row["framework"].split()[0], row["nproc"]) for row in rows]
    assert settings == [("torch", 1), ("torch", 2), ("oneflow", 1), ("oneflow", 2)]
    for row in rows:
        figures = {name: figure["median"] for name, figure in row["figures"].items()}
        assert figures["peak_rss"] >= figures["steady_rss"] > 100 * 1024**2
        assert figures["step_seconds"] > 0
        assert row["scaling_efficiency"] > 0
