"""What the interpreter keeps for reuse is no leak."""

import pytest
from jobs import run, script

TUPLES = """
    import sys
    kept = []
    for step in range(200):
        # Such a tuple is made at one length and freed at another, so it is never reused.
        shapes = [tuple(size for size in range(length)) for length in (5, 18, 19) * 3]
        shapes += [tuple(size for size in range(length)) for length in (4, 6, 17) * 3]
        if sys.argv[1] == "leaky":
            kept += shapes
"""


@pytest.mark.parametrize("python", ["3.9", "this", "3.13"], indirect=True)
def test_dead_tuples_that_wait_for_reuse_are_no_leak(python):
    reports = [run(script(TUPLES), [t], python=python, inspect=False) for t in ("fixed", "leaky")]
    assert [report.verdict for report in reports] == ["clean", "leak"]
