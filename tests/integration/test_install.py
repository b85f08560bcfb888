import json
import subprocess
import sys
import zipfile
from pathlib import Path

from jobs import PATIENCE_SECONDS, ROOT


def test_the_wheel_carries_the_probe_and_the_cases():
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        Path("dist").resolve(),
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall()
    # The unpacked wheel lies in the working directory, which comes first for `-m`.
    words = ["run", "checkpoint-save-loop", "--json", "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, "-m", "leakrepro", *words], capture_output=True, timeout=PATIENCE_SECONDS
    )
    assert json.loads(done.stdout)["findings"][0]["kind"] == "periodic"
    assert list(Path("leakrepro/case_library/library").glob("checkpoint_save_loop.py"))
