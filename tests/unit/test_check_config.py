from pathlib import Path

import pytest
from jobs import script

from leakrepro import UsageError
from leakrepro.case_library.cases import library
from leakrepro.check.selection import select
from leakrepro.check.wording import plan_line

SUITE = """\
nproc = 2
accept = ["0123456789ab"]

[targets.train]
script = "train.py"
args = ["--lr", 0.1, "café"]
max_peak = "1.5 GB"
max_slope = "64k/step"
timeout = "10m"

[targets.known]
module = "project.train"
args = "--name 'two words'"
nproc = 4
expect = "Leak"
ranks = [3]
"""
PLAN = [
    "train: train.py --lr 0.1 'café', nproc 2, timeout 10 min, expect clean, "
    "accept 0123456789ab, max_slope 64 KiB, max_peak 1.4 GiB",
    "known: -m project.train --name 'two words', nproc 4, timeout 30 min, expect leak on rank 3, "
    "accept 0123456789ab",
]
CASE = 'CASE = {"framework": "none", "fidelity": "guard", "verdict": "clean"}'


@pytest.fixture(autouse=True)
def project(in_scratch_folder):
    script("pass")
    Path(".git").mkdir()


def entries(*words, nproc=None):
    return select(words, "cpu", nproc)


def names(*words):
    return [entry.name for entry in entries(*words)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_reads_the_same_however_it_was_saved(encoding, newline):
    Path("leakrepro.toml").write_bytes(SUITE.replace("\n", newline).encode(encoding))
    assert list(map(plan_line, entries())) == PLAN


def test_a_suite_may_be_a_table_of_the_project_file():
    tables = SUITE.replace("[targets.", "[tool.leakrepro.targets.")
    script(f"[project]\nname = 'x'\n[tool.leakrepro]\n{tables}", "pyproject.toml")
    assert list(map(plan_line, entries())) == PLAN


@pytest.mark.parametrize(
    ("typed", "size"),
    [('"512MiB"', 512 * 2**20), ('"1.5 GB"', 1.5e9), ('"64k"', 65536), ("2_000", 2000)],
)
def test_sizes_are_read_as_people_type_them(typed, size):
    script(f'[targets.a]\nscript = "train.py"\nmax_peak = {typed}', "leakrepro.toml")
    assert entries()[0].expected.max_peak == size


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nprocs = 2", "targets.a.nprocs is an unknown key; did you mean nproc?"),
        ("max-peak = 2", "targets.a.max-peak is an unknown key; did you mean max_peak?"),
        ("interpreter = 'p'", "targets.a.interpreter is an unknown key; did you mean python?"),
        ("cases = []", "targets.a.cases is an unknown key; it belongs above"),
        ("zzz = 1", "targets.a.zzz is an unknown key; the keys are script, module"),
        ("nproc = '2'", "targets.a.nproc is '2'; give a whole number"),
        ("nproc = true", "targets.a.nproc is true; give a whole number"),
        ("max_peak = '1,5 GB'", "targets.a.max_peak is '1,5 GB'; give a size"),
        ("max_peak = nan", "targets.a.max_peak is nan; give a size"),
        ("timeout = 0", "targets.a.timeout is 0; give a time"),
        ("memory_limit = 8", "targets.a: --memory-limit is 8 bytes"),
        ("args = [['x']]", "targets.a.args is [['x']]; give a list"),
        ("expect = 'leaks'", 'targets.a.expect is \'leaks\'; give "clean" or "leak"'),
        ("accept = ['xyz']", "targets.a.accept is ['xyz']; give fingerprints"),
        ("ranks = 2", "targets.a.ranks says where a known leak is"),
        ("expect = 'leak'\nranks = [1]", "targets.a.ranks is [1], but nproc is 1"),
        ("module = 'm'", "targets.a.script or module is needed, and not both"),
        ("[targets.b]\nscript = 'trian.py'", "targets.b.script: there is no script at trian.py"),
        ("[[target]]", "target is an unknown key; did you mean targets?"),
    ],
)
def test_a_bad_key_is_named_with_its_file_and_the_mend(line, message):
    script(f'[targets.a]\nscript = "train.py"\n{line}', "leakrepro.toml")
    with pytest.raises(UsageError) as error:
        entries()
    assert str(error.value).startswith(f"leakrepro.toml: {message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "names nothing to check"),
        (b"max_peak = 1.5 GB", "not valid TOML.*line 1"),
        ("nproc =\xa02".encode(), r"mend 'nproc =\\xa02'"),
        (b"# caf\xe9", "not UTF-8"),
        (b"[[targets]]\nscript = 'train.py'", r"such as \[targets.train\]"),
        (b"[tool.leakrepro]\ncases = ['page-cache']\n[targets.a]", "targets stands outside"),
        (b"cases = ['ddp-deepcpy']", "cases: .* did you mean ddp-deepcopy"),
    ],
)
def test_a_file_that_is_no_suite_is_refused(content, message):
    Path("leakrepro.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"^leakrepro.toml.*{message}"):
        entries()


def test_without_a_suite_every_case_follows_its_twin():
    script("not = valid = toml", "pyproject.toml")
    script(CASE, "cases/my_own.py")
    cases = [*library(), "my-own"]
    assert names() == [name for case in cases for name in (f"{case} --fixed", case)]


def test_a_suite_is_found_from_below_and_runs_in_its_own_folder(tmp_path, monkeypatch):
    script(SUITE, "leakrepro.toml")
    Path("src/deep").mkdir(parents=True)
    monkeypatch.chdir("src/deep")
    assert [entry.home for entry in entries()] == [tmp_path, tmp_path]


def test_a_suites_paths_start_in_its_folder_wherever_check_is_started(tmp_path):
    script("pass", "other/fit")
    script(CASE, "other/cases/mine.py")
    script("cases = ['mine']\n[targets.fit]\nscript = 'fit'", "other/leakrepro.toml")
    fit, _, mine = (entry.job.plan() for entry in entries("other"))
    assert fit.command[-1] == "fit"
    assert mine.source == tmp_path / "other/cases/mine.py"
    assert fit.surroundings.folder == mine.surroundings.folder == tmp_path / "other"


def test_words_name_targets_cases_folders_scripts_and_suites():
    script(SUITE, "leakrepro.toml")
    script(CASE, "mine/one.py")
    script("cases = ['../mine']", "other/leakrepro.toml")
    Path("train").mkdir()
    assert names("train", "train") == ["train"]
    assert names("ddp-deepcopy") == ["ddp-deepcopy --fixed", "ddp-deepcopy"]
    for word in ("mine", "mine/one.py", "other", "other/leakrepro.toml"):
        assert names(word) == ["one --fixed", "one"]
    assert entries("./train.py", nproc=2)[0].options.nproc == 2


def test_a_case_of_the_suite_is_run_by_name_as_the_suite_runs_it():
    script(CASE, "mine/one.py")
    script("cases = ['mine', 'page-cache']\npython = 'theirs'", "leakrepro.toml")
    assert entries("one", "page-cache") == entries()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["knwon"], "no target 'knwon'; did you mean known"),
        (["trian.py"], "did you mean train"),
        (["none.toml"], "cannot be read"),
        (["bug.zip"], "replay it with `leakrepro run bug.zip`"),
        ([".git"], "holds no case"),
        (["a", "b"], "two targets are named one"),
    ],
)
def test_a_word_that_names_nothing_is_refused(words, message):
    script(SUITE, "leakrepro.toml")
    script(CASE, "a/one.py")
    script(CASE, "b/one.py")
    with pytest.raises(UsageError, match=message):
        entries(*words)
