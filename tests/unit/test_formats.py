"""A run folder of each released format must go on giving the report that it gave."""

import json
from dataclasses import asdict, replace

import pytest
from jobs import ROOT

from leakrepro import UsageError
from leakrepro.bundle.archive import read_zip, unpack
from leakrepro.record.minimization import read_minimization
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report


def fields_of(value, path=""):
    if isinstance(value, dict):
        return {f for name, part in value.items() for f in fields_of(part, f"{path}.{name}")}
    if isinstance(value, list):
        return {path}.union(*(fields_of(part, path) for part in value))
    return {path}


@pytest.mark.parametrize(
    "folder", sorted((ROOT / "tests/formats").glob("run-*")), ids=lambda p: p.name
)
def test_a_released_run_folder_opens_whole(folder):
    then = json.loads((folder / "report.json").read_text())
    now = json.loads(build_report(read_run(folder)).to_json())
    assert fields_of(now) >= fields_of(then)
    for name in ("kind", "rank", "process"):
        assert (now["failure"] or {}).get(name) == (then["failure"] or {}).get(name)
    (old,), (new,) = then["findings"], now["findings"]
    assert new["per_step"] == pytest.approx(old["per_step"], rel=0.01)
    assert new["fingerprint"] == old["fingerprint"]
    for name in ("type", "path", "sites"):
        assert new["suspects"][0][name] == old["suspects"][0][name]


@pytest.mark.parametrize(
    "bundle", sorted((ROOT / "tests/formats").glob("bundle-*.zip")), ids=lambda p: p.name
)
def test_the_samples_of_a_released_bundle_give_the_leak_that_it_tells_of(bundle, tmp_path):
    (told,) = read_zip(bundle)[0].leaks
    unpack(bundle, tmp_path)
    (found,) = build_report(read_run(tmp_path / "samples")).findings
    assert (found.rank, found.suspects[0].type) == (told.rank, told.retained)
    assert found.per_step == pytest.approx(told.rate, rel=0.01)


def test_a_released_minimization_opens_whole_and_a_newer_one_is_refused(tmp_path):
    stored = json.loads((ROOT / "tests/formats/minimization-1/minimize.json").read_text())
    summary = tmp_path / "minimize.json"
    summary.write_text(json.dumps({**stored, "added_later": 1}))
    assert {"format": 1, **asdict(read_minimization(tmp_path))}.items() >= stored.items()
    summary.write_text(json.dumps({**stored, "format": 99}))
    with pytest.raises(UsageError, match="upgrade leakrepro"):
        read_minimization(tmp_path)


def test_a_minimization_keeps_a_file_name_that_is_not_utf_8(tmp_path):
    odd = replace(read_minimization(ROOT / "tests/formats/minimization-1"), args=["caf\udce9"])
    odd.write(tmp_path)
    assert read_minimization(tmp_path) == odd


def test_a_folder_without_a_run_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no run"):
        read_run(tmp_path)
