import pytest

from leakrepro.minimize.original.first_run import without_line


@pytest.mark.parametrize(
    ("source", "line", "left"),
    [
        ("a = 1\nsave(a,\n     b)\nc = 2\n", 3, "a = 1\npass\n\nc = 2\n"),
        ("for x in y:\n    save(x)\n", 2, "for x in y:\n    pass\n"),
        ("with open(p) as f:\n    f.write(a)\nb = 1\n", 1, "if True:\n    f.write(a)\nb = 1\n"),
        ("with (a as f,\n  b as g) :\n    c\n", 2, "if True:\n\n    c\n"),
        ("with a: b\n", 1, "with a: pass\n"),
        ("with a: pass\n", 1, "if True: pass\n"),
        ("for x in save():\n    a = 1\n", 1, None),
        ("def (", 1, None),
    ],
)
def test_a_statement_gives_way_to_pass_and_the_others_keep_their_lines(source, line, left):
    assert without_line(source.encode(), line) == (left and left.encode())
